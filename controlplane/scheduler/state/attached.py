"""The distinct volumes that are attached to each node."""

from collections.abc import Callable

import numpy as np

from controlplane.objects.placement.storage import Attachment
from controlplane.scheduler.state.vectors import Vector, grown


class Attached:
    """Counted on demand, and only on the rows that have changed: most clusters have no limits to check."""

    def __init__(self, stale: set[int]) -> None:
        self.stale = stale
        self.on_row: dict[int, set[Attachment]] = {}
        self.rows: dict[Attachment, set[int]] = {}
        self._counts: dict[str, Vector] = {}

    def refresh(self, size: int, read: Callable[[int], set[Attachment]]) -> None:
        for row in self.stale:
            old, new = self.on_row.get(row, set()), read(row)
            self.on_row[row] = new
            for each in old - new:
                self.count(each[0], size)[row] -= 1
                self.rows[each].remove(row)
                if not self.rows[each]:
                    del self.rows[each]
            for each in new - old:
                self.count(each[0], size)[row] += 1
                self.rows.setdefault(each, set()).add(row)
        self.stale.clear()

    def count(self, driver: str, size: int) -> Vector:
        counts = self._counts.get(driver)
        if counts is None or len(counts) < size:
            counts = self._counts[driver] = grown(np.zeros(0, np.int64) if counts is None else counts, size)
        return counts
