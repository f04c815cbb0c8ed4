"""Pods that are not running yet, grouped by why. It goes by the pods' own status, whoever schedules them."""

import functools
import heapq
import itertools
import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from controlplane.objects.meta import Json, condition_of, dig
from controlplane.objects.views import Pod

GROUPS_SHOWN_MAX = 30
PODS_SHOWN_MAX = 12  # of each group
GATES_MAX = 10
TEXT_CHARS_MAX = 1024
STATES = ("unschedulable", "error", "foreign", "nominated", "gated", "queued", "starting")  # worst first

_SENTENCE = re.compile(r"0/\d+ nodes are available: (.*?)\.(?: |$)")
_COUNT = re.compile(r"(?:^|, )([0-9]{1,9}) ")


class Cause(NamedTuple):
    state: str
    reasons: tuple[str, ...] = ()  # without counts of nodes, which depend on when a pod was last tried


def cause_of(pod: Pod, schedulers: Collection[str]) -> Cause | None:
    """None if the pod has started, or never will. `schedulers` are the names that this daemon answers to."""
    if pod.terminating or dig(pod.raw, "status", "phase", default="Pending") != "Pending":
        return None
    if pod.node:
        return Cause("starting")
    if pod.spec.gated:
        return Cause("gated", tuple(gate["name"] for gate in pod.raw["spec"]["schedulingGates"][:GATES_MAX]))
    if pod.nominated:
        return Cause("nominated")
    condition = condition_of(pod.raw, "PodScheduled")
    if condition.get("status") == "False" and condition.get("reason") != "SchedulingGated":
        state = "unschedulable" if condition.get("reason") == "Unschedulable" else "error"
        return Cause(state, tuple(sorted(_tally(message_of(pod)))))
    name = pod.spec.scheduler_name
    return Cause("queued") if name in schedulers else Cause("foreign", (name[:TEXT_CHARS_MAX],))


@functools.lru_cache(maxsize=256)
def _tally(message: str) -> Mapping[str, int]:
    """The reasons in a scheduler's message, each with the number of nodes that it excludes, or else 0."""
    if not (sentence := _SENTENCE.match(message)):
        return {message: 0} if message else {}
    alone, *counted = _COUNT.split(sentence[1])
    return {alone: 0} if alone else dict(zip(counted[1::2], map(int, counted[::2]), strict=True))


def message_of(pod: Pod) -> str:
    return str(condition_of(pod.raw, "PodScheduled").get("message", "")[:TEXT_CHARS_MAX])


class Waiting:
    def __init__(self) -> None:
        self._causes: dict[str, Cause] = {}  # by the pod's key
        self._groups: dict[Cause, OrderedDict[str, Pod]] = {}
        self._states = Counter[str]()

    def put(self, pod: Pod, schedulers: Collection[str]) -> None:
        key, cause = pod.key, cause_of(pod, schedulers)
        if cause != self._causes.get(key):
            self.remove(key)
            if cause:
                self._causes[key] = cause
                self._states[cause.state] += 1
        if cause:
            self._groups.setdefault(cause, OrderedDict())[key] = pod

    def remove(self, key: str) -> None:
        if cause := self._causes.pop(key, None):
            self._states[cause.state] -= 1
            del self._groups[cause][key]
            if not self._groups[cause]:
                del self._groups[cause]

    def summary(self) -> Json:
        def rank(cause: Cause) -> tuple[int, int]:
            return STATES.index(cause.state), -len(self._groups[cause])

        groups = [self._describe(cause) for cause in heapq.nsmallest(GROUPS_SHOWN_MAX, self._groups, rank)]
        return {"states": +self._states, "groups": groups, "moreGroups": len(self._groups) - len(groups)}

    def _describe(self, cause: Cause) -> Json:
        """The counts of nodes are those of the pod that joined last."""
        pods = self._groups[cause]
        nodes = _tally(message_of(next(reversed(pods.values()))))
        return {
            "state": cause.state,
            "reasons": sorted(((each, nodes.get(each, 0)) for each in cause.reasons), key=lambda x: -x[1]),
            "count": len(pods),
            "pods": [
                (key, pod.raw["metadata"].get("creationTimestamp"))
                for key, pod in itertools.islice(pods.items(), PODS_SHOWN_MAX)
            ],
        }
