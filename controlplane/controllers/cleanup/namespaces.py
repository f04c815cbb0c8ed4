"""Empty a namespace that is being deleted, and then let it go.

The store refuses to create anything in such a namespace, so a fresh list that is empty stays empty.
"""

from collections import Counter

from controlplane.controllers.framework.client import Client
from controlplane.controllers.framework.context import ControllerContext
from controlplane.controllers.framework.served import served_now
from controlplane.objects.errors import Conflict
from controlplane.objects.kind import Kind
from controlplane.objects.kinds import CUSTOM_RESOURCE_DEFINITION, NAMESPACE, POD
from controlplane.objects.meta import (
    Condition,
    Json,
    dig,
    namespace_of,
    replace_in,
    terminating,
    with_condition,
)

FINALIZER = "kubernetes"
RECOUNT_S = 0.2  # Each count lists all that remains, so many deletions share one.
# The reason and message of each condition while all is well.
CONDITIONS = {
    "NamespaceDeletionDiscoveryFailure": ("ResourcesDiscovered", "All resources successfully discovered"),
    "NamespaceDeletionGroupVersionParsingFailure": (
        "ParsedGroupVersions",
        "All legacy kube types successfully parsed",
    ),
    "NamespaceDeletionContentFailure": (
        "ContentDeleted",
        "All content successfully deleted, may be waiting on finalization",
    ),
    "NamespaceContentRemaining": ("ContentRemoved", "All content successfully removed"),
    "NamespaceFinalizersRemaining": ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
}


class NamespaceDeletion:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._namespaces = context.follow(NAMESPACE)
        context.caches[CUSTOM_RESOURCE_DEFINITION].listeners.append(self._definition_changed)

    async def sync(self, key: str, client: Client) -> None:
        namespace = self._namespaces.objects.get(key)
        if not (namespace and _terminating(namespace)):
            return
        # The cache may be behind, and by now the name may be that of a new namespace.
        fresh = await client.get(NAMESPACE, key)
        if not fresh or fresh["metadata"]["resourceVersion"] != namespace["metadata"]["resourceVersion"]:
            raise Conflict(f"namespace {key} has changed")
        # Pods go first, so that they never run without the policies and settings around them.
        left = {POD: await self._clear(POD, key, client)}
        for kind in () if left[POD] else await served_now(client):
            if kind.namespaced and kind is not POD:
                left[kind] = await self._clear(kind, key, client)
        reported = _with_conditions(namespace, left, self._context.timestamp())
        namespace = await client.set_status(NAMESPACE, namespace, reported["status"])
        if not any(left.values()):
            others = [name for name in namespace["spec"]["finalizers"] if name != FINALIZER]
            await client.update(
                NAMESPACE, replace_in(namespace, "spec", finalizers=others or None), "finalize"
            )

    async def _clear(self, kind: Kind, namespace: str, client: Client) -> list[Json]:
        """Delete every object of a kind. Returns those that linger, having arranged to hear of them."""
        objects = await client.list_in(kind, namespace)
        if doomed := [obj for obj in objects if not terminating(obj)]:
            for obj in doomed:
                await client.delete(kind, obj, propagationPolicy="Background")
            objects = await client.list_in(kind, namespace)
        if objects:
            # A custom kind's cache is the garbage collector's to start and stop.
            cache = self._context.caches.find(kind) if kind.custom else self._context.caches[kind]
            if cache is None:
                self._context.wake(namespace, RECOUNT_S)
                return list(objects)
            if self._content_changed not in cache.listeners:
                cache.listeners.append(self._content_changed)
            if not all(map(cache.current, objects)):  # It may have gone already, or go unseen.
                self._context.wake(namespace, RECOUNT_S)
        return list(objects)

    def _content_changed(self, old: Json | None, new: Json | None) -> None:
        name = namespace_of(new or old or {})
        if (namespace := self._namespaces.objects.get(name)) and _terminating(namespace):
            self._context.wake(name, RECOUNT_S)

    def _definition_changed(self, old: Json | None, new: Json | None) -> None:
        """A changed definition may stop the cache that a namespace was waiting on, so count again."""
        for name, namespace in self._namespaces.objects.items() if old else ():
            if _terminating(namespace):
                self._context.wake(name, RECOUNT_S)


def _terminating(namespace: Json) -> bool:
    finalizers = dig(namespace, "spec", "finalizers", default=())
    return terminating(namespace) and FINALIZER in finalizers


def _with_conditions(namespace: Json, left: dict[Kind, list[Json]], now: str) -> Json:
    resources = sorted(
        f"{kind.plural}.{kind.group} has {len(objects)} resource instances"
        for kind, objects in left.items()
        if objects
    )
    counts = Counter(
        name for each in left.values() for obj in each for name in obj["metadata"].get("finalizers", ())
    )
    finalizers = sorted(f"{name} in {count} resource instances" for name, count in counts.items())
    troubles = {}
    if resources:
        message = f"Some resources are remaining: {', '.join(resources)}"
        troubles["NamespaceContentRemaining"] = "SomeResourcesRemain", message
    if finalizers:
        message = f"Some content in the namespace has finalizers remaining: {', '.join(finalizers)}"
        troubles["NamespaceFinalizersRemaining"] = "SomeFinalizersRemain", message
    for type_, (reason, message) in (CONDITIONS | troubles).items():
        condition = Condition(type=type_, status=str(type_ in troubles), reason=reason, message=message)
        namespace = with_condition(namespace, condition, now)
    return namespace
