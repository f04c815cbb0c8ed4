"""Checks of a pod's spec as a whole, and of its status."""

from collections.abc import Iterable

import attrs

from controlplane.objects import quantity
from controlplane.objects.meta import EMPTY, Json, dig
from controlplane.objects.placement.resources import is_sidecar
from controlplane.objects.schema.defaults import containers_request
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    IP,
    NOT_NEGATIVE,
    QUALIFIED_NAME,
    Causes,
    between,
    checks,
    each,
    forbidden,
    indexed,
    invalid,
    keyed,
    not_found,
    one_of,
    repeats,
    required,
    under,
    unique,
    unsupported,
)
from controlplane.objects.validation.containers import PROBES, USER_ID, requirements, resource_list
from controlplane.objects.validation.metadata import labels
from controlplane.objects.validation.placement import distinct_spreads

PREEMPTION_POLICY = one_of("PreemptLowerPriority", "Never")


def _containers(spec: Json) -> Causes:
    containers = list(indexed(spec, "containers", "initContainers"))
    if len(containers) > 1:
        yield from repeats((f"{path}.name", container.get("name")) for path, container in containers)
    claims = {claim.get("name") for claim in spec.get("resourceClaims", ())}
    host_ports, grace_s = [], spec["terminationGracePeriodSeconds"]
    for path, container in containers:
        if "claims" in (resources := container.get("resources", EMPTY)):
            for claim_path, claim in indexed(resources, "claims"):
                if claim["name"] not in claims:
                    yield not_found(f"{path}.resources.{claim_path}", claim["name"])
        for hook, handler in container.get("lifecycle", EMPTY).items():
            seconds = dig(handler, "sleep", "seconds", default=0) if hook != "stopSignal" else 0
            if not 0 <= seconds <= max(0, grace_s):
                why = f"must be non-negative and less than terminationGracePeriodSeconds ({grace_s})"
                yield invalid(f"{path}.lifecycle.{hook}.sleep", seconds, why)
        if path.startswith("init"):  # Init containers run one at a time, so each has the host to itself.
            yield from under(path, [*_init_container(container), *repeats(_host_ports("", container))])
            continue
        if "ports" in container:
            host_ports += _host_ports(f"{path}.", container)
    if host_ports:
        yield from repeats(host_ports)


def mounts(spec: Json, claims: Iterable[str] = ()) -> Causes:
    """Each mount names a volume, or one of a StatefulSet's claim templates."""
    volumes = {*claims, *(volume.get("name") for volume in spec.get("volumes", ()))}
    for path, container in indexed(spec, "containers", "initContainers"):
        if "volumeMounts" in container or "volumeDevices" in container:
            for mount_path, mount in indexed(container, "volumeMounts", "volumeDevices"):
                if mount.get("name") not in volumes:
                    yield not_found(f"{path}.{mount_path}.name", mount.get("name"))


def _host_ports(prefix: str, container: Json) -> list[tuple[str, str]]:
    return [
        (f"{prefix}{path}.hostPort", f"{port.get('protocol')}/{port.get('hostIP', '')}/{port['hostPort']}")
        for path, port in indexed(container, "ports")
        if "hostPort" in port
    ]


def _init_container(container: Json) -> Causes:
    if not is_sidecar(container):
        for field in ("lifecycle", *PROBES):
            if field in container:
                yield forbidden(field, "may not be set for init containers without restartPolicy=Always")


def _namespaces(spec: Json) -> Causes:
    if spec.get("hostNetwork"):
        for container_path, container in indexed(spec, "containers"):
            for path, port in indexed(container, "ports"):
                if port.get("hostPort", port["containerPort"]) != port["containerPort"]:
                    why = "must match `containerPort` when `hostNetwork` is true"
                    yield invalid(f"{container_path}.{path}.hostPort", port["hostPort"], why)
    if spec.get("hostPID") and spec.get("shareProcessNamespace"):
        why = "ShareProcessNamespace and HostPID cannot both be enabled"
        yield invalid("securityContext.shareProcessNamespace", True, why)
    if spec["dnsPolicy"] == "None":
        if "dnsConfig" not in spec:
            yield required("dnsConfig", "must provide `dnsConfig` when `dnsPolicy` is None")
        elif "nameservers" not in spec["dnsConfig"]:
            why = "must provide at least one DNS nameserver when `dnsPolicy` is None"
            yield required("dnsConfig.nameservers", why)


