"""The Store protocol over a database in this process."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import trio

from controlplane.objects.errors import Expired
from controlplane.objects.kind import Kind
from controlplane.objects.kinds import CUSTOM_RESOURCE_DEFINITION
from controlplane.objects.meta import Json, key_of
from controlplane.objects.patching.patches import STRATEGIC
from controlplane.store.batches import Batches
from controlplane.store.commits import Commits
from controlplane.store.database import OWN, Database
from controlplane.store.protocol import Change

CHANGES_PER_TURN = 64  # A watcher yields after this many,
WRITES_PER_TURN = 16  # and writers between them after this many.


class MemoryStore:
    """Actors see a write at once. Whatever leaves the process must first await `durable`."""

    def __init__(self, database: Database, commits: Commits | None = None) -> None:
        self.database = database
        self.batches = Batches()
        self._commits = commits
        self._next_change: dict[str, trio.Event] = {}  # by resource
        self._writes = 0
        database.listeners.append(self._wake)

    def _wake(self, kind: Kind, change: Change) -> None:
        if (event := self._next_change.pop(kind.resource, None)) is not None:
            event.set()
        if (
            kind is CUSTOM_RESOURCE_DEFINITION
            and (event := self._next_change.pop(change.key, None)) is not None
        ):
            event.set()

    async def changed(self, kind: Kind, since: int) -> None:
        """Return once the kind has a change after this version, or its definition has. Always yields."""
        table = self.database.tables.get(kind.resource)
        if not table or table.version > since:
            await trio.lowlevel.checkpoint()
        else:
            await self._next_change.setdefault(kind.resource, trio.Event()).wait()

    @property
    def durable_version(self) -> int:
        return self._commits.version if self._commits else self.database.version

    async def durable(self, version: int) -> None:
        """Return once everything up to this version is on disk."""
        if self._commits:
            await self._commits.wait(version)

    async def writable(self) -> None:
        """Await this before each write. It holds writers back while the journal is behind."""
        self._writes += 1
        if self._writes % WRITES_PER_TURN == 0:
            await trio.lowlevel.checkpoint()
        while self._commits and self._commits.full:
            await self._commits.wait(self.database.version)

    async def get(self, kind: Kind, key: str) -> Json:
        await trio.lowlevel.checkpoint()
        return self.database.get(kind, key)

    async def list(self, kind: Kind, namespace: str = "") -> tuple[Sequence[Json], int]:
        await trio.lowlevel.checkpoint()
        objects, kind = self.database.table(kind).scan(namespace), self.database.current(kind)
        return list(map(kind.shown, objects)) if kind.view else objects, self.database.version

    async def watch(self, kind: Kind, since: int, deliver: Callable[[Change], None]) -> NoReturn:
        table = self.database.table(kind)
        while True:
            await self.changed(kind, since)
            if self.database.tables.get(kind.resource) is not table:
                raise Expired(f"the definition of {kind.resource} was deleted")
            kind = self.database.current(kind)
            for change in table.changes(since, CHANGES_PER_TURN):
                deliver(_shown(kind, change) if kind.view else change)
                since = change.version

    async def create(self, kind: Kind, obj: Json) -> Json:
        await self.writable()
        return self.database.create(kind, obj, OWN)

    async def update(self, kind: Kind, obj: Json, subresource: str = "") -> Json:
        await self.writable()
        return self.database.update(kind, key_of(obj), obj, subresource, OWN)

    async def patch(self, kind: Kind, key: str, patch: Json, subresource: str = "") -> Json:
        await self.writable()
        return self.database.patch(kind, key, patch, STRATEGIC, subresource, OWN)

    async def delete(self, kind: Kind, key: str, options: Json) -> None:
        await self.writable()
        self.database.delete(kind, key, options)

    async def bind(self, key: str, uid: str, node: str, version: str = "") -> None:
        await self.writable()
        metadata = {"name": key.partition("/")[2], "uid": uid, "resourceVersion": version}
        self.database.bind(key, {"metadata": metadata, "target": {"kind": "Node", "name": node}})

    async def evict(self, key: str, uid: str, grace_s: int | None = None) -> None:
        await self.writable()
        self.database.evict(key, {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_s})


def _shown(kind: Kind, change: Change) -> Change:
    return Change(change.type, change.key, change.version, kind.shown(change.obj), None, b"")
