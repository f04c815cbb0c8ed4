"""A user's own actors and invariants. Objects are plain JSON, and kinds go by name."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Sequence
from random import Random

import attrs
import trio

from controlplane.actors.context import Context
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, key_of
from controlplane.simulation import KindsByName, copied
from controlplane.soak.trace import Trace
from controlplane.store.database import Database
from controlplane.store.informer import Informer
from controlplane.store.protocol import Change


class Client:
    """The cluster as one life of an actor sees it, through the run's faults. A failed call raises ApiError.

    What it returns is the caller's own copy. `KindsByName` says how it differs from `VirtualCluster`.
    """

    def __init__(self, context: Context, database: Database, nursery: trio.Nursery) -> None:
        self.random: Random = context.random
        self._store = context.store
        self._kinds = KindsByName(database, ValueError)  # An actor would take an ApiError for a fault.
        self._nursery = nursery

    async def get(self, kind: str, name: str, namespace: str = "default") -> Json:
        return copied(await self._store.get(*self._kinds.locate(kind, name, namespace)))

    async def list(self, kind: str) -> Sequence[Json]:
        objects, _ = await self._store.list(self._kinds.kind(kind))
        return copied(objects)

    async def watch(self, kind: str, handler: Callable[[Json | None, Json | None], None]) -> None:
        """Call `handler(old, new)` for each object, then return, and go on calling it for each change."""
        informer = Informer(self._kinds.kind(kind), lambda *both: handler(*map(copied, both)))
        await self._nursery.start(informer.run, self._store)

    async def create(self, obj: Json) -> Json:
        return copied(await self._store.create(*self._own(obj)))

    async def update(self, obj: Json, subresource: str = "") -> Json:
        return copied(await self._store.update(*self._own(obj), subresource))

    async def delete(self, obj: Json) -> None:
        """Its UID, if it has one, is a precondition."""
        kind, obj = self._own(obj)
        await self._store.delete(kind, key_of(obj), {"preconditions": {"uid": obj["metadata"].get("uid")}})

    def _own(self, obj: Json) -> tuple[Kind, Json]:
        kind, obj = self._kinds.kind(obj["kind"]), copy.deepcopy(obj)
        if kind.namespaced:
            obj["metadata"].setdefault("namespace", "default")
        return kind, obj


UserActor = Callable[[Client], Awaitable[None]]


class Invariant:
    """It sees the store itself, with no lag, and must not change what it is given.

    A method returns what is wrong, or None. The class's name is the violation's.
    """

    def changed(self, old: Json | None, new: Json | None) -> str | None:
        """Called for each write. None means absent."""
        return None

    def settled(self, objects: Callable[[str], Sequence[Json]]) -> str | None:
        """Called each time that the cluster has converged. `objects("Pod")` lists a kind."""
        return None


@attrs.frozen
class HostedActor:
    _body: UserActor
    _database: Database
    _context: Context

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            task_status.started()
            await self._body(Client(self._context, self._database, nursery))
            await trio.sleep_forever()  # Only a restart runs it again.


class UserInvariants:
    """Holds a run's user invariants."""

    def __init__(self, classes: Sequence[type[Invariant]], database: Database, trace: Trace) -> None:
        for each in classes:
            if not (isinstance(each, type) and issubclass(each, Invariant)):
                raise TypeError(f"invariants: {each!r} is not a subclass of Invariant; give the class itself")
            if any(map(inspect.iscoroutinefunction, (each.changed, each.settled))):
                raise TypeError(f"invariants: the methods of {each.__name__} must not be async")
        self._invariants: Sequence[Invariant] = [each() for each in classes]
        self._database = database
        self._trace = trace

    def changed(self, kind: Kind, change: Change) -> None:
        old, new = (change.obj, None) if change.type == "DELETED" else (change.old, change.obj)
        owners = change.obj["metadata"].get("ownerReferences", ())
        self._ask(lambda each: each.changed(old, new), change.key, *(owner["uid"] for owner in owners))

    def settled(self) -> None:
        database, kind = self._database, KindsByName(self._database, ValueError).kind
        self._ask(lambda each: each.settled(lambda name: list(database.each(kind(name).resource))))

    def _ask(self, question: Callable[[Invariant], str | None], *subjects: str) -> None:
        for invariant in self._invariants:
            try:
                if wrong := question(invariant):
                    self._trace.violate(type(invariant).__name__, str(wrong), *subjects)
            except Exception as error:  # It must not reach the actor whose write is being checked.
                self._trace.crash(error)
