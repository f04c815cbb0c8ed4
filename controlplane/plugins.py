"""The public names for writing a scheduler plugin."""

from controlplane.objects.views import Pod
from controlplane.scheduler.plugin import NodeInfo, Permits, Plugin, Rejection, Wait

__all__ = ["NodeInfo", "Permits", "Plugin", "Pod", "Rejection", "Wait"]
