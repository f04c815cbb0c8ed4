"""The store's synchronous core: every write passes through here, whoever makes it."""

from collections.abc import Callable, Iterable
from random import Random
from typing import Any, Literal

import attrs
import msgspec

from controlplane.objects import kinds
from controlplane.objects.conform import Findings, conform
from controlplane.objects.errors import BadRequest, Cause, TooLarge, quote
from controlplane.objects.gates import Gates
from controlplane.objects.kind import Kind, Write
from controlplane.objects.meta import EMPTY, Json, dig, key_of, replace, replace_in, split_key
from controlplane.objects.patches import apply_patch
from controlplane.objects.rules import pods
from controlplane.objects.times import parse_timestamp, timestamp
from controlplane.store.protocol import Change
from controlplane.store.sharing import Sharing
from controlplane.store.table import Table

OBJECT_BYTES_MAX = 3 * 2**20
NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
SERVER_OWNED = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation")


@attrs.frozen
class Options:
    dry_run: bool = False
    # Told the paths of unknown fields before they are dropped. It may raise to refuse the write.
    on_unknown: Callable[[list[str]], None] | None = None


PLAIN = Options()


class Database:
    """Each call either raises an ApiError and changes nothing, or makes at most one change."""

    def __init__(self, now: Callable[[], float], random: Random, gates: Gates, version: int = 1) -> None:
        self.version = version
        self.gates = gates
        self.kinds = {kind.resource: kind for kind in kinds.BUILT_IN}
        self.tables = {resource: Table(version) for resource in self.kinds}
        self.listeners: list[Callable[[Kind, Change], None]] = []
        self.now = now
        self._random = random
        self._sharing = Sharing()

    def find(self, resource: str, key: str) -> Json | None:
        return self.tables[resource].objects.get(key)

    def each(self, resource: str, namespace: str = "") -> Iterable[Json]:
        return self.tables[resource].scan(namespace)

    def get(self, kind: Kind, key: str) -> Json:
        if (obj := self.find(kind.resource, key)) is None:
            raise kind.not_found(split_key(key)[1])
        return obj

    def load(self, resource: str, obj: Json) -> None:
        """Insert an object as it is: no rules, no history and no new version."""
        self.tables[resource].put(key_of(obj), self._sharing.share(obj))

    def create(self, kind: Kind, obj: Json, options: Options = PLAIN) -> Json:
        write = self._write(kind, None)
        obj, causes = self._conform(obj, write, options)
        meta = obj["metadata"]
        if meta.get("resourceVersion"):
            raise BadRequest("resourceVersion should not be set on objects to be created")
        if kind.namespaced:
            self.get(kinds.NAMESPACE, meta.get("namespace", ""))
        owned = dict.fromkeys(SERVER_OWNED) | {
            "name": meta.get("name") or self._generate_name(kind, meta),
            "namespace": meta["namespace"] if kind.namespaced else None,
            "uid": self._new_uid(),
            "creationTimestamp": timestamp(write.now),
            "generation": 1 if kind.generation else None,
        }
        obj = self._judge(replace_in(obj, "metadata", **owned), causes, write)
        if self.find(kind.resource, key_of(obj)):
            raise kind.already_exists(obj["metadata"]["name"])
        return self._commit(kind, "ADDED", self._sharing.share(obj), None, options)

    def update(
        self, kind: Kind, key: str, obj: Json, subresource: str = "", options: Options = PLAIN
    ) -> Json:
        old = self.get(kind, key)
        write = self._write(kind, old, subresource)
        if subresource == "status":
            obj = replace(old, metadata=obj.get("metadata"), status=obj.get("status"))
        elif "status" in kind.subresources:
            obj = replace(obj, status=old.get("status"))
        obj, causes = self._conform(obj, write, options)
        if obj["metadata"] is not old["metadata"]:
            kind.require(old, obj["metadata"])
            kept = (*SERVER_OWNED, "name", "namespace", "resourceVersion")
            obj = replace_in(obj, "metadata", **{name: old["metadata"].get(name) for name in kept})
        obj = self._judge(obj, causes, write)
        if obj == old:
            return old
        if kind.generation and obj.get("spec") != old.get("spec"):
            obj = replace_in(obj, "metadata", generation=old["metadata"].get("generation", 0) + 1)
        due = obj["metadata"].get("deletionGracePeriodSeconds") == 0 and not kind.rules.held(obj)
        return self._commit(kind, "DELETED" if due else "MODIFIED", obj, old, options)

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
        old = self.get(kind, key)
        meta = old["metadata"]
        kind.require(old, how.get("preconditions", EMPTY))
        write = self._write(kind, old)
        grace_s = kind.rules.grace_s(old, how.get("gracePeriodSeconds"))
        obj, began = kind.rules.on_delete(old, write), write.now
        if "deletionTimestamp" in meta:  # A later delete can only shorten the grace period.
            granted_s = meta.get("deletionGracePeriodSeconds", 0)
            began = parse_timestamp(meta["deletionTimestamp"]) - granted_s
            grace_s = min(grace_s, granted_s)
        obj = replace_in(
            obj, "metadata", deletionTimestamp=timestamp(began + grace_s), deletionGracePeriodSeconds=grace_s
        )
        if not grace_s and not kind.rules.held(obj):
            return self._commit(kind, "DELETED", obj, old, options), True
        return (old if obj == old else self._commit(kind, "MODIFIED", obj, old, options)), False

    def bind(self, key: str, binding: Json, options: Options = PLAIN) -> Json:
        old = self.get(kinds.POD, key)
        bound = pods.bind(old, binding, self._write(kinds.POD, old, "binding"))
        return self._commit(kinds.POD, "MODIFIED", bound, old, options)

    def _write(self, kind: Kind, old: Json | None, subresource: str = "") -> Write:
        return Write(kind, old, subresource, self.now(), self.gates, self, self._random)

    def _conform(self, obj: Json, write: Write, options: Options) -> tuple[Json, list[Cause]]:
        findings = Findings()
        obj = conform(write.kind, obj, write.old, findings)
        if findings.unknown and options.on_unknown:
            options.on_unknown(findings.unknown)
        return obj, findings.causes

    def _judge(self, obj: Json, causes: list[Cause], write: Write) -> Json:
        obj = write.kind.rules.admit(obj, write)
        causes += write.kind.rules.check(obj, write)
        if causes:
            raise write.kind.invalid(obj["metadata"].get("name", ""), causes)
        return obj

    def _new_uid(self) -> str:
        digits = f"{self._random.getrandbits(128):032x}"
        return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"

    def _generate_name(self, kind: Kind, meta: Json) -> str:
        if not (prefix := meta.get("generateName")):
            return ""
        while True:
            name = prefix[:58] + "".join(self._random.choices(NAME_LETTERS, k=5))
            if not self.find(kind.resource, key_of({"metadata": {**meta, "name": name}})):
                return name

    def _commit(
        self,
        kind: Kind,
        type_: Literal["ADDED", "MODIFIED", "DELETED"],
        obj: Json,
        old: Json | None,
        options: Options,
    ) -> Json:
        if options.dry_run:
            return obj
        obj = {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(self.version + 1)}}
        encoded = msgspec.json.encode(obj)
        if len(encoded) > OBJECT_BYTES_MAX and type_ != "DELETED":
            raise TooLarge(f"{kind.resource} {quote(dig(obj, 'metadata', 'name'))} would be over 3 MiB")
        self.version += 1
        change = Change(type_, key_of(obj), self.version, obj, old, encoded)
        self.tables[kind.resource].apply(change)
        for listener in self.listeners:
            listener(kind, change)
        return obj
