"""What an actor sees in place of a pod or a node that it has set aside. It errs on the side of no room."""

from collections.abc import Mapping
from typing import Any

from controlplane.objects import quantity
from controlplane.objects.annotations import SCALE_DOWN_DISABLED
from controlplane.objects.meta import EMPTY, Json, dig, version_of

PRIORITY_MAX = 2**31 - 1
ALL_THERE_IS = str(quantity.INT64_MAX)


def placeholder(obj: Json) -> Json | None:
    """None for the kinds that take no room and offer none."""
    build = {"Pod": _pod, "Node": _node}.get(obj["kind"]) if obj["apiVersion"] == "v1" else None
    if not build:
        return None
    meta = _only(obj["metadata"], "namespace name uid labels")
    # With a version that is out of date, an actor that writes the placeholder back gets a conflict.
    meta["resourceVersion"] = str(version_of(obj) - 1)
    return {**_only(obj, "apiVersion kind"), **build(obj, meta)}


def _pod(pod: Json, meta: Json) -> Json:
    """It keeps its requests and host ports. Nobody schedules it, preempts it or drains it."""
    spec = pod["spec"]
    kept = _only(spec, "nodeName schedulerName") | _requests(spec)
    kept |= {"priority": PRIORITY_MAX, "schedulingGates": [{"name": "controlplane.local/set-aside"}]}
    kept["overhead"] = _readable(spec.get("overhead", EMPTY))
    for field in ("initContainers", "containers"):
        kept[field] = [
            _only(each, "name ports restartPolicy") | _requests(each) for each in spec.get(field, ())
        ]
    return {"metadata": meta, "spec": kept, "status": _only(pod.get("status", EMPTY), "phase podIP")}


def _node(node: Json, meta: Json) -> Json:
    """It has no room, and the autoscaler neither waits for it nor removes it."""
    return {
        "metadata": meta | {"annotations": {SCALE_DOWN_DISABLED: "true"}},
        "spec": {"unschedulable": True},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }


def _requests(owner: Json) -> Json:
    requests = dig(owner, "resources", "requests")
    return {"resources": {"requests": _readable(requests)}} if requests else {}


def _readable(amounts: Mapping[str, str]) -> dict[str, str]:
    return {name: text if quantity.is_quantity(text) else ALL_THERE_IS for name, text in amounts.items()}


def _only(section: Mapping[str, Any], fields: str) -> Json:
    return {field: section[field] for field in fields.split() if field in section}
