"""The binder: takes the scheduler's decisions to the store, and sends back those that are refused."""

import structlog
import trio

from controlplane.actors.context import Context
from controlplane.actors.messages import BindRefusal, BindRequest, Links, PreBindFailed
from controlplane.actors.workqueue import WorkQueue
from controlplane.objects.errors import ApiError, Conflict, NotFound, Unknown
from controlplane.store.doorbell import Doorbell

IN_FLIGHT_MAX = 128  # bindings sent and not yet answered
OPEN_MAX = 8192  # requests in hand, counting those that wait for volumes or for a resend
RESEND_S = 1.0


class Binder:
    def __init__(self, context: Context, links: Links, delay_s: float = 0) -> None:
        self._context = context
        self._links = links
        self._delay_s = delay_s
        self._due = WorkQueue[BindRequest]()
        self._finished = Doorbell()
        context.metrics.work_queue_depth["binder"].set_function(links.open_requests.__len__)

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        open_requests = self._links.open_requests
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._due.run, self._bind, IN_FLIGHT_MAX)
            for request in open_requests:
                self._begin(nursery, request)
            task_status.started()
            while True:
                while len(open_requests) >= OPEN_MAX:
                    await self._finished.wait()
                request = await self._links.bind_requests.receive()
                open_requests[request] = None
                self._begin(nursery, request)

    def _begin(self, nursery: trio.Nursery, request: BindRequest) -> None:
        if request.steps:
            nursery.start_soon(self._pre_bind, request)
        elif self._delay_s:
            self._due.add_after(request, self._delay_s)
        else:
            self._due.add(request)

    async def _pre_bind(self, request: BindRequest) -> None:
        try:
            with trio.CancelScope() as request.pre_bind:
                for step in () if request.closed else request.steps:
                    await step(self._context.store)
        except PreBindFailed as failure:
            await self._refuse(request, str(failure), failure.error)
        else:
            request.steps = ()
            self._due.add_after(request, self._delay_s)

    async def _bind(self, request: BindRequest) -> None:
        if request.closed:
            self._finish(request)
            return
        pod, metrics = request.pod, self._context.metrics
        was_in_doubt, request.in_doubt = request.in_doubt, True  # It stays so if we crash in the call.
        try:
            await self._context.store.bind(pod.key, pod.uid, request.node)
        except ApiError as error:
            await self._failed(request, error, was_in_doubt)
        else:
            self._finish(request)
            metrics.bindings["bound"].inc()
            metrics.binding_latency_seconds.observe(trio.current_time() - request.decided_at)
            message = f"Successfully assigned {pod.key} to {request.node}"
            self._context.recorder.record(pod.raw, pod.spec.scheduler_name, "Scheduled", message)

    async def _failed(self, request: BindRequest, error: ApiError, was_in_doubt: bool) -> None:
        result = "taken" if isinstance(error, Conflict | NotFound) else "refused"
        result = "unknown" if isinstance(error, Unknown) else result
        self._context.metrics.bindings[result].inc()
        structlog.get_logger().info(
            "binding_failed", pod=request.pod.key, node=request.node, error=error.message
        )
        if result == "refused" and not was_in_doubt:
            request.in_doubt = False
            await self._refuse(request, f"binding rejected: {error.message}", error=True)
        else:
            # The pod may be on this node already, so its room must stay charged. Only the
            # scheduler's watch can settle that. Until it does, sending again is harmless.
            self._due.add_after(request, RESEND_S)

    async def _refuse(self, request: BindRequest, message: str, error: bool) -> None:
        # If we crash in the send, the request is still open, and our next life tries it again.
        await self._links.bind_refusals.send(BindRefusal(request, message, error))
        self._finish(request)

    def _finish(self, request: BindRequest) -> None:
        del self._links.open_requests[request]
        self._finished.ring()
