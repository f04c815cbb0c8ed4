"""The store as actors see it. They cannot tell what stands behind it."""

from collections.abc import Callable, Sequence
from typing import Literal, NoReturn, Protocol

import attrs

from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json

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


class Store(Protocol):
    """Objects are shared, never copied: do not change one that you pass in or get back.

    A failed call raises an ApiError. If that is an `Unknown`, the write may still land.
    """

    async def get(self, kind: Kind, key: str) -> Json: ...

    async def list(self, kind: Kind, namespace: str = "") -> tuple[Sequence[Json], int]:
        """Every object of a kind, or those in one namespace, in key order, and the version to watch from."""

    async def watch(self, kind: Kind, since: int, deliver: Callable[[Change], None]) -> NoReturn:
        """Deliver each change after a version, in order, until cancelled or Expired."""

    async def create(self, kind: Kind, obj: Json) -> Json: ...

    async def update(self, kind: Kind, obj: Json, subresource: str = "") -> Json:
        """Replace an object. Its uid and resourceVersion, where present, are preconditions."""

    async def patch(self, kind: Kind, key: str, patch: Json, subresource: str = "") -> Json:
        """Apply a strategic merge patch. Its metadata.uid and resourceVersion are preconditions."""

    async def delete(self, kind: Kind, key: str, options: Json) -> None:
        """`options` is a DeleteOptions: preconditions, gracePeriodSeconds, propagationPolicy."""

    async def bind(self, key: str, uid: str, node: str, version: str = "") -> None:
        """Place a pod. Raises Conflict if it is placed, being deleted, another pod, or not at `version`."""

    async def evict(self, key: str, uid: str, grace_s: int | None = None) -> None:
        """Delete a pod within its disruption budget. Raises TooManyRequests if the budget has no room."""
