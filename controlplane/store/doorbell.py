"""A wake-up that is never lost and never blocks the one who rings."""

import math

import trio


class Doorbell:
    """For one waiter. Any number of rings since its last wait count as one."""

    def __init__(self) -> None:
        self._rung = trio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, timeout_s: float = math.inf) -> None:
        if timeout_s == math.inf:
            await self._rung.wait()
        else:
            with trio.move_on_after(max(timeout_s, 0)):
                await self._rung.wait()
        self._rung = trio.Event()
