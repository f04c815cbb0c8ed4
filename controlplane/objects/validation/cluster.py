"""Checks of nodes, namespaces, leases, priority classes and disruption budgets."""

import re

from controlplane.objects.errors import QUOTE_CHARS_MAX
from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    NOT_NEGATIVE,
    QUALIFIED_NAME,
    Causes,
    all_of,
    checks,
    counts,
    distinct,
    each,
    invalid,
    must,
    one_of,
    under,
)
from controlplane.objects.validation.ips import CIDR, one_for_each_family
from controlplane.objects.validation.metadata import CONDITIONS, standard_finalizer
from controlplane.objects.validation.pods.containers import amount
from controlplane.objects.validation.pods.spec import PREEMPTION_POLICY

_PERCENT = re.compile("[0-9]{1,10}%")


def _node_resources(amounts: Json) -> Causes:
    for resource, text in amounts.items():
        yield from under(resource[:QUOTE_CHARS_MAX], amount(resource, text))


def _node_addresses(addresses: list[Json]) -> Causes:
    return distinct([f"{address['type']}/{address['address']}" for address in addresses])


def _finalizers(finalizers: list[str]) -> Causes:
    for name in finalizers:
        yield from QUALIFIED_NAME(name) or standard_finalizer(name)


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
    "NodeSpec": checks(podCIDRs=all_of(each(CIDR), one_for_each_family)),
    "NodeStatus": checks(capacity=_node_resources, allocatable=_node_resources, addresses=_node_addresses),
    "NamespaceSpec": checks(finalizers=_finalizers),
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
        conditions=CONDITIONS, **counts("disruptionsAllowed currentHealthy desiredHealthy expectedPods")
    ),
}
