"""The settings of `--config`. A key in the file is its field's name in camel case, less any `_s`."""

from collections.abc import Mapping

import attrs

from controlplane.objects.gates import Gates
from controlplane.objects.placement import Taint


@attrs.frozen
class NodeGroup:
    name: str
    capacity: Mapping[str, str]
    min_size: int = 0
    max_size: int = 10
    boot_time_s: float = 2.0
    labels: Mapping[str, str] = attrs.field(factory=dict)
    taints: tuple[Taint, ...] = ()


@attrs.frozen
class AutoscalerConfig:
    scan_interval_s: float = 10.0
    scale_down_unneeded_time_s: float = 600.0
    scale_down_delay_after_add_s: float = 600.0
    expander: str = "least-waste"


@attrs.frozen
class Faults:
    bind_delay_s: float = 0.0


@attrs.frozen
class Config:
    node_groups: tuple[NodeGroup, ...] = ()
    autoscaler: AutoscalerConfig = AutoscalerConfig()
    feature_gates: Gates = attrs.field(factory=Gates)
    faults: Faults = Faults()
