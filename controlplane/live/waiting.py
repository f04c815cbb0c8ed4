"""Pods that are not running yet, grouped by why. It goes by the pods' own status, whoever schedules them."""

import functools
import heapq
import itertools
import re
from collections import Counter, OrderedDict
from collections.abc import Collection
from typing import NamedTuple

from controlplane.objects.meta import Json, condition_of, dig
from controlplane.objects.views import Pod

GROUPS_SHOWN_MAX = 30
PODS_SHOWN_MAX = 12  # of each group
TEXT_CHARS_MAX = 1024
STATES = ("unschedulable", "error", "foreign", "nominated", "gated", "queued", "starting")  # worst first

_SENTENCE = re.compile(r"0/\d+ nodes are available: (.*?)\.(?: |$)")
_COUNT = re.compile(r"(?:^|, )\d+ ")


class Cause(NamedTuple):
    state: str
    reasons: tuple[str, ...] = ()


def cause_of(pod: Pod, schedulers: Collection[str]) -> Cause | None:
    """None if the pod has started, or never will. `schedulers` are the names that this daemon answers to."""
    if pod.terminating or dig(pod.raw, "status", "phase", default="Pending") != "Pending":
        return None
    if pod.node:
        return Cause("starting")
    if pod.spec.gated:
        return Cause("gated", tuple(gate["name"] for gate in pod.raw["spec"]["schedulingGates"]))
    if pod.nominated:
        return Cause("nominated")
    condition = condition_of(pod.raw, "PodScheduled")
    if condition.get("status") == "False" and condition.get("reason") != "SchedulingGated":
        state = "unschedulable" if condition.get("reason") == "Unschedulable" else "error"
        return Cause(state, _reasons(condition.get("message", "")[:TEXT_CHARS_MAX]))
    name = pod.spec.scheduler_name
    return Cause("queued") if name in schedulers else Cause("foreign", (name,))


@functools.lru_cache(maxsize=256)
def _reasons(message: str) -> tuple[str, ...]:
    """Without the counts of nodes, which differ between pods that were tried at different times."""
    sentence = _SENTENCE.match(message)
    return tuple(sorted(filter(None, _COUNT.split(sentence[1]) if sentence else [message])))


class Waiting:
    def __init__(self) -> None:
        self._causes: dict[str, Cause] = {}  # by the pod's key
        self._groups: dict[Cause, OrderedDict[str, str]] = {}  # each pod's creation time, by key
        self._states = Counter[str]()

    def set(self, key: str, cause: Cause | None, created: str = "") -> None:
        if (old := self._causes.get(key)) == cause:
            return
        if old:
            self._states[old.state] -= 1
            del self._causes[key], self._groups[old][key]
            if not self._groups[old]:
                del self._groups[old]
        if cause:
            self._states[cause.state] += 1
            self._causes[key] = cause
            self._groups.setdefault(cause, OrderedDict())[key] = created

    def summary(self) -> Json:
        worst = heapq.nsmallest(
            GROUPS_SHOWN_MAX,
            self._groups.items(),
            key=lambda each: (STATES.index(each[0].state), -len(each[1])),
        )
        groups = [
            {
                **cause._asdict(),
                "count": len(pods),
                "pods": list(itertools.islice(pods.items(), PODS_SHOWN_MAX)),
            }
            for cause, pods in worst
        ]
        return {"states": +self._states, "groups": groups, "moreGroups": len(self._groups) - len(groups)}
