"""Checks of the kinds that keep pods running: the `apps` group, and ReplicationController."""

from controlplane.objects.meta import EMPTY, Json, dig
from controlplane.objects.selectors import label_selector
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    NOT_NEGATIVE,
    Causes,
    Check,
    Checks,
    checks,
    counts,
    forbidden,
    invalid,
    one_of,
    present,
    required,
    under,
    unsupported,
)
from controlplane.objects.validation.cluster import count_or_percent
from controlplane.objects.validation.metadata import labels, template_metadata
from controlplane.objects.validation.pods.annotations import pod_annotations, profiles_agree
from controlplane.objects.validation.pods.mounts import mounts

MISMATCH = "`selector` does not match template `labels`"


def selects_template(spec: Json) -> Causes:
    own = dig(spec, "template", "metadata", "labels")
    if not label_selector(spec.get("selector")).matches(own or EMPTY):
        yield invalid("template.metadata.labels", own, MISMATCH)


def _selector(noun: str) -> Check:
    def check(spec: Json) -> Causes:
        if "selector" not in spec:
            yield required("selector")
        elif not spec["selector"]:
            yield invalid("selector", spec["selector"], f"empty selector is invalid for {noun}")
        yield from selects_template(spec)

    return check


def _runs_for_ever(noun: str) -> Check:
    def check(template: Json) -> Causes:
        if (policy := template["spec"]["restartPolicy"]) != "Always":
            yield unsupported("spec.restartPolicy", policy, ("Always",))
        if "activeDeadlineSeconds" in template["spec"]:
            yield forbidden("spec.activeDeadlineSeconds", f"activeDeadlineSeconds in {noun} is not Supported")

    return check


def _template(template: Json) -> Causes:
    if "ephemeralContainers" in template["spec"]:
        yield forbidden("spec.ephemeralContainers", "ephemeral containers not allowed in pod template")
    if "annotations" in template["metadata"]:
        yield from under("annotations", pod_annotations(template))
        yield from profiles_agree(template, inherited=True)


def _replication_controller(spec: Json) -> Causes:
    if "template" in spec:
        yield from selects_template({**spec, "selector": {"matchLabels": spec.get("selector", EMPTY)}})


def _progress_deadline(spec: Json) -> Causes:
    if (deadline_s := spec["progressDeadlineSeconds"]) <= spec.get("minReadySeconds", 0):
        yield invalid("progressDeadlineSeconds", deadline_s, "must be greater than minReadySeconds")


def _deployment_strategy(strategy: Json) -> Causes:
    if strategy["type"] == "Recreate" and "rollingUpdate" in strategy:
        yield forbidden("rollingUpdate", "may not be specified when strategy `type` is 'Recreate'")
    elif strategy["type"] not in ("Recreate", "RollingUpdate"):
        yield unsupported("", strategy["type"], ("Recreate", "RollingUpdate"))


def _is_zero(amount: int | str | None) -> bool:
    return amount == 0 or (isinstance(amount, str) and amount.lstrip("0") == "%")


def _any_surge(amount: int | str) -> Causes:
    """Unlike other percentages, a Deployment's surge may be over 100."""
    return (error for error in count_or_percent(amount) if not error.message.endswith("greater than 100%"))


def _deployment_limits(limits: Json) -> Causes:
    if _is_zero(limits.get("maxUnavailable")) and _is_zero(limits.get("maxSurge")):
        yield invalid("maxUnavailable", limits["maxUnavailable"], "may not be 0 when `maxSurge` is 0")


def _daemon_limits(limits: Json) -> Causes:
    no_gap, no_surge = (_is_zero(limits.get(field, 0)) for field in ("maxUnavailable", "maxSurge"))
    if no_gap and no_surge:
        yield required("maxUnavailable", "cannot be 0 when maxSurge is 0")
    elif not no_gap and not no_surge:
        yield invalid("maxSurge", limits["maxSurge"], "may not be set when maxUnavailable is non-zero")


def _daemon_strategy(strategy: Json) -> Causes:
    if strategy["type"] not in ("RollingUpdate", "OnDelete"):
        yield unsupported("", strategy["type"], ("RollingUpdate", "OnDelete"))
    elif strategy["type"] == "RollingUpdate":  # Only here are the limits seen with their defaults.
        yield from under("rollingUpdate", _daemon_limits(strategy["rollingUpdate"]))


