"""The settings of `--config`. A key in the file is its field's name in camel case, less any `_s`."""

from collections.abc import Iterable, Mapping

import attrs

from controlplane.objects.gates import Gates
from controlplane.objects.placement import Taint


@attrs.frozen
class _WrittenTaint:
    key: str
    effect: str
    value: str = ""


def _taints(written: Iterable[Taint | _WrittenTaint]) -> tuple[Taint, ...]:
    return tuple(Taint(taint.key, taint.value, taint.effect) for taint in written)


def _capacity(written: Mapping[str, str | int | float]) -> Mapping[str, str]:
    return {"pods": "110"} | {name: str(amount) for name, amount in written.items()}


@attrs.frozen
class NodeGroup:
    name: str
    capacity: Mapping[str, str] = attrs.field(
        converter=_capacity, metadata={"type": Mapping[str, str | int | float]}
    )
    min_size: int = 0
    max_size: int = 10
    boot_time_s: float = 2.0
    labels: Mapping[str, str] = attrs.field(factory=dict)
    taints: tuple[Taint, ...] = attrs.field(
        default=(), converter=_taints, metadata={"type": tuple[_WrittenTaint, ...]}
    )


@attrs.frozen
class AutoscalerConfig:
    scan_interval_s: float = 10.0
    scale_down_unneeded_time_s: float = 600.0
    scale_down_delay_after_add_s: float = 600.0
    expander: str = "least-waste"


@attrs.frozen
class Faults:
    bind_delay_s: float = 0.0
    bind_elsewhere_every: int = attrs.field(default=0, validator=attrs.validators.ge(0))  # 0: never


@attrs.frozen
class Config:
    node_groups: tuple[NodeGroup, ...] = ()
    autoscaler: AutoscalerConfig = AutoscalerConfig()
    feature_gates: Gates = attrs.field(factory=Gates)
    faults: Faults = Faults()
