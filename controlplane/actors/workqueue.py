"""A set of keys that need attention, and the tasks that attend to them."""

import contextvars
import heapq
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NoReturn, TypeVar

import structlog
import trio

from controlplane import turns
from controlplane.objects.errors import ApiError, Conflict

RETRY_FIRST_S = 0.05
RETRY_MAX_S = 30.0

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
        self._alarm = trio.CancelScope()  # Its deadline is the first timer's.
        self._hire: Callable[[], None] | None = None  # while it runs, and may have more workers
        self._idle = trio.lowlevel.ParkingLot()
        self._calling = False  # whether a worker is on its way to the ready keys

    def __len__(self) -> int:
        return len(self._dirty)

    def add(self, key: K) -> None:
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._busy:
                self._ready.append(key)
                self._call_worker()

    def add_after(self, key: K, delay_s: float) -> None:
        """Of several times for one key, the earliest holds."""
        due = trio.current_time() + delay_s
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._timers, (due, next(self._order), key))
            if due < self._alarm.deadline:
                self._alarm.deadline = due

    async def run(self, handler: Callable[[K], Awaitable[None]], workers_max: int) -> NoReturn:
        context = contextvars.copy_context()  # A worker logs as our actor, whoever added its key.
        waiting = 0  # how many workers wait on a webhook

        def hire() -> None:
            context.run(nursery.start_soon, self._work, handler)
            if not has_room():
                self._hire = None

        def has_room() -> bool:
            return len(nursery.child_tasks) < workers_max + min(waiting, turns.EXTRA_WORKERS_MAX)

        def on_wait(change: int) -> None:
            nonlocal waiting
            waiting += change
            if change > 0 and has_room() and not nursery.cancel_scope.cancel_called:
                self._hire = hire
                self._call_worker()

        context.run(turns.ON_WAIT.set, on_wait)
        async with trio.open_nursery() as nursery:
            self._hire = hire
            try:
                self._call_worker()
                await self._keep_time()
            finally:
                self._hire = None
        raise AssertionError("the loop never ends")

    async def _keep_time(self) -> NoReturn:
        timers = self._timers
        while True:
            with trio.CancelScope(deadline=timers[0][0] if timers else math.inf) as self._alarm:
                await trio.sleep_forever()
            now = trio.current_time()
            while timers and timers[0][0] <= now:
                due, _, key = heapq.heappop(timers)
                if self._due.get(key) == due:
                    del self._due[key]
                    self.add(key)

    def _call_worker(self) -> None:
        """Wake or start at most one more worker a turn. While the store answers at once, few are needed."""
        if self._ready and not self._calling and (call := self._idle.unpark if self._idle else self._hire):
            self._calling = True
            call()

    async def _work(self, handler: Callable[[K], Awaitable[None]]) -> NoReturn:
        while True:
            self._calling = False
            for _ in range(turns.SYNCS):
                if not self._ready:
                    break
                key = self._ready.popleft()
                self._dirty.remove(key)
                self._busy.add(key)
                self._call_worker()  # This worker may have to wait, and other keys must not.
                try:
                    await handler(key)
                    self._failures.pop(key, None)
                except ApiError as error:
                    self._retry(key, error)
                self._busy.remove(key)
                if key in self._dirty:
                    self._ready.append(key)
            if self._ready and not self._calling:
                self._calling = True
                await trio.lowlevel.checkpoint()
            else:
                await self._idle.park()

    def _retry(self, key: K, error: ApiError) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add_after(key, min(RETRY_FIRST_S * 2 ** min(failures - 1, 16), RETRY_MAX_S))
        if not isinstance(error, Conflict):  # A conflict is the ordinary price of a view that lags.
            structlog.get_logger().warning("write_failed", key=key, failures=failures, error=error.message)
