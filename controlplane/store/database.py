"""The store's synchronous core: every write passes through here, whoever makes it."""

from collections.abc import Callable, Hashable, Iterable
from random import Random
from typing import Any

import attrs
import msgspec

from controlplane.objects import kinds
from controlplane.objects.errors import NotFound, TooLarge, Unclassified, quote
from controlplane.objects.gates import Gates
from controlplane.objects.kind import Kind, Write
from controlplane.objects.meta import (
    EMPTY,
    Json,
    dig,
    key_of,
    make_key,
    replace,
    replace_in,
    split_key,
    with_condition,
)
from controlplane.objects.names import generated_name
from controlplane.objects.patching import ownership
from controlplane.objects.patching.patches import apply_patch
from controlplane.objects.rules import eviction, lifecycle, pods
from controlplane.objects.schema.conform import Findings, conform
from controlplane.objects.times import timestamp
from controlplane.store import definitions
from controlplane.store.dependents import Dependents
from controlplane.store.history import Budget
from controlplane.store.protocol import Change, ChangeType
from controlplane.store.sharing import Sharing
from controlplane.store.table import Table

OBJECT_BYTES_MAX = 3 * 2**20  # A client's write may not grow an object past this.


@attrs.frozen
class Options:
    dry_run: bool = False
    # Told the paths of unknown fields before they are dropped. It may raise to refuse the write.
    on_unknown: Callable[[list[str]], None] | None = None
    manager: str = "controlplane"  # who comes to own what the write changes, in an object that is tracked
    applied: bool = False  # whether `managedFields` already says so, as after a server-side apply
    limited: bool = True  # whether the limit on an object's size applies

    def unlimited(self) -> "Options":
        """For a change that the server makes. If that were refused, the object would be stuck."""
        return OWN if self is PLAIN else attrs.evolve(self, limited=False)


PLAIN = Options()
OWN = Options(limited=False)  # for the writes of actors, and of the store itself


