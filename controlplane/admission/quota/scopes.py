"""Which objects a quota with scopes counts."""

from collections.abc import Callable, Mapping, Sequence

from controlplane.objects import kinds
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, dig
from controlplane.objects.placement.constraints import PREFERRED, REQUIRED
from controlplane.objects.rules.new_pods import qos_class


def scopes_of(quota: Json) -> Sequence[Json]:
    named = dig(quota, "spec", "scopes", default=())
    selected = dig(quota, "spec", "scopeSelector", "matchExpressions", default=())
    return [*({"scopeName": name, "operator": "Exists"} for name in named), *selected]


def in_scope(scope: Json, kind: Kind, obj: Json) -> bool:
    name = scope.get("scopeName", "")
    if kind is kinds.PERSISTENT_VOLUME_CLAIM and name == "VolumeAttributesClass":
        paths = "spec.volumeAttributesClassName", "status.currentVolumeAttributesClassName"
        classes = (dig(obj, *path.split(".")) for path in (*paths, _TARGET_CLASS))
        return any(_selects(scope, each) for each in [*filter(None, classes)] or [""])
    if kind is not kinds.POD:
        return False
    if name == "PriorityClass":
        return _selects(scope, obj["spec"].get("priorityClassName", ""))
    return name in _OF_POD and _OF_POD[name](obj["spec"])


def _selects(scope: Json, value: str) -> bool:
    operator = scope.get("operator")
    found = bool(value) if operator in ("Exists", "DoesNotExist") else value in scope.get("values", ())
    return found == (operator in ("Exists", "In"))


def _crosses_namespaces(spec: Json) -> bool:
    for field in ("podAffinity", "podAntiAffinity"):
        preferred = dig(spec, "affinity", field, PREFERRED, default=())
        terms = [
            *dig(spec, "affinity", field, REQUIRED, default=()),
            *(e["podAffinityTerm"] for e in preferred),
        ]
        if any("namespaces" in term or "namespaceSelector" in term for term in terms):
            return True
    return False


_TARGET_CLASS = "status.modifyVolumeStatus.targetVolumeAttributesClassName"
_OF_POD: Mapping[str, Callable[[Json], bool]] = {
    "Terminating": lambda spec: "activeDeadlineSeconds" in spec,
    "NotTerminating": lambda spec: "activeDeadlineSeconds" not in spec,
    "BestEffort": lambda spec: qos_class(spec) == "BestEffort",
    "NotBestEffort": lambda spec: qos_class(spec) != "BestEffort",
    "CrossNamespacePodAffinity": _crosses_namespaces,
}
