"""Confine the kubelet and the autoscaler to the nodes that are annotated as simulated."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import attrs
import trio

from controlplane.objects.kind import Kind
from controlplane.objects.kinds import NODE, POD
from controlplane.objects.meta import Json, dig, key_of, replace_in
from controlplane.store.protocol import Change, Store

SIMULATED = "controlplane.local/simulated"
_NO = (None, "false", "False", "FALSE", "no", "off", "0")


def is_simulated(node: Json) -> bool:
    return dig(node, "metadata", "annotations", SIMULATED) not in _NO


def hidden(node: Json) -> None:
    """For those who act on every node that they see."""


def disowned(node: Json) -> Json:
    """For the autoscaler, which must count real nodes' room, and knows its own by their providerID."""
    return replace_in(node, "spec", providerID=None)


@attrs.frozen
class Confined:
    """A Store in which a real node appears as `real` makes it, and cannot be written.

    Its lists wait for the term to begin, so those who use it start cold: what a simulated runtime
    or provider rebuilds from a list is right only if nobody else has been acting since.
    """

    _store: Store
    _leading: trio.Event
    _real: Callable[[Json], Json | None]

    async def get(self, kind: Kind, key: str) -> Json:
        if shown := self._show(kind, await self._store.get(kind, key)):
            return shown
        raise kind.not_found(key)

    async def list(self, kind: Kind, namespace: str = "") -> tuple[Sequence[Json], int]:
        await self._leading.wait()
        objects, version = await self._store.list(kind, namespace)
        return [shown for obj in objects if (shown := self._show(kind, obj))], version

    async def watch(self, kind: Kind, since: int, deliver: Callable[[Change], None]) -> NoReturn:
        def show(change: Change) -> None:
            shown = self._show(kind, change.obj)
            deliver(attrs.evolve(change, obj=shown) if shown else attrs.evolve(change, type="DELETED"))

        await self._store.watch(kind, since, show if kind is NODE else deliver)

    async def create(self, kind: Kind, obj: Json) -> Json:
        if kind is NODE:
            notes = dig(obj, "metadata", "annotations", default={}) | {SIMULATED: "true"}
            obj = replace_in(obj, "metadata", annotations=notes)
        return await self._store.create(kind, obj)

    async def update(self, kind: Kind, obj: Json, subresource: str = "") -> Json:
        if kind is NODE:  # The version in it is a precondition, so the annotation in it is the stored one.
            _require_simulated(obj)
        return await self._store.update(kind, obj, subresource)

    async def patch(self, kind: Kind, key: str, patch: Json, subresource: str = "") -> Json:
        if kind is NODE:
            _require_simulated(await self._store.get(kind, key))
        return await self._store.patch(kind, key, patch, subresource)

    async def delete(self, kind: Kind, key: str, options: Json) -> None:
        if kind is NODE:
            _require_simulated(await self._store.get(kind, key))
        await self._store.delete(kind, key, options)

    async def bind(self, key: str, uid: str, node: str, version: str = "") -> None:
        await self._store.bind(key, uid, node, version)

    async def evict(self, key: str, uid: str, grace_s: int | None = None) -> None:
        if name := dig(await self._store.get(POD, key), "spec", "nodeName"):
            _require_simulated(await self._store.get(NODE, name))
        await self._store.evict(key, uid, grace_s)

    def _show(self, kind: Kind, obj: Json) -> Json | None:
        return obj if kind is not NODE or is_simulated(obj) else self._real(obj)


def _require_simulated(node: Json) -> None:
    if not is_simulated(node):
        raise NODE.forbidden(key_of(node), f"it is not annotated {SIMULATED}")
