"""Keep a database's kinds in step with its CustomResourceDefinitions, within the write that changes one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from controlplane.objects.custom.definitions import CLEANUP, DEFINITIONS
from controlplane.objects.custom.rows import rows_of
from controlplane.objects.kind import Kind
from controlplane.objects.kinds import CUSTOM_RESOURCE_DEFINITION as DEFINITION
from controlplane.objects.meta import Json, condition_of, dig, key_of, replace_in
from controlplane.store.protocol import Change
from controlplane.store.table import Table

if TYPE_CHECKING:
    from controlplane.store.database import Database


def serve(database: "Database", resource: str, definition: Json | None) -> None:
    """Replace a resource's rows. A definition's name is that of its resource."""
    if (before := database.kinds.get(resource)) and not before.custom:
        return
    rows = rows_of(definition) if definition else []
    for place in [
        place for place, kind in database.served.items() if kind.custom and kind.resource == resource
    ]:
        del database.served[place]
    database.served |= {(kind.api_version, kind.plural): kind for kind in rows if kind.served}
    if rows:
        database.kinds[resource] = rows[0]
        database.tables.setdefault(resource, Table(database.version))
    elif before:
        del database.kinds[resource], database.tables[resource]


def follow(database: "Database", kind: Kind, change: Change) -> None:
    """After a change to a definition or a custom object, make the changes that follow from it."""
    if kind.custom:
        if change.type == "DELETED":
            _release(database, kind.resource)
        return
    resource, old, new = change.key, change.old, None if change.type == "DELETED" else change.obj
    if _terms(old) != _terms(new):
        serve(database, resource, new)
        for other in database.each(DEFINITIONS):  # A name that it waits for may now be free.
            waits = condition_of(other, "NamesAccepted").get("status") == "False"
            if waits and other["spec"]["group"] == change.obj["spec"]["group"]:
                database.update(DEFINITION, key_of(other), database.get(DEFINITION, key_of(other)))
    if new and old and "deletionTimestamp" in new["metadata"] and "deletionTimestamp" not in old["metadata"]:
        for obj in _objects(database, resource):
            database.delete(database.kinds[resource], key_of(obj), {})
        _release(database, resource)


def abandon(database: "Database", resource: str, remove: Callable[[Kind, Json], None]) -> None:
    """Before a definition goes. Objects remain only if someone took its finalizer off by force."""
    for obj in _objects(database, resource):
        remove(database.kinds[resource], obj)


def _objects(database: "Database", resource: str) -> list[Json]:
    kind = database.kinds.get(resource)
    return list(database.each(resource)) if kind and kind.custom else []


def _terms(definition: Json | None) -> object:
    return definition and (definition["spec"], dig(definition, "status", "acceptedNames"))


def _release(database: "Database", resource: str) -> None:
    """Let a deleted definition go once it has no objects."""
    definition, kind = database.find(DEFINITIONS, resource), database.kinds.get(resource)
    if not definition or (kind and kind.custom and database.tables[resource].objects):
        return
    meta = definition["metadata"]
    if "deletionTimestamp" in meta and CLEANUP in meta.get("finalizers", ()):
        others = [name for name in meta["finalizers"] if name != CLEANUP]
        database.update(DEFINITION, resource, replace_in(definition, "metadata", finalizers=others or None))
