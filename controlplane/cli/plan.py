"""`controlplane plan`, and the flags that it shares with `explain`."""

import gc
import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from controlplane.cli.options import FILE

if TYPE_CHECKING:
    from controlplane.plan.as_is import Snapshot

PROGRESS_EVERY_S = 5.0
GC_THRESHOLDS = (500_000, 10, 10)  # Nobody waits on a pause here, and a run leaves few cycles.


def dump_options(command: Callable[..., None]) -> Any:
    for option in (
        click.option(
            "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="The format."
        ),
        click.option(
            "--scheduler-config", type=FILE, help="A KubeSchedulerConfiguration.  [default: upstream's]"
        ),
        click.option("--context", metavar="NAME", help="Of --kubeconfig.  [default: its current one]"),
        click.option("--kubeconfig", type=FILE, help="List a running cluster, in place of --cluster."),
        click.option(
            "--cluster",
            "dumps",
            multiple=True,
            metavar="DUMP",
            help="A file or folder of what kubectl printed, or - for standard input. May be repeated.",
        ),
    ):
        command = option(command)
    return command


class Progress:
    """A line on standard error now and then, so a quick run prints none."""

    def __init__(self) -> None:
        self._began = self._shown = time.monotonic()

    def __call__(self, text: str) -> None:
        if (now := time.monotonic()) - self._shown >= PROGRESS_EVERY_S:
            self._shown = now
            click.echo(f"{now - self._began:.0f}s: {text}", err=True)


def _warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)


def load(
    dumps: tuple[str, ...], kubeconfig: Path | None, context: str | None, progress: Progress
) -> "Snapshot":
    from controlplane.cli import process
    from controlplane.objects import kinds
    from controlplane.objects.errors import InputError
    from controlplane.plan.as_is import Snapshot
    from controlplane.plan.dump import read_dump
    from controlplane.plan.files import Item, items_in

    if bool(dumps) == bool(kubeconfig):
        raise click.UsageError("Give either --cluster or --kubeconfig.")
    if context and not kubeconfig:
        raise click.UsageError("--context needs --kubeconfig.")
    process.set_up_simulation()
    items: Iterable[Item] = (item for name in dumps for item in items_in(name, progress, _warn))
    if kubeconfig:
        from controlplane.plan.live import listed_items

        items = listed_items(kubeconfig, context, progress)
    snapshot = Snapshot(read_dump(items, progress))
    if kinds.NODE in snapshot.absent and any(
        "nodeName" in p["spec"] for p in snapshot.objects[kinds.POD].values()
    ):
        raise InputError("--cluster: the dump has pods that are on nodes, but no Nodes; dump those too")
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)
    gc.enable()
    return snapshot


@click.command()
@dump_options
@click.option(
    "-f",
    "--filename",
    "manifests",
    multiple=True,
    metavar="MANIFEST",
    help="A file or folder of objects to apply, or - for standard input. May be repeated.",
)
@click.option("--without-nodes", metavar="SELECTOR", help="Lose the nodes that have these labels.")
@click.option("--config", type=FILE, help="The node groups that may grow.  [default: none]")
def plan(
    dumps: tuple[str, ...],
    kubeconfig: Path | None,
    context: str | None,
    scheduler_config: Path | None,
    output: str,
    manifests: tuple[str, ...],
    without_nodes: str | None,
    config: Path | None,
) -> None:
    """Show what a change would do to a cluster, from a dump of it.

    Exits 0 if every pod is placed, 1 if some stay pending, 2 for bad input and 3 if some are unknown.
    """
    if (dumps + manifests).count("-") > 1:
        raise click.UsageError("Standard input can be read only once.")
    gc.disable()  # Loading makes many objects and no cycles.
    from controlplane.config import Config
    from controlplane.config_file import load_config
    from controlplane.manifests.reading import read_manifests
    from controlplane.plan import outcome, text
    from controlplane.plan.simulation import Question
    from controlplane.scheduler.config import load_profiles

    question = Question(
        read_manifests(manifests),
        without_nodes,
        load_config(config) if config else Config(),
        load_profiles(scheduler_config) if scheduler_config else (),
    )
    progress = Progress()
    result = outcome.plan(load(dumps, kubeconfig, context, progress), question, progress)
    click.echo(json.dumps(result.to_json()) if output == "json" else text.plan_text(result))
    gc.freeze()  # The interpreter's last collection would walk the whole cluster.
    sys.exit(result.exit_code)
