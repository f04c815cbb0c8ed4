"""Checks of each source that a pod's volume or a persistent volume may have."""

import re

from controlplane.objects import schema
from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    Causes,
    Check,
    between,
    bytes_max,
    checks,
    entries,
    exactly_one,
    forbidden,
    given,
    inside,
    invalid,
    must,
    not_empty,
    one_field,
    one_of,
    present,
    required,
    under,
)
from controlplane.objects.validation.metadata import only_labels_and_annotations
from controlplane.objects.validation.pods.containers import field_ref
from controlplane.objects.validation.pods.mounts import NO_BACKSTEPS, relative_path

TOKEN_SECONDS = between(600, 2**32, "must be from 10 minutes to 2^32 seconds")
_FILE_MODE = between(0, 0o777, "must be a number between 0 and 0777 (octal), both inclusive")
_BYTE = between(0, 255)
_ISCSI_NAME = must(
    re.compile(
        r"iqn\.[0-9]{4}-[0-9]{2}\.[-.a-zA-Z0-9]+:[^,;*&$|\s]+|eui.[a-zA-Z0-9]{16}|naa.[a-zA-Z0-9]{32}"
    ).fullmatch,
    "must be valid format starting with iqn, eui, or naa",
)
_HOST_AND_PORT = re.compile(r"(\[[^\[\]]*\]|[^:\[\]]*):[^:\[\]]*").fullmatch


def one_source(union: str) -> Check:
    def check(volume: Json) -> Causes:
        sources = schema.json_fields(union)
        if sum(name in sources for name in volume) == 1:
            return ()
        # The order decides which of two sources is blamed.
        return exactly_one(sorted(sources, key=lambda name: name != "emptyDir"), "volume")(volume)

    return check


def driver_name(name: str) -> Causes:
    return bytes_max(63)(name) or DNS_SUBDOMAIN(name.lower())


def _file_path(path: str) -> Causes:
    """The kubelet keeps names that start with two dots for itself."""
    if path.startswith("..") and not path.startswith("../"):
        return [invalid("", path, "must not start with '..'")]
    return relative_path(path) if path.startswith("/") or ".." in path else ()


def _empty_dir(source: Json) -> Causes:
    if source.get("sizeLimit", "").startswith("-"):
        yield forbidden("sizeLimit", "SizeLimit field must be a valid resource quantity")


def _chap(source: Json) -> Causes:
    if "secretRef" not in source and ("chapAuthDiscovery" in source or "chapAuthSession" in source):
        yield required("secretRef")


def iscsi_name(name: str, source: Json) -> Causes:
    if "initiatorName" in source and len(name + source["targetPortal"]) >= 64:
        why = "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters"
        yield invalid("", name, f"{why} if iscsi.initiatorName is specified.")


def _iscsi_volume(volume: Json) -> Causes:
    return under("name", iscsi_name(volume["name"], volume["iscsi"]))


def _fibre_channel(source: Json) -> Causes:
    if ("targetWWNs" in source) == ("wwids" in source):
        yield required("targetWWNs", "must specify either targetWWNs or wwids, but not both")
    elif "targetWWNs" in source:
        yield from under("lun", _BYTE(source["lun"]) if "lun" in source else [required("")])


def _flex_option(key: str) -> Causes:
    if f".{key.partition('/')[0].lower()}".endswith((".kubernetes.io", ".k8s.io")):
        yield invalid("", key, "kubernetes.io and k8s.io namespaces are reserved")


def _azure_uri(source: Json) -> Causes:
    prefix = "/subscriptions/" if source["kind"] == "Managed" else "https://"
    if not source["diskURI"].startswith(prefix):
        yield invalid("diskURI", source["diskURI"], f"must start with {prefix}")


def _projected_paths(projected: Json) -> Causes:
    paths = set()
    for source in projected.get("sources", ()):
        for part in source.values():
            for item in part.get("items", ()):
                if item["path"] in paths:
                    yield invalid("", item["path"], "conflicting duplicate paths")
                paths.add(item["path"])


def _projection(source: Json) -> Causes:
    if len(source.keys() & {"secret", "configMap", "downwardAPI", "serviceAccountToken"}) > 1:
        return [forbidden("", "may not specify more than 1 volume type per source")]
    return ()


def _secret_reference(ref: Json) -> Causes:
    for field, check in (("name", DNS_SUBDOMAIN), ("namespace", DNS_LABEL)):
        yield from under(field, check(ref[field]) if field in ref else [required("")])


