"""A store and its actors in the caller's own trio loop, with no journal and no HTTP."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from random import Random
from typing import Any, Self

import trio
import trio.testing

from controlplane.actors.determinism import EPOCH, seeded_task_order
from controlplane.cluster import Cluster
from controlplane.config.settings import Config
from controlplane.metrics import Metrics
from controlplane.objects import kinds
from controlplane.store.database import Database
from controlplane.store.memory import MemoryStore
from controlplane.store.pipeline import Pipeline
from controlplane.store.protocol import Store


def run_virtually(
    test: Callable[[], Awaitable[object]],
    seed: int,
    clock: object,
    instruments: Sequence[trio.abc.Instrument],
) -> object:
    """A mock clock that the test names is the one that runs, so that the test can read and move it."""
    __tracebackhide__ = True
    clock = clock if isinstance(clock, trio.testing.MockClock) else trio.testing.MockClock()
    clock.autojump_threshold = 0
    with seeded_task_order(seed):
        return trio.run(test, clock=clock, instruments=instruments)


def now() -> float:
    """Objects may be loaded before the loop starts."""
    return EPOCH + (trio.current_time() if trio.lowlevel.in_trio_run() else 0)


class Simulation:
    def __init__(self, config: Config, seed: int) -> None:
        self.config, self.seed = config, seed
        self.database = Database(now, Random(seed), config.feature_gates)
        self.store = MemoryStore(Pipeline(self.database))
        self.writer = self.store.pipeline.writer()
        self.metrics = Metrics()

    def create_initial_objects(self) -> None:
        for kind, obj in kinds.initial_objects():
            self.writer.create(kind, obj)

    @contextlib.asynccontextmanager
    async def acting(
        self, store: Store | None = None, restart: bool = False, **options: Any
    ) -> AsyncIterator[Self]:
        """Run a `Cluster` with these options. Entering it again is a restart of the daemon."""
        self.metrics = Metrics()
        self.cluster = Cluster(
            store or self.store,
            self.config,
            self.metrics,
            seed=self.seed,
            now=now,
            restart=restart,
            **options,
        )
        async with trio.open_nursery() as nursery:
            await nursery.start(self.cluster.run)
            yield self
            nursery.cancel_scope.cancel()
