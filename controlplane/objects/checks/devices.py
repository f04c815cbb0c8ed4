"""Checks of dynamic resource allocation, and of the storage kinds that are only stored."""

from controlplane.objects.checks.faults import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    Faults,
    checks,
    one_of,
    required,
    unique,
)
from controlplane.objects.checks.placement import POSITIVE
from controlplane.objects.meta import Json


def _request(request: Json) -> Faults:
    if ("exactly" in request) == ("firstAvailable" in request):
        yield required("", "exactly one of `exactly` or `firstAvailable` is required")


_DEVICES = checks(
    "deviceClassName",
    deviceClassName=DNS_SUBDOMAIN,
    allocationMode=one_of("All", "ExactCount"),
    count=POSITIVE,
)
CHECKS = {
    "resource.v1.DeviceClaim": checks(requests=unique("name")),
    "resource.v1.DeviceRequest": checks("", _request, name=DNS_LABEL),
    "resource.v1.ExactDeviceRequest": _DEVICES,
    "resource.v1.DeviceSubRequest": _DEVICES,
    "resource.v1.ResourceSliceSpec": checks("driver", devices=unique("name")),
    "resource.v1.ResourcePool": checks("name", resourceSliceCount=POSITIVE),
    "storage.v1.CSIStorageCapacity": checks(storageClassName=DNS_SUBDOMAIN),
    "storage.v1.VolumeAttachmentSpec": checks("attacher nodeName"),
    "storage.v1.VolumeAttributesClass": checks("driverName parameters"),
}
