"""StatefulSets: pods with numbered names and claims of their own, started and stopped in order."""

import itertools
import re
from collections.abc import Hashable, Iterator

from controlplane.controllers.framework.client import Client
from controlplane.controllers.framework.context import ControllerContext
from controlplane.controllers.workloads.census import NOT_YET_AVAILABLE, Census, CountedPods
from controlplane.controllers.workloads.pods import Availability
from controlplane.controllers.workloads.revisions import Revisions
from controlplane.objects.errors import ApiError, Conflict
from controlplane.objects.kinds import PERSISTENT_VOLUME_CLAIM, POD, STATEFUL_SET
from controlplane.objects.meta import (
    EMPTY,
    Json,
    controller_of,
    dig,
    key_of,
    labels_of,
    make_key,
    name_of,
    namespace_of,
    owners_of,
    reference_to,
    replace_in,
    terminating,
)
from controlplane.objects.pods import active, phase_of, ready, terminal
from controlplane.objects.selectors import Selector
from controlplane.objects.workloads.children import REVISION_HASH, new_pod, template_of

POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"


class StatefulSets:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._sets = context.follow(STATEFUL_SET)
        self._pods = _PodsWithClaims(context)
        self._revisions = Revisions(context, STATEFUL_SET, "controller.kubernetes.io/hash")

    async def sync(self, key: str, client: Client) -> None:
        if not (owner := self._sets.objects.get(key)):
            return
        if terminating(owner):  # Its revisions are being deleted too, so go by the names in its status.
            was, now = (dig(owner, "status", f"{each}Revision", default="") for each in ("current", "update"))
            await self._report(owner, await self._census(owner, now, client), was, now, client)
            return
        history = await self._revisions.history(owner, client)
        named = {name_of(each): each for each in history}
        current, update = named.get(dig(owner, "status", "currentRevision"), history[-1]), history[-1]
        pods = await self._census(owner, name_of(update), client)
        await self._report(owner, pods, name_of(current), name_of(update), client)
        for ordinal, pod in pods["claims misowned"].items():
            for claim in self._pods.claims_to_reown(owner, ordinal, pod):
                await client.update(PERSISTENT_VOLUME_CLAIM, claim)
        await self._relabel(owner, pods, client)
        await self._step(owner, pods, current, update, client)
        used = {name_of(current), *(name for name in named if pods["uses", name])}
        await self._revisions.prune(owner, history, used, client)

    async def _census(self, owner: Json, update: str, client: Client) -> Census:
        """Group the set's pods. Within a group, a pod is found by its ordinal, if it has one."""
        ordinals, available = _ordinals(owner), Availability(self._context, owner)

        def sort(pod: Json) -> tuple[Hashable, list[Hashable]]:
            revision = _revision_of(pod)
            if (ordinal := _ordinal(owner, pod)) is None:
                return key_of(pod), [("uses", revision)]
            up = phase_of(pod) == "Running" and ready(pod)
            is_available, wanted = up and available(pod), ordinal in ordinals
            healthy = is_available and not terminating(pod)
            groups: dict[Hashable, bool] = {
                "all": True,
                ("uses", revision): True,
                ("has", revision): not terminating(pod),
                "up": up,
                "available": is_available,
                NOT_YET_AVAILABLE: up and not is_available,
                "healthy": wanted and healthy,
                "updated": wanted and healthy and revision == update,
                "surplus": not wanted,
                "unhealthy surplus": not (wanted or healthy),
                "mislabelled": wanted and not terminal(pod) and labels_of(pod).get(POD_NAME) != name_of(pod),
                "claims misowned": any(self._pods.claims_to_reown(owner, ordinal, pod)),
            }
            return ordinal, [group for group, member in groups.items() if member]

        return await self._pods.census(owner, (owner["metadata"].get("generation"), update), sort, client)

    async def _relabel(self, owner: Json, census: Census, client: Client) -> None:
        """Restore each pod's name and index labels. Under OrderedReady, stop at the first unhealthy pod."""
        if not (reached := sorted(census["mislabelled"])):
            return
        if owner["spec"]["podManagementPolicy"] != "Parallel":
            healthy = itertools.takewhile(census["healthy"].__contains__, _ordinals(owner))
            reached = [ordinal for ordinal in healthy if ordinal in census["mislabelled"]]
        for ordinal in reached:
            pod = census["all"][ordinal]
            await client.patch(POD, pod, {"metadata": {"labels": _identity(owner, ordinal)}})
            self._context.record(owner, "SuccessfulUpdate", self._pods.success(owner, pod, "update"))

    async def _step(self, owner: Json, census: Census, current: Json, update: Json, client: Client) -> None:
        """Fill the gaps upward, then remove the surplus downward, then update downward."""
        ordinals, strategy = _ordinals(owner), owner["spec"]["updateStrategy"]
        ordered = owner["spec"]["podManagementPolicy"] != "Parallel"
        first_updated = ordinals.start + dig(strategy, "rollingUpdate", "partition", default=0)
        first_new = first_updated
        if strategy["type"] == "RollingUpdate" and "rollingUpdate" not in strategy:
            # With no partition at all, a pod that the update has not reached comes back as it was.
            first_new += len(census["has", name_of(current)])
        pods, healthy = census["all"], census["healthy"]
        troubled: Iterator[int] = itertools.filterfalse(healthy.__contains__, ordinals)
        if ordered:
            troubled = itertools.islice(troubled, 1)
        ended: list[Json] = []
        pending: list[Json] = []

        def missing() -> Iterator[Json]:
            for ordinal in troubled:
                if (pod := pods.get(ordinal)) is None:
                    yield _new_pod(owner, ordinal, current if ordinal < first_new else update)
                elif terminal(pod) and not terminating(pod):
                    ended.append(pod)
                elif phase_of(pod) == "Pending" and not terminating(pod):
                    pending.append(pod)

        await self._pods.create(owner, missing(), client, wanted=len(ordinals))
        await self._pods.delete(owner, ended, client)
        for each in pending:  # A user may delete a claim that keeps its pod pending, to get a new one.
            await self._pods.remake_claims(owner, each, client)
        if ordered and len(healthy) < len(ordinals):
            return
        surplus = sorted(census["surplus"], reverse=True)
        if ordered and surplus:
            # An unhealthy pod may go only if every pod below it is healthy.
            may_go = surplus[0] not in census["unhealthy surplus"] or len(census["unhealthy surplus"]) == 1
            surplus, ordinals = surplus[:1] if may_go else [], range(0)
        await self._pods.delete(
            owner, (pods[each] for each in surplus if not terminating(pods[each])), client
        )
        if strategy["type"] == "RollingUpdate":
            downward = range(ordinals.stop - 1, first_updated - 1, -1)
            pod = pods.get(next(itertools.filterfalse(census["updated"].__contains__, downward), None))
            if pod and _revision_of(pod) != name_of(update) and active(pod):
                await self._pods.delete(owner, [pod], client)

    async def _report(self, owner: Json, pods: Census, current: str, update: str, client: Client) -> None:
        present, up, updated = len(pods["all"]), len(pods["up"]), len(pods["has", update])
        rolling = owner["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        if rolling and owner["spec"]["replicas"] == present == up == updated:
            current = update
        status = {
            "observedGeneration": owner["metadata"].get("generation"),
            "replicas": present,
            "readyReplicas": up,
            "availableReplicas": len(pods["available"]),
            "currentReplicas": len(pods["has", current]),
            "updatedReplicas": updated,
            "currentRevision": current,
            "updateRevision": update,
            "collisionCount": dig(owner, "status", "collisionCount", default=0),
        }
        await client.set_status(STATEFUL_SET, owner, status)


class _PodsWithClaims(CountedPods):
    """A StatefulSet's pods come with their claims, and its events are worded differently."""

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context, STATEFUL_SET)
        self._claims = context.caches[PERSISTENT_VOLUME_CLAIM]
        self._users = self.controlled.index(_claim_keys)
        self._claims.listeners.append(self._claim_changed)

    def _claim_changed(self, old: Json | None, new: Json | None) -> None:
        for pod in self._users[key_of(new or old or {})].values():
            self.recount(pod)
            if not new:
                self._context.wake(make_key(namespace_of(pod), controller_of(pod)["name"]))

    def may_adopt(self, owner: Json, selector: Selector, orphan: Json) -> bool:
        return _ordinal(owner, orphan) is not None and super().may_adopt(owner, selector, orphan)

    async def make(self, owner: Json, pod: Json, client: Client) -> Json:
        if leaving := await self._make_claims(owner, pod, client):
            raise Conflict(f"pvc {leaving[0]} is being deleted")
        return await super().make(owner, pod, client)

    async def remake_claims(self, owner: Json, pod: Json, client: Client) -> None:
        """This spends the budget that pods spend, since a claim too may be deleted as soon as it is made."""
        templates, replicas = owner["spec"].get("volumeClaimTemplates", ()), owner["spec"]["replicas"]
        keys = (make_key(namespace_of(pod), _claim_name(template, name_of(pod))) for template in templates)
        if any(key not in self._claims.objects for key in keys) and self._afford(owner, replicas):
            await self._make_claims(owner, pod, client)

    async def _make_claims(self, owner: Json, pod: Json, client: Client) -> list[str]:
        """Create the claims that the pod lacks. Returns the names of its claims that are being deleted."""
        leaving = []
        for template in owner["spec"].get("volumeClaimTemplates", ()):
            name, namespace = _claim_name(template, name_of(pod)), namespace_of(owner)
            if (claim := self._claims.objects.get(make_key(namespace, name))) is None:
                labels = {**labels_of(template), **owner["spec"]["selector"].get("matchLabels", EMPTY)}
                claim = replace_in(template, "metadata", name=name, namespace=namespace, labels=labels)
                await client.create(PERSISTENT_VOLUME_CLAIM, claim)
                message = f"create Claim {name} Pod {name_of(pod)} in StatefulSet {name_of(owner)} success"
                self._context.record(owner, "SuccessfulCreate", message)
            elif terminating(claim) or any(each["kind"] == "Pod" for each in owners_of(claim)):
                leaving.append(name)
        return leaving

    def claims_to_reown(self, owner: Json, ordinal: int, pod: Json) -> Iterator[Json]:
        """The pod's claims whose owners must change, as they should be.

        The retention policy works through owners: a claim goes when its set, or its surplus pod, does.
        """
        policy = owner["spec"]["persistentVolumeClaimRetentionPolicy"]
        for template in owner["spec"].get("volumeClaimTemplates", ()):
            key = make_key(pod["metadata"]["namespace"], _claim_name(template, name_of(pod)))
            if (claim := self._claims.objects.get(key)) is None:
                continue
            ours = [(each["kind"], name_of(each)) for each in (owner, pod)]
            owners = [each for each in owners_of(claim) if (each["kind"], each["name"]) not in ours]
            if any(each.get("controller") for each in owners):
                pass
            elif policy["whenScaled"] == "Delete" and ordinal not in _ordinals(owner):
                owners.append(reference_to(pod))
            elif policy["whenDeleted"] == "Delete":
                owners.append(reference_to(owner))
            if owners != owners_of(claim):
                yield replace_in(claim, "metadata", ownerReferences=owners)

    def success(self, owner: Json, pod: Json, verb: str) -> str:
        return f"{verb} Pod {name_of(pod)} in StatefulSet {name_of(owner)} successful"

    def failure(self, owner: Json, pod: Json, error: ApiError) -> str:
        return f"create Pod {name_of(pod)} in StatefulSet {name_of(owner)} failed error: {error.message}"


