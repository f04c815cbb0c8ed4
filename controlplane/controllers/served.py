"""The kinds that the store serves, for the controllers that work on all of them."""

from collections.abc import Iterable, Mapping
from typing import Any

from controlplane.objects import kinds
from controlplane.objects.kind import Kind
from controlplane.objects.meta import make_key


class Served:
    def __init__(self) -> None:
        self._kinds = {(kind.group, kind.name): kind for kind in kinds.BUILT_IN}

    def all(self) -> Iterable[Kind]:
        return list(self._kinds.values())

    def kind_of(self, reference: Mapping[str, Any]) -> Kind | None:
        """The kind that an owner reference names, or None if it is not served."""
        return self._kinds.get((reference["apiVersion"].rpartition("/")[0], reference["kind"]))


def owner_key(kind: Kind, reference: Mapping[str, Any], namespace: str) -> str:
    """The key of the owner that an object in this namespace refers to."""
    return make_key(namespace if kind.namespaced else "", reference["name"])
