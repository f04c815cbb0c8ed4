"""The NoExecute taints of unready nodes, given out no faster than the health of their zone allows."""

import math
from collections import Counter

import attrs

from controlplane.controllers.framework.client import Client
from controlplane.controllers.framework.context import ControllerContext
from controlplane.controllers.nodes.taints import taints_of, with_taints
from controlplane.objects.kinds import NODE
from controlplane.objects.meta import Json, condition_of, labels_of, name_of
from controlplane.objects.placement.constraints import UNREADY_TAINTS

UNCOUNTED = "node.kubernetes.io/exclude-disruption"
UNHEALTHY_SHARE = 0.55
UNHEALTHY_NODES_MIN = 3
SMALL_ZONE_NODES_MAX = 50
UNHEALTHY_SLOWDOWN = 10
EVERY_ZONE = ""  # The only key: what one zone may do depends on the others.

Zone = tuple[str, ...]


@attrs.frozen
class _NodeState:
    """All that matters here about one node."""

    zone: Zone
    counted: bool
    ready: bool
    wanted: list[str]  # the keys of the NoExecute taints that its readiness calls for,
    held: list[str]  # and of those that it has

    @classmethod
    def of(cls, node: Json) -> "_NodeState":
        labels, status = labels_of(node), condition_of(node, "Ready").get("status", "")
        zone = tuple(
            labels.get(f"failure-domain.beta.kubernetes.io/{part}")
            or labels.get(f"topology.kubernetes.io/{part}", "")
            for part in ("region", "zone")
        )
        held = [
            each["key"] for each in taints_of(node, "NoExecute") if each["key"] in UNREADY_TAINTS.values()
        ]
        wanted = [UNREADY_TAINTS[status]] if status in UNREADY_TAINTS else []
        return cls(zone, UNCOUNTED not in labels, status == "True", wanted, held)


class NodeZones:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._config = context.config.controllers
        self._nodes = context.caches[NODE]
        self._sizes = Counter[Zone]()
        self._unready = Counter[Zone]()
        self._waiting: dict[Zone, dict[str, float]] = {}  # since when each node has needed a taint
        self._tainted: dict[str, _NodeState] = {}
        self._last_tainted: dict[Zone, float] = {}
        self._nodes.listeners.append(self._node_changed)

    def _node_changed(self, old: Json | None, new: Json | None) -> None:
        name = name_of(new or old or {})
        before, after = (_NodeState.of(node) if node else None for node in (old, new))
        if before == after:
            return
        for state, step in ((before, -1), (after, 1)):
            if state and state.counted:
                self._sizes[state.zone] += step
                self._unready[state.zone] += 0 if state.ready else step
        self._tainted.pop(name, None)
        if before and (queue := self._waiting.get(before.zone)):
            queue.pop(name, None)
            if not queue:
                del self._waiting[before.zone]
        if after and after.held:
            self._tainted[name] = after
        elif after and after.wanted:
            self._waiting.setdefault(after.zone, {})[name] = self._context.now()
        if self._waiting or self._tainted:
            self._context.wake(EVERY_ZONE)

    async def sync(self, key: str, client: Client) -> None:
        # With no node ready, the control plane is the likelier cause, and pods have nowhere to go.
        none_ready = self._sizes.total() == self._unready.total() > 0
        nodes = self._nodes.objects
        wrong = [
            (nodes[n], each) for n, each in self._tainted.items() if none_ready or each.held != each.wanted
        ]
        for node, state in wrong:
            await self._taint(node, [] if none_ready else state.wanted, client)
        for zone in () if none_ready else list(self._waiting):
            await self._taint_next(zone, client)

    async def _taint_next(self, zone: Zone, client: Client) -> None:
        if zone not in self._waiting or (interval_s := self._interval_s(zone)) == math.inf:
            return
        name, since = next(iter(self._waiting[zone].items()))
        # Wait one monitor period, as upstream does, so that nodes that fail together are judged together.
        due = max(
            since + self._config.node_monitor_period_s, self._last_tainted.get(zone, -math.inf) + interval_s
        )
        if self._context.has_come(due, EVERY_ZONE):
            node, now = self._nodes.objects[name], self._context.now()
            await self._taint(node, _NodeState.of(node).wanted, client)
            self._last_tainted[zone] = now

    def _interval_s(self, zone: Zone) -> float:
        size, unready = self._sizes[zone], self._unready[zone]
        interval_s = self._config.node_eviction_interval_s
        if UNHEALTHY_NODES_MIN <= unready < size and unready / size >= UNHEALTHY_SHARE:
            return interval_s * UNHEALTHY_SLOWDOWN if size > SMALL_ZONE_NODES_MAX else math.inf
        return interval_s

    async def _taint(self, node: Json, keys: list[str], client: Client) -> None:
        now = self._context.now()
        await client.update(NODE, with_taints(node, "NoExecute", UNREADY_TAINTS.values(), keys, now))
