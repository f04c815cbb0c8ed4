"""Checks of a pod's volumes, and of persistent volumes, their claims and their classes."""

import functools

from controlplane.objects import quantity, schema
from controlplane.objects.meta import EMPTY, Json, dig
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    NOT_NEGATIVE,
    QUALIFIED_NAME,
    Causes,
    Check,
    between,
    checks,
    exactly_one,
    forbidden,
    invalid,
    must,
    one_field,
    one_of,
    required,
    unique,
    unsupported,
)
from controlplane.objects.validation.containers import relative_path

ACCESS_MODES = ("ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod")
VOLUME_MODE = one_of("Block", "Filesystem")
FILE_MODE = between(0, 0o777, "must be a number between 0 and 0777 (octal), both inclusive")
NO_BACKSTEPS = must(lambda path: ".." not in path.split("/"), "must not contain '..'")


def _one_source(union: str) -> Check:
    return lambda volume: exactly_one(_sources(union), "volume")(volume)


@functools.cache
def _sources(union: str) -> list[str]:
    """In the order that decides which of two sources is blamed."""
    return sorted(schema.json_fields(union), key=lambda name: name != "emptyDir")


def _access_modes(modes: list[str]) -> Causes:
    yield from (unsupported("", mode, ACCESS_MODES) for mode in modes if mode not in ACCESS_MODES)
    if "ReadWriteOncePod" in modes and len(set(modes).intersection(ACCESS_MODES)) > 1:
        yield forbidden("", "may not use ReadWriteOncePod with other access modes")


def _size(field: str, text: str) -> Causes:
    if quantity.nano(text) <= 0:
        yield invalid(field, text, "must be greater than zero")


def _claim(spec: Json) -> Causes:
    if "accessModes" not in spec:
        yield required("accessModes", "at least 1 access mode is required")
    size = dig(spec, "resources", "requests", "storage")
    yield from _size("resources[storage]", size) if size else [required("resources[storage]")]


def _persistent_volume(spec: Json) -> Causes:
    capacity = spec.get("capacity", EMPTY)
    if capacity.keys() != {"storage"}:
        yield unsupported("capacity", dict(capacity), ["storage"])
    if "storage" in capacity:
        yield from _size("capacity[storage]", capacity["storage"])
    if "local" in spec and "nodeAffinity" not in spec:
        yield required("nodeAffinity", "Local volume requires node affinity")


def _driver(name: str) -> Causes:
    return DNS_SUBDOMAIN(name.lower())


def _class_name(name: str) -> Causes:
    return DNS_SUBDOMAIN(name) if name else ()


def _empty_dir(source: Json) -> Causes:
    if source.get("sizeLimit", "").startswith("-"):
        yield forbidden("sizeLimit", "SizeLimit field must be a valid resource quantity")


def _node_affinity(affinity: Json) -> Causes:
    return () if "required" in affinity else [required("required", "must specify required node constraints")]


CHECKS = {
    "Volume": checks("name", _one_source("VolumeSource"), name=DNS_LABEL),
    "EmptyDirVolumeSource": checks("", _empty_dir),
    "HostPathVolumeSource": checks(
        "path",
        path=NO_BACKSTEPS,
        type=one_of(
            "",
            "BlockDevice",
            "CharDevice",
            "Directory",
            "DirectoryOrCreate",
            "File",
            "FileOrCreate",
            "Socket",
        ),
    ),
    "SecretVolumeSource": checks("secretName", defaultMode=FILE_MODE),
    "ConfigMapVolumeSource": checks("name", defaultMode=FILE_MODE),
    "ServiceAccountTokenProjection": checks(
        "path", expirationSeconds=between(600, 2**32, "must be from 10 minutes to 2^32 seconds")
    ),
    "DownwardAPIVolumeFile": checks("path", one_field("fieldRef", "resourceFieldRef"), path=relative_path),
    "KeyToPath": checks("key path", path=relative_path, mode=FILE_MODE),
    "PersistentVolumeClaimVolumeSource": checks("claimName"),
    "EphemeralVolumeSource": checks("volumeClaimTemplate"),
    "NFSVolumeSource": checks(
        "server path", path=must(lambda path: path.startswith("/"), "must be an absolute path")
    ),
    "LocalVolumeSource": checks("path", path=NO_BACKSTEPS),
    "CSIVolumeSource": checks("driver", driver=_driver),
    "CSIPersistentVolumeSource": checks("driver volumeHandle", driver=_driver),
    "VolumeNodeAffinity": checks("", _node_affinity),
    "PersistentVolumeSpec": checks(
        "accessModes capacity",
        _persistent_volume,
        _one_source("PersistentVolumeSource"),
        accessModes=_access_modes,
        persistentVolumeReclaimPolicy=one_of("Delete", "Recycle", "Retain"),
        storageClassName=_class_name,
        volumeMode=VOLUME_MODE,
    ),
    "PersistentVolumeClaimSpec": checks(
        "", _claim, accessModes=_access_modes, storageClassName=_class_name, volumeMode=VOLUME_MODE
    ),
    "storage.v1.StorageClass": checks(
        "provisioner",
        provisioner=lambda name: QUALIFIED_NAME(name.lower()),
        reclaimPolicy=one_of("Delete", "Retain"),
        volumeBindingMode=one_of("Immediate", "WaitForFirstConsumer"),
    ),
    "TopologySelectorLabelRequirement": checks("values", key=QUALIFIED_NAME),
    "storage.v1.CSINodeSpec": checks(drivers=unique("name")),
    "storage.v1.CSINodeDriver": checks("name nodeID", name=_driver),
    "storage.v1.VolumeNodeResources": checks(count=NOT_NEGATIVE),
}
