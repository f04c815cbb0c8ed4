"""Write and withdraw nominations to upcoming nodes. The field has other writers."""

import contextlib

from controlplane.actors.workqueue import WorkQueue
from controlplane.autoscaler.view import AutoscalerView
from controlplane.objects import kinds
from controlplane.objects.errors import Conflict, NotFound
from controlplane.store.protocol import Store
from controlplane.turns import LOOK_US, Work

WRITES_IN_FLIGHT_MAX = 16


class Hints:
    """Each write is conditional on the version in view, so none lands on another writer's value."""

    def __init__(self, store: Store, view: AutoscalerView) -> None:
        self._store = store
        self._view = view
        self._wanted: dict[str, str] = {}  # by UID, until the view shows it
        self._stale: dict[str, str] = {}  # by UID, until the view shows something else
        self._queue = WorkQueue[str]()

    async def run(self) -> None:
        await self._queue.run(self._write, WRITES_IN_FLIGHT_MAX)

    def replace(self, placements: dict[str, str], upcoming: set[str], stale: dict[str, str]) -> Work[None]:
        self._wanted, self._stale = {}, dict(stale)
        for uid in stale:
            self._queue.add(uid)
            yield LOOK_US
        for uid, node in placements.items():
            pod = self._view.unbound.get(uid)
            # The scheduler counts a nominated pod in its own node's domain, but not in the minimum over
            # the others. Pods that must spread evenly would keep each other out of every domain.
            if pod and node in upcoming and not any(spread.hard for spread in pod.spec.spreads):
                self._wanted[uid] = node
                self.pod_changed(uid)
            yield LOOK_US

    def pod_changed(self, uid: str) -> None:
        if uid in self._wanted or uid in self._stale:
            pod = self._view.unbound.get(uid)
            if not pod or pod.nominated != self._stale.get(uid):
                self._stale.pop(uid, None)
            if not pod or pod.nominated == self._wanted.get(uid):
                self._wanted.pop(uid, None)
            else:
                self._queue.add(uid)

    async def _write(self, uid: str) -> None:
        pod = self._view.unbound.get(uid)
        if pod and (pod.nominated == self._stale.get(uid) if pod.nominated else uid in self._wanted):
            patch = {
                "metadata": {"uid": uid, "resourceVersion": pod.raw["metadata"]["resourceVersion"]},
                "status": {"nominatedNodeName": None if pod.nominated else self._wanted[uid]},
            }
            with contextlib.suppress(NotFound, Conflict):  # The watch will show what has become of the pod.
                await self._store.patch(kinds.POD, pod.key, patch, "status")
