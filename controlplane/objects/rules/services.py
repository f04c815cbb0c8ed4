"""The rules of services: the fields that only some types of service have."""

from controlplane.objects.checks.faults import Faults, forbidden, indexed, invalid
from controlplane.objects.kind import Rules, Write
from controlplane.objects.meta import Json, replace, replace_in
from controlplane.objects.rules.changes import changed


class ServiceRules(Rules):
    def admit(self, obj: Json, write: Write) -> Json:
        """A change of type drops what only the old type needed, unless the same write sets it."""
        if write.old is None or not changed(obj, write, "spec", "type"):
            return obj
        spec = obj["spec"]
        needed = {
            "externalTrafficPolicy": _is_external(spec),
            "internalTrafficPolicy": spec["type"] != "ExternalName",
            "allocateLoadBalancerNodePorts": spec["type"] == "LoadBalancer",
        }
        dropped: Json = {f: None for f in needed if not (needed[f] or changed(obj, write, "spec", f))}
        if spec["type"] in ("ClusterIP", "ExternalName") and "ports" in spec:
            had = {None, *(port.get("nodePort") for port in write.old["spec"].get("ports", ()))}
            if all(port.get("nodePort") in had for port in spec["ports"]):
                dropped["ports"] = [replace(port, nodePort=None) for port in spec["ports"]]
        return replace_in(obj, "spec", **dropped)

    def check(self, obj: Json, write: Write) -> Faults:
        if not changed(obj, write, "spec"):
            return
        spec = obj["spec"]
        if "externalTrafficPolicy" in spec and not _is_external(spec):
            why = "may only be set for externally-accessible services"
            yield invalid("spec.externalTrafficPolicy", spec["externalTrafficPolicy"], why)
        for path, port in indexed(spec, "ports"):
            if "nodePort" in port and spec["type"] == "ClusterIP":
                yield forbidden(f"spec.{path}.nodePort", "may not be used when `type` is 'ClusterIP'")


def _is_external(spec: Json) -> bool:
    return "externalIPs" in spec if spec["type"] == "ClusterIP" else spec["type"] != "ExternalName"
