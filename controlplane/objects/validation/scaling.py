"""Checks of HorizontalPodAutoscalers, in both versions."""

from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    Causes,
    between,
    checks,
    forbidden,
    invalid,
    must,
    one_of,
    required,
)

_SOURCES = {
    "ContainerResource": "containerResource",
    "External": "external",
    "Object": "object",
    "Pods": "pods",
    "Resource": "resource",
}
_POSITIVE = must(lambda count: count > 0, "must be greater than 0")


def _bounds(spec: Json) -> Causes:
    if spec["maxReplicas"] < spec["minReplicas"]:
        yield invalid("maxReplicas", spec["maxReplicas"], "must be greater than or equal to `minReplicas`")


def _metric(metric: Json) -> Causes:
    for type_, field in _SOURCES.items():
        if type_ == metric["type"] and field not in metric:
            yield required(field, "must populate information for the given metric source")
        elif type_ != metric["type"] and field in metric:
            yield forbidden(field, "must populate the given metric source only")


def _target(target: Json) -> Causes:
    if target.keys() == {"type"}:
        yield required("averageUtilization", "must set either a target raw value or a target utilization")


_REPLICAS = {
    "minReplicas": must(lambda count: count > 0, "must be greater than or equal to 1"),
    "maxReplicas": _POSITIVE,
}
CHECKS = {
    "autoscaling.v1.HorizontalPodAutoscalerSpec": checks(
        "", _bounds, **_REPLICAS, targetCPUUtilizationPercentage=_POSITIVE
    ),
    "autoscaling.v2.HorizontalPodAutoscalerSpec": checks("", _bounds, **_REPLICAS),
    "autoscaling.v1.CrossVersionObjectReference": checks("kind name"),
    "autoscaling.v2.CrossVersionObjectReference": checks("kind name"),
    "autoscaling.v2.MetricSpec": checks("type", _metric, type=one_of(*_SOURCES)),
    "autoscaling.v2.MetricIdentifier": checks("name"),
    "autoscaling.v2.ResourceMetricSource": checks("name"),
    "autoscaling.v2.MetricTarget": checks(
        "type", _target, type=one_of("AverageValue", "Utilization", "Value"), averageUtilization=_POSITIVE
    ),
    "autoscaling.v2.HPAScalingRules": checks(
        stabilizationWindowSeconds=between(0, 3600), selectPolicy=one_of("Disabled", "Max", "Min")
    ),
    "autoscaling.v2.HPAScalingPolicy": checks(
        type=one_of("Percent", "Pods"), value=_POSITIVE, periodSeconds=between(1, 1800)
    ),
}
