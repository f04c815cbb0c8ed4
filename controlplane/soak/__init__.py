"""Run the real actors on a virtual clock, under random faults. Only the names here are public."""

from collections.abc import Collection, Mapping, Sequence

from controlplane.objects.errors import AlreadyExists, ApiError, Conflict, NotFound, Unknown
from controlplane.soak.options import Options
from controlplane.soak.run import Result
from controlplane.soak.run import run as _run
from controlplane.soak.trace import Violation
from controlplane.soak.users import Client, Invariant, UserActor

__all__ = [
    "AlreadyExists",
    "ApiError",
    "Client",
    "Conflict",
    "Invariant",
    "NotFound",
    "Result",
    "Unknown",
    "Violation",
    "soak",
]


def soak(
    seed: int = 0,
    *,
    duration_s: float = 3600,
    nodes: int = 0,
    faults: Collection[str] | None = None,
    actors: Mapping[str, UserActor] | None = None,
    invariants: Sequence[type[Invariant]] = (),
) -> Result:
    """Run one seed, from outside any event loop. The seed chooses `nodes` and `faults` unless told."""
    return _run(Options(seed, duration_s, nodes, faults, actors=actors or {}, invariants=invariants))
