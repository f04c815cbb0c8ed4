"""The kinds that the store serves, for the controllers that work on all of them."""

from collections.abc import Iterable, Mapping
from typing import Any

from controlplane.controllers.framework.client import Client
from controlplane.objects import kinds
from controlplane.objects.custom.kinds import kinds_of
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, make_key


class Served:
    """Built-in kinds, and the custom ones that its holder has heard of."""

    def __init__(self) -> None:
        self._kinds = {(kind.group, kind.name): kind for kind in kinds.BUILT_IN}
        self._versions: dict[tuple[str, str], frozenset[str]] = {}
        for kind in (*kinds.BUILT_IN, *kinds.CONVERTED):
            self._versions[kind.group, kind.name] = self.versions_of(kind) | {kind.api_version}

    def all(self) -> Iterable[Kind]:
        return list(self._kinds.values())

    def add(self, kind: Kind, versions: frozenset[str]) -> None:
        self._kinds[kind.group, kind.name] = kind
        self._versions[kind.group, kind.name] = versions

    def remove(self, kind: Kind) -> None:
        self._kinds.pop((kind.group, kind.name), None)
        self._versions.pop((kind.group, kind.name), None)

    def versions_of(self, kind: Kind) -> frozenset[str]:
        """The API versions in which a kind is served."""
        return self._versions.get((kind.group, kind.name), frozenset())

    def kind_of(self, reference: Mapping[str, Any]) -> Kind | None:
        """The kind that an owner reference names, in whatever version, or None if it is not served."""
        return self._kinds.get(address_of(reference))


def kind_defined_by(definition: Json) -> Kind | None:
    """The row through which controllers reach a definition's objects, once it has one."""
    rows = kinds_of(definition)
    return next((row for row in rows if row.served), rows[0]) if rows else None


async def served_now(client: Client) -> list[Kind]:
    """Every kind, by a fresh list: for work that must not miss one whose definition a cache lacks."""
    definitions = await client.list_in(kinds.CUSTOM_RESOURCE_DEFINITION, "")
    return [*kinds.BUILT_IN, *filter(None, map(kind_defined_by, definitions))]


def address_of(reference: Mapping[str, Any]) -> tuple[str, str]:
    """The group and kind that an owner reference names."""
    return reference["apiVersion"].rpartition("/")[0], reference["kind"]


def owner_key(kind: Kind, reference: Mapping[str, Any], namespace: str) -> str:
    """The key of the owner that an object in this namespace refers to."""
    return make_key(namespace if kind.namespaced else "", reference["name"])
