"""Checks of dynamic resource allocation, and of the storage kinds that are only stored."""

import attrs

from controlplane.objects.validation.causes import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    checks,
    one_field,
    one_of,
    unique,
)
from controlplane.objects.validation.placement import POSITIVE

_DEVICES = checks(
    "deviceClassName",
    deviceClassName=DNS_SUBDOMAIN,
    allocationMode=one_of("All", "ExactCount"),
    count=POSITIVE,
)
CHECKS = {
    "resource.v1.DeviceClaim": checks(requests=unique("name")),
    "resource.v1.DeviceRequest": checks("", one_field("exactly", "firstAvailable"), name=DNS_LABEL),
    "resource.v1.ExactDeviceRequest": _DEVICES,
    "resource.v1.DeviceSubRequest": attrs.evolve(_DEVICES, fields={**_DEVICES.fields, "name": DNS_LABEL}),
    "resource.v1.ResourceSliceSpec": checks(
        "driver",
        one_field("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"),
        devices=unique("name"),
    ),
    "resource.v1.Device": checks(name=DNS_LABEL),
    "resource.v1.DeviceAttribute": checks("", one_field("bool", "int", "string", "version")),
    "resource.v1.DeviceSelector": checks("cel"),
    "resource.v1.CELDeviceSelector": checks("expression"),
    "resource.v1.ResourcePool": checks("name", resourceSliceCount=POSITIVE),
    "storage.v1.CSIStorageCapacity": checks(storageClassName=DNS_SUBDOMAIN),
    "storage.v1.VolumeAttachmentSpec": checks("attacher nodeName"),
    "storage.v1.VolumeAttachmentSource": checks(
        "", one_field("inlineVolumeSpec", "persistentVolumeName"), persistentVolumeName=DNS_SUBDOMAIN
    ),
    "storage.v1.VolumeAttributesClass": checks("driverName parameters"),
}
