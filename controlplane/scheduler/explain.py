"""Each node's verdict on a pod, with numbers. Nothing here runs unless somebody asks."""

from collections.abc import Iterator

import attrs
import numpy as np

from controlplane.objects.placement.views import Pod
from controlplane.scheduler.profile import Framework
from controlplane.scheduler.state.table import NodeTable


@attrs.frozen
class Objection:
    plugin: str
    reason: str
    detail: str


@attrs.frozen
class NodeVerdict:
    name: str
    rejections: list[Objection]  # every rule that fails, not only the first
    scores: dict[str, int]  # weighted, by plugin; empty unless the node passes


def explain(framework: Framework, pod: Pod, table: NodeTable) -> list[NodeVerdict]:
    """Verdicts in the order of the nodes' names. Any room that the pod itself holds is left out."""
    return list(verdicts(framework, pod, table.fork()))


def verdicts(framework: Framework, pod: Pod, table: NodeTable) -> Iterator[NodeVerdict]:
    """The same, one at a time, on a table that it may change and that nothing else does meanwhile."""
    table.unplace(pod.uid)
    table.unnominate(pod.uid)
    feasible, refusals = framework.filter(pod, table, thorough=True)
    scores = framework.score(pod, table, feasible) if feasible.any() else {}
    return (
        NodeVerdict(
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
