"""Which of a ReplicaSet's pods go first."""

import functools
import heapq
import itertools
import re
from collections.abc import Container, Hashable
from typing import Any

import trio

from controlplane.controllers.caches import Index
from controlplane.controllers.census import Census
from controlplane.controllers.children import annotations_of
from controlplane.controllers.frame import ITEMS_PER_TURN, each_in_turns
from controlplane.controllers.pods import active, deletion_order, ready_since, restarts_of, seconds_of
from controlplane.objects.meta import Json, controller_of, key_of
from controlplane.objects.rules.pods import DELETION_COST

ACTIVE = "active"

Rank = tuple[Any, ...]  # ends with the pod's key


class Ranking:
    """Upstream's order, kept between the steps of a rollout.

    A pod moves forward only when it, or a related pod on its node, changes: then it is entered again.
    Otherwise it can only fall back, which is noticed when it comes to the top.
    """

    def __init__(self, by_node: Index, related: Container[str]) -> None:
        self.related = related  # the UIDs of the sets whose pods crowd a node
        self.stale: set[str] = set()  # the nodes with such a change
        self._by_node = by_node
        self._heap: list[Rank] = []

    async def first(self, count: int, census: Census, now: float) -> list[Json]:
        """The census has the active pods in the group ACTIVE, and in that of `on_node`."""
        pods = census[ACTIVE]

        @functools.cache
        def crowd(node: str) -> int:
            there = self._by_node[node].values() if node else ()
            return sum(controller_of(pod).get("uid") in self.related and active(pod) for pod in there)

        def rank(key: str) -> Rank:
            return _rank(pods[key], crowd(node_of(pods[key])), now)

        stale, self.stale = self.stale, set()
        if not self._heap or len(self._heap) > 2 * len(pods):
            self._heap, keys = [], list(pods)
        else:
            keys = [key for node in sorted(stale) for key in census[on_node(node)]]
        heap = self._heap
        await each_in_turns(keys, lambda key: heapq.heappush(heap, rank(key)))
        chosen: dict[str, Rank] = {}
        for turn in itertools.count(1):
            if len(chosen) == count:
                break
            *_, key = entered = heapq.heappop(heap)
            if key in pods and key not in chosen:
                if (latest := rank(key)) <= entered:
                    chosen[key] = latest
                else:
                    heapq.heappush(heap, latest)
            if turn % ITEMS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        await each_in_turns(chosen.values(), functools.partial(heapq.heappush, heap))  # A deletion may fail.
        return [pods[key] for key in chosen]


def node_of(pod: Json) -> str:
    name: str = pod["spec"].get("nodeName", "")
    return name


def on_node(name: str) -> Hashable:
    return ACTIVE, name


def _rank(pod: Json, crowd: int, now: float) -> Rank:
    """Ages are compared by their logarithms, so that deletions spread out."""

    def age(since: float) -> int:
        return int(max(now - since, 0) * 1e9).bit_length() if since else 0

    cost = annotations_of(pod).get(DELETION_COST, "")
    return (
        *deletion_order(pod),
        int(cost) if re.fullmatch("-?[0-9]{1,10}", cost) else 0,
        -crowd,
        age(ready_since(pod)),
        -max(restarts_of(pod), default=0),
        age(seconds_of(pod["metadata"].get("creationTimestamp"))),
        pod["metadata"]["uid"],
        key_of(pod),
    )
