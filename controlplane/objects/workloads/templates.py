"""What the kinds that run pods from a template have in common, and their `scale` subresource."""

import functools

import msgspec

from controlplane.objects.custom import scaling
from controlplane.objects.kind import Kind
from controlplane.objects.meta import EMPTY, Json, dig, replace, replace_in
from controlplane.objects.selectors import Requirement, Selector, label_selector
from controlplane.objects.validation.causes import NOT_NEGATIVE, under

SCALE = Kind("autoscaling/v1", "Scale", "scales")  # Sent and served, but never stored.
PARSED_SELECTORS_MAX = 64


def selector_of(workload: Json) -> Selector:
    raw = workload["spec"].get("selector")
    if workload["kind"] == "ReplicationController":
        raw = {"matchLabels": raw or {}}
    return _parsed(msgspec.json.encode(raw))


@functools.lru_cache(maxsize=PARSED_SELECTORS_MAX)
def _parsed(selector: bytes) -> Selector:
    """Each sync of a workload asks for its selector several times, and parsing a long one is slow."""
    return label_selector(msgspec.json.decode(selector))


def portion(amount: int | str, total: int, *, round_up: bool) -> int:
    """A count, or a percentage of the total."""
    if isinstance(amount, int):
        return amount
    return (int(amount[:-1]) * total + (99 if round_up else 0)) // 100


def scale_of(kind: Kind, workload: Json) -> Json:
    if kind.custom:
        wanted, present, selector = scaling.counts(kind, workload)
    else:
        wanted, present = workload["spec"]["replicas"], dig(workload, "status", "replicas", default=0)
        selector = ",".join(map(_spell, selector_of(workload).requirements))
    meta = workload["metadata"]
    kept = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
    return {
        "kind": SCALE.name,
        "apiVersion": SCALE.api_version,
        "metadata": {field: meta[field] for field in kept if field in meta},
        "spec": replace(EMPTY, replicas=wanted or None),
        "status": replace(EMPTY, replicas=present, selector=selector or None),
    }


def scaled(kind: Kind, workload: Json, scale: Json) -> Json:
    """The workload with a Scale's replicas, and with its uid and resourceVersion as preconditions."""
    replicas, meta = scale["spec"].get("replicas", 0), scale["metadata"]
    if errors := list(under("spec.replicas", NOT_NEGATIVE(replicas))):
        raise SCALE.invalid(meta["name"], errors)
    workload = replace_in(
        workload, "metadata", uid=meta.get("uid"), resourceVersion=meta.get("resourceVersion")
    )
    return with_replicas(kind, workload, replicas)


def with_replicas(kind: Kind, workload: Json, replicas: int) -> Json:
    if kind.custom:
        return scaling.with_replicas(kind, workload, replicas)
    return replace_in(workload, "spec", replicas=replicas)


def _spell(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, sorted(requirement.values)
    if not values:
        return key if operator == "Exists" else f"!{key}"
    if operator == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {operator.lower()} ({','.join(values)})"
