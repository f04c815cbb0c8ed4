"""What metrics are measured with: counters and histograms for one thread, and a timer of the event loop."""

import contextlib
import itertools
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import trio
from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString


class Counter:
    """The library's takes a lock, and a pod is counted six times on its way to a node."""

    def __init__(
        self,
        name: str = "",
        meaning: str = "",
        labels: Sequence[str] = (),
        registry: CollectorRegistry | None = None,
    ) -> None:
        self.value = 0.0
        self._name, self._meaning, self._labels = name, meaning, labels
        self._series: dict[tuple[str, ...], Counter] = {} if labels else {(): self}
        if registry:
            registry.register(self)

    def inc(self, amount: float = 1) -> None:
        self.value += amount

    def labels(self, *values: str) -> "Counter":
        return self._series.setdefault(values, Counter())

    def collect(self) -> list[CounterMetricFamily]:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for values, series in self._series.items():
            family.add_metric(values, series.value)
        return [family]


class Histogram:
    """The library's takes locks and tries each bucket in turn. That is too dear for each turn of the loop."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        self.bounds = tuple(map(float, bounds))
        self.counts = [0] * (len(bounds) + 1)  # not cumulative
        self.sum = 0.0
        self._name, self._meaning = name, meaning

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value

    def buckets(self) -> list[tuple[str, float]]:
        edges = [*map(floatToGoString, self.bounds), "+Inf"]
        return list(zip(edges, itertools.accumulate(self.counts), strict=True))

    def collect(self) -> list[HistogramMetricFamily]:
        return [HistogramMetricFamily(self._name, self._meaning, self.buckets(), self.sum)]


class Histograms:
    """One for each value of a label that users choose. Values past `SERIES_MAX` are counted as `other`."""

    SERIES_MAX = 100

    def __init__(self, name: str, meaning: str, bounds: Sequence[float], label: str) -> None:
        self._name, self._meaning, self._bounds, self._label = name, meaning, bounds, label
        self._series = {"other": Histogram(name, meaning, bounds)}

    def observe(self, label: str, value: float) -> None:
        if label not in self._series and len(self._series) <= self.SERIES_MAX:
            self._series[label] = Histogram(self._name, self._meaning, self._bounds)
        self._series.get(label, self._series["other"]).observe(value)

    def collect(self) -> list[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=[self._label])
        for label, series in self._series.items():
            family.add_metric([label], series.buckets(), series.sum)
        return [family]


class TurnTimer(trio.abc.Instrument):
    """Times the event loop from each waking to its next look for I/O. It never wakes the loop itself."""

    def __init__(self, turns: Histogram) -> None:
        self._turns = turns
        self._woke_at = time.perf_counter()

    def after_io_wait(self, timeout: float) -> None:
        self._woke_at = time.perf_counter()

    def before_io_wait(self, timeout: float) -> None:
        self._turns.observe(time.perf_counter() - self._woke_at)


@contextlib.contextmanager
def instrumented(instrument: trio.abc.Instrument) -> Iterator[None]:
    trio.lowlevel.add_instrument(instrument)
    try:
        yield
    finally:
        with contextlib.suppress(KeyError):  # trio logs and removes one that raises.
            trio.lowlevel.remove_instrument(instrument)
