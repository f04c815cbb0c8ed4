"""The workload kinds' rows in the tables of defaults."""

from collections.abc import Callable, Mapping
from typing import Any

from controlplane.objects.meta import EMPTY, Json, dig, replace, replace_in

INT32_MAX = 2**31 - 1
_HISTORY = {"revisionHistoryLimit": 10}

DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "ReplicationControllerSpec": {"replicas": 1},
    "apps.v1.ReplicaSetSpec": {"replicas": 1},
    "apps.v1.DeploymentSpec": {"replicas": 1, "progressDeadlineSeconds": 600, **_HISTORY},
    "apps.v1.DaemonSetSpec": _HISTORY,
    "apps.v1.StatefulSetSpec": {"replicas": 1, "podManagementPolicy": "OrderedReady", **_HISTORY},
    "apps.v1.RollingUpdateStatefulSetStrategy": {"partition": 0},
    "apps.v1.StatefulSetPersistentVolumeClaimRetentionPolicy": {
        "whenDeleted": "Retain",
        "whenScaled": "Retain",
    },
    "batch.v1.CronJobSpec": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
    "batch.v1.PodFailurePolicyOnPodConditionsPattern": {"status": "True"},
}


def _rolling(**limits: int | str) -> Callable[[Json], None]:
    def fill(strategy: Json) -> None:
        if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
            strategy["rollingUpdate"] = limits | strategy.get("rollingUpdate", {})

    return fill


def _stateful_strategy(strategy: Json) -> None:
    if "type" not in strategy:
        strategy["type"] = "RollingUpdate"
        strategy.setdefault("rollingUpdate", {"partition": 0})
    if "rollingUpdate" in strategy:  # `maxUnavailable` is behind a gate that is off.
        strategy["rollingUpdate"] = replace(strategy["rollingUpdate"], maxUnavailable=None)


def _stateful_set(spec: Json) -> None:
    spec.setdefault("persistentVolumeClaimRetentionPolicy", {"whenDeleted": "Retain", "whenScaled": "Retain"})
    if claims := spec.get("volumeClaimTemplates"):
        head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        spec["volumeClaimTemplates"] = [claim | head for claim in claims]


def _labels_of_template(obj: Json) -> None:
    if "labels" not in obj["metadata"] and (labels := dig(obj, "spec", "template", "metadata", "labels")):
        obj |= replace_in(obj, "metadata", labels=labels)


def _replication_controller(spec: Json) -> None:
    if labels := spec.get("template", EMPTY).get("metadata", EMPTY).get("labels"):
        spec.setdefault("selector", labels)


def _job(spec: Json) -> None:
    if "parallelism" not in spec:
        spec.setdefault("completions", 1)
        spec["parallelism"] = 1
    spec.setdefault("backoffLimit", INT32_MAX if "backoffLimitPerIndex" in spec else 6)
    spec.setdefault("completionMode", "NonIndexed")
    spec.setdefault("suspend", False)
    spec.setdefault("manualSelector", False)
    spec.setdefault("podReplacementPolicy", "Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed")


FILLS: Mapping[str, Callable[[Json], None]] = {
    "ReplicationController": _labels_of_template,
    "ReplicationControllerSpec": _replication_controller,
    "apps.v1.DeploymentStrategy": _rolling(maxUnavailable="25%", maxSurge="25%"),
    "apps.v1.DaemonSetUpdateStrategy": _rolling(maxUnavailable=1, maxSurge=0),
    "apps.v1.StatefulSetUpdateStrategy": _stateful_strategy,
    "apps.v1.StatefulSetSpec": _stateful_set,
    "batch.v1.Job": _labels_of_template,
    "batch.v1.Job/batch.v1.JobSpec": _job,
}
