"""Keep the certificate by which a pod knows the API server in a ConfigMap in each namespace."""

import contextlib

from controlplane.controllers.framework.client import Client
from controlplane.controllers.framework.context import ControllerContext
from controlplane.objects.accounts import CA_KEY, ROOT_CA
from controlplane.objects.errors import AlreadyExists
from controlplane.objects.kinds import CONFIG_MAP, NAMESPACE
from controlplane.objects.meta import Json, annotations_of, make_key, replace_in, terminating

DESCRIPTION = "kubernetes.io/description"
PURPOSE = "The certificate authority with which a pod can verify the API server."


class RootCaPublisher:
    def __init__(self, context: ControllerContext, ca_pem: bytes) -> None:
        self._context = context
        self._data = {CA_KEY: ca_pem.decode()}
        self._namespaces = context.follow(NAMESPACE)
        self._maps = context.caches[CONFIG_MAP]
        self._maps.listeners.append(self._changed)

    def _changed(self, old: Json | None, new: Json | None) -> None:
        if (meta := (new or old or {})["metadata"])["name"] == ROOT_CA:
            self._context.wake(meta["namespace"])

    async def sync(self, key: str, client: Client) -> None:
        if not (namespace := self._namespaces.objects.get(key)) or terminating(namespace):
            return
        if not (held := self._maps.objects.get(make_key(key, ROOT_CA))):
            metadata = {"name": ROOT_CA, "namespace": key, "annotations": {DESCRIPTION: PURPOSE}}
            with contextlib.suppress(AlreadyExists):  # The cache is behind, and will wake us.
                await client.create(CONFIG_MAP, {"metadata": metadata, "data": self._data})
        elif held.get("data") != self._data or DESCRIPTION not in annotations_of(held):
            held = replace_in(held, "metadata", annotations={DESCRIPTION: PURPOSE, **annotations_of(held)})
            await client.update(CONFIG_MAP, {**held, "data": self._data})
