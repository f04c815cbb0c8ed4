"""The store as one life of one actor sees it: slow, lossy and behind."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn, TypeVar

import trio

from controlplane.objects import kinds
from controlplane.objects.errors import ApiError, Expired, Unknown
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, key_of
from controlplane.soak.faults.chaos import Chaos
from controlplane.soak.invariants.witness import Witness
from controlplane.soak.trace import WRITER
from controlplane.store.memory import CHANGES_PER_TURN, MemoryStore
from controlplane.store.protocol import Change

BIND_BOOST = 3  # A pod has many writes and one binding.
REGISTRATION_WAIT_S = 300

T = TypeVar("T")


class FaultyStore:
    """`network` carries late writes, so that they outlive their sender."""

    def __init__(
        self, store: MemoryStore, chaos: Chaos, network: trio.Nursery, who: str, witness: Witness
    ) -> None:
        self.watches: dict[Callable[[Change], None], Kind] = {}  # those that are open
        self._store = store
        self._chaos = chaos
        self._network = network
        self._who = who
        self._witness = witness

    async def get(self, kind: Kind, key: str) -> Json:
        try:
            return await self._store.get(kind, key)
        finally:
            await self._hold("pause", f"after reading {key}", key)

    async def list(self, kind: Kind, namespace: str = "") -> tuple[Sequence[Json], int]:
        objects, version = await self._store.list(kind, namespace)
        if kind in (kinds.POD, kinds.NODE):  # The others are many, and seldom matter.
            await self._hold("pause", f"after listing {kind.plural}")
        self._witness.listed(kind, objects, version)
        return objects, version

    async def watch(self, kind: Kind, since: int, deliver: Callable[[Change], None]) -> NoReturn:
        table, witness = self._store.database.tables[kind.resource], self._witness
        witness.watching(kind, since)
        self.watches[deliver] = kind
        broken, lagging = f"loses its watch of {kind.plural}", f"hears nothing of {kind.plural}"
        try:
            while True:
                await self._store.changed(kind, since)
                if delay_s := self._chaos.delay_s("watch-break", self._who, broken):
                    await trio.sleep(delay_s)
                    raise Expired("the watch broke")
                if delay_s := self._chaos.delay_s("watch-lag", self._who, lagging):
                    await trio.sleep(delay_s)
                for change in table.changes(since, CHANGES_PER_TURN):
                    witness.deliver(kind, change, deliver)
                    since = change.version
        finally:
            del self.watches[deliver]

    async def create(self, kind: Kind, obj: Json) -> Json:
        key = key_of(obj) if "name" in obj["metadata"] else kind.plural
        return await self._write("create", key, functools.partial(self._store.create, kind, obj))

    async def update(self, kind: Kind, obj: Json, subresource: str = "") -> Json:
        self._witness.updating(kind, obj)
        return await self._write(
            "update", key_of(obj), functools.partial(self._store.update, kind, obj, subresource)
        )

    async def patch(self, kind: Kind, key: str, patch: Json, subresource: str = "") -> Json:
        return await self._write(
            "patch", key, functools.partial(self._store.patch, kind, key, patch, subresource)
        )

    async def delete(self, kind: Kind, key: str, options: Json) -> None:
        await self._write("delete", key, functools.partial(self._store.delete, kind, key, options))

    async def evict(self, key: str, uid: str, grace_s: int | None = None) -> None:
        await self._write("evict", key, functools.partial(self._store.evict, key, uid, grace_s))

    async def bind(self, key: str, uid: str, node: str, version: str = "") -> None:
        async def land() -> None:
            await self._store.bind(key, uid, node, version)
            self._witness.bound(key, uid)

        await self._write("bind", key, land, functools.partial(self._witness.binding, uid, node, version))

    async def _write(
        self,
        verb: str,
        key: str,
        land: Callable[[], Awaitable[T]],
        in_flight: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> T:
        chaos, what = self._chaos, f"{verb} of {key}"

        def held_s(fault: str, how: str) -> float:
            delay_s = chaos.delay_s(
                fault, self._who, f"{what} {how}", key, boost=BIND_BOOST if verb == "bind" else 1
            )
            if delay_s:
                chaos.on_held(self._who, key, delay_s)
            return delay_s

        if delay_s := held_s("pause", "is about to be sent"):
            await trio.sleep(delay_s)
        if chaos.strikes("write-refused"):
            chaos.trace.note(self._who, f"[write-refused] {what}", key)
            raise ApiError("the write was refused")
        if delay_s := held_s("write-unknown", "times out"):
            if (fate := chaos.random["write-unknown"].choice(("now", "later", "never"))) != "never":
                self._send(land, in_flight, delay_s if fate == "later" else 0)
            await trio.sleep(delay_s / 10)
            raise Unknown("the write timed out")
        if delay_s := held_s("write-late", "is held up"):
            answer = await self._send(land, in_flight, delay_s).receive()
            if isinstance(answer, ApiError):
                raise answer
            return answer
        WRITER.set(self._who)
        return await land()

    def _send(
        self,
        land: Callable[[], Awaitable[T]],
        in_flight: Callable[[], contextlib.AbstractContextManager[None]],
        delay_s: float,
    ) -> trio.MemoryReceiveChannel[T | ApiError]:
        answers, answered = trio.open_memory_channel[T | ApiError](1)

        async def travel() -> None:
            WRITER.set(self._who)
            with in_flight():
                await trio.sleep(delay_s)
                try:
                    answers.send_nowait(await land())
                except ApiError as error:
                    answers.send_nowait(error)

        self._network.start_soon(travel)
        return answered

    async def _hold(self, fault: str, what: str, *subjects: str) -> None:
        if delay_s := self._chaos.delay_s(fault, self._who, what, *subjects):
            await trio.sleep(delay_s)


class BootingStore(FaultyStore):
    """The provider's store. A node may register late, and then take a while to become ready."""

    async def create(self, kind: Kind, obj: Json) -> Json:
        name = key_of(obj)
        await self._hold("slow-boot", f"registers {name} late", name)
        if not self._chaos.strikes("slow-boot"):
            return await super().create(kind, obj)
        self._network.start_soon(self._become_ready, name, self._chaos.length_s("slow-boot"))
        return await super().create(kind, unready(obj))

    async def _become_ready(self, name: str, after_s: float) -> None:
        version = self._store.database.version
        with trio.move_on_after(REGISTRATION_WAIT_S):  # Its write may be late too, or never land.
            while not self._store.database.find("nodes", name):
                await self._store.changed(kinds.NODE, version)
                version = self._store.database.version
        await trio.sleep(after_s)
        WRITER.set("kubelet")
        with contextlib.suppress(ApiError):
            await self._store.patch(kinds.NODE, name, READY, "status")


READY = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}


def unready(node: Json) -> Json:
    """A node as a real kubelet first registers it. The node controller lifts the taint once it is ready."""
    spec = node.get("spec", {})
    taints = [*spec.get("taints", ()), {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
    status = {**node["status"], "conditions": [{"type": "Ready", "status": "False"}]}
    return {**node, "spec": {**spec, "taints": taints}, "status": status}
