"""How many nodes of one group the unplaced pods could use."""

from collections.abc import Sequence

import attrs

from controlplane.actors.set_aside import blaming
from controlplane.autoscaler.pending import Batch, depends_on_other_pods
from controlplane.autoscaler.snapshot import ClusterSnapshot
from controlplane.config.settings import NodeGroup
from controlplane.objects.placement.resources import Resources, parse_resources
from controlplane.objects.placement.views import Pod
from controlplane.turns import FILTER_US, MOVE_US, NODE_US, Work

NODES_MAX = 1000  # in one estimate


@attrs.define
class Option:
    group: NodeGroup
    nodes: dict[str, list[Pod]] = attrs.Factory(dict)  # the pods for each new node, by a made-up name
    elsewhere: list[tuple[Pod, str]] = attrs.Factory(list)  # pods that the new nodes unblock on others
    objections: dict[str, list[str]] = attrs.Factory(dict)  # to each batch, by its first pod's UID


def estimate(
    snapshot: ClusterSnapshot, group: NodeGroup, unplaced: Sequence[Batch], room: int
) -> Work[Option]:
    """First fit, largest pod first, on up to `room` new nodes. It leaves its arguments as they were."""
    option, sweep = Option(group), []
    snapshot.add_template_node(group, sample := f"{group.name}-sample")
    for batch in unplaced:
        with blaming(batch[0].raw):
            objections = option.objections[batch[0].uid] = snapshot.objections(batch[0], sample)
        if not objections or depends_on_other_pods(batch[0]):
            sweep.append(batch)
        yield FILTER_US
    snapshot.remove_template_node(sample)
    capacity = parse_resources(group.capacity)
    sweep.sort(key=lambda batch: -_size(batch[0], capacity))
    queues = [batch.copy() for batch in sweep]
    placed: list[Pod] = []
    while queues:
        before = len(placed)
        for queue in queues:
            while queue and (yield from _schedule(snapshot, option, queue[0], min(room, NODES_MAX))):
                placed.append(queue.popleft())
        progressed = len(placed) > before
        queues = [queue for queue in queues if progressed and queue and depends_on_other_pods(queue[0])]
    for pod in placed:
        snapshot.table.unplace(pod.uid)
        yield MOVE_US
    for name in reversed(option.nodes):
        snapshot.remove_template_node(name)
        yield NODE_US
    return option


def _schedule(snapshot: ClusterSnapshot, option: Option, pod: Pod, room: int) -> Work[bool]:
    yield FILTER_US + MOVE_US
    name = snapshot.schedule(pod)
    if not name and len(option.nodes) < room:
        yield FILTER_US + NODE_US
        snapshot.add_template_node(option.group, new := f"{option.group.name}-new-{len(option.nodes)}")
        if name := snapshot.schedule(pod, new):
            option.nodes[new] = []
        else:  # An unused node would be an empty domain, which holds back every pod that must spread.
            snapshot.remove_template_node(new)
    if name in option.nodes:
        option.nodes[name].append(pod)
    elif name:
        option.elsewhere.append((pod, name))
    return bool(name)


def _size(pod: Pod, capacity: Resources) -> float:
    return sum(pod.spec.requests.get(name, 0) / max(capacity[name], 1) for name in ("cpu", "memory"))
