"""The kinds that the store serves, for the controllers that work on all of them."""

from collections.abc import Iterable

from controlplane.controllers.framework.client import Client
from controlplane.objects import kinds
from controlplane.objects.custom.kinds import kinds_of
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, OwnerReference, make_key


class Served:
    """The built-in kinds, and the custom ones that a controller has added as it heard of them."""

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

    def kind_of(self, reference: OwnerReference) -> Kind | None:
        """The kind that an owner reference names, in whatever version, or None if it is not served."""
        return self._kinds.get(group_kind_of(reference))


def kind_defined_by(definition: Json) -> Kind | None:
    """The version through which controllers reach a definition's objects, or None until it is established."""
    versions = kinds_of(definition)
    return next((kind for kind in versions if kind.served), versions[0]) if versions else None


async def served_now(client: Client) -> list[Kind]:
    """Every kind, from a fresh list of definitions, for work that must not miss a kind that is new."""
    definitions = await client.list_in(kinds.CUSTOM_RESOURCE_DEFINITION, "")
    return [*kinds.BUILT_IN, *filter(None, map(kind_defined_by, definitions))]


def group_kind_of(reference: OwnerReference) -> tuple[str, str]:
    """The group and kind that an owner reference names."""
    return reference["apiVersion"].rpartition("/")[0], reference["kind"]


def owner_key(kind: Kind, reference: OwnerReference, namespace: str) -> str:
    """The key of the owner that an object in this namespace refers to."""
    return make_key(namespace if kind.namespaced else "", reference["name"])
