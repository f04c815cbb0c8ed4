"""What actors say to each other, and the channels that carry it. These outlive an actor's crash."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

import attrs
import trio

from controlplane.metrics import Metrics
from controlplane.objects.views import Pod
from controlplane.store.protocol import Store

BUFFERED_MAX = 256  # in each channel. When one is full, its sender waits.

T = TypeVar("T")


class PreBindFailed(Exception):
    """The pod must not be bound. `error` tells a fault from a plugin's considered no."""

    def __init__(self, message: str, *, error: bool) -> None:
        super().__init__(message)
        self.error = error


@attrs.define(eq=False)
class BindRequest:
    """The binder works on it until it succeeds, is refused, or is closed by the scheduler."""

    pod: Pod
    node: str
    decided_at: float
    steps: Sequence[Callable[[Store], Awaitable[None]]] = ()  # to run first; they raise PreBindFailed
    closed: bool = False
    pre_bind: trio.CancelScope | None = None
    in_doubt: bool = False  # Some binding that was sent may have landed, or may yet.

    def close(self) -> None:
        """The scheduler's watch has shown the pod bound or gone."""
        self.closed = True
        if self.pre_bind:
            self.pre_bind.cancel()


@attrs.frozen
class BindRefusal:
    """The pod was certainly not bound by this request, and never will be."""

    request: BindRequest
    message: str
    error: bool = True


@attrs.define(eq=False)
class NodeQuestion:
    """Who holds room on this node, once the scheduler has seen this version of it?

    The answer covers bound, assumed and nominated pods. If the scheduler crashes, none comes.
    """

    node: str
    version: int
    pods: Sequence[Pod] = ()
    answered: trio.Event = attrs.Factory(trio.Event)


class Channel(Generic[T]):
    def __init__(self, name: str, metrics: Metrics) -> None:
        self.sender, self.receiver = trio.open_memory_channel[T](BUFFERED_MAX)
        metrics.watch_channel(name, self.sender)

    async def send(self, message: T) -> None:
        """Unlike trio's, this does not yield unless it must wait. Nor does `receive`."""
        try:
            self.sender.send_nowait(message)
        except trio.WouldBlock:
            await self.sender.send(message)

    async def receive(self) -> T:
        try:
            return self.receiver.receive_nowait()
        except trio.WouldBlock:
            return await self.receiver.receive()


class Links:
    def __init__(self, metrics: Metrics) -> None:
        self.bind_requests = Channel[BindRequest]("bind_requests", metrics)
        self.bind_refusals = Channel[BindRefusal]("bind_refusals", metrics)
        self.node_questions = Channel[NodeQuestion]("node_questions", metrics)
        # In the binder's hands. After a crash of either actor, its next life picks these up.
        self.open_requests: dict[BindRequest, None] = {}
