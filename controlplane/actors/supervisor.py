"""Keep actors running, and know which of them are."""

import gc
from collections.abc import Callable
from typing import NoReturn

import structlog
import trio

from controlplane.actors.context import Actor
from controlplane.metrics import Metrics

RESTART_FIRST_S = 0.1
RESTART_MAX_S = 30.0
STABLE_AFTER_S = 60.0  # Once an actor has run this long, its earlier crashes no longer count.
CRASH_LOOP_COUNT = 5


class Supervisor:
    def __init__(self, metrics: Metrics, *, restart: bool) -> None:
        self._metrics = metrics
        self._restart = restart
        self._ready: dict[str, bool] = {}
        self._crashes: dict[str, int] = {}
        self._crashed_at: dict[str, float] = {}

    def unready(self) -> list[str]:
        """Actors that are down, or have not listed yet."""
        return [name for name, ready in self._ready.items() if not ready]

    def unhealthy(self) -> list[str]:
        """Actors that keep crashing."""
        return [name for name in self._ready if self._recent_crashes(name) >= CRASH_LOOP_COUNT]

    def start(self, nursery: trio.Nursery, name: str, build: Callable[[], Actor]) -> trio.Event:
        """Returns an event that is set when the actor is first ready."""
        self._ready[name] = False
        self._metrics.actor_up[name].set_function(lambda: self._ready[name])
        first_ready = trio.Event()
        nursery.start_soon(self._keep, name, build, first_ready, name=name)
        return first_ready

    def _recent_crashes(self, name: str) -> int:
        if name not in self._crashed_at or trio.current_time() - self._crashed_at[name] > STABLE_AFTER_S:
            return 0
        return self._crashes[name]

    async def _keep(self, name: str, build: Callable[[], Actor], first_ready: trio.Event) -> NoReturn:
        structlog.contextvars.bind_contextvars(actor=name)
        while True:
            try:
                async with trio.open_nursery() as nursery:
                    await nursery.start(build().run)
                    self._ready[name] = True
                    first_ready.set()
                raise RuntimeError(f"the actor {name!r} returned")
            except Exception:
                if not self._restart:
                    raise
                structlog.get_logger().exception("actor_crashed")
            self._ready[name] = False
            self._crashes[name] = self._recent_crashes(name) + 1
            self._crashed_at[name] = trio.current_time()
            self._metrics.actor_restarts[name].inc()
            gc.unfreeze()  # The dead actor is full of cycles, which the daemon may have stopped looking at.
            await trio.sleep(min(RESTART_FIRST_S * 2 ** min(self._crashes[name] - 1, 16), RESTART_MAX_S))
