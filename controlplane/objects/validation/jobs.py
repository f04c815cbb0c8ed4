"""Checks of Jobs and CronJobs."""

from controlplane.objects.meta import EMPTY, Json, dig
from controlplane.objects.validation.causes import (
    NOT_NEGATIVE,
    QUALIFIED_NAME,
    Causes,
    all_of,
    bytes_max,
    checks,
    counts,
    domain_prefixed_path,
    duplicate,
    forbidden,
    indexed,
    invalid,
    items_max,
    one_of,
    repeats,
    required,
    unsupported,
)
from controlplane.objects.workloads.cron import parse_schedule, time_zone
from controlplane.objects.workloads.indexes import Indexes

INDEXED_MAX = 100_000
_NEEDS_INDEXES = "requires indexed completion mode"


def _restart_policy(spec: Json) -> Causes:
    policy, field = spec["template"]["spec"]["restartPolicy"], "template.spec.restartPolicy"
    if policy == "Always":
        yield required(field, 'valid values: "OnFailure", "Never"')
    elif policy == "OnFailure" and "podFailurePolicy" in spec:
        yield invalid(field, policy, 'only "Never" is supported when podFailurePolicy is specified')


def _indexes(spec: Json) -> Causes:
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        yield required("backoffLimitPerIndex", "when maxFailedIndexes is specified")
    if spec.get("completionMode") != "Indexed":
        for field in ("backoffLimitPerIndex", "maxFailedIndexes", "successPolicy"):
            if field in spec:
                yield invalid(field, spec[field], _NEEDS_INDEXES)
    elif "completions" not in spec:
        yield required("completions", "when completion mode is Indexed")
    else:
        if spec.get("parallelism", 0) > INDEXED_MAX:
            why = f"must be less than or equal to {INDEXED_MAX} when completion mode is Indexed"
            yield invalid("parallelism", spec["parallelism"], why)
        if "maxFailedIndexes" in spec and spec["maxFailedIndexes"] > spec["completions"]:
            yield invalid(
                "maxFailedIndexes", spec["maxFailedIndexes"], "must be less than or equal to completions"
            )
        yield from _many_indexes(spec)
        for path, rule in indexed(spec.get("successPolicy", EMPTY), "rules"):
            yield from _success_rule(f"successPolicy.{path}", rule, spec["completions"])


def _many_indexes(spec: Json) -> Causes:
    """The status lists the indexes that failed, so their number must have a bound."""
    if "backoffLimitPerIndex" not in spec:
        return
    many = spec["completions"] > INDEXED_MAX
    if many and "maxFailedIndexes" not in spec:
        yield required("maxFailedIndexes", f"must be specified when completions is above {INDEXED_MAX}")
    most = INDEXED_MAX // 10 if many else INDEXED_MAX
    for field in ("parallelism", "maxFailedIndexes"):
        if spec.get(field, 0) > most:
            yield invalid(
                field, spec[field], f"must be less than or equal to {most} with backoffLimitPerIndex"
            )


def _uncounted(pods: Json) -> Causes:
    uids = list(indexed(pods, "succeeded", "failed"))
    yield from (invalid(path, uid, "must not be empty") for path, uid in uids if not uid)
    yield from repeats(uids)


def _success_rule(path: str, rule: Json, completions: int) -> Causes:
    if not rule:
        yield required(path, "at least one of succeededCount or succeededIndexes must be specified")
    most, what = completions, "the number of specified completions"
    if (text := rule.get("succeededIndexes")) is not None:
        try:
            indexes = Indexes.parse(text)
            if indexes != indexes.below(completions):
                raise ValueError(f"too large index: {indexes.spans[-1][1]}")
            most, what = len(indexes), "the number of indexes in the specified succeededIndexes field"
        except ValueError as error:
            yield invalid(f"{path}.succeededIndexes", text, f"error parsing succeededIndexes: {error}")
    if (count := rule.get("succeededCount", 0)) > most:
        yield invalid(f"{path}.succeededCount", count, f"must be less than or equal to {most} ({what})")


