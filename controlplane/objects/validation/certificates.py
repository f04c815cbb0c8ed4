"""Checks of CertificateSigningRequests. The library that reads them is slow to load, so it loads late."""

import base64

from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    Causes,
    all_of,
    bytes_max,
    checks,
    distinct,
    domain_name,
    each,
    invalid,
    must,
    one_of,
    under,
    unique,
)
from controlplane.objects.validation.metadata import CONDITION_STATUS

_USAGES = (
    "any", "cert sign", "client auth", "code signing", "content commitment", "crl sign", "decipher only",
    "digital signature", "email protection", "encipher only", "ipsec end system", "ipsec tunnel",
    "ipsec user", "key agreement", "key encipherment", "microsoft sgc", "netscape sgc", "ocsp signing",
    "s/mime", "server auth", "signing", "timestamping",
)  # fmt: skip
FINAL_CONDITIONS = ("Approved", "Denied", "Failed")


def _request(encoded: str) -> Causes:
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm

    try:
        if not x509.load_pem_x509_csr(base64.b64decode(encoded)).is_signature_valid:
            yield invalid("", encoded, "the request's signature does not match its key")
    except (ValueError, x509.InvalidVersion, UnsupportedAlgorithm):
        yield invalid("", encoded, "must be a PEM block of type CERTIFICATE REQUEST")


def certificates(encoded: str) -> Causes:
    from cryptography import x509

    try:
        x509.load_pem_x509_certificates(base64.b64decode(encoded))
    except (ValueError, x509.InvalidVersion):
        yield invalid("", "<certificate data>", "must contain at least one CERTIFICATE PEM block")


def _signer_name(name: str) -> Causes:
    if name.count("/") != 1:
        why = "must be a fully qualified domain and path of the form 'example.com/signer-name'"
        yield invalid("", name, why)
        return
    if name == "kubernetes.io/legacy-unknown":
        yield invalid("", name, "the legacy signerName is not allowed via this API version")
    domain, path = name.split("/")
    yield from domain_name(2)(domain) or (error for part in domain.split(".") for error in DNS_LABEL(part))
    yield from (error for part in path.split(".") for error in DNS_SUBDOMAIN(part))
    yield from bytes_max(571)(name)


def _condition(condition: Json) -> Causes:
    check = one_of("True") if condition["type"] in FINAL_CONDITIONS else CONDITION_STATUS
    return under("status", check(condition["status"]))


def _one_verdict(conditions: list[Json]) -> Causes:
    if {"Approved", "Denied"} <= {condition["type"] for condition in conditions}:
        yield invalid("", "Denied", "Approved and Denied conditions are mutually exclusive")


CHECKS = {
    "certificates.v1.CertificateSigningRequestSpec": checks(
        "request signerName usages",
        request=_request,
        signerName=_signer_name,
        usages=all_of(each(one_of(*_USAGES)), distinct),
        expirationSeconds=must(
            lambda seconds: seconds >= 600, "may not specify a duration less than 600 seconds (10 minutes)"
        ),
    ),
    "certificates.v1.CertificateSigningRequestStatus": checks(
        conditions=all_of(unique("type"), _one_verdict), certificate=certificates
    ),
    "certificates.v1.CertificateSigningRequestCondition": checks("type", _condition),
}
