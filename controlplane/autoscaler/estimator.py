"""How many nodes of one group the homeless pods could use."""

from collections.abc import Sequence

import attrs

from controlplane.actors.set_aside import blaming
from controlplane.autoscaler.pending import Batch, is_social
from controlplane.autoscaler.sandbox import Sandbox
from controlplane.autoscaler.work import FILTER, MOVE, NODE, Work
from controlplane.config.settings import NodeGroup
from controlplane.objects.placement.resources import Resources, parse_resources
from controlplane.objects.placement.views import Pod

NODES_MAX = 1000  # in one estimate


@attrs.define
class Option:
    group: NodeGroup
    nodes: dict[str, list[Pod]] = attrs.Factory(dict)  # by a stand-in name. None is empty.
    elsewhere: list[tuple[Pod, str]] = attrs.Factory(list)  # pods that the new nodes unblock on others
    objections: dict[str, list[str]] = attrs.Factory(dict)  # to a batch, by the UID of its first pod


def estimate(sandbox: Sandbox, group: NodeGroup, homeless: Sequence[Batch], room: int) -> Work[Option]:
    """First fit, largest pod first, on up to `room` new nodes. It leaves its arguments as they were."""
    option, sweep = Option(group), []
    sandbox.imagine(group, sample := f"{group.name}-sample")
    for batch in homeless:
        with blaming(batch[0].raw):
            objections = option.objections[batch[0].uid] = sandbox.objections(batch[0], sample)
        if not objections or is_social(batch[0]):
            sweep.append(batch)
        yield FILTER
    sandbox.unimagine(sample)
    capacity = parse_resources(group.capacity)
    sweep.sort(key=lambda batch: -_size(batch[0], capacity))
    queues = [batch.copy() for batch in sweep]
    seated: list[Pod] = []
    while queues:
        before = len(seated)
        for queue in queues:
            while queue and (yield from _seat(sandbox, option, queue[0], min(room, NODES_MAX))):
                seated.append(queue.popleft())
        queues = [queue for queue in queues if queue and is_social(queue[0]) and len(seated) > before]
    for pod in seated:
        sandbox.table.unplace(pod.uid)
        yield MOVE
    for name in reversed(option.nodes):
        sandbox.unimagine(name)
        yield NODE
    return option


def _seat(sandbox: Sandbox, option: Option, pod: Pod, room: int) -> Work[bool]:
    yield FILTER + MOVE
    name = sandbox.seat(pod)
    if not name and len(option.nodes) < room:
        yield FILTER + NODE
        sandbox.imagine(option.group, new := f"{option.group.name}-new-{len(option.nodes)}")
        if name := sandbox.seat(pod, new):
            option.nodes[new] = []
        else:  # Left in, it would be an empty domain, and hold back every pod that spreads.
            sandbox.unimagine(new)
    if name in option.nodes:
        option.nodes[name].append(pod)
    elif name:
        option.elsewhere.append((pod, name))
    return bool(name)


def _size(pod: Pod, capacity: Resources) -> float:
    return sum(pod.spec.requests.get(name, 0) / max(capacity[name], 1) for name in ("cpu", "memory"))
