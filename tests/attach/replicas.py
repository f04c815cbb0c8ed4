"""Attachments on the virtual clock, each on a line of its own to one database."""

import json
import math
import urllib.parse

import attrs
import trio

from controlplane.attach.attachment import Attachment
from controlplane.config.settings import Config
from controlplane.objects import kinds
from controlplane.objects.errors import Unknown
from controlplane.scheduler.config import default_profiles
from controlplane.store.remote.errors import Unavailable
from tests.support.faults import FaultyStore

LEASE = "controlplane"


@attrs.frozen
class Sent:
    target: str
    at: float
    deadline: float


class Line:
    """It stands in for the HTTP client. `store` can pause this replica's watches."""

    server = "the test's"

    def __init__(self, world):
        self.store = FaultyStore(world.store)
        self.cut = False
        self.writes = []  # all but those of the election
        self.lease_writes = 0
        self.binding_s = 0  # how long a binding takes to land
        self.mute = False  # whether a binding's answer is lost
        self._watches = []
        self.event_s = 0  # how long an event takes to land
        self._kinds = {kind.plural: kind for kind in world.database.kinds.values() if not kind.conversion}

    async def call(self, request, deadline=math.inf):
        await trio.lowlevel.checkpoint()
        if self.cut:
            raise Unavailable("the test cut the line")
        kind, key, part, _ = self._parse(request.target)
        if request.writes and key.startswith("kube-system/") and kind is kinds.LEASE:
            self.lease_writes += 1
        elif request.writes:
            self.writes.append(Sent(request.target, trio.current_time(), deadline))
        with trio.CancelScope(shield=request.writes and not request.expendable):
            if kind is kinds.EVENT and self.event_s:
                await trio.sleep(min(self.event_s, deadline - trio.current_time()))
                if trio.current_time() >= deadline:
                    raise Unknown("the event took too long")
            return json.dumps(await self._answer(request.method, kind, key, part, request.body)).encode()

    async def stream(self, target, silence_s, on_line):
        def deliver(change):
            if self.cut:
                raise Unavailable("the test cut the line")
            on_line(json.dumps({"type": change.type, "object": change.obj}).encode())

        kind, _, _, query = self._parse(target)
        since = int(query["resourceVersion"])
        with trio.CancelScope() as watching:
            self._watches.append(watching)
            if since > (await self.store.list(kind))[1]:  # kube-apiserver waits for it in silence.
                await trio.sleep_forever()
            await self.store.watch(kind, since, deliver)
        raise Unavailable("the test broke the watch")

    def break_watches(self):
        while self._watches:
            self._watches.pop().cancel()

    async def _answer(self, method, kind, key, part, body):
        match method, part:
            case "GET", _ if key.rpartition("/")[2]:
                return await self.store.get(kind, key)
            case "GET", _:
                objects, version = await self.store.list(kind)
                return {"metadata": {"resourceVersion": str(version)}, "items": objects}
            case "POST", "binding":
                await trio.sleep(self.binding_s)
                meta = body["metadata"]
                await self.store.bind(key, meta["uid"], body["target"]["name"], meta["resourceVersion"])
                if self.mute:
                    raise Unknown("the test kept the answer")
            case "POST", "eviction":
                await self.store.evict(key, body["deleteOptions"]["preconditions"]["uid"])
            case "POST", _:
                return await self.store.create(kind, body)
            case "PUT", _:
                return await self.store.update(kind, body, part)
            case "PATCH", _:
                return await self.store.patch(kind, key, body, part)
            case "DELETE", _:
                await self.store.delete(kind, key, body)
        return None

    def _parse(self, target):
        path, _, query = target.partition("?")
        steps, prefix = path.partition("/v1/")[2].split("/"), ""
        if steps[0] == "namespaces" and len(steps) > 2:
            steps, prefix = steps[2:], f"{steps[1]}/"
        plural, name, part, *_ = *steps, "", ""
        return self._kinds[plural], prefix + name, part, dict(urllib.parse.parse_qsl(query))


class Replica:
    def __init__(self, world, actors=("scheduler", "binder"), config=None):
        self.line = Line(world)
        self.slept_s = 0  # The wall clock is this far ahead of the monotonic one.
        profiles = default_profiles("controlplane")
        self.attachment = Attachment(
            self.line, config or Config(), actors, profiles, lambda: world.now() + self.slept_s
        )
        self._scope, self._ended = trio.CancelScope(), trio.Event()

    async def run(self, task_status):
        with self._scope:
            await self.attachment.run(task_status)
        self._ended.set()

    async def stop(self):
        """As on SIGTERM."""
        self._scope.cancel()
        await self._ended.wait()

    async def kill(self):
        self.line.cut = True
        await self.stop()

    @property
    def leading(self):
        return bool(self.attachment.metrics.leading.collect()[0].samples[0].value)

    def metric(self, name, **labels):
        return self.attachment.metrics.registry.get_sample_value(f"controlplane_{name}", labels)
