"""The binder: takes the scheduler's decisions to the store, and sends back those that fail."""

import structlog
import trio

from controlplane.actors.context import Context
from controlplane.actors.messages import BindRefusal, BindRequest, Links, PreBindFailed, UnknownOutcome
from controlplane.actors.workqueue import WorkQueue
from controlplane.objects.errors import ApiError, Conflict, NotFound, Unknown
from controlplane.store.doorbell import Doorbell

IN_FLIGHT_MAX = 128  # bindings sent and not yet answered
OPEN_MAX = 8192  # requests in hand, counting those that wait for volumes or got no answer


class Binder:
    """It sends each request once. Whether to try again, and on which node, is the scheduler's to say."""

    _nursery: trio.Nursery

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
            self._nursery = nursery
            nursery.start_soon(self._due.run, self._bind, IN_FLIGHT_MAX)
            for request in open_requests:
                self._begin(request)
            task_status.started()
            while True:
                while len(open_requests) >= OPEN_MAX:
                    await self._finished.wait()
                request = await self._links.bind_requests.receive()
                open_requests[request] = None
                self._begin(request)

    def _begin(self, request: BindRequest) -> None:
        if request.version:  # The binder sent it before it crashed, so it may have landed.
            crashed = UnknownOutcome("the binder crashed while it was binding the pod")
            self._report_unknown(request, request.unknown or crashed)
        elif request.steps:
            self._nursery.start_soon(self._pre_bind, request)
        elif self._delay_s:
            self._due.add_after(request, self._delay_s)
        else:
            self._due.add(request)

    async def _pre_bind(self, request: BindRequest) -> None:
        try:
            with trio.CancelScope() as request.waiting:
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
        request.version = pod.raw["metadata"]["resourceVersion"]
        try:
            await self._context.store.bind(pod.key, pod.uid, request.node, request.version)
        except ApiError as error:
            await self._failed(request, error)
        except Exception as error:  # A bug of ours, and there is no telling whether the binding landed.
            self._context.set_aside.report(pod.raw, error)
            await self._failed(request, Unknown(f"the binder failed with {type(error).__name__}"))
        else:
            self._finish(request)
            metrics.bindings["bound"].inc()
            metrics.binding_latency_seconds.observe(trio.current_time() - request.decided_at)
            message = f"Successfully assigned {pod.key} to {request.node}"
            self._context.recorder.record(pod.raw, pod.spec.scheduler_name, "Scheduled", message)
            if ignored := pod.spec.ignored:
                message = f"Placed without regard to fields that Kubernetes 1.34 lacks: {', '.join(ignored)}"
                self._context.recorder.record(
                    pod.raw, pod.spec.scheduler_name, "FieldsIgnored", message, warning=True
                )

    async def _failed(self, request: BindRequest, error: ApiError) -> None:
        result = "taken" if isinstance(error, Conflict | NotFound) else "refused"
        result = "unknown" if isinstance(error, Unknown) else result
        self._context.metrics.bindings[result].inc()
        structlog.get_logger().info(
            "binding_failed", pod=request.pod.key, node=request.node, error=error.message
        )
        if result == "refused":
            await self._refuse(request, f"binding rejected: {error.message}", error=True)
        else:
            message = f'running Bind plugin "DefaultBinder": {error.message}'
            self._report_unknown(request, UnknownOutcome(message, conflict=result == "taken"))

    def _report_unknown(self, request: BindRequest, unknown: UnknownOutcome) -> None:
        """The request stays open, so that a scheduler that crashes charges its node again."""

        async def tell_and_wait() -> None:
            with trio.CancelScope() as request.waiting:
                if not request.closed:
                    await self._links.bind_refusals.send(BindRefusal(request, unknown.message))
                    await trio.sleep_forever()
            self._finish(request)

        request.unknown = unknown
        self._nursery.start_soon(tell_and_wait)

    async def _refuse(self, request: BindRequest, message: str, error: bool) -> None:
        # If we crash in the send, the request is still open, and our next life tries it again.
        await self._links.bind_refusals.send(BindRefusal(request, message, error))
        self._finish(request)

    def _finish(self, request: BindRequest) -> None:
        del self._links.open_requests[request]
        self._finished.ring()
