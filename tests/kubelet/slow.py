import trio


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