_ISCSI = {"iqn": _ISCSI_NAME, "initiatorName": _ISCSI_NAME, "lun": _BYTE}
_STORAGE_OS = {"volumeName": DNS_LABEL, "volumeNamespace": DNS_LABEL}
# These sources have one type in a pod and another in a persistent volume, with the same checks.
_TWINS = {
    "AzureFile": checks("secretName shareName"),
    "CephFS": checks("monitors"),
    "Flex": checks("driver", options=entries(_flex_option)),
    "Glusterfs": checks("endpoints path"),
    "RBD": checks("monitors image"),
    "ScaleIO": checks("gateway system volumeName"),
}
CHECKS = {
    **{f"{name}{form}VolumeSource": row for name, row in _TWINS.items() for form in ("", "Persistent")},
    "AzureFilePersistentVolumeSource": _TWINS["AzureFile"].plus(secretNamespace=not_empty),
    "GlusterfsPersistentVolumeSource": _TWINS["Glusterfs"].plus(endpointsNamespace=DNS_LABEL),
    "Volume": checks("name", one_source("VolumeSource"), given(iscsi=_iscsi_volume), name=DNS_LABEL),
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
    "SecretVolumeSource": checks("secretName", defaultMode=_FILE_MODE),
    "ConfigMapVolumeSource": checks("name", defaultMode=_FILE_MODE),
    "KeyToPath": checks("key path", path=_file_path, mode=_FILE_MODE),
    "DownwardAPIVolumeSource": checks(defaultMode=_FILE_MODE),
    "DownwardAPIVolumeFile": checks(
        "path",
        one_field("fieldRef", "resourceFieldRef"),
        path=_file_path,
        mode=_FILE_MODE,
        fieldRef=field_ref(
            *(f"metadata.{name}" for name in ("annotations", "labels", "name", "namespace", "uid"))
        ),
        resourceFieldRef=present("containerName"),
    ),
    "ProjectedVolumeSource": checks("", _projected_paths, defaultMode=_FILE_MODE),
    "VolumeProjection": checks("", _projection),
    "SecretProjection": checks("name"),
    "ConfigMapProjection": checks("name"),
    "ServiceAccountTokenProjection": checks("path", path=_file_path, expirationSeconds=TOKEN_SECONDS),
    "PersistentVolumeClaimVolumeSource": checks("claimName"),
    "EphemeralVolumeSource": checks("volumeClaimTemplate"),
    "PersistentVolumeClaimTemplate": checks(metadata=only_labels_and_annotations),
    "NFSVolumeSource": checks(
        "server path", path=must(lambda path: path.startswith("/"), "must be an absolute path")
    ),
    "LocalVolumeSource": checks("path", path=NO_BACKSTEPS),
    "CSIVolumeSource": checks(
        "driver", driver=driver_name, nodePublishSecretRef=inside("name", DNS_SUBDOMAIN)
    ),
    "CSIPersistentVolumeSource": checks(
        "driver volumeHandle",
        driver=driver_name,
        controllerPublishSecretRef=_secret_reference,
        controllerExpandSecretRef=_secret_reference,
        nodePublishSecretRef=_secret_reference,
        nodeExpandSecretRef=_secret_reference,
    ),
    "AWSElasticBlockStoreVolumeSource": checks("volumeID", partition=_BYTE),
    "AzureDiskVolumeSource": checks(
        "diskName diskURI",
        _azure_uri,
        cachingMode=one_of("None", "ReadOnly", "ReadWrite"),
        kind=one_of("Dedicated", "Managed", "Shared"),
    ),
    "CinderVolumeSource": checks("volumeID", secretRef=present("name")),
    "CinderPersistentVolumeSource": checks("volumeID", secretRef=present("name", "namespace")),
    "FCVolumeSource": checks("", _fibre_channel),
    "FlockerVolumeSource": checks(
        "",
        one_field("datasetName", "datasetUUID"),
        datasetName=must(lambda name: "/" not in name, "must not contain '/'"),
    ),
    "GCEPersistentDiskVolumeSource": checks("pdName", partition=_BYTE),
    "GitRepoVolumeSource": checks("repository", directory=relative_path),
    "ISCSIVolumeSource": checks("targetPortal iqn", _chap, **_ISCSI),
    "ISCSIPersistentVolumeSource": checks("targetPortal iqn", _chap, secretRef=present("name"), **_ISCSI),
    "PhotonPersistentDiskVolumeSource": checks("pdID"),
    "PortworxVolumeSource": checks("volumeID"),
    "QuobyteVolumeSource": checks(
        "registry volume",
        registry=must(
            lambda text: all(map(_HOST_AND_PORT, text.split(","))),
            "must be a host:port pair or multiple pairs separated by commas",
        ),
        tenant=bytes_max(64),
    ),
    "StorageOSVolumeSource": checks("volumeName", secretRef=present("name"), **_STORAGE_OS),
    "StorageOSPersistentVolumeSource": checks(
        "volumeName", secretRef=present("name", "namespace"), **_STORAGE_OS
    ),
    "VsphereVirtualDiskVolumeSource": checks("volumePath"),
}
