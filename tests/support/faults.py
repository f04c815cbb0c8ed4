"""A store whose watches lag and whose writes fail, and a runtime that is slow, as a test directs.

The soak has an injector too, in controlplane/soak/faults/store.py. That one draws every fault from a seed,
and reports to the soak's trace and invariants. A test must say which write fails and when a watch goes on,
so this one takes a script. They share the watch loop and the names of the faults.
"""

import contextlib
from collections import defaultdict, deque

import trio

from controlplane.objects.errors import ApiError, Expired, Unknown
from controlplane.store.protocol import StoreWrapper

# After "write-unknown" the caller cannot tell what became of its write. The suffix says when it lands.
WRITE_FAULTS = ("write-refused", "write-unknown/never", "write-unknown/now", "write-unknown/later")


class FaultyStore(StoreWrapper):
    """Pass it as `world.running(store=...)`.

    `fail` scripts the next writes, and `chance` fails any write at random. With a nursery for `late`,
    chance also makes writes land up to 10 s after their failure, and breaks watches.
    """

    def __init__(self, store, random=None, chance=0.0, lag_s=0.0, late=None):
        super().__init__(store)
        self.store, self.random, self.chance, self.lag_s = store, random, chance, lag_s
        self.late = late
        self.calls = []  # each Write
        self._script = defaultdict(deque)
        self._hooks = {}
        self._paused = {}
        self._broken = set()

    def fail(self, verb, *faults):
        """The next writes with this verb meet these `WRITE_FAULTS`, one each."""
        assert set(faults) <= set(WRITE_FAULTS), faults
        self._script[verb] += faults

    def intercept(self, verb, hook, *, once=False):
        """Await `hook(write)` in place of each write with this verb, or of the next one only."""
        self._hooks[verb] = hook, once

    def pause(self, kind):
        """Hold back this kind's changes from every watcher."""
        self._paused[kind] = trio.Event()

    def resume(self, kind, *, relist=False):
        """With `relist`, what was held back is lost, and watchers must list again."""
        if relist:
            self._broken.add(self._paused[kind])
        self._paused.pop(kind).set()

    async def watch(self, kind, since, deliver):
        async def lag():
            if self.lag_s:
                await trio.sleep(self.random.uniform(0, self.lag_s) if self.random else self.lag_s)
            if (pause := self._paused.get(kind)) is not None:
                await pause.wait()
                if pause in self._broken:
                    raise Expired("the test broke the watch")

        def deliver_or_break(change):
            if self.late and self.random.random() < self.chance / 4:
                raise Expired("the watch broke")
            deliver(change)

        await self.store.watch(kind, since, deliver_or_break, lag=lag)

    async def write(self, write):
        if write.verb in self._hooks:
            hook, once = self._hooks[write.verb]
            if once:
                del self._hooks[write.verb]
            return await hook(write)
        self.calls.append(write)
        fault = self._script[write.verb].popleft() if self._script[write.verb] else None
        if not fault and self.chance and self.random.random() < self.chance:
            fault = self.random.choice(WRITE_FAULTS if self.late else WRITE_FAULTS[:-1])
        if not fault:
            return await self.store.write(write)
        if fault == "write-refused":
            raise ApiError("the test refused it")
        if fault == "write-unknown/now":
            await self.store.write(write)
        elif fault == "write-unknown/later":
            self.late.start_soon(self._land_later, write)
        raise Unknown("the test kept the answer")

    async def _land_later(self, write):
        await trio.sleep(self.random.uniform(0, 10))
        with contextlib.suppress(ApiError):
            await self.store.write(write)


class SlowRuntime:
    """Each command takes effect late, and each reading is stale when it arrives."""

    def __init__(self, runtime, delay_s):
        self.runtime, self.delay_s = runtime, delay_s

    async def changes(self):
        reading = await self.runtime.changes()
        await trio.sleep(self.delay_s())
        return reading

    def __getattr__(self, verb):
        call = getattr(self.runtime, verb)

        async def command(*args):
            await trio.sleep(self.delay_s())
            await call(*args)

        return command if verb in ("open", "start", "stop", "remove") else call
