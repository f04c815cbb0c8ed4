"""What must hold once faults and clients have stopped, and the cluster has gone quiet."""

from collections.abc import Callable, Iterable, Sequence

from controlplane.objects.meta import dig, key_of
from controlplane.scheduler.actor import Scheduler
from controlplane.soak.faults.lives import Lives
from controlplane.soak.invariants.model import open_node
from controlplane.soak.invariants.scheduling import SchedulerWitness
from controlplane.soak.invariants.stored import Truth
from controlplane.soak.trace import Trace
from controlplane.store.database import Database
from controlplane.store.informer import Informer

LIVENESS = ("settles", "fits-gets-bound", "bound-gets-run", "no-leftovers")
AUTOSCALER_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")


def check_views(database: Database, lives: Iterable[Lives], trace: Trace) -> None:
    for life in lives:
        for deliver, kind in life.store.watches.items() if life.store else ():
            informer, stored = getattr(deliver, "__self__", None), database.tables[kind.resource].objects
            if isinstance(informer, Informer) and informer.objects != stored:
                keys = sorted(
                    key
                    for key in {*stored, *informer.objects}
                    if stored.get(key) != informer.objects.get(key)
                )
                trace.violate(
                    "settles", f"the {life.who}'s view of {kind.plural} is wrong about {keys}", *keys
                )


def check_running(truth: Truth, uids: Iterable[str], trace: Trace) -> None:
    for pod in filter(None, map(truth.pods.get, uids)):
        if not (pod.live and pod.node):
            continue
        if pod.node not in truth.nodes:
            detail = f"{pod.key} is bound to {pod.node}, which has gone"
            trace.violate("bound-gets-run", detail, pod.key, pod.node)
        elif pod.terminating or dig(pod.raw, "status", "phase") != "Running":
            what = "stopped" if pod.terminating else "started"
            trace.violate("bound-gets-run", f"{pod.key} is bound to {pod.node}, and has not {what}", pod.key)


def check_pods(
    truth: Truth,
    schedulers: Sequence[SchedulerWitness],
    agrees: Callable[[Scheduler, str, str], bool],
    trace: Trace,
) -> None:
    placed = {node: truth.bound_to(node) for node in truth.nodes}
    held = {node: truth.nominated_to(node) for node in truth.nodes}
    for scheduler in schedulers:
        scheduler.settled([*truth.nodes, *scheduler.actor.core.cache.table.rows])
        for uid, node in scheduler.assumptions.node.items():
            key = scheduler.view.pods[uid].key
            trace.violate("no-leftovers", f"{key} is still assumed on {node}", key)
        for pod in (truth.pods[uid] for uid in truth.pending):
            waits = any(other.terminating for other in truth.bound_to(pod.nominated))
            if waits or pod.raw["spec"]["schedulerName"] not in scheduler.actor.core.pipelines:
                continue
            if (node := open_node(pod, truth.nodes, placed, held)) and agrees(scheduler.actor, pod.uid, node):
                trace.violate("fits-gets-bound", f"{pod.key} is pending, and fits on {node}", pod.key, node)
            if pod.nominated and truth.nominators.get(pod.uid) == scheduler.who:
                detail = f"{pod.key} is still nominated to {pod.nominated}, where nothing is leaving"
                trace.violate("no-leftovers", detail, pod.key, pod.nominated)


def check_nodes(truth: Truth, trace: Trace) -> None:
    for node in truth.nodes.values():
        marks = [
            each["key"]
            for each in dig(node, "spec", "taints", default=())
            if each["key"] in AUTOSCALER_TAINTS
        ]
        if marks := marks + ["a cordon"] * (truth.cordoners.get(key_of(node)) == "autoscaler"):
            trace.violate("no-leftovers", f"{key_of(node)} is left with {' and '.join(marks)}", key_of(node))