class Database:
    """Each call either raises an ApiError and changes nothing, or does all that it was asked."""

    def __init__(self, now: Callable[[], float], random: Random, gates: Gates, version: int = 1) -> None:
        self.version = version
        self.gates = gates
        self.kinds = {kind.resource: kind for kind in kinds.BUILT_IN}  # the row that each table stores
        self.served = {(kind.api_version, kind.plural): kind for kind in (*kinds.BUILT_IN, *kinds.VIEWS)}
        self.budget = Budget()
        self.tables = {
            resource: Table(version, kind.rules.holds, self.budget) for resource, kind in self.kinds.items()
        }
        self.listeners: list[Callable[[Kind, Change], None]] = []
        self.now = now
        self._random = random
        self._sharing = Sharing()
        self._dependents = Dependents()

    def find(self, resource: str, key: str) -> Json | None:
        table = self.tables.get(resource)
        return table.objects.get(key) if table else None

    def each(self, resource: str, namespace: str = "") -> Iterable[Json]:
        return self.tables[resource].scan(namespace)

    def holder(self, resource: str, value: Hashable) -> str | None:
        return self.tables[resource].holders.get(value)

    def current(self, kind: Kind) -> Kind:
        """A custom kind's row as it is now, since its definition can change or go. Raises NotFound."""
        if not kind.custom:
            return kind
        if now := self.served.get((kind.api_version, kind.plural)) or self.kinds.get(kind.resource):
            return now
        raise NotFound("the server could not find the requested resource")

    def table(self, kind: Kind) -> Table:
        return self.tables[self.current(kind).resource]

    def get(self, kind: Kind, key: str) -> Json:
        if (obj := self.find(kind.resource, key)) is None:
            raise kind.not_found(split_key(key)[1])
        return self.current(kind).shown(obj) if kind.view else obj

    def load(self, resource: str, obj: Json) -> None:
        """Insert an object as it is: no rules, no history and no new version.

        A custom object's definition must be loaded first.
        """
        self.tables[resource].load(key_of(obj), self._sharing.share(obj))
        if resource == kinds.CUSTOM_RESOURCE_DEFINITION.resource:
            definitions.serve(self, key_of(obj), obj)

    def create(self, kind: Kind, obj: Json, options: Options = PLAIN) -> Json:
        kind = self.current(kind)
        write = self._write(kind, None)
        sent_status = obj.get("status")
        obj, findings = self._conform(obj, write, options)
        if sent_status and "status" in kind.subresources and not kind.rules.keeps_status_on_create:
            obj, findings = self._conform(replace(obj, status=None), write, options)
        meta = obj["metadata"]
        name = meta.get("name") or self._generate_name(kind, meta)
        if kind.namespaced:
            lifecycle.require_open(self.get(kinds.NAMESPACE, meta.get("namespace", "")), kind, name)
        findings.add(lifecycle.name_faults(kind, name, meta.get("generateName", "")))
        obj = lifecycle.born(kind, obj, name, self._new_uid(), write.now)
        obj = self._judge(obj if options.applied else ownership.after_create(obj), findings, write)
        if meta.get("resourceVersion", "0") != "0" and not options.dry_run:
            raise Unclassified("resourceVersion should not be set on objects to be created")
        if self.find(kind.resource, key_of(obj)):
            raise kind.already_exists(name)
        return self._commit(kind, "ADDED", self._sharing.share(obj), None, options)

    def update(
        self, kind: Kind, key: str, obj: Json, subresource: str = "", options: Options = PLAIN
    ) -> Json:
        """Replace an object. Its uid and resourceVersion, where present, are preconditions."""
        kind = self.current(kind)
        old = self.get(kind, key)
        write = self._write(kind, old, subresource)
        if subresource in ("status", "approval"):
            obj = replace(old, metadata=obj.get("metadata"), status=obj.get("status"))
        elif "status" in kind.subresources:
            obj = replace(obj, status=old.get("status"))
        obj, findings = self._conform(obj, write, options)
        if obj["metadata"] is not old["metadata"]:
            kind.require(old, obj["metadata"])
            findings.add(lifecycle.update_faults(obj["metadata"], old["metadata"]))
            obj = lifecycle.succeeding(obj, old)
        obj = self._judge(obj, findings, write)
        if options.applied:
            obj = ownership.after_apply(obj, old)
        else:
            obj = ownership.after_update(obj, write, options.manager)
        if obj == old and (not kind.custom or _same_json(obj, old)):
            return old
        if kind.generation and kind.rules.desired(obj, kind) != kind.rules.desired(old, kind):
            obj = lifecycle.next_generation(obj)
        return self._commit(kind, "DELETED" if lifecycle.due(kind, obj) else "MODIFIED", obj, old, options)

    def amend(self, kind: Kind, obj: Json) -> None:
        """An update that the store makes itself, because it follows from another write."""
        self.update(kind, key_of(obj), obj, options=OWN)

    def patch(
        self,
        kind: Kind,
        key: str,
        patch: Any,
        patch_type: str,
        subresource: str = "",
        options: Options = PLAIN,
    ) -> Json:
        return self.update(
            kind, key, apply_patch(kind, self.get(kind, key), patch, patch_type), subresource, options
        )

    def delete(self, kind: Kind, key: str, how: Json, options: Options = PLAIN) -> tuple[Json, bool]:
        """Delete, or begin to. `how` is a DeleteOptions. Returns the object, and whether it is gone."""
        kind = self.current(kind)
        old = self.get(kind, key)
        lifecycle.require_preconditions(kind, old, how.get("preconditions") or EMPTY)
        obj, options = lifecycle.deleting(old, how, self._write(kind, old)), options.unlimited()
        if lifecycle.due(kind, obj):
            return self._commit(kind, "DELETED", obj if kind.rules.graceful else old, old, options), True
        return (old if obj == old else self._commit(kind, "MODIFIED", obj, old, options)), False

    def bind(self, key: str, binding: Json, options: Options = PLAIN) -> Json:
        old = self.get(kinds.POD, key)
        bound = pods.bind(old, binding, self._write(kinds.POD, old, "binding"))
        return self._commit(kinds.POD, "MODIFIED", bound, old, options.unlimited())

    def evict(self, key: str, how: Json, options: Options = PLAIN) -> None:
        """Delete a pod if its disruption budget allows, and charge the budget. `how` is a DeleteOptions."""
        pod = self.get(kinds.POD, key)
        lifecycle.require_preconditions(kinds.POD, pod, how.get("preconditions") or EMPTY)
        write, options = self._write(kinds.POD, pod, "eviction"), options.unlimited()
        marked = with_condition(pod, eviction.EVICTING, timestamp(write.now))
        if budget := eviction.charged_budget(pod, write):
            # If the pod cannot be marked, that must show before the budget is charged.
            self.update(kinds.POD, key, marked, "status", attrs.evolve(options, dry_run=True))
            self.update(kinds.POD_DISRUPTION_BUDGET, key_of(budget), budget, "status", options)
        self.update(kinds.POD, key, marked, "status", options)
        self.delete(kinds.POD, key, replace(how, preconditions=None), options)

    def _write(self, kind: Kind, old: Json | None, subresource: str = "") -> Write:
        return Write(kind, old, subresource, self.now(), self.gates, self, self._random)

    def _conform(self, obj: Json, write: Write, options: Options) -> tuple[Json, Findings]:
        findings = Findings()
        obj = conform(write.kind, obj, write.old, findings)
        if findings.unknown and options.on_unknown:
            options.on_unknown(findings.unknown)
        return obj, findings

    def _judge(self, obj: Json, findings: Findings, write: Write) -> Json:
        obj = write.kind.rules.admit(obj, write)
        findings.add(write.kind.rules.check(obj, write))
        if findings.causes:
            raise write.kind.invalid(obj["metadata"]["name"], findings.causes)
        write.kind.rules.permit(obj, write)
        return obj

    def _new_uid(self) -> str:
        digits = self._random.randbytes(16).hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"

    def _generate_name(self, kind: Kind, meta: Json) -> str:
        if not (prefix := meta.get("generateName")):
            return ""
        while True:
            name = generated_name(prefix, self._random)
            if not self.find(kind.resource, make_key(meta.get("namespace", ""), name)):
                return name

    def _commit(self, kind: Kind, type_: ChangeType, obj: Json, old: Json | None, options: Options) -> Json:
        stored, replaced = obj, old
        if kind.view:
            replaced = self.find(kind.resource, key_of(obj))
            stored = kind.view.store(obj, replaced)
        change = self._next_change(type_, stored, replaced)
        too_large = len(change.encoded) > OBJECT_BYTES_MAX and options.limited and type_ != "DELETED"
        if too_large and (old is None or _own_bytes(obj) > _own_bytes(old)):
            raise TooLarge(f"{kind.resource} {quote(dig(obj, 'metadata', 'name'))} would be over 3 MiB")
        if options.dry_run:
            return obj
        if kind is kinds.CUSTOM_RESOURCE_DEFINITION and type_ == "DELETED":
            return self._remove_definition(stored, replaced)
        self._record(self.kinds[kind.resource], change)
        if kind.custom or kind is kinds.CUSTOM_RESOURCE_DEFINITION:
            definitions.follow(self, kind, change)
        return kind.shown(change.obj)

    def _remove_definition(self, definition: Json, old: Json | None) -> Json:
        """Objects remain only if someone took the definition's finalizer off by force. They go with it."""
        resource, kind = key_of(definition), kinds.CUSTOM_RESOURCE_DEFINITION
        abandoned = definitions.objects_of(self, resource)
        for obj in abandoned:
            self._record(self.kinds[resource], self._next_change("DELETED", obj, obj))
        self._record(kind, change := self._next_change("DELETED", definition, old))
        definitions.follow(self, kind, change)
        self._dependents.collect(self, definition, abandoned)
        return change.obj

    def _next_change(self, type_: ChangeType, obj: Json, old: Json | None) -> Change:
        obj = {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(self.version + 1)}}
        return Change(type_, key_of(obj), self.version + 1, obj, old, msgspec.json.encode(obj))

    def _record(self, kind: Kind, change: Change) -> None:
        self.version = change.version
        self.tables[kind.resource].apply(change)
        for listener in self.listeners:
            listener(kind, change)


def _own_bytes(obj: Json) -> int:
    """An object's size without the counters that the store moves."""
    return len(msgspec.json.encode(replace_in(obj, "metadata", resourceVersion=None, generation=None)))


def _same_json(one: Json, other: Json) -> bool:
    """To Python `true` equals `1`, and a custom object's field may hold either."""
    return msgspec.json.encode(one, order="sorted") == msgspec.json.encode(other, order="sorted")
