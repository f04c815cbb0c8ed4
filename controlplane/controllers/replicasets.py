"""ReplicaSets and ReplicationControllers: keep a number of pods running."""

import heapq
import itertools
import re
from collections import Counter
from typing import Any

from controlplane.controllers.children import annotations_of, labels_of, terminating
from controlplane.controllers.client import Client
from controlplane.controllers.frame import Frame, each_in_turns
from controlplane.controllers.pods import (
    Availability,
    Pods,
    active,
    deletion_order,
    new_pod,
    ready,
    ready_since,
    restarts_of,
    seconds_of,
)
from controlplane.objects import kinds
from controlplane.objects.errors import ApiError
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, controller_of, key_of
from controlplane.objects.rules.pods import DELETION_COST
from controlplane.objects.times import timestamp

FAILURE = "ReplicaFailure"


class ReplicaSets:
    def __init__(self, frame: Frame, kind: Kind = kinds.REPLICA_SET) -> None:
        self._frame = frame
        self._sets = frame.follow(kind)
        self._siblings = self._sets.by_controller
        self._pods = Pods(frame, kind)

    async def sync(self, key: str, client: Client) -> None:
        if not (owner := self._sets.objects.get(key)):
            return
        claimed = await self._pods.claim(owner, client)
        pods = list(itertools.compress(claimed, await each_in_turns(claimed, active)))
        wanted = owner["spec"]["replicas"]
        try:
            if len(pods) < wanted and not terminating(owner):
                copies = itertools.repeat(new_pod(owner, owner["spec"]["template"]), wanted - len(pods))
                await self._pods.create(owner, copies, client, wanted=wanted)
            elif len(pods) > wanted and not terminating(owner):
                await self._pods.delete(owner, await self._surplus(owner, pods), client)
        except ApiError as error:
            reason = "FailedCreate" if len(pods) < wanted else "FailedDelete"
            await self._report(owner, pods, client, {"reason": reason, "message": error.message})
            raise
        await self._report(owner, pods, client, None)

    async def _surplus(self, owner: Json, pods: list[Json]) -> list[Json]:
        """Upstream's order. Ages are compared by their logarithms, so that deletions spread out."""
        siblings = list(self._siblings[controller_of(owner).get("uid")].values())
        related = [pod for each in siblings for pod in self._pods.of(each).values()]
        crowd = Counter(await each_in_turns(related, lambda pod: active(pod) and pod["spec"].get("nodeName")))
        now = self._frame.context.now()

        def age(since: float) -> int:
            return int(max(now - since, 0) * 1e9).bit_length() if since else 0

        def rank(pod: Json) -> tuple[Any, ...]:
            cost = annotations_of(pod).get(DELETION_COST, "")
            return (
                *deletion_order(pod),
                int(cost) if re.fullmatch("-?[0-9]{1,10}", cost) else 0,
                -crowd[pod["spec"].get("nodeName")],
                age(ready_since(pod)),
                -max(restarts_of(pod), default=0),
                age(seconds_of(pod["metadata"].get("creationTimestamp"))),
                pod["metadata"]["uid"],
                key_of(pod),
                pod,
            )

        ranked: list[tuple[Any, ...]] = []
        await each_in_turns(pods, lambda pod: heapq.heappush(ranked, rank(pod)))
        surplus = range(len(pods) - owner["spec"]["replicas"])
        return await each_in_turns(surplus, lambda _: heapq.heappop(ranked)[-1])

    async def _report(self, owner: Json, pods: list[Json], client: Client, failure: Json | None) -> None:
        conditions = owner["status"].get("conditions", [])
        if not failure:
            conditions = [each for each in conditions if each["type"] != FAILURE]
        elif all(each["type"] != FAILURE for each in conditions):
            since = timestamp(self._frame.context.now())
            conditions = [
                *conditions,
                {"type": FAILURE, "status": "True", "lastTransitionTime": since, **failure},
            ]
        labels = labels_of(owner["spec"]["template"]).items()
        status = {
            "replicas": len(pods),
            "fullyLabeledReplicas": sum(
                await each_in_turns(pods, lambda pod: labels <= labels_of(pod).items())
            ),
            "readyReplicas": sum(await each_in_turns(pods, ready)),
            "availableReplicas": sum(await each_in_turns(pods, Availability(self._frame, owner))),
            "observedGeneration": owner["metadata"].get("generation"),
            "conditions": conditions,
        }
        await client.set_status(self._sets.kind, owner, status)


def replication_controllers(frame: Frame) -> ReplicaSets:
    return ReplicaSets(frame, kinds.REPLICATION_CONTROLLER)
