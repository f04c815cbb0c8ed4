"""The fault `bindElsewhereEvery`: an outside binder that races ours, with real bindings."""

import contextlib
from typing import NoReturn

import structlog
import trio

from controlplane.actors.context import Observer
from controlplane.objects import kinds
from controlplane.objects.errors import ApiError
from controlplane.objects.meta import dig, is_true
from controlplane.objects.views import Pod
from controlplane.store.protocol import Store

WAITING_MAX = 1024  # Past this, the rival lets its turn go.


class Rival(Observer):
    """Binds every nth pod that the scheduler assumes to another node, whether or not it fits there."""

    def __init__(self, store: Store, every: int) -> None:
        self._store = store
        self._every = every
        self._count = 0
        self._send, self._receive = trio.open_memory_channel[tuple[Pod, str]](WAITING_MAX)

    def assumed(self, pod: Pod, node: str) -> None:
        self._count += 1
        if self._count % self._every == 0:
            with contextlib.suppress(trio.WouldBlock):
                self._send.send_nowait((pod, node))

    async def run(self) -> NoReturn:
        log = structlog.get_logger().bind(actor="rival")
        while True:
            pod, assumed = await self._receive.receive()
            if node := await self._node_after(assumed):
                with contextlib.suppress(ApiError):  # Our own binder won, or the pod is gone.
                    await self._store.bind(pod.key, pod.uid, node)
                    log.info("pod_bound_elsewhere", pod=pod.key, assumed=assumed, bound=node)

    async def _node_after(self, assumed: str) -> str | None:
        """The next node by name that is ready, untainted and not cordoned."""
        nodes, _ = await self._store.list(kinds.NODE)
        others = [
            node["metadata"]["name"]
            for node in nodes
            if node["metadata"]["name"] != assumed
            and is_true(node, "Ready")
            and not (dig(node, "spec", "taints") or dig(node, "spec", "unschedulable"))
        ]
        return min(others, key=lambda name: (name < assumed, name), default=None)
