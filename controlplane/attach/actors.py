"""The actors of one term, from standing by until it is lost."""

import copy
import secrets
from collections.abc import Awaitable, Callable, Collection, Sequence
from random import Random

import attrs
import trio

from controlplane.actors.context import Actor, Builder, Context
from controlplane.actors.events import Recorder
from controlplane.attach.heartbeats import Heartbeats
from controlplane.attach.simulated import Confined, disowned, hidden
from controlplane.autoscaler.provider import SimulatedProvider
from controlplane.cluster import Cluster
from controlplane.config.settings import Config
from controlplane.metrics import Metrics
from controlplane.scheduler.profile import Profile
from controlplane.store.informer import Informer
from controlplane.store.protocol import Store

REAL_NODES = {"kubelet": hidden, "autoscaler": disowned}
# These are counted from the scheduler's watch, so a standby would count again what the leader has.
FROM_THE_WATCH = ("nominations_cleared", "pod_scheduling_seconds")


@attrs.frozen
class _StandbyContext(Context):
    """Its `follow` returns only once this replica leads, so a standby's actor watches but does not act."""

    take_over: Callable[[Sequence[Informer]], Awaitable[None]]

    async def follow(self, nursery: trio.Nursery, *informers: Informer) -> None:
        await super().follow(nursery, *informers)
        await self.take_over(informers)


class TermActors:
    """Until `leading` is set, the scheduler keeps its caches warm, and the other actors do nothing."""

    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        leading: trio.Event,
        config: Config,
        metrics: Metrics,
        actors: Collection[str],
        profiles: Sequence[Profile],
        now: Callable[[], float],
    ) -> None:
        self._leading = leading
        self._actors = actors
        self._ready = trio.Event()  # for the first time
        self._warm = False
        random, simulated = Random(secrets.randbits(128)), Confined(store, leading, hidden)
        self._heartbeats = Heartbeats(simulated, now, random)
        self._cluster = Cluster(
            store,
            config,
            metrics,
            seed=random.getrandbits(128),
            now=now,
            actors=actors,
            profiles=profiles,
            checks_needs=False,  # Its role does not let it read Secrets.
            provider=SimulatedProvider(simulated, config.node_groups, now, random),
            recorder=recorder,
            wrap=self._wrap,
        )

    def unready(self) -> list[str]:
        """A standby with warm caches is ready, or no rollout would end."""
        if not self._ready.is_set():
            return self._cluster.supervisor.unready() or ["actors"]
        if self._leading.is_set():
            return self._cluster.supervisor.unready()
        return ["scheduler"] if "scheduler" in self._actors and not self._warm else []

    def unhealthy(self) -> list[str]:
        return self._cluster.supervisor.unhealthy()

    async def run(self, on_ready: Callable[[], None]) -> None:
        async def start() -> None:
            await nursery.start(self._cluster.run)
            self._ready.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(start)
            if "kubelet" in self._actors:
                nursery.start_soon(self._heartbeats.run, name="heartbeats")
            if self._leading.is_set() or "scheduler" in self._actors:
                await self._ready.wait()
            self._ready.set()
            on_ready()

    def _wrap(self, name: str, context: Context, build: Builder) -> Actor:
        if name in REAL_NODES:
            context = attrs.evolve(context, store=Confined(context.store, self._leading, REAL_NODES[name]))
        elif name == "scheduler" and not self._leading.is_set():
            context = self._standing_by(context)
        return build(context)

    def _standing_by(self, context: Context) -> Context:
        muted, unseen = copy.copy(context.metrics), Metrics()
        vars(muted).update({name: getattr(unseen, name) for name in FROM_THE_WATCH})

        async def take_over(informers: Sequence[Informer]) -> None:
            self._warm = True
            self._ready.set()
            try:
                await self._leading.wait()
            finally:
                self._warm = False
            # The watches may not have shown the last leader's last bindings, whose room is not free.
            async with trio.open_nursery() as nursery:
                for informer in informers:
                    nursery.start_soon(informer.refresh)
            vars(muted).update(vars(context.metrics))

        fields = attrs.asdict(attrs.evolve(context, metrics=muted), recurse=False)
        return _StandbyContext(**fields, take_over=take_over)
