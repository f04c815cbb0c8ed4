"""Long decisions as generators, which say what each step cost so that they can be paused."""

from collections.abc import Generator
from typing import TypeVar

import trio

T = TypeVar("T")
Work = Generator[int, None, T]

# Rough costs in microseconds. They are counted, never timed, so a run can be replayed.
GLANCE = 2
MOVE = 8  # of a pod in or out of a table
FILTER = 30
NODE = 60  # in or out of a table
TURN = 1000


async def finish(work: Work[T]) -> T:
    """Run it to its end, letting other tasks in about every millisecond."""
    spent = 0
    while True:
        try:
            spent += next(work)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if spent >= TURN:
            spent = 0
            await trio.lowlevel.checkpoint()
