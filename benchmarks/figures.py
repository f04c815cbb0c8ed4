"""What a row reports, and whether that meets its target."""

import math
import operator
from collections.abc import Sequence

import attrs

_TESTS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@attrs.frozen
class Target:
    test: str
    bound: float
    of_ratio: bool = False  # Otherwise it bounds our own figure.


def times(test: str, bound: float) -> Target:
    return Target(test, bound, of_ratio=True)


@attrs.frozen
class Figure:
    """`against` is Kubernetes's figure, unless `measure` names something else."""

    measure: str
    unit: str
    ours: float
    against: float | None = None
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        return self.ours / self.against if self.against else None

    @property
    def met(self) -> bool | None:
        """None without a target, or without the other side that it needs."""
        if not self.target or (value := self.ratio if self.target.of_ratio else self.ours) is None:
            return None
        return bool(_TESTS[self.target.test](value, self.target.bound))


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always one of the values."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
