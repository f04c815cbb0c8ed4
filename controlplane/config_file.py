"""Read and check the file of `--config`."""

from pathlib import Path
from random import Random

import attrs

from controlplane import settings
from controlplane.config import Config, NodeGroup
from controlplane.objects import kinds, quantity
from controlplane.objects.documents import read_documents
from controlplane.objects.errors import InputError, Invalid, nearest, quote
from controlplane.objects.gates import Gates
from controlplane.objects.names import dns_label
from controlplane.objects.placement import ZONE
from controlplane.settings import BadValue
from controlplane.store.database import Database, Options

NODES_MAX = 100_000  # in one group
GROUP_NAME_CHARS_MAX = 50  # A node's name adds a suffix, and must fit in a label's 63 characters.
RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")

BUILT_IN = Config(
    node_groups=(
        NodeGroup("general", {"cpu": "4", "memory": "16Gi"}, min_size=3, max_size=10, labels={ZONE: "a"}),
    )
)


def load_config(path: Path) -> Config:
    """Raises InputError, naming the file, the field and the value. An empty file has no node groups."""
    documents = read_documents(path)
    if len(documents) > 1:
        raise InputError(f"{path}: {documents[1].place}: a config is one document")
    config = settings.read(Config, documents[0].value if documents else {}, str(path))
    if not config.autoscaler.scan_interval_s:
        raise InputError(f'{path}: autoscaler.scanInterval: must be longer than "0s"')
    names: set[str] = set()
    for index, group in enumerate(config.node_groups):
        try:
            if group.name in names:
                raise BadValue("name", f"another group is named {quote(group.name)}")
            names.add(group.name)
            _check_group(group)
            _check_capacity(group)
            _check_as_node(group)
        except BadValue as error:
            raise InputError(f"{path}: nodeGroups[{index}].{error}") from None
    return config


def _check_group(group: NodeGroup) -> None:
    if len(group.name) > GROUP_NAME_CHARS_MAX or dns_label(group.name):
        raise BadValue(
            "name",
            f"{quote(group.name)} cannot begin a node's name: use up to {GROUP_NAME_CHARS_MAX} lower-case"
            " letters and digits, with dashes between them",
        )
    for key, size in (("minSize", group.min_size), ("maxSize", group.max_size)):
        if not 0 <= size <= NODES_MAX:
            raise BadValue(key, f"{quote(size)} is not between 0 and {NODES_MAX}")
    if group.min_size > group.max_size:
        raise BadValue("minSize", f"{group.min_size} is more than maxSize, which is {group.max_size}")


def _check_capacity(group: NodeGroup) -> None:
    for name, amount in group.capacity.items():
        if name not in RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            raise BadValue("capacity", f"unknown resource {quote(name)}{nearest(name, RESOURCES)}")
        try:
            negative = quantity.nano(amount) < 0
        except ValueError:
            problem = f'{quote(amount)} is not a quantity such as "4", "500m" or "8Gi"'
            raise BadValue(f"capacity[{quote(name)}]", problem) from None
        if negative:
            raise BadValue(f"capacity[{quote(name)}]", f"{quote(amount)} is negative")
    for name in ("cpu", "memory"):
        if name not in group.capacity:
            raise BadValue(f"capacity[{quote(name)}]", "is required")


def _check_as_node(group: NodeGroup) -> None:
    """Let the store judge a node of this group now, so that it refuses none later."""
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": group.name, "labels": dict(group.labels)},
        "spec": {"taints": [attrs.asdict(taint) for taint in group.taints]},
        "status": {"capacity": dict(group.capacity)},
    }
    try:
        Database(lambda: 0.0, Random(0), Gates()).create(kinds.NODE, node, Options(dry_run=True))
    except Invalid as error:
        cause = error.causes[0]
        raise BadValue(cause.field.partition(".")[2], cause.message) from None
