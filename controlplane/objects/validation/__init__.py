"""What each type must satisfy, by the name of the type, wherever in an object that type appears."""

from collections.abc import Mapping

from controlplane.objects.validation import (
    access,
    admission,
    cluster,
    containers,
    data,
    definitions,
    devices,
    jobs,
    metadata,
    network,
    placement,
    pods,
    scaling,
    volumes,
    workloads,
)
from controlplane.objects.validation.causes import Checks

CHECKS: Mapping[str, Checks] = {
    **metadata.CHECKS,
    **pods.CHECKS,
    **containers.CHECKS,
    **placement.CHECKS,
    **volumes.CHECKS,
    **cluster.CHECKS,
    **workloads.CHECKS,
    **jobs.CHECKS,
    **admission.CHECKS,
    **access.CHECKS,
    **data.CHECKS,
    **definitions.CHECKS,
    **devices.CHECKS,
    **network.CHECKS,
    **scaling.CHECKS,
}
