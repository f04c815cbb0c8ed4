"""The command line."""

import http.client
import signal
from pathlib import Path

import click
import pytest

from benchmarks import Failure, machine
from benchmarks.report import JsonLines, Table
from benchmarks.rows import ROWS, Run
from controlplane.objects.errors import UserError

# The tests' helpers, which start Kubernetes, fail by assertion.
_FAILURES = (Failure, UserError, AssertionError, OSError, http.client.HTTPException)


@click.command(
    context_settings={"help_option_names": ["-h", "--help"]},
    help=f"Measure controlplane beside real Kubernetes. With no ROW, all of them: {', '.join(ROWS)}.",
)
@click.argument("names", metavar="[ROW]...", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--ours-only", is_flag=True, help="Leave out Kubernetes's side of each row.")
@click.option(
    "--scale", type=float, default=1, metavar="SHARE", help="Of each size, such as 0.1 for a quick look."
)
@click.option(
    "-o", "--output", type=click.Choice(["table", "json"]), default="table", help="JSON is a line a figure."
)
@click.option(
    "--pid-file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Holds the id of controlplane's process while it runs, for a profiler.",
)
def main(names: tuple[str, ...], ours_only: bool, scale: float, output: str, pid_file: Path | None) -> None:
    if not 0 < scale <= 1:
        raise click.BadParameter(f"expected more than 0 and at most 1, not {scale:g}", param_hint="--scale")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    names = names or tuple(ROWS)
    try:
        facts = machine.describe(with_kubernetes=not ours_only or "attach" in names)
    except pytest.skip.Exception as missing:
        raise click.ClickException(str(missing)) from None
    report, failed = JsonLines() if output == "json" else Table(), []
    click.echo(report.head(facts, scale))
    for name in names:
        try:
            for figure in ROWS[name](Run(scale, ours_only, pid_file)):
                click.echo(report.line(name, figure))
        except _FAILURES as error:
            click.echo(f"{name}: {error}", err=True)
            failed.append(name)
    if failed:
        raise click.ClickException(f"could not measure {', '.join(failed)}")


if __name__ == "__main__":
    main(prog_name="tools/bench")
