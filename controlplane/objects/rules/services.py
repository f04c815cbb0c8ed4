"""The rules of services: the fields that only some types of service have."""

from collections.abc import Hashable, Iterable

from controlplane.objects.kind import Attributes, Rules
from controlplane.objects.meta import EMPTY, Json, dig, replace, replace_in
from controlplane.objects.rules import addresses
from controlplane.objects.rules.changes import changed
from controlplane.objects.validation.causes import Causes, forbidden, indexed, invalid, required

_INSIDE = ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy")  # An ExternalName has none.
_BALANCED = ("allocateLoadBalancerNodePorts", "loadBalancerClass")
_BALANCERS = ("status", "loadBalancer", "ingress")


class ServiceRules(Rules):
    def admit(self, obj: Json, write: Attributes) -> Json:
        obj = _with_balancer_status(obj, write)
        if not changed(obj, write, "spec"):
            return obj
        if write.old:
            obj = _without_leftovers(obj, write.old, write)
        return replace(obj, spec=addresses.allocated(obj["spec"], write))

    def check(self, obj: Json, write: Attributes) -> Causes:
        spec = obj["spec"]
        if write.subresource and spec["type"] != "LoadBalancer" and dig(obj, *_BALANCERS):
            yield forbidden(".".join(_BALANCERS), "may only be used when `spec.type` is 'LoadBalancer'")
        if not changed(obj, write, "spec"):
            return
        if "ports" not in spec and spec["type"] != "ExternalName" and spec.get("clusterIP") != "None":
            yield required("spec.ports")
        had = dig(write.old or EMPTY, "spec", "healthCheckNodePort")
        if had and addresses.has_health_port(spec) and spec["healthCheckNodePort"] != had:
            yield forbidden("spec.healthCheckNodePort", "field is immutable")
        if spec["type"] == "LoadBalancer" == dig(write.old or EMPTY, "spec", "type") and changed(
            obj, write, "spec", "loadBalancerClass"
        ):
            yield invalid("spec.loadBalancerClass", spec.get("loadBalancerClass"), "may not change once set")
        if "externalTrafficPolicy" in spec and not _is_external(spec):
            why = "may only be set for externally-accessible services"
            yield invalid("spec.externalTrafficPolicy", spec["externalTrafficPolicy"], why)
        if "healthCheckNodePort" in spec and not addresses.has_health_port(spec):
            why = "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'"
            yield invalid("spec.healthCheckNodePort", spec["healthCheckNodePort"], why)
        for path, port in indexed(spec, "ports"):
            if "nodePort" in port and spec["type"] == "ClusterIP":
                yield forbidden(f"spec.{path}.nodePort", "may not be used when `type` is 'ClusterIP'")
        for field in (*_BALANCED, "loadBalancerSourceRanges"):
            if field in spec and spec["type"] != "LoadBalancer":
                yield forbidden(f"spec.{field}", "may only be used when `type` is 'LoadBalancer'")
        for field in _INSIDE:
            if field in spec and spec["type"] == "ExternalName":
                yield forbidden(f"spec.{field}", "may not be set for ExternalName services")
        yield from addresses.errors(obj, write)

    def holds(self, obj: Json) -> Iterable[Hashable]:
        return addresses.held(obj.get("spec", EMPTY))


def _with_balancer_status(obj: Json, write: Attributes) -> Json:
    balancers = dig(obj, *_BALANCERS)
    if balancers and obj["spec"]["type"] == "LoadBalancer":
        balancers = [{"ipMode": "VIP", **each} if "ip" in each else each for each in balancers]
        return replace_in(obj, "status", loadBalancer={"ingress": balancers})
    return replace_in(obj, "status", loadBalancer={}) if balancers and not write.subresource else obj


def _without_leftovers(obj: Json, old: Json, write: Attributes) -> Json:
    """A change of type drops what only the old type needed, unless the same write sets it."""
    spec = obj["spec"]
    needed = {
        "externalTrafficPolicy": _is_external(spec),
        **dict.fromkeys(_BALANCED, spec["type"] == "LoadBalancer"),
        "healthCheckNodePort": addresses.has_health_port(spec),
        **dict.fromkeys((*_INSIDE, "internalTrafficPolicy"), spec["type"] != "ExternalName"),
    }
    dropped: Json = {f: None for f in needed if not (needed[f] or changed(obj, write, "spec", f))}
    if addresses.has_node_ports(old["spec"]) and not addresses.has_node_ports(spec) and "ports" in spec:
        had = {None, *(port.get("nodePort") for port in old["spec"].get("ports", ()))}
        if all(port.get("nodePort") in had for port in spec["ports"]):
            dropped["ports"] = [replace(port, nodePort=None) for port in spec["ports"]]
    return replace_in(obj, "spec", **dropped)


def _is_external(spec: Json) -> bool:
    return "externalIPs" in spec if spec["type"] == "ClusterIP" else spec["type"] != "ExternalName"
