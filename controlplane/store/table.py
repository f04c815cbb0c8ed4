"""The objects of one kind, and its recent history."""

import bisect
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter

from sortedcontainers import SortedList

from controlplane.objects.errors import Expired
from controlplane.objects.meta import Json
from controlplane.store.protocol import Change

HISTORY_BYTES_MAX = 24 * 2**20  # of JSON, for each kind


class Table:
    def __init__(self, horizon: int, holds: Callable[[Json], Iterable[Hashable]] = lambda obj: ()) -> None:
        self.objects: dict[str, Json] = {}
        self.holders: dict[Hashable, str] = {}  # by each value that `holds` gives for an object: its key
        self._holds = holds
        self.horizon = horizon  # Every change after this version is in the history.
        self.history_bytes_max = HISTORY_BYTES_MAX
        self._keys: SortedList[str] = SortedList()
        self._history: list[Change] = []
        self._history_bytes = 0

    @property
    def version(self) -> int:
        """No change to this kind is newer than this."""
        return self._history[-1].version if self._history else self.horizon

    def put(self, key: str, obj: Json) -> None:
        if key not in self.objects:
            self._keys.add(key)
        self.objects[key] = obj
        for value in self._holds(obj):
            self.holders.setdefault(value, key)

    def apply(self, change: Change) -> None:
        if self.holders and change.old:
            for value in self._holds(change.old):
                if self.holders.get(value) == change.key:
                    del self.holders[value]
        if change.type == "DELETED":
            del self.objects[change.key]
            self._keys.remove(change.key)
        else:
            self.put(change.key, change.obj)
        self._history.append(change)
        self._history_bytes += len(change.encoded)
        if self._history_bytes > self.history_bytes_max:
            self._trim()

    def _trim(self) -> None:
        """Drop a little more than is needed, so that the list is seldom moved."""
        for count, oldest in enumerate(self._history, 1):
            self._history_bytes -= len(oldest.encoded)
            if self._history_bytes <= self.history_bytes_max * 0.99:
                self.horizon = oldest.version
                del self._history[:count]
                return

    def changes(self, since: int, limit: int | None = None) -> list[Change]:
        """The first changes after a version. Raises Expired if some of them are forgotten."""
        if since < self.horizon:
            raise Expired(f"too old resource version: {since} ({self.horizon})")
        start = bisect.bisect_right(self._history, since, key=attrgetter("version"))
        return self._history[start : None if limit is None else start + limit]

    def scan(
        self, namespace: str = "", after: str = "", at: int | None = None, limit: int | None = None
    ) -> list[Json]:
        """Objects in key order, from past the key `after`, as they were at version `at`.

        The past is the present with the later changes undone, so a paged list holds no state.
        """
        if not (self.objects and (namespace or after or limit)) and at is None:  # as admission asks
            return list(map(self.objects.__getitem__, self._keys)) if self.objects else []
        low = max(after, f"{namespace}/" if namespace else "")
        high = f"{namespace}0" if namespace else "\U0010ffff"  # "0" follows "/"
        keys: Iterator[str] = self._keys.irange(low, high, inclusive=(False, False))
        later = [] if at is None else self.changes(at)
        then = {change.key: change.old for change in reversed(later) if low < change.key < high}
        if not then:
            return list(map(self.objects.__getitem__, itertools.islice(keys, limit)))
        kept = itertools.islice((key for key in keys if key not in then), limit)
        ordered = sorted([*kept, *(key for key, old in then.items() if old)])[:limit]
        return [then.get(key) or self.objects[key] for key in ordered]
