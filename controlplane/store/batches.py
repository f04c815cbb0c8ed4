"""What outside watchers have made of the last commit, so that those who ask alike share the work."""

from collections.abc import Callable, Hashable

BYTES_MAX = 4 * 2**20

Batch = tuple[bytes, int]  # what to send, and the version that it reaches


class Batches:
    def __init__(self) -> None:
        self._made: dict[Hashable, Batch] = {}
        self._version = 0
        self._bytes = 0

    def get(self, key: Hashable, version: int, make: Callable[[], Batch]) -> Batch:
        """At one durable version, equal keys must make equal batches."""
        if version != self._version or self._bytes > BYTES_MAX:
            self._made, self._version, self._bytes = {}, version, 0
        if (batch := self._made.get(key)) is None:
            batch = self._made[key] = make()
            self._bytes += len(batch[0]) + 256  # An empty one takes room too.
        return batch
