"""Run every controller on one set of caches and one work queue."""

from collections.abc import Callable, Hashable, Mapping

import trio

from controlplane.actors.context import Context
from controlplane.actors.workqueue import WorkQueue
from controlplane.config.settings import Config
from controlplane.controllers.catalog import CONTROLLERS, user_of
from controlplane.controllers.framework.caches import Caches
from controlplane.controllers.framework.client import Client, namespace_terminating
from controlplane.controllers.framework.context import Controller, ControllerContext
from controlplane.objects.errors import ApiError, Conflict, NotFound
from controlplane.objects.meta import Json, uid_of
from controlplane.store.protocol import StoreWrapper

WORKERS_MAX = 256  # Most workers only wait for the caches to show their writes.


class Controllers:
    def __init__(
        self,
        context: Context,
        config: Config,
        catalog: Mapping[str, Callable[[ControllerContext], Controller]] = CONTROLLERS,
    ) -> None:
        self._context = context
        self._config = config
        self._catalog = catalog

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        context, set_aside, queue = self._context, self._context.set_aside, WorkQueue[tuple[str, Hashable]]()
        context.metrics.work_queue_depth["controllers"].set_function(queue.__len__)

        stores = {name: StoreWrapper(context.store, user_of(name)) for name in self._catalog}

        def subject(item: tuple[str, Hashable]) -> Json | None:
            return contexts[item[0]].subject(item[1])

        skipped: dict[str, dict[tuple[str, Hashable], None]] = {}  # by the UID of the owner that they name

        def resume(owner: str) -> None:
            for item in skipped.pop(owner, ()):
                queue.add(item)

        set_aside.on_release = resume

        async def sync(item: tuple[str, Hashable]) -> None:
            name, key = item
            if set_aside.owners and (owner := subject(item)) and uid_of(owner) in set_aside.owners:
                # A child that is set aside goes uncounted, so its owner would replace it for ever.
                skipped.setdefault(uid_of(owner), {})[item] = None
                return
            client = Client(stores[name], caches, context.random)
            try:
                await controllers[name].sync(key, client)
            except ApiError as error:
                if not namespace_terminating(error):  # In a terminating namespace no retry can succeed.
                    context.metrics.controller_syncs["retried"].inc()
                    await client.settle()
                    # An object that has just gone is one more sign of a cache that lags, not a failure.
                    raise Conflict(error.message) if isinstance(error, NotFound) else error from None
            except Exception:
                await client.settle()  # The writes made so far must show before the next sync.
                raise
            context.metrics.controller_syncs["done"].inc()
            await client.settle()

        async with trio.open_nursery() as nursery:
            caches = Caches(context.store, nursery, set_aside)
            contexts = {
                name: ControllerContext(name, context, self._config, caches, queue) for name in self._catalog
            }
            controllers = {name: build(contexts[name]) for name, build in self._catalog.items()}
            await caches.listed()
            task_status.started()
            await queue.run(set_aside.guard(sync, subject), WORKERS_MAX)
