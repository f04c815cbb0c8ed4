"""Checks of endpoints, ingresses and network policies."""

from ipaddress import ip_network

from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    CIDR,
    DNS_LABEL,
    DNS_SUBDOMAIN,
    IP,
    PORT,
    PROTOCOL,
    Causes,
    checks,
    each,
    forbidden,
    indexed,
    invalid,
    must,
    one_of,
    port_or_name,
    required,
    under,
    unique,
)


def _subset(subset: Json) -> Causes:
    if "addresses" not in subset and "notReadyAddresses" not in subset:
        yield required("", "must specify `addresses` or `notReadyAddresses`")
    ports = list(indexed(subset, "ports"))
    yield from (required(f"{path}.name") for path, port in ports if len(ports) > 1 and "name" not in port)


def _slice(endpoints: Json) -> Causes:
    family = endpoints["addressType"]
    for outer, endpoint in indexed(endpoints, "endpoints") if family in ("IPv4", "IPv6") else ():
        for path, address in indexed(endpoint, "addresses"):
            if IP(address) or (":" in address) != (family == "IPv6"):
                yield invalid(f"{outer}.{path}", address, f"must be a valid {family} address")


def _ingress(spec: Json) -> Causes:
    if "rules" not in spec and "defaultBackend" not in spec:
        yield invalid("", spec, "either `defaultBackend` or `rules` must be specified")


def _host(host: str) -> Causes:
    if not IP(host):
        return [invalid("", host, "must be a DNS name, not an IP address")]
    return DNS_SUBDOMAIN(host.removeprefix("*."))


def _path(path: Json) -> Causes:
    text = path.get("path", "")
    if "pathType" not in path:
        yield required("pathType", "pathType must be specified")
    elif (text or path["pathType"] in ("Exact", "Prefix")) and not text.startswith("/"):
        yield invalid("path", text, "must be an absolute path")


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
    for path, text in indexed(block, "except") if not CIDR(block["cidr"]) else ():
        if malformed := CIDR(text):
            yield from under(path, malformed)
            continue
        whole, part = ip_network(block["cidr"], strict=False), ip_network(text, strict=False)
        if part.network_address not in whole or part.prefixlen <= whole.prefixlen:
            yield invalid(path, text, "must be a strict subset of `cidr`")


def _port_range(port: Json) -> Causes:
    if "endPort" in port and not (isinstance(port.get("port"), int) and port["port"] <= port["endPort"]):
        yield invalid("endPort", port["endPort"], "must be greater than or equal to a numeric `port`")


CHECKS = {
    "EndpointSubset": checks("", _subset),
    "EndpointAddress": checks(ip=IP, hostname=DNS_LABEL),
    "EndpointPort": checks(name=DNS_LABEL, port=PORT, protocol=PROTOCOL),
    "discovery.v1.EndpointSlice": checks(
        "addressType", _slice, addressType=one_of("FQDN", "IPv4", "IPv6"), ports=unique("name")
    ),
    "discovery.v1.Endpoint": checks("addresses", hostname=DNS_LABEL),
    "discovery.v1.EndpointPort": checks(protocol=PROTOCOL),
    "networking.v1.IngressSpec": checks("", _ingress, ingressClassName=DNS_SUBDOMAIN),
    "networking.v1.IngressClassParametersReference": checks("kind name"),
    "networking.v1.IngressTLS": checks(hosts=each(lambda host: DNS_SUBDOMAIN(host.removeprefix("*.")))),
    "networking.v1.IngressRule": checks(host=_host),
    "networking.v1.HTTPIngressRuleValue": checks("paths"),
    "networking.v1.HTTPIngressPath": checks(
        "", _path, pathType=one_of("Exact", "ImplementationSpecific", "Prefix")
    ),
    "networking.v1.IngressBackend": checks("", _backend),
    "networking.v1.IngressServiceBackend": checks("name", name=DNS_LABEL),
    "networking.v1.ServiceBackendPort": checks(number=PORT, name=port_or_name),
    "networking.v1.IngressClassSpec": checks(
        "controller",
        controller=must(lambda name: "/" in name, 'must be a domain-prefixed path (such as "acme.io/foo")'),
    ),
    "networking.v1.NetworkPolicySpec": checks(policyTypes=each(one_of("Ingress", "Egress"))),
    "networking.v1.NetworkPolicyPeer": checks("", _peer),
    "networking.v1.NetworkPolicyPort": checks(
        "", _port_range, protocol=PROTOCOL, port=port_or_name, endPort=PORT
    ),
    "networking.v1.IPBlock": checks("cidr", _block, cidr=CIDR),
    "networking.v1.ParentReference": checks("resource name"),
    "networking.v1.IPAddressSpec": checks("parentRef"),
    "networking.v1.ServiceCIDRSpec": checks("cidrs", cidrs=each(CIDR)),
}
