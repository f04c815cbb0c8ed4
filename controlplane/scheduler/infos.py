"""Pods and nodes as a user's plugin sees them. The store shares its objects, so none may be changed."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import attrs
import msgspec

from controlplane.objects.meta import Json
from controlplane.objects.placement import views
from controlplane.objects.placement.resources import Resources


@attrs.frozen
class Spec:
    priority: int
    requests: Resources


class Pod:
    """Two are equal if they have one UID."""

    __slots__ = ("_pod",)

    def __init__(self, pod: views.Pod) -> None:
        self._pod = pod

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pod) and other.uid == self.uid

    def __hash__(self) -> int:
        return hash(self.uid)

    def __repr__(self) -> str:
        return f"<Pod {self._pod.key}>"

    @property
    def uid(self) -> str:
        return self._pod.uid

    @property
    def namespace(self) -> str:
        return self._pod.namespace

    @property
    def name(self) -> str:
        return self._pod.name

    @property
    def labels(self) -> Mapping[str, str]:
        return MappingProxyType(self._pod.labels)

    @property
    def spec(self) -> Spec:
        return Spec(self._pod.spec.priority, MappingProxyType(self._pod.spec.requests))

    @property
    def raw(self) -> Json:
        """A new copy of the whole object."""
        return _copy(self._pod.raw)


class NodeInfo:
    """A node, and the pods that have room on it."""

    __slots__ = ("_node", "_pods")

    def __init__(self, node: views.Node, pods: Sequence[views.Pod]) -> None:
        self._node = node
        self._pods = pods

    def __repr__(self) -> str:
        return f"<NodeInfo {self.name}>"

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def labels(self) -> Mapping[str, str]:
        return MappingProxyType(self._node.labels)

    @property
    def allocatable(self) -> Resources:
        return MappingProxyType(self._node.allocatable)

    @property
    def pods(self) -> Sequence[Pod]:
        return tuple(map(Pod, self._pods))

    @property
    def raw(self) -> Json:
        """A new copy of the whole object."""
        return _copy(self._node.raw)

    def requested(self, resource: str) -> int:
        return sum(pod.spec.requests.get(resource, 0) for pod in self._pods)


def _copy(obj: Json) -> Json:
    copy: Json = msgspec.to_builtins(obj)
    return copy
