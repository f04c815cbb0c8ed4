"""What the kubelet writes on a node."""

from controlplane.kubelet.addresses import host_ip
from controlplane.objects.annotations import is_stopped
from controlplane.objects.meta import EMPTY, Json, condition_of, replace_in, with_condition
from controlplane.objects.nodes import DEFAULT_PODS, HEALTHY


def needs_report(node: Json) -> bool:
    """A node that is Ready, or that someone has marked as not Ready, is left as it is."""
    return _is_unknown(node, "Ready") and not is_stopped(node)


def reported(node: Json, now: str) -> Json:
    """The node with every unknown condition healthy, and with the least that it needs to run pods."""
    for type_, status, reason, message in HEALTHY:
        if _is_unknown(node, type_):
            condition = {"type": type_, "status": status, "reason": reason, "message": message}
            node = with_condition(node, {**condition, "lastHeartbeatTime": now}, now)
    old = node["status"]
    capacity = {"pods": DEFAULT_PODS, **old.get("capacity", EMPTY)}
    addresses = [
        {"type": "InternalIP", "address": host_ip(node)},
        {"type": "Hostname", "address": node["metadata"]["name"]},
    ]
    return replace_in(
        node,
        "status",
        capacity=capacity,
        allocatable={**capacity, **old.get("allocatable", EMPTY)},
        addresses=old.get("addresses") or addresses,
    )


def _is_unknown(node: Json, type_: str) -> bool:
    return condition_of(node, type_).get("status") not in ("True", "False")
