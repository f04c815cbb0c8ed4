"""Which free volume each waiting claim would take: on every node at once, and then on the chosen one."""

import functools
import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from controlplane.objects.placement.storage import Claim, Shape, Volume
from controlplane.objects.selectors import Selector
from controlplane.scheduler.state.storage import Storage
from controlplane.scheduler.state.table import NodeTable
from controlplane.scheduler.state.vectors import Mask, Vector

Sort = tuple[Shape, tuple[tuple[str, str], ...]]  # all that a pod's claims can tell of a volume


def selected_by_any(table: NodeTable, selectors: Iterable[Selector]) -> Mask:
    mask = np.zeros(len(table.nodes), bool)
    for selector in selectors:
        mask |= table.selected(selector)
    return mask


class Pool:
    """How many free volumes of one class, and of each sort, every node can reach."""

    def __init__(self, storage_class: str, label_keys: tuple[str, ...]) -> None:
        self._class = storage_class
        self._label_keys = label_keys
        self._seen: int | None = None
        self._counts: dict[Sort, Vector] = {}

    def counts(self, table: NodeTable) -> dict[Sort, Vector]:
        storage = table.catalog.storage
        changes: Iterable[tuple[Volume, int]]
        if self._seen is None or storage.changes - self._seen > len(storage.recent):
            self._counts = {}
            changes = ((volume, 1) for volume in storage.free.get(self._class, {}).values())
        else:
            changes = itertools.islice(reversed(storage.recent), storage.changes - self._seen)
        for volume, sign in changes:
            if volume.storage_class == self._class:
                sort = _sort_of(volume, self._label_keys)
                self._counts[sort] = self._counts.get(sort, 0) + sign * selected_by_any(table, volume.reach)
                if not self._counts[sort].any():
                    del self._counts[sort]
        self._seen = storage.changes
        return dict(sorted(self._counts.items()))


def match_everywhere(claims: list[Claim], table: NodeTable) -> dict[str, Mask]:
    """For each claim, the nodes on which it gets an existing volume. It agrees with `match_on`."""
    storage, keys = table.catalog.storage, _label_keys(claims)
    pools = {
        name: table.memo(("pool", name, keys), functools.partial(Pool, name, keys)).counts(table)
        for name in {claim.storage_class for claim in claims} & storage.free.keys()
    }
    matched = {}
    for claim in _smallest_first(claims):
        if volume := _promised(claim, storage):
            matched[claim.key] = selected_by_any(table, volume.reach)
            continue
        found = matched[claim.key] = np.zeros(len(table.nodes), bool)
        pool = pools.get(claim.storage_class, {})
        for sort, counts in pool.items():
            if _suits(sort, claim):
                taken = (counts > 0) & ~found
                pool[sort] = counts - taken
                found |= taken
    return matched


def match_on(claims: list[Claim], storage: Storage, node_labels: Mapping[str, str]) -> dict[str, Volume]:
    """The volume of each claim that gets one on this node."""
    keys = _label_keys(claims)
    near = {name: storage.volumes[name] for name, _ in storage.free_near.matching(node_labels)}
    matched = {}
    for claim in _smallest_first(claims):
        if volume := _promised(claim, storage):
            if volume.reaches(node_labels):
                matched[claim.key] = volume
            continue
        sorts = ((_sort_of(v, keys), v.name) for v in near.values() if v.storage_class == claim.storage_class)
        if best := min((each for each in sorts if _suits(each[0], claim)), default=None):
            matched[claim.key] = near.pop(best[1])
    return matched


def _promised(claim: Claim, storage: Storage) -> Volume | None:
    """If a suitable volume names the claim in its claimRef, the claim takes no other."""
    for _, volume in sorted(storage.promised.get(claim.key, {}).items()):
        usable = volume.storage_class == claim.storage_class and not volume.terminating
        if usable and volume.is_for(claim) and volume.shape.holds(claim.shape):
            return volume
    return None


def _smallest_first(claims: list[Claim]) -> list[Claim]:
    return sorted(claims, key=lambda claim: claim.shape.size_nano)


def _label_keys(claims: list[Claim]) -> tuple[str, ...]:
    return tuple(sorted({each.key for claim in claims for each in claim.selector.requirements}))


def _sort_of(volume: Volume, label_keys: tuple[str, ...]) -> Sort:
    return volume.shape, tuple((key, volume.labels[key]) for key in label_keys if key in volume.labels)


def _suits(sort: Sort, claim: Claim) -> bool:
    return sort[0].serves(claim.shape) and claim.selector.matches(dict(sort[1]))
