"""Built-in kinds that are stored once and served in a second form."""

from collections.abc import Mapping

from controlplane.objects.meta import EMPTY, Json, dig, replace

EVENT_FIELDS = {  # in events.k8s.io, and as stored
    "regarding": "involvedObject",
    "note": "message",
    "reportingController": "reportingComponent",
    "deprecatedSource": "source",
    "deprecatedFirstTimestamp": "firstTimestamp",
    "deprecatedLastTimestamp": "lastTimestamp",
    "deprecatedCount": "count",
}
_SHOWN_FIELDS = {stored: shown for shown, stored in EVENT_FIELDS.items()}


def _renamed(obj: Json, names: Mapping[str, str]) -> Json:
    return {names.get(name, name): value for name, value in obj.items() if value != ""}


class NewEvents:
    def show(self, stored: Json) -> Json:
        return _renamed(stored, _SHOWN_FIELDS) | {"apiVersion": "events.k8s.io/v1"}

    def store(self, shown: Json, old: Json | None) -> Json:
        always = {"reportingComponent": "", "reportingInstance": ""}
        return always | _renamed(shown, EVENT_FIELDS) | {"apiVersion": "v1"}


def cpu_target(percent: int) -> Json:
    target = {"type": "Utilization", "averageUtilization": percent}
    return {"type": "Resource", "resource": {"name": "cpu", "target": target}}


def _cpu_percent(metric: Json, side: str) -> int | None:
    is_cpu = dig(metric, "resource", "name") == "cpu"
    percent: int | None = dig(metric, "resource", side, "averageUtilization") if is_cpu else None
    return percent


def _first_cpu_percent(metrics: list[Json], side: str) -> int | None:
    return next((percent for each in metrics if (percent := _cpu_percent(each, side)) is not None), None)


def _with_cpu(metrics: list[Json], side: str, percent: int | None, metric: Json) -> list[Json]:
    if percent == _first_cpu_percent(metrics, side):
        return metrics
    others = [each for each in metrics if _cpu_percent(each, side) is None]
    return others if percent is None else [*others, metric]


class OldAutoscalers:
    """autoscaling/v1 knows only a CPU percentage. A write through it keeps all that it cannot show."""

    def show(self, stored: Json) -> Json:
        spec, status = stored["spec"], stored.get("status", EMPTY)
        target = _first_cpu_percent(spec.get("metrics", []), "target")
        current = _first_cpu_percent(status.get("currentMetrics", []), "current")
        status = replace(
            status, currentMetrics=None, conditions=None, currentCPUUtilizationPercentage=current
        )
        return replace(
            stored,
            apiVersion="autoscaling/v1",
            spec=replace(spec, metrics=None, behavior=None, targetCPUUtilizationPercentage=target),
            status={"currentReplicas": 0, "desiredReplicas": 0} | status,
        )

    def store(self, shown: Json, old: Json | None) -> Json:
        spec, status = dict(shown["spec"]), dict(shown["status"])
        old_spec, old_status = (dig(old or EMPTY, part, default=EMPTY) for part in ("spec", "status"))
        target = spec.pop("targetCPUUtilizationPercentage", None)
        metrics = _with_cpu(old_spec.get("metrics", []), "target", target, cpu_target(target))
        current = status.pop("currentCPUUtilizationPercentage", None)
        measured = {
            "type": "Resource",
            "resource": {"name": "cpu", "current": {"averageUtilization": current}},
        }
        return replace(
            shown,
            apiVersion="autoscaling/v2",
            spec=replace(spec, metrics=metrics or [cpu_target(80)], behavior=old_spec.get("behavior")),
            status=replace(
                status,
                currentReplicas=status["currentReplicas"] or None,
                currentMetrics=_with_cpu(old_status.get("currentMetrics", []), "current", current, measured)
                or None,
                conditions=old_status.get("conditions"),
            ),
        )
