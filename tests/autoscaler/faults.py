"""A store that lags and fails, and a guard on the provider that checks what the autoscaler asks of it."""

import math

import trio

from controlplane.autoscaler.provider import SimulatedProvider
from controlplane.objects import kinds
from controlplane.objects.errors import ApiError, Expired, Unknown

WRITES = ("create", "update", "patch", "delete", "bind", "evict")


class FaultyStore:
    """Every fault happens with the chance `rate`. `nursery` carries the writes that land late."""

    def __init__(self, store, random, nursery, rate=0.0, lag_s=0.0):
        self.store, self.random, self.nursery = store, random, nursery
        self.rate, self.lag_s = rate, lag_s
        self.get, self.list = store.get, store.list

    async def watch(self, kind, since, deliver):
        send, receive = trio.open_memory_channel(math.inf)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                self.store.watch, kind, since, lambda change: send.send_nowait((trio.current_time(), change))
            )
            async for at, change in receive:
                await trio.sleep_until(at + self.lag_s * self.random.random() ** 3)
                if self.random.random() < self.rate / 4:
                    break
                deliver(change)
            nursery.cancel_scope.cancel()
        raise Expired("the watch broke")

    def __getattr__(self, verb):
        assert verb in WRITES, verb
        write = getattr(self.store, verb)

        async def land(delay_s, arguments):
            await trio.sleep(delay_s)
            try:
                await write(*arguments)
            except ApiError:
                return

        async def faulty(*arguments):
            if self.random.random() >= self.rate:
                return await write(*arguments)
            fate = self.random.choice(["refused", "lost", "now", "late"])
            if fate in ("now", "late"):
                self.nursery.start_soon(land, self.random.uniform(0, 10) * (fate == "late"), arguments)
            await trio.sleep(self.random.random())
            raise ApiError("refused") if fate == "refused" else Unknown("no answer")

        return faulty


class GuardedProvider(SimulatedProvider):
    """Calls `before_create(group)` and `before_delete(name)`."""

    before_create = before_delete = staticmethod(lambda name: None)

    async def create(self, group):
        self.before_create(group)
        return await super().create(group)

    async def delete(self, name):
        self.before_delete(name)
        await super().delete(name)


class Deaf:
    """A store whose watches of one kind can be held up, with nothing lost."""

    def __init__(self, store, kind=kinds.POD):
        self.store, self.kind, self.held = store, kind, None

    def __getattr__(self, name):
        return getattr(self.store, name)

    def hold(self):
        self.held = []

    def release(self):
        held, self.held = self.held, None
        for deliver, change in held:
            deliver(change)

    async def watch(self, kind, since, deliver):
        def gate(change):
            if kind is self.kind and self.held is not None:
                self.held.append((deliver, change))
            else:
                deliver(change)

        await self.store.watch(kind, since, gate)
