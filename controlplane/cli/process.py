"""What belongs to the whole process: logging, signals and the garbage collector."""

import gc
import logging
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
import trio

GC_THRESHOLDS = (2000, 1, 1)  # Collections are frequent, so that each has little that is new to walk.
GC_PAUSE_S = 0.005
SWITCH_S = 0.001  # The journal's thread waits this long for the GIL, a few times in each commit.
SIMULATION_GC_THRESHOLDS = (20_000, 1, 0)  # Only a full collection frees a restarted actor's cycles.


def set_up_logging() -> None:
    """Log to standard error: for a person on a terminal, and as JSON elsewhere. Tracebacks hold no locals."""
    render: list[structlog.typing.Processor]
    if sys.stderr.isatty():
        plain = structlog.dev.plain_traceback
        render = [structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=plain)]
    else:
        render = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def set_up_simulation() -> None:
    """For runs on the virtual clock. Their logs would tell of a cluster that does not exist."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    gc.freeze()
    gc.set_threshold(*SIMULATION_GC_THRESHOLDS)


def keep_collections_short() -> None:
    """A full collection walks every object, which at 150,000 pods would stop the daemon for seconds.

    So once one takes long, what survived it is never walked again. Stored objects hold no cycles, and
    are still freed by their reference counts.
    """
    began = 0.0

    def watch(phase: str, details: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.thread_time()
        elif details["generation"] == 2 and time.thread_time() - began > GC_PAUSE_S:
            gc.freeze()

    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)
    gc.callbacks.append(watch)
    gc.enable()


def run_until_signalled(service: Callable[..., Awaitable[None]], announce: Callable[[Any], None]) -> None:
    """Run a service until SIGTERM or SIGINT. `announce` gets the value that it starts with."""

    async def start(nursery: trio.Nursery) -> None:
        started = await nursery.start(service)
        keep_collections_short()
        sys.setswitchinterval(SWITCH_S)
        announce(started)

    async def run() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(start, nursery)
                received = signal.Signals(await anext(signals))
                structlog.get_logger().info("stopping", signal=received.name)
                nursery.cancel_scope.cancel()
            # Closing the receiver delivers any further signal again, and that would spoil the exit status.
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))

    trio.run(run)
    gc.freeze()  # The interpreter's last collection would walk the whole cluster.
