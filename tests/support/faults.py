"""A store whose watches lag and whose writes fail, and a runtime that is slow, as a test directs."""

import contextlib
from collections import defaultdict, deque

import trio

from controlplane.objects.errors import ApiError, Expired, Unknown
from controlplane.store.protocol import StoreWrapper


class FaultyStore(StoreWrapper):
    """Pass it as `world.running(store=...)`.

    `fail(verb, *faults)` scripts the next calls, and `chance` fails any write at random. The faults:
    "refused" has no effect; "lost" has none, but the caller cannot tell; "landed" works, but the caller
    cannot tell. With a nursery for `late`, chance also makes writes land up to 10 s after their failure,
    and breaks watches.
    """

    def __init__(self, store, random=None, chance=0.0, lag_s=0.0, late=None):
        super().__init__(store)
        self.store, self.random, self.chance, self.lag_s = store, random, chance, lag_s
        self.late = late
        self.calls = []  # each write
        self._script = defaultdict(deque)
        self._paused = {}
        self._broken = set()

    def fail(self, verb, *faults):
        self._script[verb] += faults

    def pause(self, kind):
        """Hold back this kind's changes from every watcher."""
        self._paused[kind] = trio.Event()

    def resume(self, kind, *, relist=False):
        """With `relist`, what was held back is lost, and watchers must list again."""
        if relist:
            self._broken.add(self._paused[kind])
        self._paused.pop(kind).set()

    async def watch(self, kind, since, deliver):
        table = self.store.database.tables[kind.resource]
        while True:
            await self.store.changed(kind, since)
            changes = table.changes(since)
            if self.lag_s:
                await trio.sleep(self.random.uniform(0, self.lag_s) if self.random else self.lag_s)
            if (pause := self._paused.get(kind)) is not None:
                await pause.wait()
                if pause in self._broken:
                    raise Expired("the test broke the watch")
            for change in changes:
                if self.late and self.random.random() < self.chance / 4:
                    raise Expired("the watch broke")
                deliver(change)
                since = change.version

    async def write(self, write):
        async def land_late():
            await trio.sleep(self.random.uniform(0, 10))
            with contextlib.suppress(ApiError):
                await self.store.write(write)

        self.calls.append(write)
        fault = self._script[write.verb].popleft() if self._script[write.verb] else None
        if not fault and self.chance and self.random.random() < self.chance:
            fault = self.random.choice(("refused", "lost", "landed", *(["late"] if self.late else [])))
        if fault == "late":
            self.late.start_soon(land_late)
        if fault == "refused":
            raise ApiError("the test refused it")
        result = None if fault in ("lost", "late") else await self.store.write(write)
        if fault:
            raise Unknown("the test kept the answer")
        return result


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