def _pod_resources(spec: Json) -> Causes:
    if "resources" not in spec:
        return
    resources = spec["resources"]
    yield from under("resources", requirements(resources))
    for field in ("limits", "requests"):
        for name in resources.get(field, EMPTY):
            if name not in ("cpu", "memory") and not name.startswith("hugepages-"):
                yield unsupported(keyed(f"resources.{field}", name), name, ("cpu", "hugepages-", "memory"))
    for name in ("cpu", "memory"):
        request, needed = dig(resources, "requests", name), containers_request(spec, name)
        if request and needed and quantity.nano(request) < quantity.nano(needed):
            why = f"must be greater than or equal to aggregate container requests of {needed}"
            yield invalid(f"resources.requests[{name}]", request, why)
        for path, container in (
            indexed(spec, "containers") if (limit := dig(resources, "limits", name)) else ()
        ):
            own = dig(container, "resources", "limits", name)
            if own and quantity.nano(own) > quantity.nano(limit):
                why = f"must be less than or equal to pod limits of {limit}"
                yield invalid(f"resources.{path}[{name}].limits", own, why)


def _gates(gates: list[Json]) -> Causes:
    yield from each(lambda gate: QUALIFIED_NAME(gate["name"]))(gates)
    yield from repeats((f"[{index}]", gate["name"]) for index, gate in enumerate(gates))


_ADDRESSES = each(lambda address: IP(address["ip"]))
_POD_SPEC = checks(
    "containers",
    _containers,
    _namespaces,
    _pod_resources,
    volumes=unique("name"),
    restartPolicy=one_of("Always", "OnFailure", "Never"),
    dnsPolicy=one_of("ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"),
    preemptionPolicy=PREEMPTION_POLICY,
    activeDeadlineSeconds=between(1, 2**31 - 1),
    nodeSelector=labels,
    nodeName=DNS_SUBDOMAIN,
    serviceAccountName=DNS_SUBDOMAIN,
    priorityClassName=DNS_SUBDOMAIN,
    runtimeClassName=DNS_SUBDOMAIN,
    hostname=DNS_LABEL,
    subdomain=DNS_LABEL,
    overhead=lambda overhead: under("limits", resource_list(overhead)),
    schedulingGates=_gates,
    topologySpreadConstraints=distinct_spreads,
    resourceClaims=unique("name"),
)
CHECKS = {
    "PodSpec": attrs.evolve(_POD_SPEC, whole=(mounts, *_POD_SPEC.whole)),
    "apps.v1.StatefulSet/PodSpec": _POD_SPEC,  # Its mounts are checked where its claims can be seen.
    "PodReadinessGate": checks(conditionType=QUALIFIED_NAME),
    "PodSecurityContext": checks(
        runAsUser=USER_ID,
        runAsGroup=USER_ID,
        fsGroup=USER_ID,
        supplementalGroups=each(USER_ID),
        fsGroupChangePolicy=one_of("Always", "OnRootMismatch"),
        sysctls=unique("name"),
    ),
    "Sysctl": checks("name"),
    "PodResourceClaim": checks("name", name=DNS_LABEL),
    "PodOS": checks("name", lambda os: one_of("", "linux", "windows")(os["name"])),
    "PodDNSConfig": checks(nameservers=each(IP)),
    "HostAlias": checks(ip=IP, hostnames=each(DNS_SUBDOMAIN)),
    "PodStatus": checks(
        nominatedNodeName=DNS_SUBDOMAIN,
        podIPs=_ADDRESSES,
        hostIPs=_ADDRESSES,
        observedGeneration=NOT_NEGATIVE,
    ),
    "PodCondition": checks("", lambda condition: under("Type", QUALIFIED_NAME(condition["type"]))),
}
