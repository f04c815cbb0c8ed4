"""Run seeds on every core."""

import contextlib
import inspect
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, NoReturn

import attrs

from controlplane.soak.options import Options
from controlplane.soak.run import Result, run

PROGRESS_S = 0.5
STUCK_S = 60  # of real time, in one call that lets no other task run
VARIED = ("seed", "duration_s", "nodes", "faults")


class Lost(Exception):
    """A run will have no result: its process has died, or is stuck."""

    def __init__(self, options: Options, why: str) -> None:
        super().__init__(why)
        self.options = options


@attrs.frozen
class Workers:
    """A worker is sent a run, and answers with the length of each storm, and then a result or an error."""

    _processes: dict[Connection, BaseProcess]

    def each(
        self, runs: Iterable[Options], progress: Callable[[float], None] = lambda _: None
    ) -> Iterator[Result]:
        """Results in the order asked for. While it waits, `progress` is told the cluster seconds run."""
        waiting, storm_s, turn = enumerate(runs), 0.0, 0
        busy: dict[Any, tuple[int, Options]] = {}
        done: dict[int, Result | Lost] = {}
        idle = list(self._processes)
        while True:
            for index, options in itertools.islice(waiting, len(idle)):
                busy[pipe := idle.pop()] = index, options
                with contextlib.suppress(ConnectionError):  # The next read reports the dead worker.
                    pipe.send({name: getattr(options, name) for name in VARIED})
            while outcome := done.pop(turn, None):
                if isinstance(outcome, Lost):
                    raise outcome
                yield outcome
                turn += 1
            if not busy:
                return
            ready = wait(busy, PROGRESS_S)
            for pipe in [each for each in self._processes if each in ready]:
                if isinstance(answer := self._receive(pipe), float):
                    storm_s += answer
                elif isinstance(answer, Result):
                    done[busy.pop(pipe)[0]] = answer
                    idle.append(pipe)
                else:
                    index, options = busy.pop(pipe)
                    done[index], waiting = Lost(options, str(answer)), enumerate(())
            progress(storm_s)

    def all(self, runs: Sequence[Options]) -> list[Result]:
        return list(self.each(runs))

    def _receive(self, pipe: Connection) -> object:
        try:
            return pipe.recv()
        except (EOFError, ConnectionError):
            (process := self._processes[pipe]).join()
            status = process.exitcode or 0
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            return f"its process {how}"


@contextlib.contextmanager
def workers(base: Options, most: int) -> Iterator[Workers]:
    """Runs may differ from `base` in `VARIED`. The rest crosses by fork, since plugins need not pickle.

    Leaving ends whatever still runs.
    """
    context = multiprocessing.get_context("fork")
    processes: dict[Connection, BaseProcess] = {}
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        for _ in range(min(most, cores)):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(base, theirs, os.getpid()), daemon=True)
            with theirs:
                process.start()
            processes[ours] = process
        yield Workers(processes)
    finally:
        for pipe, each in processes.items():
            each.kill()
            each.join()
            pipe.close()


def _work(base: Options, pipe: Connection, parent: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports, and then ends us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(2, 1)  # What a plugin prints must not spoil the JSON.
    sys.stdout = sys.stderr
    threading.Thread(target=_watch, args=(threading.get_ident(), pipe, parent), daemon=True).start()
    while True:
        pipe.send(run(attrs.evolve(base, **pipe.recv()), lambda seconds: pipe.send(float(seconds))))


def _watch(thread: int, pipe: Connection, parent: int) -> NoReturn:
    """It is a thread because a timer's signal would wake trio, and so change the order of tasks."""
    ages_s: dict[FrameType, int] = {}
    while os.getppid() == parent:
        time.sleep(1)
        top = sys._current_frames()[thread]
        ages_s = {frame: ages_s.get(frame, 0) + 1 for frame in _calls_in_task(top)}
        if max(ages_s.values(), default=0) > STUCK_S:
            stack = "".join(traceback.format_stack(top, limit=4)).rstrip()
            pipe.send(f"one call has blocked the cluster for {STUCK_S}s\n{stack}")
            break
    os._exit(1)


def _calls_in_task(top: FrameType) -> list[FrameType]:
    """The running frame, and the plain calls that lead to it from a coroutine. Outside a task, none."""
    calls: list[FrameType] = []
    for frame, _ in traceback.walk_stack(top):
        if frame.f_code.co_flags & inspect.CO_COROUTINE:
            return calls or [top]
        calls.append(frame)
    return []
