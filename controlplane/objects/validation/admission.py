"""Checks of the kinds that amend new pods: limit ranges and runtime classes."""

from controlplane.objects import quantity
from controlplane.objects.meta import EMPTY, Json
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    QUALIFIED_NAME,
    Causes,
    checks,
    forbidden,
    invalid,
    keyed,
    required,
    under,
    unique,
)
from controlplane.objects.validation.metadata import labels

# Each row: the smaller field, the larger, which of them is blamed, and what the message calls them.
_ORDER = (
    ("min", "max", "min", "min value", "max value"),
    ("min", "defaultRequest", "defaultRequest", "min value", "default request value"),
    ("defaultRequest", "max", "defaultRequest", "default request value", "max value"),
    ("defaultRequest", "default", "defaultRequest", "default request value", "default limit value"),
    ("min", "default", "default", "min value", "default value"),
    ("default", "max", "default", "default value", "max value"),
)


def _limit_type(type_: str) -> Causes:
    yield from QUALIFIED_NAME(type_)
    if "/" not in type_ and type_ not in ("Pod", "Container", "PersistentVolumeClaim"):
        yield invalid("", type_, "must be a standard limit type or fully qualified")


def _limit(item: Json) -> Causes:
    least, most = item.get("min", EMPTY), item.get("max", EMPTY)
    if item.get("type") == "Pod":
        why = "may not be specified when `type` is 'Pod'"
        yield from (forbidden(field, why) for field in ("default", "defaultRequest") if field in item)
    if item.get("type") == "PersistentVolumeClaim" and "storage" not in least and "storage" not in most:
        why = "either minimum or maximum storage value is required, but neither was provided"
        yield required("limits", why)
    for low, high, blamed, low_title, high_title in _ORDER:
        for name, text in item.get(low, EMPTY).items():
            if quantity.nano(text) > quantity.nano(bound := item.get(high, EMPTY).get(name, text)):
                why = f"{low_title} {text} is greater than {high_title} {bound}"
                yield invalid(keyed(blamed, name), item[blamed][name], why)
    for name, ratio in item.get("maxLimitRequestRatio", EMPTY).items():
        field = keyed("maxLimitRequestRatio", name)
        low_nano, high_nano = (quantity.nano(each.get(name, "0")) for each in (least, most))
        if quantity.nano(ratio) < quantity.NANO:
            yield invalid(field, ratio, f"ratio {ratio} is less than 1")
        elif name in most and 0 <= high_nano * quantity.NANO < quantity.nano(ratio) * low_nano > 0:
            widest = min(high_nano, low_nano * quantity.INT64_MAX) / low_nano
            yield invalid(field, ratio, f"ratio {ratio} is greater than max/min = {widest:f}")
    for name, request in item.get("defaultRequest", EMPTY).items():
        limit = item.get("default", EMPTY).get(name, request)
        exact = name.startswith("hugepages-") or ("/" in name and "kubernetes.io/" not in name)
        if exact and quantity.nano(limit) != quantity.nano(request):
            why = f"default value {limit} must equal to defaultRequest value {request} in {name}"
            yield invalid(keyed("defaultRequest", name), request, why)


def _overhead(amounts: Json) -> Causes:
    for name, text in amounts.items():
        yield from under(keyed("", name), QUALIFIED_NAME(name))
        if quantity.nano(text) < 0:
            yield invalid(keyed("", name), text, "must be greater than or equal to 0")


CHECKS = {
    "LimitRangeSpec": checks(limits=unique("type")),
    "LimitRangeItem": checks("type", _limit, type=_limit_type),
    "node.v1.RuntimeClass": checks("handler", handler=DNS_LABEL),
    "node.v1.Overhead": checks(podFixed=_overhead),
    "node.v1.Scheduling": checks(nodeSelector=labels),
}
