"""Find room for pending pods on the nodes that exist or are on their way."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence

import attrs

from controlplane.actors.set_aside import blaming
from controlplane.autoscaler import machines
from controlplane.autoscaler.sandbox import Sandbox
from controlplane.autoscaler.view import is_daemon, is_expendable, is_unschedulable
from controlplane.autoscaler.work import FILTER, GLANCE, MOVE, Work
from controlplane.objects.placement.views import Pod

Batch = deque[Pod]  # pods that the filters cannot tell apart


@attrs.define
class Seating:
    seats: dict[str, str] = attrs.Factory(dict)  # the node that each pod is counted on, by UID
    homeless: list[Batch] = attrs.Factory(list)


def is_social(pod: Pod) -> bool:
    """Whether placing other pods can make room for this one."""
    spec = pod.spec
    return any(each.hard for each in spec.spreads) or any(
        term.attracts and not term.weight for term in spec.pod_terms
    )


def stale_hints(
    sandbox: Sandbox, unbound: Sequence[Pod], upcoming: Mapping[str, object], leaving: set[str]
) -> Work[dict[str, str]]:
    """The nominations to withdraw, by UID. Call it before any node is imagined.

    Ours are known by the node's name, so a scheduler's nomination to one of our nodes looks the same.
    That is harmless: we withdraw only what the scheduler could not honour, even by preempting.
    """
    table, stale, arrived = sandbox.table, {}, []
    for pod in unbound:
        yield GLANCE
        if pod.nominated and pod.nominated not in upcoming:
            if sandbox.node(pod.nominated):
                table.nominate(pod, pod.nominated)
                arrived.append(pod)
                yield MOVE
            elif machines.is_our_name(pod.nominated):
                stale[pod.uid] = pod.nominated
    for pod in reversed(arrived):  # Of pods that are in each other's way, the newer gives up.
        if machines.is_our_name(pod.nominated) and pod.nominated not in leaving and is_unschedulable(pod):
            table.unnominate(pod.uid)
            if (yield from _could_run(sandbox, pod)) or not sandbox.judges(pod):
                table.nominate(pod, pod.nominated)
            else:
                stale[pod.uid] = pod.nominated
    for pod in arrived:
        table.unnominate(pod.uid)
        yield MOVE
    return stale


def _could_run(sandbox: Sandbox, pod: Pod) -> Work[bool]:
    yield FILTER + 2 * MOVE
    if sandbox.find(pod, pod.nominated):
        return True
    pipeline = sandbox.pipelines.get(pod.spec.scheduler_name)
    if not (pipeline and pipeline.profile.post_filter and pod.spec.may_preempt):
        return False
    victims = [other for other in sandbox.pods_on(pod.nominated) if other.spec.priority < pod.spec.priority]
    for victim in victims:
        sandbox.table.unplace(victim.uid)
    fits = bool(victims and sandbox.find(pod, pod.nominated))
    for victim in victims:
        sandbox.table.place(victim, pod.nominated)
    yield FILTER + 2 * MOVE * len(victims)
    return fits


def seat_pending(
    sandbox: Sandbox, unbound: Sequence[Pod], stale: Mapping[str, str], earlier: Mapping[str, str]
) -> Work[Seating]:
    """Charge each pod that waits to a node, if one has room. No pod is paid for twice.

    A pod keeps its `earlier` seat where it can: packed in another order, the same pods might need more.
    """
    seating = Seating()
    returning: list[Pod] = []
    rest: list[Pod] = []
    for pod in unbound:
        yield GLANCE
        if pod.nominated and pod.uid not in stale and sandbox.node(pod.nominated):
            sandbox.table.place(pod, pod.nominated)
            seating.seats[pod.uid] = pod.nominated
            yield MOVE
        elif is_unschedulable(pod) and sandbox.judges(pod) and not (is_daemon(pod) or is_expendable(pod)):
            if (seat := earlier.get(pod.uid, "")) in sandbox.imagined:
                sandbox.table.place(pod, seat)
                seating.seats[pod.uid] = seat
                yield MOVE
            else:
                (returning if sandbox.node(seat) else rest).append(pod)
    for pod in returning:
        if seat := sandbox.seat(pod, earlier[pod.uid]):
            seating.seats[pod.uid] = seat
        else:
            rest.append(pod)
        yield FILTER + MOVE
    batches = sweep = sorted((yield from _batches(sandbox, rest)), key=_urgency)
    while sweep:
        seated = len(seating.seats)
        for batch in sweep:
            while batch and (seat := sandbox.seat(batch[0])):
                seating.seats[batch.popleft().uid] = seat
                yield FILTER + MOVE
            yield FILTER
        sweep = [each for each in sweep if each and is_social(each[0]) and len(seating.seats) > seated]
    seating.homeless = [batch for batch in batches if batch]
    return seating


def _batches(sandbox: Sandbox, pods: Iterable[Pod]) -> Work[list[Batch]]:
    batches: dict[Hashable, Batch] = {}
    for pod in pods:
        with blaming(pod.raw):
            batches.setdefault(sandbox.pipelines[pod.spec.scheduler_name].likeness(pod), deque()).append(pod)
        yield GLANCE
    return list(batches.values())


def _urgency(batch: Batch) -> tuple[int, int, int]:
    spec = batch[0].spec
    return -spec.priority, -spec.requests.get("cpu", 0), -spec.requests.get("memory", 0)
