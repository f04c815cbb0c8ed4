"""Keep a database's kinds in step with its CustomResourceDefinitions, within the write that changes one."""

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
        if not before:
            database.tables[resource] = Table(database.version, budget=database.budget)
    elif before:
        del database.kinds[resource]
        database.budget.leave(database.tables.pop(resource))


def follow(database: "Database", kind: Kind, change: Change) -> None:
    """After a change to a definition or a custom object, make the changes that follow from it."""
    if kind.custom:
        if change.type == "DELETED":
            _release(database, kind.resource)
        return
    resource, old, new = change.key, change.old, None if change.type == "DELETED" else change.obj
    if _terms(old) != _terms(new):
        serve(database, resource, new)
        _grant_names(database, change.obj["spec"]["group"])
    if new and old and "deletionTimestamp" in new["metadata"] and "deletionTimestamp" not in old["metadata"]:
        _empty(database, resource)


def resume(database: "Database") -> None:
    """After a load, finish what follows from each definition. An earlier version could stop halfway."""
    loaded = list(database.each(DEFINITIONS))
    for definition in loaded:
        if "deletionTimestamp" in definition["metadata"]:
            _empty(database, key_of(definition))
    for group in dict.fromkeys(each["spec"]["group"] for each in loaded if _waits(each)):
        _grant_names(database, group)


def _waits(definition: Json) -> bool:
    return condition_of(definition, "NamesAccepted").get("status") == "False"


def _grant_names(database: "Database", group: str) -> None:
    """Judge again the definitions that wait for a name, which may now be free."""
    for other in database.each(DEFINITIONS):
        if _waits(other) and other["spec"]["group"] == group:
            database.amend(DEFINITION, database.get(DEFINITION, key_of(other)))


def _empty(database: "Database", resource: str) -> None:
    for obj in objects_of(database, resource):
        if "deletionTimestamp" not in obj["metadata"]:
            database.delete(database.kinds[resource], key_of(obj), {})
    _release(database, resource)


def objects_of(database: "Database", resource: str) -> list[Json]:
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
        database.amend(DEFINITION, replace_in(definition, "metadata", finalizers=others or None))
