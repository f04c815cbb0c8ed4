"""The certificate authority, server certificate and bearer token of one data folder."""

import base64
import ipaddress
import os
import re
import secrets
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import attrs
import yaml
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from controlplane.objects.errors import UserError

LIFETIME = timedelta(days=825)  # The longest that macOS accepts.
RENEW_BEFORE = timedelta(days=90)  # Renewal happens only at a start, so leave room for a long run.
CLOCK_SKEW = timedelta(days=1)
_TOKEN = re.compile(rb"[!-~]{16,1024}")


@attrs.frozen
class Credentials:
    token: str = attrs.field(repr=False)
    ca_pem: bytes
    tls: ssl.SSLContext  # the server's side


def load_or_create(folder: Path) -> Credentials:
    """The folder's credentials. What is missing or about to expire is made anew."""
    token = _load_token(folder / "token")
    ca_pem, tls = _load_certificates(folder / "tls.pem")
    return Credentials(token, ca_pem, tls)


def write_kubeconfig(path: Path, credentials: Credentials, port: int) -> None:
    name = "controlplane"
    authority = base64.b64encode(credentials.ca_pem).decode()
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": credentials.token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    _write_private(path, yaml.safe_dump(config, encoding="utf-8"))


def _load_token(path: Path) -> str:
    if not path.exists():
        _write_private(path, f"{secrets.token_hex(32)}\n".encode())
    if not _TOKEN.fullmatch(token := _read(path).strip()):
        raise _damaged(path)
    return token.decode()


def _load_certificates(path: Path) -> tuple[bytes, ssl.SSLContext]:
    """One file holds the key and both certificates, so a crash cannot leave them at odds."""
    now = datetime.now(UTC)
    try:
        if not path.exists() or not _is_current(_read(path), now):
            _write_private(path, issue_certificates(now))
        server, authority = x509.load_pem_x509_certificates(_read(path))
        server.verify_directly_issued_by(authority)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(path, password="")
    except (ValueError, InvalidSignature, ssl.SSLError):
        raise _damaged(path) from None
    return authority.public_bytes(serialization.Encoding.PEM), tls


def _is_current(pem: bytes, now: datetime) -> bool:
    server = x509.load_pem_x509_certificate(pem)
    return server.not_valid_before_utc <= now < server.not_valid_after_utc - RENEW_BEFORE


def issue_certificates(now: datetime) -> bytes:
    """The server's key, its certificate and the authority's, as PEM. The authority's key is not kept."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    ca_name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "controlplane-ca")])

    def begin(subject: x509.Name, public: ec.EllipticCurvePublicKey, is_ca: bool) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(
            digital_signature=True, key_cert_sign=is_ca, crl_sign=is_ca, content_commitment=False,
            key_encipherment=False, data_encipherment=False, key_agreement=False,
            encipher_only=False, decipher_only=False,
        )  # fmt: skip
        serial = x509.random_serial_number()
        return (
            x509.CertificateBuilder(ca_name, subject, public, serial)
            .not_valid_before(now - CLOCK_SKEW)
            .not_valid_after(now - CLOCK_SKEW + LIFETIME)
            .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        )

    addresses = [x509.IPAddress(ipaddress.ip_address(each)) for each in ("127.0.0.1", "::1")]
    server = (
        begin(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "controlplane")]), key.public_key(), False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost"), *addresses]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
    )
    pem = serialization.Encoding.PEM
    chain = (
        each.sign(ca_key, hashes.SHA256()) for each in (server, begin(ca_name, ca_key.public_key(), True))
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + b"".join(certificate.public_bytes(pem) for certificate in chain)


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged; delete it, and the next start makes a new one")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def _write_private(path: Path, data: bytes) -> None:
    """Readers see the old file or the whole new one, and only its owner can read either."""
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
