"""Keep a ServiceAccount named `default` in each namespace."""

import contextlib

from controlplane.controllers.framework.client import Client
from controlplane.controllers.framework.context import ControllerContext
from controlplane.objects.accounts import DEFAULT_ACCOUNT
from controlplane.objects.errors import AlreadyExists, Forbidden
from controlplane.objects.kinds import NAMESPACE, SERVICE_ACCOUNT
from controlplane.objects.meta import Json, make_key, namespace_of, terminating


class DefaultAccounts:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._namespaces = context.follow(NAMESPACE)
        self._accounts = context.caches[SERVICE_ACCOUNT]
        self._accounts.listeners.append(self._changed)

    def _changed(self, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._context.wake(namespace_of(old))

    async def sync(self, key: str, client: Client) -> None:
        namespace = self._namespaces.objects.get(key)
        is_open = namespace and not terminating(namespace)
        if is_open and make_key(key, DEFAULT_ACCOUNT) not in self._accounts.objects:
            with contextlib.suppress(AlreadyExists, Forbidden):  # Either way, a cache is behind.
                await client.create(
                    SERVICE_ACCOUNT, {"metadata": {"name": DEFAULT_ACCOUNT, "namespace": key}}
                )
