"""Every controller, by the name that its events carry."""

from collections.abc import Callable, Mapping

from controlplane.controllers.accounts import DefaultAccounts
from controlplane.controllers.claims import ClaimProtection, EphemeralClaims
from controlplane.controllers.cronjobs import CronJobs
from controlplane.controllers.daemonsets import DaemonSets
from controlplane.controllers.deployments import Deployments
from controlplane.controllers.disruption import Disruption
from controlplane.controllers.frame import Controller, Frame
from controlplane.controllers.garbage import GarbageCollector
from controlplane.controllers.job_cleanup import FinishedJobs, JobFinalizers
from controlplane.controllers.jobs import Jobs
from controlplane.controllers.namespaces import NamespaceDeletion
from controlplane.controllers.node_health import NodeHealth
from controlplane.controllers.node_taints import NodeTaints
from controlplane.controllers.node_zones import NodeZones
from controlplane.controllers.pod_gc import PodGc
from controlplane.controllers.provisioner import DefaultClass
from controlplane.controllers.replicasets import ReplicaSets, replication_controllers
from controlplane.controllers.statefulsets import StatefulSets
from controlplane.controllers.taint_eviction import TaintEviction
from controlplane.controllers.volumes import Volumes

CONTROLLERS: Mapping[str, Callable[[Frame], Controller]] = {
    "replicaset-controller": ReplicaSets,
    "replication-controller": replication_controllers,
    "deployment-controller": Deployments,
    "daemonset-controller": DaemonSets,
    "statefulset-controller": StatefulSets,
    "job-controller": Jobs,
    "job-finalizers": JobFinalizers,
    "ttl-after-finished-controller": FinishedJobs,
    "cronjob-controller": CronJobs,
    "persistentvolume-controller": Volumes,
    "pvc-protection-controller": ClaimProtection,
    "ephemeral_volume": EphemeralClaims,
    "default-storage-class": DefaultClass,
    "garbage-collector-controller": GarbageCollector,
    "namespace-controller": NamespaceDeletion,
    "serviceaccount-controller": DefaultAccounts,
    "disruption-controller": Disruption,
    "pod-garbage-collector-controller": PodGc,
    "node-controller": NodeHealth,
    "node-taints": NodeTaints,
    "node-zones": NodeZones,
    "taint-eviction-controller": TaintEviction,
}
