"""ReplicaSets and ReplicationControllers: keep a number of pods running."""

import itertools
from collections.abc import Hashable

from controlplane.controllers.framework.client import Client, namespace_terminating
from controlplane.controllers.framework.context import ControllerContext
from controlplane.controllers.workloads.census import NOT_YET_AVAILABLE, Census, CountedPods
from controlplane.controllers.workloads.pods import Availability
from controlplane.controllers.workloads.surplus import ACTIVE, Ranking, on_node
from controlplane.objects import kinds
from controlplane.objects.errors import ApiError
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, controller_of, key_of, labels_of, terminating, uid_of
from controlplane.objects.pods import active, node_of, ready
from controlplane.objects.workloads.children import new_pod

FAILURE = "ReplicaFailure"


class ReplicaSets:
    def __init__(self, context: ControllerContext, kind: Kind = kinds.REPLICA_SET) -> None:
        self._context = context
        self._sets = context.follow(kind)
        self._siblings = self._sets.by_controller
        self._by_node = context.caches[kinds.POD].by_node
        self._pods = CountedPods(context, kind)
        self._rankings: dict[str, Ranking] = self._sets.state_by_uid()  # for the sets that have shrunk

    async def sync(self, key: str, client: Client) -> None:
        if not (owner := self._sets.objects.get(key)):
            return
        pods = await self._census(owner, client)
        present, wanted = len(pods[ACTIVE]), owner["spec"]["replicas"]
        try:
            if present < wanted and not terminating(owner):
                copies = itertools.repeat(new_pod(owner, owner["spec"]["template"]), wanted - present)
                await self._pods.create(owner, copies, client, wanted=wanted)
            elif present > wanted and not terminating(owner):
                surplus = await self._ranking(owner).first(present - wanted, pods, self._context.now())
                await self._pods.delete(owner, surplus, client)
        except ApiError as error:
            reason = "FailedCreate" if present < wanted else "FailedDelete"
            failure = None if namespace_terminating(error) else {"reason": reason, "message": error.message}
            await self._report(owner, pods, client, failure)
            raise
        if not present:
            self._rankings.pop(uid_of(owner), None)
        await self._report(owner, pods, client, None)

    async def _census(self, owner: Json, client: Client) -> Census:
        labels, available = labels_of(owner["spec"]["template"]), Availability(self._context, owner)
        concerned = {uid_of(owner), *self._related(owner)}

        def sort(pod: Json) -> tuple[str, list[Hashable]]:
            if not active(pod):
                return key_of(pod), []
            for uid in concerned:
                if ranking := self._rankings.get(uid):
                    ranking.stale.add(node_of(pod))
            groups = [ACTIVE, on_node(node_of(pod))]
            if labels.items() <= labels_of(pod).items():
                groups.append("labelled")
            if ready(pod):
                groups += "ready", "available" if available(pod) else NOT_YET_AVAILABLE
            return key_of(pod), groups

        return await self._pods.census(owner, (labels, owner["spec"].get("minReadySeconds")), sort, client)

    def _related(self, owner: Json) -> set[str]:
        return {uid_of(each) for each in self._siblings[controller_of(owner).get("uid")].values()}

    def _ranking(self, owner: Json) -> Ranking:
        uid, related = uid_of(owner), self._related(owner)
        if (ranking := self._rankings.get(uid)) is None or ranking.related != related:
            ranking = Ranking(self._by_node, related)
            if self._sets.current(owner):
                self._rankings[uid] = ranking
        return ranking

    async def _report(self, owner: Json, pods: Census, client: Client, failure: Json | None) -> None:
        conditions = owner["status"].get("conditions", [])
        if not failure:
            conditions = [each for each in conditions if each["type"] != FAILURE]
        elif all(each["type"] != FAILURE for each in conditions):
            added = {"type": FAILURE, "status": "True", "lastTransitionTime": self._context.timestamp()}
            conditions = [*conditions, added | failure]
        status = {
            "replicas": len(pods[ACTIVE]),
            "fullyLabeledReplicas": len(pods["labelled"]),
            "readyReplicas": len(pods["ready"]),
            "availableReplicas": len(pods["available"]),
            "observedGeneration": owner["metadata"].get("generation"),
            "conditions": conditions,
        }
        await client.set_status(self._sets.kind, owner, status)


def replication_controllers(context: ControllerContext) -> ReplicaSets:
    return ReplicaSets(context, kinds.REPLICATION_CONTROLLER)
