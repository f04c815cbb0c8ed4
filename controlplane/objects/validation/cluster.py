"""Checks of nodes, namespaces, services, leases, priority classes and disruption budgets."""

import re

from controlplane.objects.errors import QUOTE_CHARS_MAX
from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    CIDR,
    DNS_LABEL,
    DNS_SUBDOMAIN,
    IP,
    NOT_NEGATIVE,
    PORT,
    PROTOCOL,
    QUALIFIED_NAME,
    Causes,
    checks,
    each,
    indexed,
    invalid,
    must,
    one_of,
    port_or_name,
    repeats,
    required,
    under,
    unique,
)
from controlplane.objects.validation.containers import amount
from controlplane.objects.validation.metadata import labels, standard_finalizer
from controlplane.objects.validation.pods import PREEMPTION_POLICY

_PERCENT = re.compile("[0-9]{1,10}%")


def _node_resources(amounts: Json) -> Causes:
    for resource, text in amounts.items():
        yield from under(resource[:QUOTE_CHARS_MAX], amount(resource, text))


def _finalizers(finalizers: list[str]) -> Causes:
    for name in finalizers:
        yield from QUALIFIED_NAME(name) or standard_finalizer(name)


def _service(spec: Json) -> Causes:
    ports = list(indexed(spec, "ports"))
    if spec["type"] == "ExternalName":
        name = spec.get("externalName", "").removesuffix(".")
        yield from under("externalName", DNS_SUBDOMAIN(name) if name else [required("")])
    elif not ports and spec.get("clusterIP") != "None":
        yield required("ports")
    for path, port in ports:
        if len(ports) > 1 and "name" not in port:
            yield required(f"{path}.name")
    yield from repeats((path, f"{port.get('protocol')}/{port.get('port')}") for path, port in ports)


def count_or_percent(value: int | str) -> Causes:
    if isinstance(value, int):
        yield from NOT_NEGATIVE(value)
    elif not _PERCENT.fullmatch(value):
        yield invalid("", value, "a valid percent string must be a numeric string followed by an ending '%'")
    elif int(value[:-1]) > 100:
        yield invalid("", value, "must not be greater than 100%")


def _budget(spec: Json) -> Causes:
    if "minAvailable" in spec and "maxUnavailable" in spec:
        yield invalid("", spec, "minAvailable and maxUnavailable cannot be both set")


CHECKS = {
    "NodeSpec": checks(podCIDRs=each(CIDR)),
    "NodeStatus": checks(capacity=_node_resources, allocatable=_node_resources),
    "NamespaceSpec": checks(finalizers=_finalizers),
    "ServiceSpec": checks(
        "",
        _service,
        type=one_of("ClusterIP", "ExternalName", "LoadBalancer", "NodePort"),
        sessionAffinity=one_of("ClientIP", "None"),
        externalTrafficPolicy=one_of("Cluster", "Local"),
        internalTrafficPolicy=one_of("Cluster", "Local"),
        selector=labels,
        ports=unique("name"),
        externalIPs=each(IP),
        ipFamilies=each(one_of("IPv4", "IPv6")),
        ipFamilyPolicy=one_of("PreferDualStack", "RequireDualStack", "SingleStack"),
    ),
    "ServicePort": checks(name=DNS_LABEL, port=PORT, protocol=PROTOCOL, targetPort=port_or_name),
    "coordination.v1.LeaseSpec": checks(
        leaseDurationSeconds=must(lambda seconds: seconds > 0, "must be greater than 0"),
        leaseTransitions=NOT_NEGATIVE,
    ),
    "scheduling.v1.PriorityClass": checks(preemptionPolicy=PREEMPTION_POLICY),
    "policy.v1.PodDisruptionBudgetSpec": checks(
        "",
        _budget,
        minAvailable=count_or_percent,
        maxUnavailable=count_or_percent,
        unhealthyPodEvictionPolicy=one_of("AlwaysAllow", "IfHealthyBudget"),
    ),
    "policy.v1.PodDisruptionBudgetStatus": checks(
        **dict.fromkeys(
            ("disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"), NOT_NEGATIVE
        )
    ),
}
