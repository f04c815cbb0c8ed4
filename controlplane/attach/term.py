"""One term as the leader, and the fence that keeps its writes inside it."""

import contextlib
import math
from collections.abc import Callable

import attrs
import trio

from controlplane.objects.errors import Unknown
from controlplane.store.remote.client import RemoteClient, RemoteRequest
from controlplane.store.remote.errors import Unavailable, Untrusted

MARGIN_S = 2.0  # A write's deadline is this long before the lease ends, for its time on the way.
WRITE_MIN_S = 3.0  # With less time than this before that deadline, a write waits for a renewal.
WRITES_IN_FLIGHT_MAX = 128  # not counting events


class Term:
    """It begins with the first `extend`. After `end`, cancel its users, or a write waits for ever."""

    def __init__(self, client: RemoteClient, now: Callable[[], float]) -> None:
        self.begun = trio.Event()
        self.abandoned = False  # whether it was ended only so that we can list again
        self._client = client
        self._now = now
        self._deadline = self._deadline_unix = -math.inf
        self._extended = trio.Event()
        self._slots = trio.Semaphore(WRITES_IN_FLIGHT_MAX)
        self._doubt_until = -math.inf

    @property
    def in_doubt(self) -> bool:
        """Whether a write that got no answer may yet land."""
        return trio.current_time() < self._doubt_until

    async def outlast_doubt(self) -> None:
        if self.in_doubt:
            await trio.sleep_until(self._doubt_until)

    def holds(self) -> bool:
        """Whether a write would be sent now."""
        # The monotonic clock stands still while a laptop sleeps. The wall clock may jump.
        return min(self._deadline - trio.current_time(), self._deadline_unix - self._now()) >= WRITE_MIN_S

    def extend(self, lease_ends: float) -> None:
        self._deadline = lease_ends - MARGIN_S
        self._deadline_unix = self._now() + self._deadline - trio.current_time()
        self.begun.set()
        self._extended.set()
        self._extended = trio.Event()

    def end(self) -> None:
        self._deadline = -math.inf

    async def send(self, request: RemoteRequest) -> bytes:
        """A write is held while the lease is too short for it, or while the server cannot be reached."""
        if not request.writes:
            return await self._client.call(request)
        while True:
            async with contextlib.nullcontext() if request.expendable else self._slots:
                extended, deadline = self._extended, self._deadline
                if self.holds():
                    try:
                        return await self._client.call(request, deadline)
                    except Unknown:
                        if not request.expendable:
                            self._doubt_until = max(self._doubt_until, deadline + MARGIN_S)
                        raise
                    except (Unavailable, Untrusted):
                        pass
            await extended.wait()

    async def send_event(self, request: RemoteRequest) -> bytes:
        """An event is sent only within the term, but it never holds up a binding or the handover."""
        return await self.send(attrs.evolve(request, expendable=True))
