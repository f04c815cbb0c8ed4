"""Checks of the kinds through which a CSI driver describes itself and its work."""

from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    DNS_SUBDOMAIN,
    NOT_NEGATIVE,
    NOT_NEGATIVE_AMOUNT,
    QUALIFIED_NAME,
    Causes,
    all_of,
    bytes_max,
    checks,
    distinct,
    each,
    one_field,
    one_of,
    repeats,
    unique,
)
from controlplane.objects.validation.storage.sources import TOKEN_SECONDS, driver_name

_MESSAGE_BYTES_MAX = 256 * 2**10


def _audiences(requests: list[Json]) -> Causes:
    """The empty audience counts too: it stands for the API server's own."""
    return repeats((f"[{index}].audience", (each["audience"],)) for index, each in enumerate(requests))


CHECKS = {
    "storage.v1.CSIDriverSpec": checks(
        fsGroupPolicy=one_of("File", "None", "ReadWriteOnceWithFSType"),
        volumeLifecycleModes=each(one_of("Persistent", "Ephemeral")),
        tokenRequests=_audiences,
    ),
    "storage.v1.TokenRequest": checks(expirationSeconds=TOKEN_SECONDS),
    "storage.v1.CSINodeSpec": checks(drivers=unique("name")),
    "storage.v1.CSINodeDriver": checks(
        "name nodeID",
        name=driver_name,
        nodeID=bytes_max(256),
        topologyKeys=all_of(distinct, each(QUALIFIED_NAME)),
    ),
    "storage.v1.VolumeNodeResources": checks(count=NOT_NEGATIVE),
    "storage.v1.CSIStorageCapacity": checks(storageClassName=DNS_SUBDOMAIN, capacity=NOT_NEGATIVE_AMOUNT),
    "storage.v1.VolumeAttachmentSpec": checks(
        "attacher nodeName", attacher=driver_name, nodeName=DNS_SUBDOMAIN
    ),
    "storage.v1.VolumeAttachmentSource": checks(
        "", one_field("inlineVolumeSpec", "persistentVolumeName"), persistentVolumeName=DNS_SUBDOMAIN
    ),
    "storage.v1.VolumeAttachmentStatus": checks(
        attachmentMetadata=lambda pairs: bytes_max(_MESSAGE_BYTES_MAX)("".join([*pairs, *pairs.values()]))
    ),
    "storage.v1.VolumeError": checks(message=bytes_max(1024)),
}
