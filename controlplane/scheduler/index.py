"""Find the selectors that might match some labels, without trying them all."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from controlplane.objects.selectors import Selector

ANY_POD = "any pod"

K = TypeVar("K", bound=Hashable)


def anchors(selector: Selector) -> list[Hashable]:
    """Label pairs, one of which every match has. Where there are none, ANY_POD."""
    for each in selector.requirements:
        if each.operator == "In":
            return [(each.key, value) for value in dict.fromkeys(each.values)]
    return [ANY_POD]


class SelectorIndex(Generic[K]):
    def __init__(self) -> None:
        self._by_anchor: dict[Hashable, dict[K, Selector]] = {}

    def add(self, key: K, selector: Selector) -> None:
        for anchor in anchors(selector):
            self._by_anchor.setdefault(anchor, {})[key] = selector

    def remove(self, key: K, selector: Selector) -> None:
        for anchor in anchors(selector):
            del self._by_anchor[anchor][key]
            if not self._by_anchor[anchor]:
                del self._by_anchor[anchor]

    def matching(self, labels: Mapping[str, str]) -> Iterable[K]:
        if not self._by_anchor:
            return ()
        groups = filter(None, map(self._by_anchor.get, (ANY_POD, *labels.items())))
        return [key for group in groups for key, selector in group.items() if selector.matches(labels)]

    def copy(self) -> "SelectorIndex[K]":
        twin = SelectorIndex[K]()
        twin._by_anchor = {anchor: dict(group) for anchor, group in self._by_anchor.items()}
        return twin
