"""A score plugin: prefer the nodes that cost least."""

from controlplane.plugins import NodeInfo, Plugin, Pod


class Cheapest(Plugin):
    """Reads a price from a node's label. A node at or over the ceiling, or with no price, scores 0."""

    def __init__(self, label: str = "example.com/price", ceiling: float = 1.0) -> None:
        if not ceiling > 0:
            raise ValueError(f"the ceiling must be above 0, not {ceiling!r}")
        self.label = label
        self.ceiling = ceiling

    def score(self, pod: Pod, node: NodeInfo) -> float:
        price = float(node.labels.get(self.label, self.ceiling))
        return 100 * max(1 - price / self.ceiling, 0)
