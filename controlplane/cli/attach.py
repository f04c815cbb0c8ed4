"""`controlplane attach`."""

import gc
import ipaddress
from pathlib import Path

import click

from controlplane.cli.options import FILE, PORT, feature_gates_option

NAME = "controlplane"


@click.command()
@click.option("--kubeconfig", type=FILE, help="[default: $KUBECONFIG, ~/.kube/config, the pod's own account]")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.  [default: its current one]")
@click.option("--scheduler-name", metavar="NAME", default=NAME, help="Place pods with this schedulerName.")
@click.option("--config", type=FILE, help="Node groups and other settings.")
@click.option(
    "--metrics-port", type=PORT, metavar="N", default=7481, help="For /metrics and probes; 0 is any."
)
@click.option(
    "--metrics-address",
    type=ipaddress.ip_address,
    metavar="IP",
    default="127.0.0.1",
    help="Where that port is.",
)
@click.option(
    "--actors",
    metavar="NAME,...",
    default="scheduler,binder",
    help="Add kubelet or autoscaler to simulate the nodes annotated controlplane.local/simulated.",
)
@click.option(
    "--scheduler-config", type=FILE, help="A KubeSchedulerConfiguration. Replaces --scheduler-name."
)
@feature_gates_option
def attach(
    kubeconfig: Path | None,
    context: str | None,
    scheduler_name: str,
    config: Path | None,
    metrics_port: int,
    metrics_address: ipaddress.IPv4Address | ipaddress.IPv6Address,
    actors: str,
    scheduler_config: Path | None,
    feature_gates: tuple[str, ...],
) -> None:
    """Schedule pods in a real cluster. Run several, and one leads."""
    import trio

    from controlplane.apiserver.http.ports import listen, listener
    from controlplane.apiserver.server import serve_metrics
    from controlplane.attach.attachment import Attachment
    from controlplane.cli import flags, process
    from controlplane.objects.errors import InputError, quote
    from controlplane.scheduler.config import default_profiles, load_profiles
    from controlplane.store.remote.client import RemoteClient
    from controlplane.store.remote.kubeconfig import find_target

    gc.set_threshold(*process.GC_THRESHOLDS)  # It stays on: the start may wait for days on an API server.
    process.set_up_logging()
    settings, chosen = flags.config(config, feature_gates), flags.actors(actors)
    if "controllers" in chosen:
        raise InputError(
            '--actors: "controllers" would act on real workloads and nodes, so only serve runs it'
        )
    if not chosen:  # It would hold the scheduler's Lease, and do nothing with it.
        raise InputError(f"--actors: expected at least one, not {quote(actors)}")
    for key, value in (
        ("bindElsewhereEvery", settings.faults.bind_elsewhere_every),
        ("api", settings.faults.api),
    ):
        if value:
            raise InputError(f"{config}: faults.{key}: only serve has this fault")
    if not scheduler_name:
        raise InputError('--scheduler-name: expected a name, not ""')
    profiles = load_profiles(scheduler_config, NAME) if scheduler_config else default_profiles(scheduler_name)
    client = RemoteClient(find_target(kubeconfig, context))

    async def run(task_status: trio.TaskStatus[int]) -> None:
        attachment = Attachment(client, settings, chosen, profiles)
        with listen(metrics_port, "--metrics-port", str(metrics_address)) as port:
            number = port.getsockname()[1]
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve_metrics, listener(port), attachment.metrics, attachment)
                await attachment.check_permissions()
                await nursery.start(attachment.run)
                task_status.started(number)

    host = f"[{metrics_address}]" if metrics_address.version == 6 else metrics_address
    process.run_until_signalled(run, lambda port: click.echo(f"# Metrics: http://{host}:{port}/metrics"))
