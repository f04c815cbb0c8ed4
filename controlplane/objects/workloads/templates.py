"""What the kinds that run pods from a template have in common, and their `scale` subresource."""

from controlplane.objects.custom import scaling
from controlplane.objects.kind import Kind
from controlplane.objects.meta import EMPTY, Json, dig, replace, replace_in
from controlplane.objects.selectors import Requirement, Selector, equal_to, label_selector
from controlplane.objects.validation.causes import NOT_NEGATIVE, under

SCALE = Kind("autoscaling/v1", "Scale", "scales")  # Sent and served, but never stored.


def selector_of(workload: Json) -> Selector:
    raw = workload["spec"].get("selector")
    if workload["kind"] == "ReplicationController":
        return Selector.of(equal_to(raw or EMPTY))
    return label_selector(raw)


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
