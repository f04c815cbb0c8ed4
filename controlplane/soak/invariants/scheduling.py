"""The invariants of one scheduler and its binder."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import trio

from controlplane.actors.context import Actor
from controlplane.objects.meta import EMPTY, Json
from controlplane.objects.placement.views import Pod
from controlplane.scheduler.actor import Scheduler
from controlplane.soak.invariants.model import ModelPod, open_node, shortage
from controlplane.soak.invariants.stored import StoredState
from controlplane.soak.invariants.witness import WatchWitness, Witness
from controlplane.soak.trace import Trace
from controlplane.store.doorbell import Doorbell

PROBED_MAX = 6  # parked pods in one probe
PROBE_S = 0.3  # from a change to the first probe, and from that to the second


class Places:
    """A node for each of some UIDs, and the reverse."""

    def __init__(self) -> None:
        self.node: dict[str, str] = {}
        self._uids: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def on(self, node: str) -> list[str]:
        return list(self._uids.get(node, EMPTY))

    def set(self, uid: str, node: str) -> str:
        """The empty name removes it. Returns where it was."""
        if old := self.node.pop(uid, ""):
            del self._uids[old][uid]
            if not self._uids[old]:
                del self._uids[old]
        if node:
            self.node[uid], self._uids[node][uid] = node, None
        return old


class BinderWitness(Witness):
    def __init__(self, who: str, stored: StoredState, trace: Trace) -> None:
        self.who = who
        self._stored = stored
        self._trace = trace
        self._in_flight: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)  # by node

    @contextlib.contextmanager
    def binding(self, uid: str, node: str, version: str) -> Iterator[None]:
        self._in_flight[node][uid, version] += 1
        try:
            yield
        finally:
            self._in_flight[node] -= Counter([(uid, version)])
            if not self._in_flight[node]:
                del self._in_flight[node]

    def bound(self, key: str, uid: str) -> None:
        if self._stored.binders.get(uid) != self.who:
            self._trace.violate("bind-once", f"a binding decided for an earlier {key} hit its namesake", key)

    def claims(self, node: str) -> list[ModelPod]:
        """The live pods that a binding of ours has put on a node, or still can."""
        stored = self._stored
        landed = [pod for pod in stored.bound_to(node) if stored.binders.get(pod.uid) == self.who]
        return landed + [
            stored.pods[uid]
            for uid, version in self._in_flight.get(node, ())
            if uid in stored.pending and version in ("", stored.pods[uid].raw["metadata"]["resourceVersion"])
        ]


class SchedulerWitness(WatchWitness):
    """`agrees` is a second opinion on whether a pod fits, for rules that the model does not know."""

    def __init__(
        self, who: str, stored: StoredState, trace: Trace, agrees: Callable[[Scheduler, str, str], bool]
    ) -> None:
        super().__init__()
        self.who = who
        self.binder = BinderWitness(who.replace("scheduler", "binder"), stored, trace)
        self.assumptions, self.nominations = Places(), Places()
        self._stored = stored
        self._trace = trace
        self._agrees = agrees
        self._room_freed = Doorbell()  # rung when room may have been freed

    def started(self, actor: Actor) -> None:
        assert isinstance(actor, Scheduler)
        super().started(actor)
        self.actor, self.assumptions, self.nominations = actor, Places(), Places()
        self._withdrawn: dict[str, set[str]] = {}  # nodes that it has nominated and given up, by UID
        self._suspects: dict[str, int] = {}  # by UID: the queue turn of pods that the last probe found
        self._probes = 0
        for uid in [uid for uid, who in self._stored.nominators.items() if who == self.who]:
            del self._stored.nominators[uid]  # The restarted scheduler takes them as hints from another.

    # What the scheduler says

    def assumed(self, pod: Pod, node: str) -> None:
        self._trace.note(self.who, f"assumes {pod.key} on {node}", pod.key, node)
        if self.ready and not self.relisting and self._is_pending(pod, "assumed"):
            self._check_room(self.view.pods[pod.uid], node)
        self.assumptions.set(pod.uid, node)

    def forgot(self, pod: Pod, node: str) -> None:
        self._trace.note(self.who, f"forgets {pod.key} on {node}", pod.key, node)
        self.assumptions.set(pod.uid, "")
        self._room_freed.ring()

    def nominated(self, pod: Pod, node: str) -> None:
        old = self.nominations.set(pod.uid, node)
        what = f"nominates {pod.key} to {node}" if node else f"withdraws {pod.key} from {old}"
        self._trace.note(self.who, what, pod.key, node or old)
        if node and not self.relisting:
            self._is_pending(pod, "nominated")
        if old:
            self._withdrawn.setdefault(pod.uid, set()).add(old)
            self._room_freed.ring()

    def _is_pending(self, pod: Pod, verb: str) -> bool:
        if pod.uid not in self.view.pending:
            self._trace.violate(
                "cache-adds-up", f"{pod.key} was {verb} after it was seen bound or gone", pod.key
            )
        return pod.uid in self.view.pending

    def _check_room(self, pod: ModelPod, name: str) -> None:
        view = self.view
        if name not in view.nodes:
            self._trace.violate(
                "placement-fits", f"{pod.key} was assumed on {name}, which has gone", pod.key, name
            )
            return
        placed, claims = self.placed_on(name), self.binder.claims(name)
        seen = [
            other
            for other in view.nominated_to(name)
            if other.uid not in self.nominations.node and name not in self._withdrawn.get(other.uid, ())
        ]
        nominees = [
            other
            for other in seen + [view.pods[uid] for uid in self.nominations.on(name)]
            if other.priority >= pod.priority and other.uid not in self.assumptions.node
        ]
        for invariant, others in (
            ("placement-fits", placed + claims),
            ("nomination-respected", placed + nominees),
        ):
            if lack := shortage(pod, view.nodes[name], others):
                keys = list(dict.fromkeys(other.key for other in others if other.uid != pod.uid))
                detail = f"{pod.key} was assumed on {name}, where it lacks {lack}, beside {', '.join(keys)}"
                self._trace.violate(invariant, detail, pod.key, *keys)

    # What the scheduler is told

    def saw_pod(self, uid: str, old: ModelPod | None, new: ModelPod | None) -> list[str]:
        if old and (not new or (old.node, old.nominated, old.live) != (new.node, new.nominated, new.live)):
            self._room_freed.ring()
        if not (new and new.pending):
            self._withdrawn.pop(uid, None)
            return [self.assumptions.set(uid, ""), self.nominations.set(uid, "")]
        if old and old.nominated != new.nominated and old.nominated == self.nominations.node.get(uid):
            self._withdrawn.setdefault(uid, set()).add(self.nominations.set(uid, ""))
        return []

    def saw_node(self, name: str, raw: Json | None) -> None:
        self._room_freed.ring()

    def placed_on(self, node: str) -> list[ModelPod]:
        return self.view.bound_to(node) + [self.view.pods[uid] for uid in self.assumptions.on(node)]

    def settled(self, nodes: Sequence[str]) -> None:
        if self.relisting or not self.ready:
            return
        table = self.actor.core.cache.table
        for node in filter(None, dict.fromkeys(nodes)):
            row, expected = table.rows.get(node, -1), self.placed_on(node)
            charged = {pod.uid: pod.key for pod in table.placed.on_row(row).values()}
            wrong = [
                key for _, key in sorted(charged.items() ^ {pod.uid: pod.key for pod in expected}.items())
            ]
            wrong += [pod.key for pod in table.nominated_to(row) if pod.uid not in self.view.pending]
            cpu = int(table.placed.requested("cpu")[row]) if charged else 0
            owed = sum(pod.needs.cpu for pod in expected)
            if wrong or cpu != owed:
                detail = (
                    f"{node} is charged {cpu}m of cpu and should be {owed}m; the cache is wrong about {wrong}"
                )
                self._trace.violate("cache-adds-up", detail, *(wrong or [node]))

    # Lost wake-ups

    async def keep_probing(self) -> NoReturn:
        while True:
            await self._room_freed.wait()
            await trio.sleep(PROBE_S)
            self._probe()
            while self._suspects:
                await trio.sleep(PROBE_S)
                self._probe()
            await trio.sleep(len(self.view.nodes) // 20 * 10)  # A probe reads every node, so space them out.

    def _probe(self) -> None:
        """A pod that is parked though it fits, at two probes in a row, waits for a wake-up that was lost.

        Waiting for the cluster to settle would miss most of these, as any later change may rescue the pod.
        """
        suspects, self._suspects = self._suspects, {}
        if self.relisting or not self.ready:
            return
        core, view = self.actor.core, self.view
        parked = {uid: turn for uid in view.pending if (turn := self._parked(view.pods[uid])) is not None}
        if not parked:
            return
        self._probes += 1
        uids = list(parked)
        start = self._probes * PROBED_MAX % len(uids)
        placed = {node: self.placed_on(node) for node in view.nodes}
        held: defaultdict[str, list[ModelPod]] = defaultdict(list)
        for uid, (_, node) in core.cache.nominated.items():
            held[node] += [view.pods[uid]] if uid in view.pods else []
        for uid in dict.fromkeys(
            [*(uid for uid in suspects if uid in parked), *(uids[start:] + uids)[:PROBED_MAX]]
        ):
            pod = view.pods[uid]
            if (node := open_node(pod, view.nodes, placed, held)) and self._agrees(self.actor, uid, node):
                invariant, detail = "fits-gets-bound", f"{pod.key} is parked, and fits on {node}"
            elif (node := self.nominations.node.get(uid, "")) and all(
                other.priority >= pod.priority for other in self.placed_on(node)
            ):
                invariant = "no-leftovers"
                detail = f"{pod.key} is parked, and nominated to {node}, which has no victim"
            else:
                continue
            self._suspects[uid] = parked[uid]
            if suspects.get(uid) == parked[uid]:
                self._trace.violate(invariant, detail, pod.key, node)

    def _parked(self, pod: ModelPod) -> int | None:
        """The pod's turn in the queue, if only an event can bring its next attempt."""
        core = self.actor.core
        if pod.raw["spec"]["schedulerName"] not in core.frameworks or pod.uid in self.assumptions.node:
            return None
        waits_on = self.nominations.node.get(pod.uid, pod.nominated)
        if any(other.terminating for other in self.view.bound_to(waits_on)):
            return None
        if not (entry := core.queue.entries.get(pod.uid)):
            return -1
        will_retry = entry.state in ("active", "backoff", "delayed") or (
            entry.cohort and entry.cohort.representative
        )
        return None if will_retry else entry.turn
