"""The runtime, the provider and the pre-bind step: made slow, and watched."""

from collections.abc import Callable, Mapping
from typing import NoReturn

import attrs
import trio

from controlplane.autoscaler.provider import Instance, Provider
from controlplane.kubelet.runtime import Runtime, Sandbox, Script
from controlplane.objects.placement.views import Pod
from controlplane.scheduler.plugin import Plugin, Step
from controlplane.scheduler.profile import Profile
from controlplane.scheduler.state.table import NodeTable
from controlplane.soak.faults.chaos import Chaos
from controlplane.soak.invariants.running import KubeletWitness
from controlplane.soak.invariants.scaling import AutoscalerWitness

PRE_BIND_BOOST = 3  # There is one pre-bind for many store calls,
PRE_BIND_STRETCH = 10  # and it may take minutes.


@attrs.frozen
class SlowRuntime:
    _runtime: Runtime
    _chaos: Chaos
    _witness: KubeletWitness

    async def _delay(self, what: str, uid: str = "") -> None:
        subjects = [self._witness.key(uid)] if uid else []
        if delay_s := self._chaos.delay_s("slow-runtime", "kubelet", what, *subjects):
            await trio.sleep(delay_s)

    async def run(self, on_change: Callable[[], None]) -> NoReturn:
        await self._runtime.run(on_change)

    async def sandboxes(self) -> Mapping[str, Sandbox]:
        return await self._runtime.sandboxes()

    async def changes(self) -> Mapping[str, Sandbox | None]:
        reading = await self._runtime.changes()
        await self._delay("a reading is late")
        return reading

    def restore(self, uid: str, sandbox: Sandbox) -> None:
        self._runtime.restore(uid, sandbox)

    async def open(self, uid: str) -> None:
        await self._runtime.open(uid)

    async def start(self, uid: str, name: str, image: str, script: Script, streak: int) -> None:
        await self._delay("a container is slow to start", uid)
        if self._witness.may_start(uid, name):
            await self._runtime.start(uid, name, image, script, streak)

    async def rescript(self, uid: str, name: str, script: Script) -> None:
        await self._runtime.rescript(uid, name, script)

    async def stop(self, uid: str, name: str, kill_at: float) -> None:
        await self._delay("a container is slow to stop", uid)
        await self._runtime.stop(uid, name, kill_at)

    async def remove(self, uid: str) -> None:
        await self._delay("a sandbox is slow to go", uid)
        await self._runtime.remove(uid)
        self._witness.removed(uid)


@attrs.frozen
class WatchedProvider:
    _provider: Provider
    _witness: AutoscalerWitness

    @property
    def instances(self) -> Mapping[str, Instance]:
        return self._provider.instances

    async def run(self) -> None:
        await self._provider.run()

    async def ready(self) -> None:
        await self._provider.ready()

    async def changed(self) -> None:
        await self._provider.changed()

    async def create(self, group: str) -> str:
        name = await self._provider.create(group)
        self._witness.requested(name, self.instances)
        return name

    async def delete(self, name: str) -> None:
        self._witness.removing(name)
        await self._provider.delete(name)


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
