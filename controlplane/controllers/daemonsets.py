"""DaemonSets: one pod on each node that suits it."""

from collections import Counter
from collections.abc import Iterator, Mapping

import attrs

from controlplane.controllers.children import annotations_of, by_age, labels_of, pace_s, terminating
from controlplane.controllers.client import Client
from controlplane.controllers.frame import Frame, each_in_turns
from controlplane.controllers.pods import Availability, Pods, active, new_pod, phase_of, ready, terminal
from controlplane.controllers.revisions import REVISION_HASH, Revisions
from controlplane.objects.daemonsets import daemon_pod_spec
from controlplane.objects.kinds import DAEMON_SET, NODE
from controlplane.objects.meta import EMPTY, Json, dig, replace_in
from controlplane.objects.placement import REQUIRED, Taint, untolerated
from controlplane.objects.rules.workloads import TEMPLATE_GENERATION
from controlplane.objects.views import PodSpec
from controlplane.objects.workloads import portion

GENERATION = "pod-template-generation"


@attrs.frozen
class _Post:
    """One node, and the DaemonSet's pods there."""

    node: str
    wanted: bool  # whether a pod should start here
    allowed: bool  # whether one may stay: a NoSchedule taint evicts nothing
    pods: list[Json]  # oldest first
    new: Json | None  # the oldest active pod of the current template
    old: Json | None  # and of any other


class DaemonSets:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._sets = frame.follow(DAEMON_SET)
        self._pods = Pods(frame, DAEMON_SET)
        self._revisions = Revisions(frame, DAEMON_SET, REVISION_HASH)
        self._nodes = frame.caches[NODE]
        self._nodes.listeners.append(self._node_changed)

    async def sync(self, key: str, client: Client) -> None:
        if not (owner := self._sets.objects.get(key)) or terminating(owner):
            return
        history = await self._revisions.history(owner, client)
        marks = {
            REVISION_HASH: labels_of(history[-1]).get(REVISION_HASH, ""),
            GENERATION: annotations_of(owner).get(TEMPLATE_GENERATION, "1"),
        }
        spec, pods = daemon_pod_spec(owner), await self._pods.claim(owner, client)
        posts, available = await self._survey(spec, pods, marks), Availability(self._frame, owner)
        wanted = sum(post.wanted for post in posts)
        starts, stops = await _plan(owner, posts, wanted, available)
        template = owner["spec"]["template"]
        await self._report(owner, posts, available, client)
        await self._pods.delete(owner, self._announcing_failures(owner, stops), client)
        fresh = (new_pod(owner, template | {"spec": _pinned(spec, node)}, marks) for node in starts)
        await self._pods.create(owner, fresh, client, wanted=wanted)
        hashes = set(await each_in_turns(pods, lambda pod: labels_of(pod).get(REVISION_HASH)))
        used = {each["metadata"]["name"] for each in history if labels_of(each).get(REVISION_HASH) in hashes}
        await self._revisions.prune(owner, history, used, client)

    async def _survey(self, spec: Json, pods: list[Json], marks: Mapping[str, str]) -> list[_Post]:
        rules = PodSpec.parse(spec, "")
        by_node: dict[str, list[Json]] = {name: [] for name in self._nodes.objects}
        await each_in_turns(pods, lambda pod: by_node.setdefault(_node_of(pod), []).append(pod))

        def survey(name: str) -> _Post:
            node, here = self._nodes.objects.get(name), sorted(by_node[name], key=by_age)
            if node is None:  # Pod GC sees to the pods that are bound to it.
                return _Post(
                    name, False, False, [pod for pod in here if "nodeName" not in pod["spec"]], None, None
                )
            taints = [Taint.parse(each) for each in dig(node, "spec", "taints", default=())]
            suits = spec.get("nodeName", name) == name and rules.node_affinity.allows(name, labels_of(node))
            allowed = suits and not untolerated(taints, rules.tolerations, "NoExecute")
            wanted = allowed and not untolerated(taints, rules.tolerations, "NoSchedule")
            oldest = {
                bool(marks.items() & labels_of(pod).items()): pod for pod in reversed(here) if active(pod)
            }
            here = [pod for pod in here if not (terminating(pod) and terminal(pod))]
            return _Post(name, wanted, allowed, here, oldest.get(True), oldest.get(False))

        return await each_in_turns(by_node, survey)

    def _announcing_failures(self, owner: Json, pods: list[Json]) -> Iterator[Json]:
        for pod in pods:
            if phase_of(pod) == "Failed":
                name = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
                message = f"Found failed daemon pod {name} on node {_node_of(pod)}, will try to kill it"
                self._frame.record(owner, "FailedDaemonPod", message, warning=True)
            yield pod

    async def _report(self, owner: Json, posts: list[_Post], available: Availability, client: Client) -> None:
        counts = Counter[str]()

        def count(post: _Post) -> None:
            counts["desiredNumberScheduled"] += post.wanted
            if post.pods and post.wanted:
                counts["currentNumberScheduled"] += 1
                counts["numberReady"] += ready(post.pods[0])
                counts["numberAvailable"] += available(post.pods[0])
                counts["updatedNumberScheduled"] += post.pods[0] is post.new
            elif post.pods and post.node in self._nodes.objects:
                counts["numberMisscheduled"] += 1

        await each_in_turns(posts, count)
        status = {
            **counts,
            "numberUnavailable": counts["desiredNumberScheduled"] - counts["numberAvailable"],
            "observedGeneration": owner["metadata"].get("generation"),
            "collisionCount": dig(owner, "status", "collisionCount"),
        }
        await client.set_status(DAEMON_SET, owner, status)

    def _node_changed(self, old: Json | None, new: Json | None) -> None:
        if not (old and new) or _traits(old) != _traits(new):
            for key in self._sets.objects:
                self._frame.wake(key, pace_s(len(self._nodes.objects)))


