"""Checks of ConfigMaps, Secrets and ResourceQuotas. No error quotes a value of the first two."""

import base64

import msgspec

from controlplane.objects import names, quantity
from controlplane.objects.errors import Cause
from controlplane.objects.meta import EMPTY, Json, dig
from controlplane.objects.validation.causes import (
    QUALIFIED_NAME,
    Causes,
    checks,
    each,
    invalid,
    keyed,
    malformed,
    must,
    required,
    under,
)

DATA_BYTES_MAX = 2**20
ACCOUNT_NAME = "kubernetes.io/service-account.name"
# By the type of a secret: the keys that it must have.
_KEYS = {
    "kubernetes.io/dockercfg": (".dockercfg",),
    "kubernetes.io/dockerconfigjson": (".dockerconfigjson",),
    "kubernetes.io/ssh-auth": ("ssh-privatekey",),
    "kubernetes.io/tls": ("tls.crt", "tls.key"),
}
_SCOPES = (
    "Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "PriorityClass",
    "CrossNamespacePodAffinity", "VolumeAttributesClass",
)  # fmt: skip
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_QUOTAS = {
    *(f"{side}{name}" for side in ("", "requests.", "limits.") for name in _COMPUTE),
    "requests.storage", "storage", "pods", "resourcequotas", "services", "replicationcontrollers", "secrets",
    "persistentvolumeclaims", "configmaps", "services.nodeports", "services.loadbalancers",
}  # fmt: skip


def _keys(data: Json) -> Causes:
    for key in data:
        yield from malformed(keyed("", key), key, names.config_key)
        if key == "." or key.startswith(".."):
            yield invalid(keyed("", key), key, "must not be '.' or start with '..'")


def _size(field: str, texts: Json, encoded: Json) -> Causes:
    size = sum(len(text.encode()) for text in texts.values())
    if size + sum(len(text.rstrip("=")) * 3 // 4 for text in encoded.values()) > DATA_BYTES_MAX:
        yield Cause(field, "FieldValueTooLong", f"Too long: may not be more than {DATA_BYTES_MAX} bytes")


def _config_map(config: Json) -> Causes:
    data, binary = config.get("data", {}), config.get("binaryData", {})
    for key in data:
        if key in binary:
            yield invalid(keyed("data", key), key, "duplicate of key present in binaryData")
    yield from _size("[]", data, binary)


def _secret(secret: Json) -> Causes:
    data, type_ = secret.get("data", {}), secret["type"]
    yield from _size("data", {}, data)
    for key in _KEYS.get(type_, ()):
        if key not in data:
            yield required(keyed("data", key))
        elif key.startswith(".docker"):
            try:
                msgspec.json.decode(base64.b64decode(data[key]), type=dict[str, msgspec.Raw] | None)
            except (ValueError, RecursionError):
                yield invalid(keyed("data", key), "<secret contents redacted>", "must be a JSON object")
    if type_ == "kubernetes.io/basic-auth" and data.keys().isdisjoint(("username", "password")):
        yield from (required("data[username]"), required("data[password]"))
    account = dig(secret, "metadata", "annotations", default=EMPTY).get(ACCOUNT_NAME)
    if type_ == "kubernetes.io/service-account-token" and not account:
        yield required(keyed("metadata.annotations", ACCOUNT_NAME))


def _quotas(amounts: Json) -> Causes:
    for name, text in amounts.items():
        field = keyed("", name)
        yield from under(field, QUALIFIED_NAME(name))
        if (
            "/" not in name
            and name not in _QUOTAS
            and not name.startswith(("hugepages-", "requests.hugepages-"))
        ):
            yield invalid(field, name, "must be a standard resource for quota")
        if quantity.nano(text) < 0:
            yield invalid(field, text, "must be greater than or equal to 0")


CHECKS = {
    "ConfigMap": checks("", _config_map, data=_keys, binaryData=_keys),
    "Secret": checks("", _secret, data=_keys),
    "ResourceQuotaSpec": checks(hard=_quotas, scopes=each(must(_SCOPES.__contains__, "unsupported scope"))),
}
