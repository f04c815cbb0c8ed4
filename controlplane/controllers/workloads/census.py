"""A workload's pods, sorted into groups and kept up one pod at a time.

A rollout can take as many steps as there are pods, so a step must not read them all.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from controlplane.controllers.framework.client import Client
from controlplane.controllers.framework.context import ControllerContext
from controlplane.controllers.workloads.children import pace_s, selects
from controlplane.controllers.workloads.pods import Pods
from controlplane.objects.kind import Kind
from controlplane.objects.meta import EMPTY, Json, controller_of, key_of, terminating
from controlplane.objects.pods import ready, terminal
from controlplane.objects.workloads.templates import selector_of
from controlplane.turns import each_in_turns

# The group of pods that wait out `minReadySeconds`. No change announces its end, so each sync reads them.
NOT_YET_AVAILABLE = "not yet available"
MOVING = "moving"  # The group of pods that are starting or stopping.

Sort = Callable[[Json], tuple[Hashable, Collection[Hashable]]]  # what a pod is known by, and its groups


class Census:
    """One owner's pods in groups. Only its sync changes them, so they hold still while that sync awaits."""

    def __init__(self, basis: object, keys: Collection[str]) -> None:
        self.basis = basis
        self.stale = dict.fromkeys(keys)  # the pods to read again
        self.groups: dict[Hashable, dict[Any, Json]] = {}  # An empty group is removed.
        self._entries: dict[str, tuple[Hashable, Collection[Hashable]]] = {}

    def __getitem__(self, group: Hashable) -> Mapping[Any, Json]:
        return self.groups.get(group, EMPTY)

    def enter(self, key: str, pod: Json | None, sort: Sort) -> None:
        name, groups = self._entries.pop(key, (None, ()))
        for group in groups:
            del self.groups[group][name]
            if not self.groups[group]:
                del self.groups[group]
        if pod:
            name, groups = sort(pod)
            if terminating(pod) or not (ready(pod) or terminal(pod)):
                groups = (*groups, MOVING)
            self._entries[key] = name, groups
            for group in groups:
                self.groups.setdefault(group, {})[name] = pod
            if NOT_YET_AVAILABLE in groups:
                self.stale[key] = None


class CountedPods(Pods):
    def __init__(self, context: ControllerContext, owner_kind: Kind) -> None:
        super().__init__(context, owner_kind)
        self._censuses: dict[str, Census] = self.owners.state_by_uid()

    async def census(self, owner: Json, basis: object, sort: Sort, client: Client) -> Census:
        """Bring the owner's census up to date, releasing and adopting pods as `claim` does.

        `basis` is all that `sort` reads besides the pod. When it changes, every pod is sorted again.
        """
        meta, selector = owner["metadata"], selector_of(owner)
        basis = basis, owner["spec"].get("selector")
        if (census := self._censuses.get(meta["uid"])) is None or census.basis != basis:
            census = Census(basis, self.of(owner))
            if self.owners.current(owner):
                self._censuses[meta["uid"]] = census
        strays: list[Json] = []

        def read(key: str) -> None:
            pod = self.of(owner).get(key)
            if pod and not selects(selector, meta["namespace"], pod):
                strays.append(pod)  # It stays stale, in case its release fails.
                pod = None
            else:
                del census.stale[key]
            census.enter(key, pod, sort)

        await each_in_turns(census.stale, read)
        if not terminating(owner):
            for pod in strays:
                await self.release(owner, pod, client)
            adopted = await self.adopt(owner, client)
            await each_in_turns(adopted, lambda pod: census.enter(key_of(pod), pod, sort))
            census.stale |= dict.fromkeys(map(key_of, adopted))  # A fresh list may never show them as ours.
        return census

    def recount(self, pod: Json) -> None:
        """Have the next census read this pod again."""
        if census := self._censuses.get(controller_of(pod).get("uid", "")):
            census.stale[key_of(pod)] = None

    def delay_s(self, uid: str) -> float:
        """The more pods are changing, the longer a sync waits, so that it sees many changes at once."""
        if not (census := self._censuses.get(uid)):
            return super().delay_s(uid)
        return pace_s(len(census[MOVING]) + len(census[NOT_YET_AVAILABLE]))

    def _changed(self, old: Json | None, new: Json | None) -> None:
        for pod in filter(None, (old, new)):
            self.recount(pod)
        super()._changed(old, new)
