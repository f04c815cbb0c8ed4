"""One attempt to place one pod. It only reads; the core acts on its outcome."""

from collections.abc import Generator, Hashable
from random import Random

import attrs
import numpy as np

from controlplane.objects.placement.views import Pod
from controlplane.scheduler import preemption, topics
from controlplane.scheduler.diagnosis import Diagnosis, diagnose
from controlplane.scheduler.preemption import Candidate, DefaultPreemption
from controlplane.scheduler.profile import Pipeline, Refusals, plain_likeness
from controlplane.scheduler.state.table import Table


@attrs.frozen
class Failure:
    message: str
    reasons: frozenset[str]  # the message without its counts
    wakes_on: list[topics.Topic]
    plain: bool  # whether only plain filters stand in the way
    personal: bool  # whether it has victims, so that no other pod is like it
    candidate: Candidate | None = None
    keeps_nomination: bool = False

    def likeness(self, pipeline: Pipeline, pod: Pod, nominated: str) -> Hashable:
        """Equal for pods that must all fail, for as long as one of them fails like this."""
        if self.personal:
            return pod.uid
        return plain_likeness(pod, nominated) if self.plain else pipeline.likeness(pod, nominated)


def decide(
    pipeline: Pipeline, pod: Pod, table: Table, nominated: str, has_victims: bool, random: Random
) -> Generator[None, None, str | Failure | None]:
    """Returns a node, without having yielded, or else a Failure.

    The table may change at each yield. None says that it changed too much, so try again.
    """
    feasible, refusals = pipeline.filter(pod, table)
    row = table.rows.get(nominated)
    if row is not None and feasible[row]:
        return nominated
    if np.count_nonzero(feasible):
        best = pipeline.best(pod, table, feasible)
        return table.names[int(best[random.randrange(len(best))])]

    diagnosis = diagnose(pipeline, refusals, table.present)
    if nominated:
        wakes_on = [topics.NODES, *diagnosis.wakes_on, topics.on_node(nominated)]
    else:
        wakes_on = [diagnosis.need] if diagnosis.need else [topics.NODES, *diagnosis.wakes_on]
    reasons = frozenset(diagnosis.reasons or [diagnosis.message])  # To have no nodes is a reason too.
    failure = Failure(diagnosis.message, reasons, wakes_on, diagnosis.plain, has_victims)
    if _cut_short(pipeline, refusals) and diagnosis.nodes:
        return attrs.evolve(failure, message=f"{failure.message} not found")
    preemptor = next((pipeline.plugins[name] for name in pipeline.profile.post_filter), None)
    if not (diagnosis.nodes and isinstance(preemptor, DefaultPreemption)):
        return failure

    if not pod.spec.may_preempt:
        return _with_preemption(failure, pipeline, preemption.NEVER, keeps_nomination=True)
    if (
        row is not None
        and diagnosis.resolvable[row]
        and (has_victims or preemption.awaits_victims(pod, table, row))
    ):
        failure = attrs.evolve(failure, wakes_on=_until_victims_go(failure, nominated))
        return _with_preemption(failure, pipeline, preemption.WAITING, keeps_nomination=True)
    return (yield from _preempt(preemptor, pipeline, pod, table, diagnosis, failure, random))


def _cut_short(pipeline: Pipeline, refusals: Refusals) -> bool:
    """Whether the pod itself was refused before DynamicResources saw it.

    In 1.34 that plugin's PostFilter then fails with "not found", and preemption is never tried.
    """
    order = pipeline.profile.filter
    before = order[: order.index("DynamicResources")] if "DynamicResources" in order else ()
    return any(refusal.nodes is None and name in before for name, refusal in refusals)


def _preempt(
    preemptor: DefaultPreemption,
    pipeline: Pipeline,
    pod: Pod,
    table: Table,
    diagnosis: Diagnosis,
    failure: Failure,
    random: Random,
) -> Generator[None, None, Failure | None]:
    found = yield from preemptor.search(pipeline, pod, table, diagnosis, random)
    if isinstance(found, Diagnosis):
        failure = attrs.evolve(failure, wakes_on=failure.wakes_on + found.wakes_on, plain=found.plain)
        return _with_preemption(failure, pipeline, found.message, frozenset(found.reasons))
    # The search has yielded, so choose the victims again from the node as it is now.
    candidate = preemption.select_victims(pipeline, pod, table, found.node)
    if not isinstance(candidate, Candidate):
        return None
    wakes_on = _until_victims_go(failure, candidate.node)
    return attrs.evolve(failure, candidate=candidate, wakes_on=wakes_on, personal=True)


def _until_victims_go(failure: Failure, node: str) -> list[topics.Topic]:
    """As upstream, a preemptor does not stir when its victims begin to terminate, only when they go."""
    return [*(topic for topic in failure.wakes_on if not topics.is_ending(topic)), topics.on_node(node)]


def _with_preemption(
    failure: Failure,
    pipeline: Pipeline,
    text: str,
    reasons: frozenset[str] | None = None,
    keeps_nomination: bool = False,
) -> Failure:
    claims = "no new claims to deallocate, " if "DynamicResources" in pipeline.profile.filter else ""
    return attrs.evolve(
        failure,
        message=f"{failure.message} {claims}preemption: {text}",
        reasons=failure.reasons | (reasons or {text}),
        keeps_nomination=keeps_nomination,
    )
