"""What each type must satisfy, by the name of the type, wherever in an object that type appears."""

from collections.abc import Mapping

from controlplane.objects.checks import (
    admission,
    cluster,
    containers,
    jobs,
    metadata,
    placement,
    pods,
    volumes,
    workloads,
)
from controlplane.objects.checks.faults import Checks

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
}