def _claim_name(template: Json, pod_name: str) -> str:
    return f"{name_of(template)}-{pod_name}"


def _claim_keys(pod: Json) -> list[str]:
    names = (dig(each, "persistentVolumeClaim", "claimName") for each in pod["spec"].get("volumes", ()))
    return [make_key(pod["metadata"]["namespace"], name) for name in names if name]


def _ordinals(owner: Json) -> range:
    start = dig(owner, "spec", "ordinals", "start", default=0)
    return range(start, start + owner["spec"]["replicas"])


def _ordinal(owner: Json, pod: Json) -> int | None:
    parent, _, digits = name_of(pod).rpartition("-")
    return int(digits) if parent == name_of(owner) and re.fullmatch("0|[1-9][0-9]{0,9}", digits) else None


def _revision_of(pod: Json) -> str:
    return labels_of(pod).get(REVISION_HASH, "")


def _identity(owner: Json, ordinal: int) -> dict[str, str]:
    return {POD_NAME: f"{name_of(owner)}-{ordinal}", POD_INDEX: str(ordinal)}


def _new_pod(owner: Json, ordinal: int, revision: Json) -> Json:
    name, template = f"{name_of(owner)}-{ordinal}", template_of(revision)
    if not isinstance(template.get("spec"), dict):
        raise Conflict(f"the revision {key_of(revision)} holds no template")
    claimed = {
        name_of(each): {
            "name": name_of(each),
            "persistentVolumeClaim": {"claimName": _claim_name(each, name)},
        }
        for each in owner["spec"].get("volumeClaimTemplates", ())
    }
    volumes = [
        *claimed.values(),
        *(each for each in template["spec"].get("volumes", ()) if each["name"] not in claimed),
    ]
    template = replace_in(
        template, "spec", hostname=name, subdomain=owner["spec"].get("serviceName"), volumes=volumes
    )
    labels = {**_identity(owner, ordinal), REVISION_HASH: name_of(revision)}
    return new_pod(owner, template, labels, name=name)
