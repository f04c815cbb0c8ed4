"""A permit plugin: bind all the pods of a gang, or none."""

from controlplane.plugins import Permits, Plugin, Pod, Wait

NAME = "example.com/gang"
SIZE = "example.com/gang-size"


class Gang(Plugin):
    """Each member keeps its room until enough members have some, or its time runs out."""

    def __init__(self, seconds: float = 30) -> None:
        self.wait = Wait(seconds)

    def permit(self, pod: Pod, node_name: str, permits: Permits) -> Wait | None:
        if NAME not in pod.labels:
            return None
        members = permits.placed(pod.namespace, {NAME: pod.labels[NAME]})
        if len(members) < int(pod.labels[SIZE]):
            return self.wait
        for member in members:
            permits.allow(member)
        return None
