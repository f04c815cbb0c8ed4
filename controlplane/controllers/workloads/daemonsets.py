"""DaemonSets: one pod on each node that suits it."""

from collections.abc import Iterator, Mapping

from controlplane.controllers.framework.client import Client
from controlplane.controllers.framework.context import Frame, each_in_turns
from controlplane.controllers.workloads.children import (
    annotations_of,
    labels_of,
    pace_s,
    selects,
    terminating,
)
from controlplane.controllers.workloads.daemonset_nodes import DESIRED, Fleet
from controlplane.controllers.workloads.pods import Availability, Pods, new_pod, phase_of
from controlplane.controllers.workloads.revisions import REVISION_HASH, Revisions
from controlplane.objects.kinds import DAEMON_SET, NODE
from controlplane.objects.meta import Json, controller_of, dig, replace_in
from controlplane.objects.placement.constraints import REQUIRED
from controlplane.objects.rules.workloads import TEMPLATE_GENERATION
from controlplane.objects.workloads.templates import selector_of

GENERATION = "pod-template-generation"


class DaemonSets:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._fleets: dict[str, Fleet] = {}  # by UID
        self._sets = frame.follow(DAEMON_SET)
        self._sets.listeners.append(self._forget)
        self._pods = Pods(frame, DAEMON_SET)
        self._pods.brood.listeners.append(self._pod_changed)
        self._posted = self._pods.brood.index(_post_of)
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
        if await self._pods.adopt(owner, client):
            await client.settle()
        if not self._sets.current(owner):
            return
        fleet = self._fleet(owner, marks)
        await self._survey(owner, fleet, client)
        starts, stops = fleet.plan()
        status = {
            **fleet.counts,
            "numberUnavailable": fleet.counts[DESIRED] - fleet.counts["numberAvailable"],
            "observedGeneration": owner["metadata"].get("generation"),
            "collisionCount": dig(owner, "status", "collisionCount"),
        }
        await client.set_status(DAEMON_SET, owner, status)
        await self._pods.delete(owner, self._announcing_failures(owner, stops), client)
        template = owner["spec"]["template"]
        fresh = (new_pod(owner, template | {"spec": _pinned(fleet.spec, node)}, marks) for node in starts)
        await self._pods.create(owner, fresh, client, wanted=fleet.counts[DESIRED])
        used = {
            each["metadata"]["name"] for each in history if labels_of(each).get(REVISION_HASH) in fleet.hashes
        }
        await self._revisions.prune(owner, history, used, client)

    def _fleet(self, owner: Json, marks: Mapping[str, str]) -> Fleet:
        meta = owner["metadata"]
        fleet = self._fleets.get(meta["uid"])
        if not fleet or (fleet.generation, fleet.marks) != (meta.get("generation"), marks):
            nodes = (*self._nodes.objects, *map(_node_of, self._pods.of(owner).values()))
            fleet = self._fleets[meta["uid"]] = Fleet(owner, marks, nodes)
        return fleet

    async def _survey(self, owner: Json, fleet: Fleet, client: Client) -> None:
        meta, selector, available = owner["metadata"], selector_of(owner), Availability(self._frame, owner)
        strays: list[Json] = []

        def survey(name: str) -> None:
            pods = self._posted[meta["uid"], name].values()
            kept = [pod for pod in pods if selects(selector, meta["namespace"], pod)]
            fleet.survey(name, self._nodes.objects.get(name), kept, available)
            if len(kept) < len(pods):
                strays.extend(pod for pod in pods if pod not in kept)
                fleet.stale[name] = None  # in case the release fails

        await each_in_turns(fleet.stale, survey)
        for pod in strays:
            await self._pods.release(owner, pod, client)

    def _announcing_failures(self, owner: Json, pods: list[Json]) -> Iterator[Json]:
        for pod in pods:
            if phase_of(pod) == "Failed":
                name = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
                message = f"Found failed daemon pod {name} on node {_node_of(pod)}, will try to kill it"
                self._frame.record(owner, "FailedDaemonPod", message, warning=True)
            yield pod

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        for pod in (old, new) if self._fleets else ():
            for uid, node in _post_of(pod) if pod else ():
                if fleet := self._fleets.get(uid):
                    fleet.stale[node] = None

    def _node_changed(self, old: Json | None, new: Json | None) -> None:
        if not (old and new) or _traits(old) != _traits(new):
            for fleet in self._fleets.values():
                fleet.stale[dig(new or old, "metadata", "name")] = None
            for key in self._sets.objects:
                self._frame.wake(key, pace_s(len(self._nodes.objects)))

    def _forget(self, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._fleets.pop(old["metadata"]["uid"], None)


def _post_of(pod: Json) -> tuple[tuple[str, str], ...]:
    owner = controller_of(pod)
    return ((owner["uid"], _node_of(pod)),) if owner.get("kind") == DAEMON_SET.name else ()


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
