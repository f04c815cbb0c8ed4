"""The runtime, the provider and the pre-bind step: made slow, and watched."""

from collections.abc import Mapping, Sequence
from random import Random

import attrs
import trio

from controlplane.autoscaler.provider import SimulatedProvider
from controlplane.config.settings import NodeGroup
from controlplane.kubelet.runtime import Sandbox, Script
from controlplane.kubelet.simulated import SimulatedRuntime
from controlplane.objects.meta import Json
from controlplane.objects.placement.views import Pod
from controlplane.scheduler.plugin import Plugin, Step
from controlplane.scheduler.profile import Profile
from controlplane.scheduler.state.table import NodeTable
from controlplane.simulation import now
from controlplane.soak.faults.chaos import Chaos
from controlplane.soak.invariants.running import KubeletWitness
from controlplane.soak.invariants.scaling import AutoscalerWitness
from controlplane.store.protocol import Store

PRE_BIND_BOOST = 3  # Pre-binds are far rarer than store calls, so a pause strikes them more often.
PRE_BIND_STRETCH = 10  # A real pre-bind may take minutes, so its pause is this much longer.


class SlowRuntime(SimulatedRuntime):
    """The fault `slow-runtime`. It also tells the kubelet's witness what is started and removed."""

    def __init__(self, chaos: Chaos, nodes: dict[str, Json]) -> None:
        super().__init__(now)
        self._chaos, self.witness = chaos, KubeletWitness(self, nodes, chaos.trace)

    async def _delay(self, what: str, uid: str = "") -> None:
        subjects = [self.witness.key(uid)] if uid else []
        if delay_s := self._chaos.delay_s("slow-runtime", "kubelet", what, *subjects):
            await trio.sleep(delay_s)

    async def changes(self) -> Mapping[str, Sandbox | None]:
        reading = await super().changes()
        await self._delay("a reading is late")
        return reading

    async def start(self, uid: str, name: str, image: str, script: Script, streak: int) -> None:
        await self._delay("a container is slow to start", uid)
        if self.witness.may_start(uid, name):
            await super().start(uid, name, image, script, streak)

    async def stop(self, uid: str, name: str, kill_at: float) -> None:
        await self._delay("a container is slow to stop", uid)
        await super().stop(uid, name, kill_at)

    async def remove(self, uid: str) -> None:
        await self._delay("a sandbox is slow to go", uid)
        await super().remove(uid)
        self.witness.removed(uid)


class WatchedProvider(SimulatedProvider):
    """Tells the autoscaler's witness of each node that is asked for or removed."""

    def __init__(self, store: Store, groups: Sequence[NodeGroup], random: Random, witness: AutoscalerWitness):
        super().__init__(store, groups, now, random)
        self.witness = witness

    async def create(self, group: str) -> str:
        name = await super().create(group)
        self.witness.requested(name, self.instances)
        return name

    async def delete(self, name: str) -> None:
        self.witness.removing(name)
        await super().delete(name)


class _SlowPreBind(Plugin):
    def __init__(self, chaos: Chaos) -> None:
        self._chaos = chaos

    def reserve(self, pod: Pod, node: str, table: NodeTable) -> Step | None:
        if not self._chaos.strikes("pause", PRE_BIND_BOOST):
            return None
        length_s = self._chaos.length_s("pause") * PRE_BIND_STRETCH
        self._chaos.trace.note("binder", f"[pause] pre-bind of {pod.key}, {length_s:.2f}s", pod.key, node)
        return lambda store: trio.sleep(length_s)


def with_slow_pre_bind(profile: Profile, chaos: Chaos) -> Profile:
    builders = {**profile.builders, "Pause": lambda: _SlowPreBind(chaos)}
    return attrs.evolve(profile, builders=builders, pre_bind=(*profile.pre_bind, "Pause"))
