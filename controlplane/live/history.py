"""The recent course of the three headline metrics, for people with no Prometheus."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import attrs
import trio

from controlplane.meters import Counter
from controlplane.metrics import Metrics
from controlplane.objects.meta import Json

STEP_S = 5
STEPS_MAX = 120


@attrs.frozen
class Sample:
    bindings: Sequence[int]  # by bucket of latency
    fixes: int
    cleared: int


class History(trio.abc.Instrument):
    """It keeps no timer. Metrics stand still while the loop sleeps, so it catches up when the loop wakes."""

    def __init__(self, metrics: Metrics, now: Callable[[], float] = time.time) -> None:
        self._metrics = metrics
        self._now = now
        self._step = int(now() // STEP_S)
        self._samples = deque([self._sample()], STEPS_MAX)  # at the start of each step, up to `_step`

    def after_io_wait(self, timeout: float) -> None:
        if (step := int(self._now() // STEP_S)) != self._step:
            self._samples.extend([self._sample()] * min(step - self._step, STEPS_MAX))
            self._step = step

    def charts(self) -> Json:
        """One value a step, the last for the step under way. Steps before the daemon's start are left out."""
        samples = [*self._samples, self._sample()]
        steps, first, last = list(itertools.pairwise(samples)), samples[0], samples[-1]
        return {
            "start": (self._step - len(steps) + 1) * STEP_S,
            "step": STEP_S,
            "span": STEP_S * STEPS_MAX,
            "median": [self._latency(0.5, *step) for step in steps],
            "p99": [self._latency(0.99, *step) for step in steps],
            "fixes": [after.fixes - before.fixes for before, after in steps],
            "cleared": [after.cleared - before.cleared for before, after in steps],
            "overall": {"median": self._latency(0.5, first, last), "p99": self._latency(0.99, first, last)},
            "lastMinuteP99": self._latency(0.99, samples[-60 // STEP_S - 1 :][0], last),
            "totals": {"bindings": sum(last.bindings), "fixes": last.fixes, "cleared": last.cleared},
        }

    def _sample(self) -> Sample:
        metrics = self._metrics
        counts = tuple(metrics.binding_latency_seconds.counts)
        return Sample(counts, _total(metrics.cache_fixes), _total(metrics.nominations_cleared))

    def _latency(self, share: float, before: Sample, after: Sample) -> float | None:
        counts = [new - old for old, new in zip(before.bindings, after.bindings, strict=True)]
        return quantile(share, self._metrics.binding_latency_seconds.bounds, counts)


def quantile(share: float, bounds: Sequence[float], counts: Sequence[int]) -> float | None:
    """As Prometheus estimates it: evenly spread within a bucket, and never past the last bound."""
    if not (rank := share * sum(counts)):
        return None
    for low, high, count in zip((0, *bounds), bounds, counts, strict=False):
        if rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return bounds[-1]


def _total(counters: Mapping[str, Counter]) -> int:
    return sum(int(each.value) for each in counters.values())
