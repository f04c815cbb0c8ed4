"""Checks of ingresses, network policies, and the ranges and addresses of services."""

from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    DNS_1035_LABEL,
    DNS_LABEL,
    DNS_SUBDOMAIN,
    PATH_SEGMENT,
    PORT,
    PROTOCOL,
    Causes,
    all_of,
    bytes_max,
    checks,
    domain_prefixed_path,
    each,
    forbidden,
    indexed,
    inside,
    invalid,
    items_max,
    not_empty,
    one_of,
    port_or_name,
    required,
    under,
)
from controlplane.objects.validation.ips import (
    CIDR,
    canonical_cidr,
    canonical_ip,
    one_for_each_family,
    parse_cidr,
)
from controlplane.objects.validation.services import BALANCER, NOT_AN_IP


def _ingress(spec: Json) -> Causes:
    if "rules" not in spec and "defaultBackend" not in spec:
        yield invalid("", spec, "either `defaultBackend` or `rules` must be specified")


def _host(host: str) -> Causes:
    return bytes_max(253)(host) or DNS_SUBDOMAIN(host.removeprefix("*."))


def _path(path: Json) -> Causes:
    text = path.get("path", "")
    if "pathType" not in path:
        yield required("pathType", "pathType must be specified")
    elif (text or path["pathType"] in ("Exact", "Prefix")) and not text.startswith("/"):
        yield invalid("path", text, "must be an absolute path")
    elif path["pathType"] in ("Exact", "Prefix"):
        for part in ("//", "/./", "/../", "%2f", "%2F"):
            if part in text:
                yield invalid("path", text, f"must not contain '{part}'")
        if text.endswith(("/..", "/.")):
            yield invalid("path", text, "cannot end with '/..' or '/.'")


def _resource(ref: Json) -> Causes:
    if "apiGroup" in ref:
        yield from under("apiGroup", DNS_SUBDOMAIN(ref["apiGroup"]))
    for field in ("kind", "name"):
        yield from under(field, not_empty(ref[field]) or PATH_SEGMENT(ref[field]))


def _scope(ref: Json) -> Causes:
    if ref["scope"] == "Namespace" and "namespace" not in ref:
        yield required("namespace", "`parameters.scope` is set to 'Namespace'")
    elif ref["scope"] == "Cluster" and "namespace" in ref:
        yield forbidden("namespace", "`parameters.scope` is set to 'Cluster'")


def _backend(backend: Json) -> Causes:
    if "service" in backend and "resource" in backend:
        yield invalid("", "", "cannot set both resource and service backends")
    elif "service" in backend:
        if len(port := backend["service"]["port"]) != 1:
            why = "cannot set both port name & port number"
            yield invalid("", "", why) if port else required("", "port name or number is required")
    elif "resource" not in backend:
        yield invalid("", "", "resource or service backend is required")


def _peer(peer: Json) -> Causes:
    if not peer:
        yield required("", "must specify a peer")
    elif "ipBlock" in peer and len(peer) > 1:
        yield forbidden("", "may not specify both ipBlock and another peer")


def _block(block: Json) -> Causes:
    if whole := parse_cidr(block["cidr"]):
        for path, text in indexed(block, "except"):
            if not (part := parse_cidr(text)):
                yield from under(path, CIDR(text))
            elif part.network_address not in whole or part.prefixlen <= whole.prefixlen:
                yield invalid(path, text, "must be a strict subset of `cidr`")


def _port_range(port: Json) -> Causes:
    if "endPort" in port and not (isinstance(port.get("port"), int) and port["port"] <= port["endPort"]):
        yield invalid("endPort", port["endPort"], "must be greater than or equal to a numeric `port`")


CHECKS = {
    "networking.v1.IngressSpec": checks("", _ingress, ingressClassName=DNS_SUBDOMAIN),
    "networking.v1.IngressClassParametersReference": checks(
        "", _resource, _scope, scope=one_of("Cluster", "Namespace"), namespace=DNS_LABEL
    ),
    "networking.v1.IngressTLS": checks(hosts=each(_host), secretName=DNS_SUBDOMAIN),
    "networking.v1.IngressRule": checks(host=all_of(NOT_AN_IP, _host)),
    "networking.v1.IngressLoadBalancerIngress": checks(**BALANCER),
    "networking.v1.HTTPIngressRuleValue": checks("paths"),
    "networking.v1.HTTPIngressPath": checks(
        "", _path, pathType=one_of("Exact", "ImplementationSpecific", "Prefix")
    ),
    "networking.v1.IngressBackend": checks("", _backend, resource=_resource),
    "networking.v1.IngressServiceBackend": checks("name", name=DNS_1035_LABEL),
    "networking.v1.ServiceBackendPort": checks(number=PORT, name=port_or_name),
    "networking.v1.IngressClassSpec": checks(
        "controller", controller=all_of(bytes_max(250), domain_prefixed_path)
    ),
    "networking.v1.NetworkPolicySpec": checks(
        policyTypes=all_of(items_max(2), each(one_of("Ingress", "Egress")))
    ),
    "networking.v1.NetworkPolicyPeer": checks("", _peer),
    "networking.v1.NetworkPolicyPort": checks(
        "", _port_range, protocol=PROTOCOL, port=port_or_name, endPort=PORT
    ),
    "networking.v1.IPBlock": checks("cidr", _block, cidr=CIDR),
    "networking.v1.ParentReference": checks(
        "resource name", group=DNS_SUBDOMAIN, **dict.fromkeys(("resource", "name", "namespace"), PATH_SEGMENT)
    ),
    "networking.v1.IPAddress": checks(metadata=inside("name", canonical_ip)),
    "networking.v1.IPAddressSpec": checks("parentRef"),
    "networking.v1.ServiceCIDRSpec": checks("cidrs", cidrs=all_of(each(canonical_cidr), one_for_each_family)),
}