async def _plan(
    owner: Json, posts: list[_Post], wanted: int, available: Availability
) -> tuple[list[str], list[Json]]:
    """The nodes that get a pod now, and the pods that go."""
    strategy = owner["spec"]["updateStrategy"]
    limits = strategy["rollingUpdate"] if strategy["type"] == "RollingUpdate" else EMPTY
    surge, gaps = (
        portion(limits.get(field, 0), wanted, round_up=True) for field in ("maxSurge", "maxUnavailable")
    )
    starts: list[str] = []
    stops: list[Json] = []
    waiting: list[tuple[str, Json]] = []  # available old pods, which are replaced as the limit allows

    def visit(post: _Post) -> bool:
        """Says whether the node counts against the limit."""
        new, old = (post.new, post.old) if post.allowed else (None, None)
        if new and old and not surge:
            new, old = (new, None) if by_age(new) < by_age(old) else (None, old)
        elif new and old and (available(new) or not ready(old)):
            old = None
        stops.extend(pod for pod in post.pods if pod is not new and pod is not old and not terminating(pod))
        if post.wanted and not post.pods:
            starts.append(post.node)
        if old and not new and limits and (post.wanted or not surge):
            if available(old):
                waiting.append((post.node, old))
                return False
            starts.append(post.node) if surge else stops.append(old)
        if surge:
            return bool(new and old)
        return (post.wanted or bool(post.pods)) and not (new and available(new))

    busy = sum(await each_in_turns(posts, visit))
    for node, pod in sorted(waiting, key=lambda each: each[0])[: max((surge or gaps or 1) - busy, 0)]:
        starts.append(node) if surge else stops.append(pod)
    return starts, stops


def _traits(node: Json) -> object:
    return labels_of(node), dig(node, "spec", "taints")


def _pinned(spec: Json, node: str) -> Json:
    """The scheduler places the pod, but has one node to choose from."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = replace_in(
        spec.get("affinity", {}), "nodeAffinity", **{REQUIRED: {"nodeSelectorTerms": [term]}}
    )
    return spec | {"affinity": affinity}


def _node_of(pod: Json) -> str:
    terms = dig(pod, "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms", default=())
    named = (
        name for term in terms for each in term.get("matchFields", ()) for name in each.get("values", ())
    )
    node: str = pod["spec"].get("nodeName") or next(named, "")
    return node
