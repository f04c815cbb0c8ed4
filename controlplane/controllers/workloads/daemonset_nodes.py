"""What a DaemonSet needs done on each node, kept up one node at a time.

A rolling update takes as many steps as there are nodes, so a step must not read them all.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import attrs

from controlplane.objects.meta import EMPTY, Json, by_age, dig, labels_of, name_of, terminating
from controlplane.objects.placement.constraints import Taint, untolerated
from controlplane.objects.placement.views import PodSpec
from controlplane.objects.pods import active, ready, terminal
from controlplane.objects.workloads.children import REVISION_HASH
from controlplane.objects.workloads.daemonsets import daemon_pod_spec
from controlplane.objects.workloads.templates import portion

DESIRED = "desiredNumberScheduled"


@attrs.define
class _NodePlan:
    """What one node adds to the DaemonSet's status, and which pods must start or stop on it."""

    counts: Counter[str] = attrs.Factory(Counter)  # by the field of the status
    hashes: Counter[str] = attrs.Factory(Counter)
    start: bool = False
    stops: list[Json] = attrs.Factory(list)
    waiting: Json | None = None  # an available old pod, which is replaced as the limit allows
    busy: bool = False  # whether it counts against that limit


class NodePlans:
    """The plans for one generation of a DaemonSet. A pod with either of `revision_labels` is up to date."""

    def __init__(self, owner: Json, revision_labels: Mapping[str, str], nodes: Iterable[str]) -> None:
        self.generation = owner["metadata"].get("generation")
        self.revision_labels = revision_labels
        self.spec = daemon_pod_spec(owner)
        self.stale = dict.fromkeys(nodes)  # the nodes to review again
        self.counts, self.hashes = Counter[str](), Counter[str]()
        strategy = owner["spec"]["updateStrategy"]
        self._limits = strategy["rollingUpdate"] if strategy["type"] == "RollingUpdate" else EMPTY
        self._surges = bool(portion(self._limits.get("maxSurge", 0), 1, round_up=True))
        self._rules = PodSpec.parse(self.spec, "")
        self._plans: dict[str, _NodePlan] = {}
        self._acting: dict[str, _NodePlan] = {}
        self._waiting: dict[str, Json] = {}
        self._busy = 0

    def review(
        self, name: str, node: Json | None, pods: list[Json], available: Callable[[Json], bool]
    ) -> None:
        if old := self._plans.pop(name, None):
            self.counts.subtract(old.counts)
            self.hashes -= old.hashes
            self._busy -= old.busy
            self._acting.pop(name, None)
            self._waiting.pop(name, None)
        if all(available(pod) for pod in pods if ready(pod)):  # A pod becomes available unannounced.
            self.stale.pop(name, None)
        if node:
            plan = self._plan_for(node, sorted(pods, key=by_age), available)
        elif pods:  # The node has gone. Pod GC removes the pods that were bound to it, and we the rest.
            plan = _NodePlan(
                stops=[pod for pod in pods if not (terminating(pod) or "nodeName" in pod["spec"])]
            )
        else:
            return
        plan.hashes.update(labels_of(pod).get(REVISION_HASH, "") for pod in pods)
        self._plans[name] = plan
        self.counts.update(plan.counts)
        self.hashes.update(plan.hashes)
        self._busy += plan.busy
        if plan.start or plan.stops:
            self._acting[name] = plan
        if plan.waiting:
            self._waiting[name] = plan.waiting

    def next_step(self) -> tuple[list[str], list[Json]]:
        """The nodes that get a pod now, and the pods that go."""
        starts = [name for name, plan in self._acting.items() if plan.start]
        stops = [pod for plan in self._acting.values() for pod in plan.stops]
        amount = self._limits.get("maxSurge" if self._surges else "maxUnavailable", 0)
        room = max((portion(amount, self.counts[DESIRED], round_up=True) or 1) - self._busy, 0)
        if self._surges:
            starts += itertools.islice(self._waiting, room)
        else:
            stops += itertools.islice(self._waiting.values(), room)
        return starts, stops

    def _plan_for(self, node: Json, pods: list[Json], available: Callable[[Json], bool]) -> _NodePlan:
        wanted, allowed = self._should_run(node)
        pods = [pod for pod in pods if not (terminating(pod) and terminal(pod))]
        oldest = {
            bool(self.revision_labels.items() & labels_of(pod).items()): pod
            for pod in reversed(pods)
            if active(pod)
        }
        plan = _NodePlan(Counter({DESIRED: int(wanted)}), start=wanted and not pods)
        if pods and wanted:
            plan.counts.update(
                currentNumberScheduled=1,
                numberReady=int(ready(pods[0])),
                numberAvailable=int(available(pods[0])),
                updatedNumberScheduled=int(pods[0] is oldest.get(True)),
            )
        elif pods:
            plan.counts.update(numberMisscheduled=1)
        new, old = (oldest.get(True), oldest.get(False)) if allowed else (None, None)
        if new and old and not self._surges:
            new, old = (new, None) if by_age(new) < by_age(old) else (None, old)
        elif new and old and (available(new) or not ready(old)):
            old = None
        plan.stops = [pod for pod in pods if pod is not new and pod is not old and not terminating(pod)]
        if old and not new and self._limits and (wanted or not self._surges):
            if available(old):
                plan.waiting = old
                return plan
            if self._surges:
                plan.start = True
            else:
                plan.stops.append(old)
        if self._surges:
            plan.busy = bool(new and old)
        else:
            plan.busy = (wanted or bool(pods)) and not (new and available(new))
        return plan

    def _should_run(self, node: Json) -> tuple[bool, bool]:
        """Whether a pod should start there, and whether one may stay: a NoSchedule taint evicts nothing."""
        name, rules = name_of(node), self._rules
        taints = [Taint.parse(each) for each in dig(node, "spec", "taints", default=())]
        suits = self.spec.get("nodeName", name) == name and rules.node_affinity.allows(name, labels_of(node))
        allowed = suits and not untolerated(taints, rules.tolerations, "NoExecute")
        return allowed and not untolerated(taints, rules.tolerations, "NoSchedule"), allowed