def _failure_policy(spec: Json) -> Causes:
    allowed = ("Failed",) if "podFailurePolicy" in spec else ("Failed", "TerminatingOrFailed")
    if (policy := spec.get("podReplacementPolicy", "Failed")) not in allowed:
        yield unsupported("podReplacementPolicy", policy, allowed)
    names = [
        each.get("name") for _, each in indexed(spec["template"]["spec"], "containers", "initContainers")
    ]
    for path, rule in indexed(spec.get("podFailurePolicy", EMPTY), "rules"):
        path = f"podFailurePolicy.{path}"
        if rule["action"] == "FailIndex" and "backoffLimitPerIndex" not in spec:
            yield invalid(f"{path}.action", "FailIndex", "requires the backoffLimitPerIndex to be set")
        if (name := dig(rule, "onExitCodes", "containerName")) is not None and name not in names:
            why = "must be one of the container or initContainer names in the pod template"
            yield invalid(f"{path}.onExitCodes.containerName", name, why)


def _failure_rule(rule: Json) -> Causes:
    if "onExitCodes" in rule and "onPodConditions" in rule:
        yield invalid("", rule, "specifying both OnExitCodes and OnPodConditions is not supported")
    elif "onExitCodes" not in rule and "onPodConditions" not in rule:
        yield invalid("", rule, "specifying one of OnExitCodes and OnPodConditions is required")


def _exit_codes(requirement: Json) -> Causes:
    if not (values := requirement.get("values", [])):
        yield invalid("values", values, "at least one value is required")
    for index, value in enumerate(values):
        if value == 0 and requirement["operator"] == "In":
            yield invalid(f"values[{index}]", value, "must not be 0 for the In operator")
        if index and value == values[index - 1]:
            yield duplicate(f"values[{index}]", value)
    if values != sorted(values):
        yield invalid("values", values, "must be ordered")


def _index_list(text: str) -> Causes:
    try:
        Indexes.parse(text)
    except ValueError as error:
        yield invalid("", text, str(error))


def _schedule(text: str) -> Causes:
    try:
        if "TZ" in text:
            raise ValueError("cannot use TZ or CRON_TZ in schedule, use timeZone field instead")
        parse_schedule(text)
    except ValueError as error:
        yield invalid("", text, str(error))


def _time_zone(name: str) -> Causes:
    try:
        time_zone(name)
    except ValueError as error:
        yield invalid("", name, str(error))


def _job_template(template: Json) -> Causes:
    why = "`selector` will be auto-generated"
    if "selector" in template["spec"]:
        yield invalid("spec.selector", template["spec"]["selector"], why)
    if template["spec"].get("manualSelector"):
        yield forbidden("spec.manualSelector", why)


CHECKS = {
    "batch.v1.JobSpec": checks(
        "",
        _indexes,
        _failure_policy,
        _restart_policy,
        completionMode=one_of("NonIndexed", "Indexed"),
        managedBy=all_of(bytes_max(63), domain_prefixed_path),
        **counts(
            "parallelism completions activeDeadlineSeconds backoffLimit ttlSecondsAfterFinished "
            "backoffLimitPerIndex maxFailedIndexes"
        ),
    ),
    "batch.v1.SuccessPolicy": checks("rules", rules=items_max(20)),
    "batch.v1.SuccessPolicyRule": checks(succeededCount=NOT_NEGATIVE, succeededIndexes=bytes_max(64 * 2**10)),
    "batch.v1.PodFailurePolicy": checks(rules=items_max(20)),
    "batch.v1.UncountedTerminatedPods": checks("", _uncounted),
    "batch.v1.PodFailurePolicyRule": checks(
        "action",
        _failure_rule,
        onPodConditions=items_max(20),
        action=one_of("Count", "FailIndex", "FailJob", "Ignore"),
    ),
    "batch.v1.PodFailurePolicyOnExitCodesRequirement": checks(
        "operator", _exit_codes, values=items_max(255), operator=one_of("In", "NotIn")
    ),
    "batch.v1.PodFailurePolicyOnPodConditionsPattern": checks(
        type=QUALIFIED_NAME, status=one_of("False", "True", "Unknown")
    ),
    "batch.v1.JobStatus": checks(
        completedIndexes=_index_list,
        failedIndexes=_index_list,
        **counts("active succeeded failed ready terminating"),
    ),
    "batch.v1.CronJobSpec": checks(
        "schedule",
        schedule=_schedule,
        timeZone=_time_zone,
        concurrencyPolicy=one_of("Allow", "Forbid", "Replace"),
        jobTemplate=_job_template,
        **counts("startingDeadlineSeconds successfulJobsHistoryLimit failedJobsHistoryLimit"),
    ),
}
