"""Each node's verdict on a pod, with numbers. Nothing here runs unless somebody asks."""

from collections.abc import Iterator

import attrs
import numpy as np

from controlplane.objects.placement.views import Pod
from controlplane.scheduler.profile import Pipeline
from controlplane.scheduler.state.table import Table


@attrs.frozen
class Objection:
    plugin: str
    reason: str
    detail: str


@attrs.frozen
class Verdict:
    name: str
    rejections: list[Objection]  # every rule that fails, not only the first
    scores: dict[str, int]  # weighted, by plugin; empty unless the node passes


def explain(pipeline: Pipeline, pod: Pod, table: Table) -> list[Verdict]:
    """Verdicts in the order of the nodes' names. Any room that the pod itself holds is left out."""
    return list(verdicts(pipeline, pod, table.fork()))


def verdicts(pipeline: Pipeline, pod: Pod, table: Table) -> Iterator[Verdict]:
    """The same, one at a time, on a table that it may change and that nothing else does meanwhile."""
    table.unplace(pod.uid)
    table.unnominate(pod.uid)
    feasible, refusals = pipeline.filter(pod, table, thorough=True)
    scores = pipeline.score(pod, table, feasible) if feasible.any() else {}
    return (
        Verdict(
            table.names[row],
            [
                Objection(name, refusal.reason, refusal.detail(row))
                for name, refusal in refusals
                if refusal.nodes is None or refusal.nodes[row]
            ],
            {name: int(vector[row]) for name, vector in scores.items() if feasible[row]},
        )
        for row in sorted(np.flatnonzero(table.present).tolist(), key=table.names.__getitem__)
    )
