"""The store as actors see it. They cannot tell what stands behind it."""

import abc
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NoReturn

import attrs

from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json
from controlplane.objects.users import User
from controlplane.store.writes import Verbs, Write

ChangeType = Literal["ADDED", "MODIFIED", "DELETED"]


@attrs.define(eq=False, weakref_slot=False)
class Change:
    """One write. For a deletion, `obj` is the last state, with the deletion's own version."""

    type: ChangeType
    key: str
    version: int
    obj: Json
    # The rest is for the readers of a database. A remote store leaves it empty, so no actor may use it.
    old: Json | None  # what the write replaced
    encoded: bytes  # `obj` as JSON, once for the journal and all watchers


class Store(Verbs[Awaitable[Json]]):
    @abc.abstractmethod
    def get(self, kind: Kind, key: str) -> Awaitable[Json]: ...

    @abc.abstractmethod
    def list(self, kind: Kind, namespace: str = "") -> Awaitable[tuple[Sequence[Json], int]]:
        """Every object of a kind, or those in one namespace, in key order, and the version to watch from."""

    @abc.abstractmethod
    def watch(self, kind: Kind, since: int, deliver: Callable[[Change], None]) -> Awaitable[NoReturn]:
        """Deliver each change after a version, in order, until cancelled or Expired."""


class StoreWrapper(Store):
    """Passes everything on, and may write as another user. A confinement overrides what it changes."""

    def __init__(self, store: Store, user: User | None = None) -> None:
        self._store = store
        self.user = user or store.user

    def get(self, kind: Kind, key: str) -> Awaitable[Json]:
        return self._store.get(kind, key)

    def list(self, kind: Kind, namespace: str = "") -> Awaitable[tuple[Sequence[Json], int]]:
        return self._store.list(kind, namespace)

    def watch(self, kind: Kind, since: int, deliver: Callable[[Change], None]) -> Awaitable[NoReturn]:
        return self._store.watch(kind, since, deliver)

    def write(self, write: Write) -> Awaitable[Json]:
        return self._store.write(write)
