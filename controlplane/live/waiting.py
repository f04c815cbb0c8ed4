"""Pods that wait or were rejected, grouped by why. It goes by their status, whoever schedules them."""

import functools
import hashlib
import heapq
import itertools
import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from controlplane.objects.meta import Json, condition_of, dig
from controlplane.objects.placement.views import Pod

GROUPS_SHOWN_MAX = 30
PODS_SHOWN_MAX = 12  # of each group
GATES_MAX = 10
TEXT_CHARS_MAX = 1024
# The worst comes first.
STATES = ("unschedulable", "error", "rejected", "foreign", "nominated", "gated", "queued", "starting")

_SENTENCE = re.compile(r"0/\d+ nodes are available: (.*?)\.(?: |$)")
_COUNT = re.compile(r"(?:^|, )([0-9]{1,9}) ")


class WaitCause(NamedTuple):
    state: str
    reasons: tuple[str, ...] = ()  # without counts of nodes, which depend on when a pod was last tried

    def digest(self) -> str:
        """The page asks for a group by this, since its reasons may be too long for a URL."""
        return hashlib.sha256(ascii(self).encode()).hexdigest()[:16]


def cause_of(pod: Pod, schedulers: Collection[str]) -> WaitCause | None:
    """None if the pod has started or is being deleted. `schedulers` are the names that this daemon has."""
    if reason := _rejection(pod):
        return WaitCause("rejected", (cut(reason),))
    if pod.terminating or dig(pod.raw, "status", "phase", default="Pending") != "Pending":
        return None
    if pod.node:
        return WaitCause("starting")
    if pod.spec.gated:
        return WaitCause(
            "gated", tuple(gate["name"] for gate in pod.raw["spec"]["schedulingGates"][:GATES_MAX])
        )
    if pod.nominated:
        return WaitCause("nominated")
    condition = condition_of(pod.raw, "PodScheduled")
    if condition.get("status") == "False" and condition.get("reason") != "SchedulingGated":
        state = "unschedulable" if condition.get("reason") == "Unschedulable" else "error"
        return WaitCause(state, tuple(sorted(_tally(message_of(pod)))))
    name = pod.spec.scheduler_name
    return WaitCause("queued") if name in schedulers else WaitCause("foreign", (cut(name),))


def _rejection(pod: Pod) -> str:
    """The reason, if the pod's kubelet would not admit it. No field marks that, so its wording must."""
    if not (pod.node and pod.terminal):
        return ""
    reason, message = (str(dig(pod.raw, "status", field, default="")) for field in ("reason", "message"))
    return reason if reason.startswith("OutOf") or message.startswith("Pod was rejected") else ""


@functools.lru_cache(maxsize=256)
def _tally(message: str) -> Mapping[str, int]:
    """The reasons in a scheduler's message, each with the number of nodes that it excludes, or else 0."""
    if not (sentence := _SENTENCE.match(message)):
        return {message: 0} if message else {}
    alone, *counted = _COUNT.split(sentence[1])
    return {alone: 0} if alone else dict(zip(counted[1::2], map(int, counted[::2]), strict=True))


def message_of(pod: Pod) -> str:
    """The kubelet's last word on a pod that has ended, or else the scheduler's."""
    source = pod.raw["status"] if pod.terminal else condition_of(pod.raw, "PodScheduled")
    return cut(source.get("message", ""))


def cut(text: str) -> str:
    return text if len(text) <= TEXT_CHARS_MAX else f"{text[:TEXT_CHARS_MAX]}…"


class Waiting:
    def __init__(self) -> None:
        self.rejected: dict[str, dict[str, Pod]] = {}  # by node, and then by the pod's key
        self._causes: dict[str, WaitCause] = {}  # by the pod's key
        self._groups: dict[WaitCause, OrderedDict[str, Pod]] = {}
        self._digests: dict[str, WaitCause] = {}
        self._states = Counter[str]()

    def put(self, pod: Pod, schedulers: Collection[str]) -> None:
        key, cause = pod.key, cause_of(pod, schedulers)
        if cause != self._causes.get(key):
            self.remove(key)
            if cause:
                self._causes[key] = cause
                self._states[cause.state] += 1
        if not cause:
            return
        if cause not in self._groups:
            self._groups[cause], self._digests[cause.digest()] = OrderedDict(), cause
        self._groups[cause][key] = pod
        if cause.state == "rejected":
            self.rejected.setdefault(pod.node, {})[key] = pod

    def remove(self, key: str) -> None:
        if not (cause := self._causes.pop(key, None)):
            return
        self._states[cause.state] -= 1
        node = self._groups[cause].pop(key).node
        if not self._groups[cause]:
            del self._groups[cause], self._digests[cause.digest()]
        if cause.state == "rejected":
            del self.rejected[node][key]
            if not self.rejected[node]:
                del self.rejected[node]

    def among(self, name: str) -> Iterator[tuple[WaitCause, Pod]]:
        """The pods of the group with this digest, or of this state. The empty name gives all."""
        for cause in [self._digests[name]] if name in self._digests else self._groups:
            if name in ("", cause.state) or name in self._digests:
                yield from zip(itertools.repeat(cause), self._groups[cause].values())

    def summary(self) -> Json:
        def rank(cause: WaitCause) -> tuple[int, int]:
            return STATES.index(cause.state), -len(self._groups[cause])

        groups = [self._describe(cause) for cause in heapq.nsmallest(GROUPS_SHOWN_MAX, self._groups, rank)]
        return {"states": +self._states, "groups": groups, "moreGroups": len(self._groups) - len(groups)}

    def _describe(self, cause: WaitCause) -> Json:
        """The counts of nodes are those of the pod that joined last."""
        pods = self._groups[cause]
        nodes = _tally(message_of(next(reversed(pods.values()))))
        return {
            "digest": cause.digest(),
            "state": cause.state,
            "reasons": sorted(((each, nodes.get(each, 0)) for each in cause.reasons), key=lambda x: -x[1]),
            "count": len(pods),
            "pods": [
                (key, pod.raw["metadata"].get("creationTimestamp"))
                for key, pod in itertools.islice(pods.items(), PODS_SHOWN_MAX)
            ],
        }
