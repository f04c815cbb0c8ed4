"""The sizes that a Deployment's ReplicaSets should have next."""

from collections.abc import Iterator, Sequence

import attrs

from controlplane.objects.meta import Json, by_age, dig
from controlplane.objects.workloads.children import noted
from controlplane.objects.workloads.templates import portion

DESIRED = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"

Resize = tuple[Json, int]


def size_of(replica_set: Json) -> int:
    size: int = replica_set["spec"]["replicas"]
    return size


def count_of(obj: Json, field: str) -> int:
    count: int = dig(obj, "status", field, default=0)
    return count


@attrs.frozen
class Limits:
    replicas: int
    rolling: bool
    surge: int = 0
    unavailable: int = 0

    @classmethod
    def of(cls, deployment: Json) -> "Limits":
        replicas, limits = size_of(deployment), deployment["spec"]["strategy"].get("rollingUpdate")
        if not limits:
            return cls(replicas, rolling=False)
        surge = portion(limits["maxSurge"], replicas, round_up=True)
        unavailable = portion(limits["maxUnavailable"], replicas, round_up=False)
        return cls(replicas, True, surge, min(unavailable if surge or unavailable else 1, replicas))

    def grown(self, size: int, old: Sequence[Json]) -> int:
        """The new set's next size."""
        if not self.rolling:
            return self.replicas
        return min(max(self.replicas + self.surge - sum(map(size_of, old)), size), self.replicas)

    def shrunk(self, new: Json, old: Sequence[Json]) -> Iterator[Resize]:
        """The old sets lose their unavailable pods first, then what availability allows, oldest first."""
        healthy = [min(count_of(each, "availableReplicas"), size_of(each)) for each in old]
        margin = min(count_of(new, "availableReplicas"), size_of(new)) - (self.replicas - self.unavailable)
        removable, spare = sum(map(size_of, old)) + margin, sum(healthy) + margin
        for each, available in zip(old, healthy, strict=True):
            sick = max(min(removable, size_of(each) - available), 0)
            well = max(min(spare, available), 0)
            removable, spare = removable - sick, spare - well
            if sick or well:
                yield each, size_of(each) - sick - well

    def rescaled(self, new: Json | None, old: Sequence[Json], running: int) -> Iterator[Resize]:
        """Follow a change of `replicas`. In the middle of a rollout, each set takes its share of it."""
        sets = [*old, new] if new else list(old)
        used = [each for each in sets if size_of(each)]
        if len(used) <= 1:
            yield from ((each, self.replicas) for each in used or sets[-1:])
        elif (
            new and size_of(new) == noted(new, DESIRED) == count_of(new, "availableReplicas") == self.replicas
        ):
            yield from ((each, 0) for each in used if each is not new)
        elif self.rolling:
            yield from self._shares(used, running)

    def _shares(self, used: list[Json], running: int) -> Iterator[Resize]:
        allowed = self.replicas + self.surge if self.replicas else 0
        left = allowed - sum(map(size_of, used))
        # The largest come first. Of equals, the newest grow first and the oldest shrink first.
        used = sorted(sorted(used, key=by_age, reverse=left > 0), key=size_of, reverse=True)
        nearer, sizes = min if left > 0 else max, []
        for each in used:
            allowed_before = noted(each, MAX_REPLICAS) or running
            share = (
                int(size_of(each) * allowed / allowed_before + 0.5) - size_of(each) if allowed_before else 0
            )
            change = nearer(share, left) if left else 0
            sizes.append(size_of(each) + change)
            left -= change
        sizes[0] = max(sizes[0] + left, 0)
        return zip(used, sizes, strict=True)