def _stateful_strategy(strategy: Json) -> Causes:
    if strategy["type"] not in ("RollingUpdate", "OnDelete"):
        yield invalid("", strategy, "must be 'RollingUpdate' or 'OnDelete'")
    elif strategy["type"] == "OnDelete" and "rollingUpdate" in strategy:
        yield invalid(
            "rollingUpdate", strategy["rollingUpdate"], "only allowed for updateStrategy 'RollingUpdate'"
        )


def _stateful_mounts(spec: Json) -> Causes:
    claims = (claim["metadata"].get("name", "") for claim in spec.get("volumeClaimTemplates", ()))
    return under("template.spec", mounts(spec["template"]["spec"], claims))


def _pod_management(policy: str) -> Causes:
    if policy not in ("OrderedReady", "Parallel"):
        yield invalid("", policy, "must be 'OrderedReady' or 'Parallel'")


def _status(parts: str, others: str = "", ready: str = "readyReplicas") -> Checks:
    """Counts, of which `parts` are parts of `replicas`."""

    def check(status: Json) -> Causes:
        for part in parts.split():
            if status.get(part, 0) > status.get("replicas", 0):
                yield invalid(part, status.get(part, 0), "cannot be greater than status.replicas")
        if status.get("availableReplicas", 0) > status.get("readyReplicas", 0):
            why = f"cannot be greater than {ready}"
            yield invalid("availableReplicas", status.get("availableReplicas", 0), why)

    return checks("", check, **counts(f"replicas observedGeneration {parts} {others}"))


_RETENTION = one_of("Retain", "Delete")
_REPLICA_STATUS = _status("fullyLabeledReplicas readyReplicas availableReplicas")
CHECKS = {
    "PodTemplateSpec": checks("", _template, metadata=template_metadata),
    "ReplicationControllerSpec": checks(
        "selector template",
        _replication_controller,
        selector=labels,
        template=_runs_for_ever("ReplicationController"),
        **counts("replicas minReadySeconds"),
    ),
    "ReplicationControllerStatus": _REPLICA_STATUS,
    "apps.v1.ReplicaSetSpec": checks(
        "",
        _selector("deployment"),
        template=_runs_for_ever("ReplicaSet"),
        **counts("replicas minReadySeconds"),
    ),
    "apps.v1.ReplicaSetStatus": _REPLICA_STATUS,
    "apps.v1.DeploymentSpec": checks(
        "",
        _selector("deployment"),
        _progress_deadline,
        template=_runs_for_ever("ReplicaSet"),
        strategy=_deployment_strategy,
        **counts("replicas minReadySeconds revisionHistoryLimit progressDeadlineSeconds"),
    ),
    "apps.v1.RollingUpdateDeployment": checks(
        "", _deployment_limits, maxUnavailable=count_or_percent, maxSurge=_any_surge
    ),
    "apps.v1.DeploymentStatus": _status(
        "updatedReplicas readyReplicas availableReplicas", "unavailableReplicas collisionCount"
    ),
    "apps.v1.DaemonSetSpec": checks(
        "",
        _selector("daemonset"),
        template=_runs_for_ever("DaemonSet"),
        updateStrategy=_daemon_strategy,
        **counts("minReadySeconds revisionHistoryLimit"),
    ),
    "apps.v1.RollingUpdateDaemonSet": checks(maxUnavailable=count_or_percent, maxSurge=count_or_percent),
    "apps.v1.DaemonSetStatus": checks(
        **counts(
            "currentNumberScheduled numberMisscheduled desiredNumberScheduled numberReady observedGeneration "
            "updatedNumberScheduled numberAvailable numberUnavailable collisionCount"
        )
    ),
    "apps.v1.StatefulSetSpec": checks(
        "",
        _selector("statefulset"),
        _stateful_mounts,
        template=_runs_for_ever("StatefulSet"),
        updateStrategy=_stateful_strategy,
        podManagementPolicy=_pod_management,
        serviceName=lambda name: DNS_LABEL(name) if name else (),
        **counts("replicas minReadySeconds"),
    ),
    "apps.v1.RollingUpdateStatefulSetStrategy": checks(partition=NOT_NEGATIVE),
    "apps.v1.StatefulSetOrdinals": checks(start=NOT_NEGATIVE),
    "apps.v1.StatefulSetPersistentVolumeClaimRetentionPolicy": checks(
        whenDeleted=_RETENTION, whenScaled=_RETENTION
    ),
    "apps.v1.StatefulSetStatus": _status(
        "readyReplicas currentReplicas updatedReplicas availableReplicas",
        "collisionCount",
        "status.readyReplicas",
    ),
    "apps.v1.ControllerRevision": checks("", present("data"), revision=NOT_NEGATIVE),
}
