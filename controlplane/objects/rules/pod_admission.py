"""What the server decides about a pod: its priority, default tolerations, selectors and first status."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from controlplane.objects import quantity
from controlplane.objects.kind import Attributes
from controlplane.objects.meta import EMPTY, Json, replace, with_condition
from controlplane.objects.rules import limit_ranges, runtime_classes
from controlplane.objects.rules.cluster import PRIORITY_CLASSES, default_priority_class
from controlplane.objects.schema.conform import Findings, conform
from controlplane.objects.times import timestamp
from controlplane.objects.validation.causes import Causes, invalid

DEFAULT_TOLERATIONS: list[Json] = [
    {
        "key": f"node.kubernetes.io/{name}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 300,
    }
    for name in ("not-ready", "unreachable")
]
WITH_SELECTORS = ("affinity", "topologySpreadConstraints")
GATED = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "SchedulingGated",
    "message": "Scheduling is blocked due to non-empty scheduling gates",
}


def admit_new(pod: Json, write: Attributes) -> Json:
    spec = {**pod["spec"], **_priority(pod, write), "tolerations": _tolerations(pod["spec"])}
    for field in WITH_SELECTORS:
        if field in spec:
            spec[field] = with_label_keys(spec[field], pod["metadata"].get("labels", EMPTY))
    pod = amended({**pod, "spec": spec}, write)
    pod = {**pod, "status": {"phase": "Pending", "qosClass": qos_class(pod["spec"])}}
    return with_condition(pod, GATED, timestamp(write.now)) if "schedulingGates" in spec else pod


def amended(pod: Json, write: Attributes) -> Json:
    """With what limit ranges and its runtime class add. A default limit may fall below its own request."""
    result = runtime_classes.with_runtime_class(limit_ranges.with_defaults(pod, write), write)
    if result is not pod:
        conform(write.kind, result, pod, findings := Findings())
        if findings.causes:
            raise write.kind.invalid(pod["metadata"]["name"], findings.causes)
    return result


def admit_update(pod: Json, old: Json) -> Json:
    """A manifest that is sent again lacks what admission added the first time."""
    if pod["spec"] is old["spec"]:
        return pod
    kept = {name: old["spec"][name] for name in ("priority", "preemptionPolicy") if name in old["spec"]}
    if "priorityClassName" in old["spec"]:
        kept["priorityClassName"] = old["spec"]["priorityClassName"]
    return replace(pod, spec={**kept, **pod["spec"], "tolerations": _tolerations(pod["spec"])})


def _priority(pod: Json, write: Attributes) -> Json:
    spec, meta = pod["spec"], pod["metadata"]
    if name := spec.get("priorityClassName"):
        if not (class_ := write.reader.find(PRIORITY_CLASSES, name)):
            raise write.kind.forbidden(meta["name"], f"no PriorityClass with name {name[:300]} was found")
    else:
        class_ = default_priority_class(write)
    decided = {"priority": 0, "preemptionPolicy": "PreemptLowerPriority"}
    if class_:
        decided["priorityClassName"] = class_["metadata"]["name"]
        decided["priority"] = class_["value"]
        decided["preemptionPolicy"] = class_.get("preemptionPolicy", "PreemptLowerPriority")
    for field, what in (
        ("priority", "integer value of priority"),
        ("preemptionPolicy", "string value of PreemptionPolicy"),
    ):
        if spec.get(field, decided[field]) != decided[field]:
            raise write.kind.forbidden(
                meta["name"],
                f"the {what} ({str(spec[field])[:300]}) must not be provided in pod spec; "
                f"priority admission controller computed {decided[field]} from the given PriorityClass name",
            )
    return decided


def _tolerations(spec: Json) -> list[Json]:
    if not (own := spec.get("tolerations")):
        return DEFAULT_TOLERATIONS
    keys = {each.get("key") for each in own if each.get("effect", "NoExecute") == "NoExecute"}
    return [*own, *(each for each in DEFAULT_TOLERATIONS if not keys & {None, each["key"]})]


def with_label_keys(part: Any, labels: Mapping[str, str]) -> Any:
    """Add the pod's own values of `matchLabelKeys` and `mismatchLabelKeys` to each selector beside them."""
    if isinstance(part, list):
        return [with_label_keys(item, labels) for item in part]
    if not isinstance(part, dict):
        return part
    if "topologyKey" not in part:
        return {name: with_label_keys(item, labels) for name, item in part.items()}
    added = [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in part.get(field, ())
        if key in labels
    ]
    if not added or (selector := part.get("labelSelector")) is None:
        return part
    expressions = [*selector.get("matchExpressions", ()), *added]
    return replace(part, labelSelector=replace(selector, matchExpressions=expressions))


def label_key_errors(part: Any, path: str) -> Causes:
    """Once merged, a key of `matchLabelKeys` may appear only once in its selector."""
    if isinstance(part, list):
        for index, item in enumerate(part):
            yield from label_key_errors(item, f"{path}[{index}]")
    elif isinstance(part, dict) and "topologyKey" not in part:
        for name, item in part.items():
            yield from label_key_errors(item, f"{path}.{name}")
    elif isinstance(part, dict) and "matchLabelKeys" in part:
        selector = part.get("labelSelector", EMPTY)
        uses = Counter(each["key"] for each in selector.get("matchExpressions", ()))
        uses.update(selector.get("matchLabels", EMPTY).keys())
        for key, index in {key: index for index, key in enumerate(part["matchLabelKeys"])}.items():
            if uses[key] > 1:
                yield invalid(f"{path}[{index}]", key, "exists in both matchLabelKeys and labelSelector")


def qos_class(spec: Json) -> str:
    owners = [spec] if "resources" in spec else [*spec.get("containers", ()), *spec.get("initContainers", ())]
    best_effort = guaranteed = True
    for owner in owners:
        resources = owner.get("resources", EMPTY)
        requests, limits = resources.get("requests", EMPTY), resources.get("limits", EMPTY)
        for name in ("cpu", "memory"):
            request, limit = quantity.nano(requests.get(name, "0")), quantity.nano(limits.get(name, "0"))
            best_effort &= not (request or limit)
            guaranteed &= request == limit != 0
    return "BestEffort" if best_effort else "Guaranteed" if guaranteed else "Burstable"
