"""What makes a run on the virtual clock repeat. This is the one place that touches trio's private names."""

import contextlib
from collections.abc import Iterator
from random import Random
from unittest import mock

from trio._core import _run

EPOCH = 1_767_225_600  # 2026-01-01T00:00:00Z


@contextlib.contextmanager
def seeded_task_order(seed: int) -> Iterator[None]:
    """Affects every trio run in the process, for as long as it lasts."""
    with mock.patch.multiple(_run, _r=Random(seed), _ALLOW_DETERMINISTIC_SCHEDULING=True):
        yield
