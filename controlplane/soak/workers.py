"""Run seeds on every core."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.pool import Pool
from multiprocessing.sharedctypes import Synchronized
from typing import Any

import attrs

from controlplane.soak.options import Options
from controlplane.soak.run import Result, run

PROGRESS_S = 0.5
VARIED = ("seed", "duration_s", "nodes", "faults")

_inherited: tuple[Options, "Synchronized[float]"]  # set in each worker, and only there


@attrs.frozen
class Workers:
    _pool: Pool
    _stormed_s: "Synchronized[float]"

    def each(
        self, runs: Iterable[Options], progress: Callable[[float], None] = lambda _: None
    ) -> Iterator[Result]:
        """Results in the order asked for. While it waits, `progress` is told the cluster seconds run."""
        results = self._pool.imap(_run, ({name: getattr(each, name) for name in VARIED} for each in runs))
        while True:
            try:
                yield results.next(PROGRESS_S)
            except multiprocessing.TimeoutError:
                progress(self._stormed_s.value)
            except StopIteration:
                return

    def all(self, runs: Sequence[Options]) -> list[Result]:
        return list(self.each(runs))


@contextlib.contextmanager
def workers(base: Options, most: int) -> Iterator[Workers]:
    """Runs may differ from `base` in `VARIED`. The rest crosses by fork, since plugins need not pickle.

    Leaving ends whatever still runs.
    """
    context = multiprocessing.get_context("fork")
    stormed_s = context.Value("d", 0.0)
    with context.Pool(min(most, os.cpu_count() or 1), _inherit, (base, stormed_s)) as pool:
        yield Workers(pool, stormed_s)


def _inherit(base: Options, stormed_s: "Synchronized[float]") -> None:
    global _inherited
    _inherited = base, stormed_s
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports, and then ends us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _run(varied: dict[str, Any]) -> Result:
    base, stormed_s = _inherited

    def count(seconds: float) -> None:
        with stormed_s.get_lock():
            stormed_s.value += seconds

    return run(attrs.evolve(base, **varied), count)
