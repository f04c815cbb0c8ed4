"""The public names for writing a scheduler plugin."""

from controlplane.scheduler.infos import NodeInfo, Pod
from controlplane.scheduler.plugin import Permits, Plugin, Rejection, Wait

__all__ = ["NodeInfo", "Permits", "Plugin", "Pod", "Rejection", "Wait"]
