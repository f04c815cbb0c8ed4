"""The columns that `kubectl get` shows for each kind: upstream's names, order and types."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from controlplane.apiserver.tables import cells, pod_summary, workload_cells
from controlplane.apiserver.tables.cells import NONE, UNKNOWN
from controlplane.objects import kinds
from controlplane.objects.kind import Kind
from controlplane.objects.meta import EMPTY, Json, dig
from controlplane.objects.placement.storage import class_of

UNSET = "<unset>"


@attrs.frozen
class Column:
    name: str
    cell: Callable[[Json, float], Any]  # given the object and the time
    type: str = "string"
    wide: bool = False  # shown only with `-o wide`
    more: Mapping[str, Any] = EMPTY  # of its definition

    @property
    def definition(self) -> Json:
        format_ = "name" if self.name == "Name" else ""
        head = {"name": self.name, "type": self.type, "format": format_}
        return head | {"description": "", "priority": int(self.wide), **self.more}


def at(name: str, path: str, otherwise: Any = "", **options: Any) -> Column:
    """A column that shows one field."""
    steps = path.split(".")
    return Column(name, lambda obj, now: dig(obj, *steps, default=otherwise), **options)


def by(name: str, cell: Callable[[Json], Any], **options: Any) -> Column:
    """A column that does not depend on the time."""
    return Column(name, lambda obj, now: cell(obj), **options)


def count(name: str, path: str) -> Column:
    return at(name, path, 0, type="integer")


def labels(name: str, path: str, **options: Any) -> Column:
    steps = path.split(".")
    return by(name, lambda obj: cells.labels_text(dig(obj, *steps, default=EMPTY)), **options)


def _node_info(name: str, field: str) -> Column:
    return by(name, lambda node: dig(node, "status", "nodeInfo", field) or UNKNOWN, wide=True)


NAME = at("Name", "metadata.name")
AGE = Column("Age", lambda obj, now: cells.since(obj["metadata"].get("creationTimestamp"), now))
CREATED_AT = at("Created At", "metadata.creationTimestamp", type="date")
VOLUME_CLASSES = (
    by("StorageClass", class_of),
    at("VolumeAttributesClass", "spec.volumeAttributesClassName", UNSET),
)
VOLUME_MODE = at("VolumeMode", "spec.volumeMode", UNSET, wide=True)
TEMPLATE = (
    by("Containers", lambda owner: workload_cells.template_containers(owner, "name"), wide=True),
    by("Images", lambda owner: workload_cells.template_containers(owner, "image"), wide=True),
)
SELECTOR = by("Selector", workload_cells.selector, wide=True)
REPLICAS = (
    count("Desired", "spec.replicas"),
    count("Current", "status.replicas"),
    count("Ready", "status.readyReplicas"),
)
READY = by("Ready", workload_cells.ready_replicas)

COLUMNS: Mapping[Kind, Sequence[Column]] = {
    kinds.NAMESPACE: (NAME, at("Status", "status.phase"), AGE),
    kinds.NODE: (
        NAME,
        by("Status", cells.node_status),
        by("Roles", cells.node_roles),
        AGE,
        at("Version", "status.nodeInfo.kubeletVersion"),
        by("Internal-IP", lambda node: cells.node_address(node, "InternalIP"), wide=True),
        by("External-IP", lambda node: cells.node_address(node, "ExternalIP"), wide=True),
        _node_info("OS-Image", "osImage"),
        _node_info("Kernel-Version", "kernelVersion"),
        _node_info("Container-Runtime", "containerRuntimeVersion"),
    ),
    kinds.POD: (
        NAME,
        by("Ready", pod_summary.ready),
        by("Status", pod_summary.status),
        Column("Restarts", pod_summary.restarts),
        AGE,
        at("IP", "status.podIP", NONE, wide=True),
        at("Node", "spec.nodeName", NONE, wide=True),
        at("Nominated Node", "status.nominatedNodeName", NONE, wide=True),
        by("Readiness Gates", pod_summary.readiness_gates, wide=True),
    ),
    kinds.EVENT: (
        Column("Last Seen", cells.event_last_seen),
        at("Type", "type"),
        at("Reason", "reason"),
        by("Object", cells.event_object),
        at("Subobject", "involvedObject.fieldPath", wide=True),
        by("Source", cells.event_source, wide=True),
        by("Message", lambda event: event.get("message", "").strip()),
        Column("First Seen", cells.event_first_seen, wide=True),
        by("Count", lambda event: dig(event, "series", "count", default=event.get("count", 1)), wide=True),
        attrs.evolve(NAME, wide=True),
    ),
    kinds.SERVICE: (
        NAME,
        at("Type", "spec.type"),
        at("Cluster-IP", "spec.clusterIP", NONE),
        by("External-IP", cells.external_ips),
        by("Port(s)", cells.service_ports),
        AGE,
        labels("Selector", "spec.selector", wide=True),
    ),
    kinds.PERSISTENT_VOLUME: (
        NAME,
        at("Capacity", "spec.capacity.storage", "0"),
        by("Access Modes", lambda volume: cells.access_modes(volume["spec"])),
        at("Reclaim Policy", "spec.persistentVolumeReclaimPolicy"),
        by("Status", cells.volume_status),
        by("Claim", cells.claim_of),
        *VOLUME_CLASSES,
        at("Reason", "status.reason"),
        AGE,
        VOLUME_MODE,
    ),
    kinds.PERSISTENT_VOLUME_CLAIM: (
        NAME,
        by("Status", cells.volume_status),
        at("Volume", "spec.volumeName"),
        by("Capacity", lambda claim: dig(cells.bound_status(claim), "capacity", "storage", default="")),
        by("Access Modes", lambda claim: cells.access_modes(cells.bound_status(claim))),
        *VOLUME_CLASSES,
        AGE,
        VOLUME_MODE,
    ),
    kinds.PRIORITY_CLASS: (
        NAME,
        count("Value", "value"),
        at("Global-Default", "globalDefault", False, type="boolean"),
        AGE,
        at("PreemptionPolicy", "preemptionPolicy"),
    ),
    kinds.LEASE: (NAME, at("Holder", "spec.holderIdentity"), AGE),
    kinds.STORAGE_CLASS: (
        by("Name", cells.storage_class_name),
        at("Provisioner", "provisioner"),
        at("ReclaimPolicy", "reclaimPolicy", "Delete"),
        at("VolumeBindingMode", "volumeBindingMode", "Immediate"),
        at("AllowVolumeExpansion", "allowVolumeExpansion", False),
        AGE,
    ),
    kinds.CSI_NODE: (
        NAME,
        by("Drivers", lambda node: len(dig(node, "spec", "drivers", default=())), type="integer"),
        AGE,
    ),
    kinds.POD_DISRUPTION_BUDGET: (
        NAME,
        by("Min Available", lambda budget: str(dig(budget, "spec", "minAvailable", default="N/A"))),
        by("Max Unavailable", lambda budget: str(dig(budget, "spec", "maxUnavailable", default="N/A"))),
        count("Allowed Disruptions", "status.disruptionsAllowed"),
        AGE,
    ),
    kinds.LIMIT_RANGE: (NAME, CREATED_AT),
    kinds.RUNTIME_CLASS: (NAME, at("Handler", "handler"), AGE),
    kinds.REPLICATION_CONTROLLER: (
        NAME,
        *REPLICAS,
        AGE,
        *TEMPLATE,
        labels("Selector", "spec.selector", wide=True),
    ),
    kinds.REPLICA_SET: (NAME, *REPLICAS, AGE, *TEMPLATE, SELECTOR),
    kinds.DEPLOYMENT: (
        NAME,
        READY,
        at("Up-to-date", "status.updatedReplicas", 0),
        at("Available", "status.availableReplicas", 0),
        AGE,
        *TEMPLATE,
        SELECTOR,
    ),
    kinds.DAEMON_SET: (
        NAME,
        count("Desired", "status.desiredNumberScheduled"),
        count("Current", "status.currentNumberScheduled"),
        count("Ready", "status.numberReady"),
        count("Up-to-date", "status.updatedNumberScheduled"),
        count("Available", "status.numberAvailable"),
        labels("Node Selector", "spec.template.spec.nodeSelector"),
        AGE,
        *TEMPLATE,
        SELECTOR,
    ),
    kinds.STATEFUL_SET: (NAME, READY, AGE, *TEMPLATE),
    kinds.CONTROLLER_REVISION: (
        NAME,
        by("Controller", workload_cells.revision_controller),
        at("Revision", "revision", 0),
        AGE,
    ),
    kinds.JOB: (
        NAME,
        by("Status", workload_cells.job_status),
        by("Completions", workload_cells.job_completions),
        Column("Duration", workload_cells.job_duration),
        AGE,
        *TEMPLATE,
        SELECTOR,
    ),
    kinds.CRON_JOB: (
        NAME,
        at("Schedule", "spec.schedule"),
        at("Timezone", "spec.timeZone", NONE),
        by("Suspend", lambda cron_job: str(dig(cron_job, "spec", "suspend", default=UNSET)), type="boolean"),
        by("Active", lambda cron_job: len(dig(cron_job, "status", "active", default=())), type="integer"),
        Column("Last Schedule", workload_cells.last_schedule),
        AGE,
        *TEMPLATE,
        SELECTOR,
    ),
}
