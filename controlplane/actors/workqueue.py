"""A set of keys that need attention, and the tasks that attend to them."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NoReturn, TypeVar

import structlog
import trio

from controlplane.objects.errors import ApiError, Conflict
from controlplane.store.doorbell import Doorbell

RETRY_FIRST_S = 0.05
RETRY_MAX_S = 30.0
KEYS_PER_TURN = 16

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Adding never waits. A key is queued at most once, and is handled by one task at a time.

    A key added while it is being handled is handled again. If the handler raises an ApiError,
    the key comes back after a growing delay. Any other error is a crash.
    """

    def __init__(self) -> None:
        self._ready: deque[K] = deque()
        self._dirty: set[K] = set()
        self._busy: set[K] = set()
        self._failures: dict[K, int] = {}
        self._due: dict[K, float] = {}
        self._timers: list[tuple[float, int, K]] = []  # A heap. Entries that differ from `_due` are stale.
        self._order = itertools.count()
        self._doorbell = Doorbell()
        self._workers = 0

    def __len__(self) -> int:
        return len(self._dirty)

    def add(self, key: K) -> None:
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._busy:
                self._ready.append(key)
                self._doorbell.ring()

    def add_after(self, key: K, delay_s: float) -> None:
        """Of several times for one key, the earliest holds."""
        due = trio.current_time() + delay_s
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._timers, (due, next(self._order), key))
            if self._timers[0][0] == due:
                self._doorbell.ring()

    async def run(self, handler: Callable[[K], Awaitable[None]], workers_max: int) -> NoReturn:
        async with trio.open_nursery() as nursery:
            while True:
                now = trio.current_time()
                while self._timers and self._timers[0][0] <= now:
                    due, _, key = heapq.heappop(self._timers)
                    if self._due.get(key) == due:
                        del self._due[key]
                        self.add(key)
                if self._ready and self._workers < workers_max:
                    # One more worker a turn. While the store answers at once, few are ever needed.
                    self._workers += 1
                    nursery.start_soon(self._work, handler)
                    await trio.lowlevel.checkpoint()
                else:
                    await self._doorbell.wait(self._timers[0][0] - now if self._timers else math.inf)
        raise AssertionError("the loop never ends")

    async def _work(self, handler: Callable[[K], Awaitable[None]]) -> None:
        for _ in range(KEYS_PER_TURN):
            if not self._ready:
                break
            key = self._ready.popleft()
            self._dirty.remove(key)
            self._busy.add(key)
            try:
                await handler(key)
                self._failures.pop(key, None)
            except ApiError as error:
                self._retry(key, error)
            self._busy.remove(key)
            if key in self._dirty:
                self._ready.append(key)
        self._workers -= 1
        if self._ready:
            self._doorbell.ring()

    def _retry(self, key: K, error: ApiError) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add_after(key, min(RETRY_FIRST_S * 2 ** min(failures - 1, 16), RETRY_MAX_S))
        if not isinstance(error, Conflict):  # A conflict is the ordinary price of a view that lags.
            structlog.get_logger().warning("write_failed", key=key, failures=failures, error=error.message)
