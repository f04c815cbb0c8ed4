"""Choose among the groups that would help."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from random import Random

from controlplane.autoscaler.estimator import Option
from controlplane.objects.placement.resources import parse_resources


def _waste(option: Option) -> Fraction:
    """The unused share of the new nodes' cpu, plus that of their memory."""
    capacity, waste = parse_resources(option.group.capacity), Fraction()
    for name in ("cpu", "memory"):
        used = sum(pod.spec.requests.get(name, 0) for pods in option.nodes.values() for pod in pods)
        waste += 1 - Fraction(used, max(capacity[name] * len(option.nodes), 1))
    return waste


COSTS: Mapping[str, Callable[[Option], Fraction | int]] = {
    "least-waste": _waste,
    "most-pods": lambda option: -sum(map(len, option.nodes.values())) - len(option.elsewhere),
    "least-nodes": lambda option: len(option.nodes),
    "priority": lambda option: -option.group.priority,
    "random": lambda option: 0,
}


def choose(options: Sequence[Option], expanders: Sequence[str], random: Random) -> Option:
    """Each expander breaks the ties of the one before it, and chance breaks the last."""
    if len(options) == 1:
        return options[0]
    costs = [[COSTS[name](option) for name in expanders] for option in options]
    lowest = min(costs)
    return random.choice([option for option, cost in zip(options, costs, strict=True) if cost == lowest])
