"""The cluster of the fixture `served_cluster`."""

from pathlib import Path

import attrs

from controlplane.testing.process import DaemonProcess
from controlplane.testing.setup import Inline, Setup


@attrs.frozen
class ServedCluster:
    """A cluster that any client can reach."""

    kubeconfig: Path
    metrics_url: str


def start(daemon: DaemonProcess, setup: Setup) -> ServedCluster:
    def file(source: Path | Inline) -> Path:
        if isinstance(source, Path):
            return source
        (daemon.folder / source.name).write_bytes(source.data)
        return daemon.folder / source.name

    flags = [f"--filename={file(each)}" for each in setup.manifests]
    if setup.config:
        flags.append(f"--config={file(setup.config)}")
    if setup.scheduler_config:
        flags.append(f"--scheduler-config={setup.scheduler_config}")
    if setup.actors is not None:
        flags.append(f"--actors={','.join(setup.actors)}")
    daemon.start(*flags)
    return ServedCluster(daemon.kubeconfig, f"http://127.0.0.1:{daemon.metrics_port}/metrics")
