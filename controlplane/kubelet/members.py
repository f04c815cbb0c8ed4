"""A pod's containers: each one's part in the pod, its script, and what the runtime has of it."""

import contextlib
import enum
from collections.abc import Callable, Mapping

import attrs

from controlplane.kubelet.runtime import Container, Script
from controlplane.objects.annotations import EXIT_CODE, RUN_FOR, START_DELAY, STOP_DELAY, parse_exit_code
from controlplane.objects.meta import EMPTY, Json
from controlplane.objects.placement.resources import is_sidecar
from controlplane.objects.times import parse_duration

# The wait before a restart, by the number of restarts in a row before it, and as a status words it.
BACKOFFS = ((0, "0s"), (10, "10s"), (20, "20s"), (40, "40s"), (80, "1m20s"), (160, "2m40s"), (300, "5m0s"))
BACKOFF_RESET_S = 600
RUNS_FOR_EVER, EXITS_AT_ONCE = Script(), Script(run_for_s=0.0)


class Role(enum.Enum):
    INIT = enum.auto()
    SIDECAR = enum.auto()
    MAIN = enum.auto()


@attrs.define(weakref_slot=False)
class Member:
    name: str
    image: str
    role: Role
    restart_policy: str
    script: Script
    start_delay_s: float
    container: Container | None  # None until it first starts
    config_error: str = ""  # what its environment lacks, if that keeps it from starting

    @property
    def running(self) -> bool:
        return self.container is not None and self.container.exit_code is None

    @property
    def succeeded(self) -> bool:
        return self.container is not None and self.container.exit_code == 0

    @property
    def finished(self) -> bool:
        """Whether it has exited and its restart policy will not start it again."""
        container = self.container
        if container is None or container.running or container.told_to_stop:
            return False
        return self.restart_policy == "Never" or (self.restart_policy == "OnFailure" and self.succeeded)

    @property
    def backoff(self) -> int:
        """For one that has exited, the row of BACKOFFS that its restart waits for."""
        old = self.container
        assert old, f"container {self.name!r} has not run"
        if old.told_to_stop or old.image != self.image or old.finished_at - old.started_at > BACKOFF_RESET_S:
            return 0
        return min(old.streak, len(BACKOFFS) - 1)

    @property
    def next_streak(self) -> int:
        """The count of restarts in a row for the next instance. A new image resets it."""
        return self.backoff + 1 if self.container and self.container.image == self.image else 0


def members_of(pod: Json, containers: Mapping[str, Container]) -> list[Member]:
    """In the order that they start."""
    spec, annotations = pod["spec"], pod["metadata"].get("annotations", EMPTY)
    policy = spec.get("restartPolicy", "Always")
    init_policy = "Never" if policy == "Never" else "OnFailure"
    parts = [
        (each, Role.SIDECAR, "Always") if is_sidecar(each) else (each, Role.INIT, init_policy)
        for each in spec.get("initContainers", ())
    ]
    parts += [(each, Role.MAIN, policy) for each in spec.get("containers", ())]
    return [
        Member(
            each["name"],
            each.get("image", ""),
            role,
            restart_policy,
            *_script(annotations, each["name"], role),
            containers.get(each["name"]),
        )
        for each, role, restart_policy in parts
    ]


def _script(annotations: Mapping[str, str], name: str, role: Role) -> tuple[Script, float]:
    """A container's script and start delay. A value that cannot be read counts as absent."""
    usual = EXITS_AT_ONCE if role is Role.INIT else RUNS_FOR_EVER
    if not annotations:
        return usual, 0.0

    def read(key: str, parse: Callable[[str], float], default: float) -> float:
        for_all = role is Role.MAIN or key == START_DELAY
        for text in annotations.get(f"{key}.{name}"), annotations.get(key) if for_all else None:
            if text is not None:
                with contextlib.suppress(ValueError):
                    return parse(text)
        return default

    script = Script(
        read(RUN_FOR, parse_duration, usual.run_for_s),
        int(read(EXIT_CODE, parse_exit_code, 0)),
        read(STOP_DELAY, parse_duration, 0.0),
    )
    return usual if script == usual else script, read(START_DELAY, parse_duration, 0.0)
