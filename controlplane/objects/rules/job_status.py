"""What a Job's status must satisfy, whichever controller writes it."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

from controlplane.objects.meta import EMPTY, Json, is_true
from controlplane.objects.validation.causes import Causes, invalid, newly, required, under
from controlplane.objects.workloads.indexes import Indexes

_EXCLUSIVE = (
    ("Complete", "Failed"),
    ("Complete", "FailureTarget"),
    ("SuccessCriteriaMet", "Failed"),
    ("SuccessCriteriaMet", "FailureTarget"),
)
_NEEDS = {"Failed": "FailureTarget", "Complete": "SuccessCriteriaMet"}


def errors(job: Json, old: Json) -> Causes:
    yield from under("status", newly(_contradictions(job), _contradictions, old))
    yield from under("status", _steps_back(job, old))


def _contradictions(job: Json) -> Causes:
    status = job.get("status", EMPTY)
    true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
    for one, other in _EXCLUSIVE:
        if one in true and other in true:
            yield invalid("conditions", "", f"cannot set {one}=True and {other}=true conditions")
    for final, first in _NEEDS.items():
        if final in true and first not in true:
            yield invalid(
                "conditions", "", f"cannot set {final}=True condition without the {first}=true condition"
            )
    if "Complete" in true and "completionTime" not in status:
        yield required("completionTime", "completionTime is required for Complete jobs")
    if "completionTime" in status:
        if "Complete" not in true:
            why = "cannot set completionTime when there is no Complete=True condition"
            yield invalid("completionTime", status["completionTime"], why)
        if status["completionTime"] < status.get("startTime", ""):
            yield invalid("completionTime", status["completionTime"], "must be equal or after `startTime`")
    if status.get("ready", 0) > status.get("active", 0):
        yield invalid("ready", status.get("ready", 0), "cannot set more ready pods than active")
    if not true.isdisjoint(_NEEDS):
        if "startTime" not in status and not (
            job["spec"].get("suspend") and job["spec"].get("completions") == 0
        ):
            yield required("startTime", "startTime is required for finished job")
        for field in ("active", "terminating", "uncountedTerminatedPods"):
            if status.get(field):
                yield invalid(field, status[field], f"{field} must be zero or empty for finished job")
    yield from _index_errors(job["spec"], status)


def _index_errors(spec: Json, status: Mapping[str, Any]) -> Causes:
    if "completedIndexes" in status and spec.get("completionMode") != "Indexed":
        why = "cannot set non-empty completedIndexes when non-indexed completion mode"
        yield invalid("completedIndexes", status["completedIndexes"], why)
    if "failedIndexes" in status and "backoffLimitPerIndex" not in spec:
        why = "cannot set non-null failedIndexes when backoffLimitPerIndex is null"
        yield invalid("failedIndexes", status["failedIndexes"], why)
    spans: list[tuple[int, int]] = []
    for field in ("completedIndexes", "failedIndexes"):
        with contextlib.suppress(ValueError):  # The field's own check blames what cannot be read.
            spans += (own := Indexes.parse(status.get(field, "")).spans)
            if own and "completions" in spec and own[-1][1] >= spec["completions"]:
                yield invalid(field, status[field], f"error parsing {field}: too large index: {own[-1][1]}")
    if any(later[0] <= earlier[1] for earlier, later in itertools.pairwise(sorted(spans))):
        yield invalid("failedIndexes", status["failedIndexes"], "failedIndexes and completedIndexes overlap")


def _steps_back(job: Json, old: Json) -> Causes:
    spec, status, before = job["spec"], job["status"], old.get("status", EMPTY)
    for type_ in (*_NEEDS, *_NEEDS.values()):
        if is_true(old, type_) and not is_true(job, type_):
            yield invalid("conditions", "", f"cannot disable the terminal {type_}=True condition")
    # An Indexed Job that is scaled down forgets the successes of the indexes that it loses.
    elastic = spec.get("completionMode") == "Indexed" and spec.get("completions") == spec.get("parallelism")
    for field in ("failed",) if elastic else ("failed", "succeeded"):
        if status.get(field, 0) < before.get(field, 0):
            yield invalid(field, status.get(field, 0), f"cannot decrease the {field} counter")
    if "completionTime" in before and status.get("completionTime") != before["completionTime"]:
        yield invalid("completionTime", status.get("completionTime"), "field is immutable")
    restarts = spec.get("suspend") or (is_true(old, "Suspended") and not is_true(job, "Suspended"))
    if "startTime" in before and status.get("startTime") != before["startTime"] and not restarts:
        yield required("startTime", "startTime cannot be removed for unsuspended job")
