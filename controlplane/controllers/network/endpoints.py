"""Keep Endpoints, the older form of EndpointSlices, for each Service that has a selector."""

import functools

import attrs

from controlplane.controllers.framework.client import Client, namespace_terminating
from controlplane.controllers.framework.context import ControllerContext
from controlplane.controllers.network.backends import (
    address_of,
    inherited_labels,
    ports_of,
    publishes_unready,
)
from controlplane.controllers.network.selection import Selected, Selection
from controlplane.controllers.network.subsets import NOT_READY, READY, Subsets
from controlplane.objects.errors import AlreadyExists, ApiError, Conflict, NotFound
from controlplane.objects.kinds import ENDPOINTS, SERVICE
from controlplane.objects.meta import (
    Json,
    annotations_of,
    key_of,
    labels_of,
    replace,
    replace_in,
    terminating,
    version_of,
)
from controlplane.objects.pods import ready

MANAGED_BY, MANAGER = "endpoints.kubernetes.io/managed-by", "endpoint-controller"
OVER_CAPACITY = "endpoints.kubernetes.io/over-capacity"


@attrs.define
class _Published:
    subsets: Subsets = attrs.Factory(Subsets)
    version: int = 0  # of the Endpoints, when they last held the subsets


class Endpoints:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._selection = Selection(context, lambda service: _Published())
        self._stored = context.caches[ENDPOINTS]
        self._doomed: dict[str, Json] = {}  # by key: the Endpoints that a Service had when it was deleted
        self._stored.listeners.append(lambda old, new: self._selection.wake(key_of(new or old or {})))
        self._selection.services.listeners.append(self._service_changed)

    def _service_changed(self, old: Json | None, new: Json | None) -> None:
        stored = self._stored.objects.get(key_of(old)) if old and not new else None
        # If the watch of Services lags, these may be Endpoints that a user made after the deletion.
        if stored and version_of(stored) < self._selection.services.version:
            self._doomed[key_of(stored)] = stored

    async def sync(self, key: str, client: Client) -> None:
        if doomed := self._doomed.get(key):
            await client.delete(ENDPOINTS, doomed)
            if self._doomed[key] is doomed:
                del self._doomed[key]
            self._context.wake(key)  # A new Service may have the name by now.
        elif selected := self._selection.of(key):
            await self._selection.read(selected, functools.partial(_see, selected))
            await self._publish(selected.service, selected.state, client)
        elif (
            # A Service may be deleted while no controller runs. Endpoints that a user made are spared,
            # since their Service may be yet to come.
            (stored := self._stored.objects.get(key))
            and labels_of(stored).get(MANAGED_BY) == MANAGER
            and key not in self._selection.services.objects
            and not await client.get(SERVICE, key)
        ):
            await client.delete(ENDPOINTS, stored)

    async def _publish(self, service: Json, published: _Published, client: Client) -> None:
        stored = self._stored.objects.get(key := key_of(service))
        if stored and version_of(stored) == published.version and not published.subsets.changed:
            return
        subsets, truncated = published.subsets.packed()
        base = stored or {"metadata": {field: service["metadata"][field] for field in ("namespace", "name")}}
        wanted = replace_in(
            replace(base, subsets=subsets or None),
            "metadata",
            labels=inherited_labels(service) | {MANAGED_BY: MANAGER},
            annotations=replace(annotations_of(base), **{OVER_CAPACITY: "truncated" if truncated else None})
            or None,
        )
        try:
            if wanted != stored:
                wanted = await (client.update if stored else client.create)(ENDPOINTS, wanted)
        except AlreadyExists as error:  # The cache is behind, and will wake the key.
            raise Conflict(error.message) from None
        except ApiError as error:
            if not (isinstance(error, Conflict | NotFound) or namespace_terminating(error)):
                reason, verb = (
                    ("Update", "update endpoint") if stored else ("Create", "create endpoint for service")
                )
                message = f"Failed to {verb} {key}: {error.message}"
                self._context.record(stored or service, f"FailedTo{reason}Endpoint", message, warning=True)
            raise
        published.version, published.subsets.changed = version_of(wanted), False


def _see(selected: Selected[_Published], name: str, pod: Json | None) -> None:
    service, subsets = selected.service, selected.state.subsets
    if pod and (publishes_unready(service) or not terminating(pod)) and (address := address_of(service, pod)):
        ports = ports_of(service, pod)
        if ports or "ports" not in service["spec"]:  # Only a headless Service may have no ports.
            subsets.put(
                name, ports, READY if publishes_unready(service) or ready(pod) else NOT_READY, address
            )
            return
    subsets.remove(name)
