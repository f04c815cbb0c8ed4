"""What each type must satisfy, by the name of the type, wherever in an object that type appears."""

from collections.abc import Mapping

from controlplane.objects.checks import admission, cluster, containers, metadata, placement, pods, volumes
from controlplane.objects.checks.faults import Checks

CHECKS: Mapping[str, Checks] = {
    **metadata.CHECKS,
    **pods.CHECKS,
    **containers.CHECKS,
    **placement.CHECKS,
    **volumes.CHECKS,
    **cluster.CHECKS,
    **admission.CHECKS,
}
