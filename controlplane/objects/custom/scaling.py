"""The `scale` subresource of a custom kind, whose definition says where the counts are."""

from typing import Any

from controlplane.objects.custom.paths import first
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import Causes, invalid

REPLICAS_MAX = 2**31 - 1


def _paths(kind: Kind) -> Any:
    assert kind.custom, f"{kind.resource} is built in"
    return kind.custom.version["subresources"]["scale"]


def counts(kind: Kind, obj: Json) -> tuple[int, int, str]:
    """The replicas wanted, the replicas that there are, and their selector."""
    paths = _paths(kind)
    selector = first(obj, paths["labelSelectorPath"]) if paths.get("labelSelectorPath") else None
    return (
        first(obj, paths["specReplicasPath"]) or 0,
        first(obj, paths["statusReplicasPath"]) or 0,
        selector or "",
    )


def with_replicas(kind: Kind, obj: Json, replicas: int) -> Json:
    def put(holder: Any, steps: list[str]) -> Any:
        if not steps:
            return replicas
        holder = holder if isinstance(holder, dict) else {}
        return {**holder, steps[0]: put(holder.get(steps[0]), steps[1:])}

    scaled: Json = put(obj, _paths(kind)["specReplicasPath"].split(".")[1:])
    return scaled


def errors(kind: Kind, obj: Json) -> Causes:
    for name in ("specReplicasPath", "statusReplicasPath"):
        count = first(obj, path := _paths(kind)[name])
        if count is not None and not (type(count) is int and 0 <= count <= REPLICAS_MAX):
            yield invalid(path, count, "should be a non-negative integer")
