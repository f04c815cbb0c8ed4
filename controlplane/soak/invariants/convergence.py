"""What must hold once faults and clients have stopped, and the cluster has gone quiet."""

from collections.abc import Callable, Iterable, Sequence

from controlplane.objects.meta import dig, key_of
from controlplane.scheduler.actor import Scheduler
from controlplane.soak.faults.restarts import RestartingActor
from controlplane.soak.invariants.model import open_node
from controlplane.soak.invariants.scheduling import SchedulerWitness
from controlplane.soak.invariants.stored import StoredState
from controlplane.soak.trace import Trace
from controlplane.store.database import Database
from controlplane.store.informer import Informer

LIVENESS = ("settles", "fits-gets-bound", "bound-gets-run", "no-leftovers")
AUTOSCALER_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")


def check_views(database: Database, actors: Iterable[RestartingActor], trace: Trace) -> None:
    for actor in actors:
        for deliver, kind in actor.store.watches.items() if actor.store else ():
            informer, actual = getattr(deliver, "__self__", None), database.tables[kind.resource].objects
            if isinstance(informer, Informer) and informer.objects != actual:
                seen = informer.objects
                keys = sorted(key for key in {*actual, *seen} if actual.get(key) != seen.get(key))
                detail = f"the {actor.who}'s view of {kind.plural} is wrong about {keys}"
                trace.violate("settles", detail, *keys)


def check_running(stored: StoredState, uids: Iterable[str], trace: Trace) -> None:
    for pod in filter(None, map(stored.pods.get, uids)):
        if not (pod.live and pod.node):
            continue
        if pod.node not in stored.nodes:
            detail = f"{pod.key} is bound to {pod.node}, which has gone"
            trace.violate("bound-gets-run", detail, pod.key, pod.node)
        elif pod.terminating or dig(pod.raw, "status", "phase") != "Running":
            what = "stopped" if pod.terminating else "started"
            trace.violate("bound-gets-run", f"{pod.key} is bound to {pod.node}, and has not {what}", pod.key)


def check_pods(
    stored: StoredState,
    schedulers: Sequence[SchedulerWitness],
    agrees: Callable[[Scheduler, str, str], bool],
    trace: Trace,
) -> None:
    placed = {node: stored.bound_to(node) for node in stored.nodes}
    held = {node: stored.nominated_to(node) for node in stored.nodes}
    for scheduler in schedulers:
        scheduler.settled([*stored.nodes, *scheduler.actor.core.cache.table.rows])
        for uid, node in scheduler.assumptions.node.items():
            key = scheduler.view.pods[uid].key
            trace.violate("no-leftovers", f"{key} is still assumed on {node}", key)
        for pod in (stored.pods[uid] for uid in stored.pending):
            waits = any(other.terminating for other in stored.bound_to(pod.nominated))
            if waits or pod.raw["spec"]["schedulerName"] not in scheduler.actor.core.frameworks:
                continue
            if (node := open_node(pod, stored.nodes, placed, held)) and agrees(
                scheduler.actor, pod.uid, node
            ):
                trace.violate("fits-gets-bound", f"{pod.key} is pending, and fits on {node}", pod.key, node)
            if pod.nominated and stored.nominators.get(pod.uid) == scheduler.who:
                detail = f"{pod.key} is still nominated to {pod.nominated}, where nothing is leaving"
                trace.violate("no-leftovers", detail, pod.key, pod.nominated)


def check_nodes(stored: StoredState, trace: Trace) -> None:
    for node in stored.nodes.values():
        taints = dig(node, "spec", "taints", default=())
        marks = [each["key"] for each in taints if each["key"] in AUTOSCALER_TAINTS]
        if marks := marks + ["a cordon"] * (stored.cordoners.get(key_of(node)) == "autoscaler"):
            trace.violate("no-leftovers", f"{key_of(node)} is left with {' and '.join(marks)}", key_of(node))
