"""The course of one run, in a bounded number of steps. Recording it does not change the run."""

import itertools
from collections import Counter

import attrs
import trio

from controlplane.meters import Histogram
from controlplane.metrics import Metrics
from controlplane.objects.meta import Json
from controlplane.soak.faults.chaos import FAULTS, Chaos
from controlplane.soak.invariants.model import PodsAndNodes

STEPS_MAX = 300  # Past this, steps become twice as long.
FIRST_STEP_S = 0.25


@attrs.define
class Step:
    index: int  # its start, in steps of the cluster's clock
    stormy: bool
    pending: int  # the most at once
    nodes: int  # likewise
    bindings: int = 0
    binding_total_s: float = 0
    binding_max_s: float = 0
    faults: Counter[str] = attrs.Factory(Counter)


class Timeline:
    """A calm is long and little happens in it, so it gets a step only where a charted value changes."""

    def __init__(self, stored: PodsAndNodes, chaos: Chaos) -> None:
        self._stored = stored
        self._chaos = chaos
        self._step_s = FIRST_STEP_S
        self._steps = [Step(0, False, 0, 0)]
        self._fired = Counter[str]()
        self._seen = (False, 0, 0, 0)  # stormy, pending, nodes, and faults so far

    def tap(self, metrics: Metrics) -> None:
        """The histogram's buckets would turn the virtual clock's usual latency, zero, into 50 µs."""
        metrics.binding_latency_seconds = _Tap(self)

    def sample(self) -> None:
        """Call it at each turn of the loop."""
        stored, chaos = self._stored, self._chaos
        seen = chaos.in_storm, len(stored.pending), len(stored.nodes), chaos.fired.total()
        if seen == self._seen:
            return
        step = self._now()
        step.stormy |= chaos.in_storm
        step.pending, step.nodes = max(step.pending, seen[1]), max(step.nodes, seen[2])
        if seen[3] != self._seen[3]:
            step.faults += chaos.fired - self._fired
            self._fired = chaos.fired.copy()
        self._seen = seen

    def bound(self, latency_s: float) -> None:
        step = self._now()
        step.bindings += 1
        step.binding_total_s += latency_s
        step.binding_max_s = max(step.binding_max_s, latency_s)

    def finish(self) -> Json:
        """Columns, with a value for each step. The last step holds the end of the run."""
        self.sample()
        self._now()
        steps = self._steps
        return {
            "step": self._step_s,
            "times": [step.index * self._step_s for step in steps],
            "stormy": [int(step.stormy) for step in steps],
            "pending": [step.pending for step in steps],
            "nodes": [step.nodes for step in steps],
            "bindings": [step.bindings for step in steps],
            "mean": [round(s.binding_total_s / s.bindings, 4) if s.bindings else None for s in steps],
            "slowest": [round(step.binding_max_s, 4) if step.bindings else None for step in steps],
            "faults": {
                name: [step.faults[name] for step in steps] for name in FAULTS if name in self._chaos.rates
            },
        }

    def _now(self) -> Step:
        stormy, pending, nodes, _ = self._seen
        while (last := self._steps[-1].index) < (index := int(trio.current_time() / self._step_s)):
            if len(self._steps) < STEPS_MAX:
                self._steps.append(Step(last + 1 if stormy else index, stormy, pending, nodes))
            else:
                self._step_s *= 2
                pairs = itertools.groupby(self._steps, lambda step: step.index // 2)
                self._steps = [_merged(index, list(pair)) for index, pair in pairs]
        return self._steps[-1]


def _merged(index: int, steps: list[Step]) -> Step:
    return Step(
        index,
        any(step.stormy for step in steps),
        max(step.pending for step in steps),
        max(step.nodes for step in steps),
        sum(step.bindings for step in steps),
        sum(step.binding_total_s for step in steps),
        max(step.binding_max_s for step in steps),
        sum((step.faults for step in steps), Counter[str]()),
    )


class _Tap(Histogram):
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def observe(self, value: float) -> None:
        self._timeline.bound(value)
