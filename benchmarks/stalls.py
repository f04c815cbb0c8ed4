"""How long a bystander's requests wait while the daemon does one long job."""

import itertools
import math
import re
from collections.abc import Callable

import attrs

from benchmarks import Failure, shapes
from benchmarks.senders import Sender, lister, probe
from benchmarks.shapes import NODES, PODS
from benchmarks.stacks import Stack
from benchmarks.wire import Loop

PODS_PER_NODE = 30
SCRAPES_PER_S = 4
UNREADY_NODES = 4  # The fewest that make the autoscaler hold back.
_SERIES = re.compile(r"^controlplane_(\S+) (\S+)$", re.MULTILINE)
_POD_WRITES = 'store_writes_total{resource="pods"}'


@attrs.frozen
class Job:
    took_s: float
    waits_s: list[float]


def list_pods(stack: Stack, pods: int, limit: int) -> Job:
    pages: list[list[bytes]] = []
    with Loop() as loop:
        bystander = probe(loop, stack.address)
        reader = lister(loop, stack.address, PODS, limit, pages)
        waits_s = _waits(loop, bystander, reader.done, "the list")
    if (listed := sum(b"".join(page).count(b'"containers":') for page in pages)) != pods:
        raise Failure(f"a list has {listed} pods of {pods}")
    return Job(reader.sent_at[-1] + reader.waits_s[-1] - reader.sent_at[0], waits_s)


def scale_up(stack: Stack, nodes: int) -> tuple[Job, int]:
    """One pass over pods that need exactly `nodes` nodes. Also returns how many more it asked for.

    Unready nodes hold the autoscaler back until every pod is pending. Deleting one lets it go.
    """
    pods, room = nodes * PODS_PER_NODE, shapes.CAPACITY | {"cpu": f"{100 * PODS_PER_NODE}m"}
    group = {"name": "grown", "maxSize": 2 * nodes, "bootTime": "10m", "capacity": room}
    stack.serve(config={"nodeGroups": [group], "autoscaler": {"scanInterval": "2s"}})
    stack.create(NODES, (shapes.node(n, room | {"cpu": "1m"}, ready=False) for n in range(UNREADY_NODES)))
    stack.create(PODS, (shapes.pod(number, "plain") for number in range(pods)))
    with Loop() as loop:
        metrics = _Metrics(loop, stack)
        # Each pod is written when it is created, when it is found unschedulable, and when it is nominated.
        loop.run(lambda: metrics.at_rest_after(2 * pods), "every pod to be unschedulable")
        if early := metrics.latest["nodes_requested_total"]:
            raise Failure(f"the autoscaler asked for {early:.0f} nodes before it was let go")
        metrics.longest_scan_s = 0
        bystander = probe(loop, stack.address)
        Sender(loop, stack.address, [stack.address.encode("DELETE", f"{NODES}/n0")], connections=1)
        waits_s = _waits(loop, bystander, lambda: metrics.at_rest_after(3 * pods), "every pod's nomination")
    return Job(metrics.longest_scan_s, waits_s), int(metrics.latest["nodes_requested_total"]) - nodes


class _Metrics:
    """Scrapes more often than scans end, so a step in their total time is one scan's."""

    def __init__(self, loop: Loop, stack: Stack) -> None:
        self.latest: dict[str, float] = {}
        self.longest_scan_s = 0.0
        address = stack.metrics_address
        requests = itertools.repeat(address.encode("GET", "/metrics"))
        Sender(loop, address, requests, per_s=SCRAPES_PER_S, connections=1, on_reply=self._take)

    def at_rest_after(self, pod_writes: int) -> bool:
        now = self.latest
        return (
            now.get(_POD_WRITES, 0) >= pod_writes
            and now["autoscaler_scans_total"] == now["autoscaler_scan_seconds_count"]
        )

    def _take(self, pieces: list[bytes]) -> None:
        before_s = self.latest.get("autoscaler_scan_seconds_sum", math.inf)
        self.latest = {name: float(value) for name, value in _SERIES.findall(b"".join(pieces).decode())}
        self.longest_scan_s = max(self.longest_scan_s, self.latest["autoscaler_scan_seconds_sum"] - before_s)


def _waits(loop: Loop, bystander: Sender, until: Callable[[], bool], what: str) -> list[float]:
    loop.run(until, what)
    bystander.stop()
    loop.run(bystander.done, "the last answers")
    return bystander.waits_s
