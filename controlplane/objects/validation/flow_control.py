"""Checks of FlowSchemas and PriorityLevelConfigurations."""

import math

from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    NOT_NEGATIVE,
    POSITIVE,
    Causes,
    Check,
    all_of,
    between,
    checks,
    each,
    invalid,
    one_of,
    required,
    union,
    unique,
    wildcard_alone,
)

_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch")
_HASH_BITS_MAX = 60  # A flow's hand of queues is dealt from one hash.


def _precedence(flow: Json) -> Causes:
    if flow["spec"]["matchingPrecedence"] == 1 and flow["metadata"].get("name") != "exempt":
        yield invalid(
            "spec.matchingPrecedence", 1, "only the schema named 'exempt' may have matchingPrecedence 1"
        )


def _rules(rules: Json) -> Causes:
    if "resourceRules" not in rules and "nonResourceRules" not in rules:
        yield required("", "at least one of resourceRules and nonResourceRules has to be non-empty")


def _namespaces(rule: Json) -> Causes:
    if "namespaces" not in rule and "clusterScope" not in rule:
        yield required(
            "namespaces", "resource rules that are not cluster scoped must supply at least one namespace"
        )


def _or_any(check: Check) -> Check:
    return lambda text: () if text == "*" else check(text)


def _url(path: str) -> Causes:
    if not path.startswith("/"):
        yield invalid("", path, "must start with slash")
    elif " " in path or "//" in path:
        yield invalid("", path, "must not contain white-space or a double slash")
    elif "*" in path.removesuffix("/*"):
        yield invalid("", path, "wildcard can only do suffix matching")


def _exempt(level: Json) -> Causes:
    if (level["metadata"].get("name") == "exempt") != ((type_ := level["spec"]["type"]) == "Exempt"):
        yield invalid("spec.type", type_, "type must be 'Exempt' if and only if name is 'exempt'")


def _hand(queuing: Json) -> Causes:
    size, queues = queuing["handSize"], queuing["queues"]
    if size > queues:
        yield invalid("handSize", size, f"should not be greater than queues ({queues})")
    elif size > 0 and math.log2(queues) * size > _HASH_BITS_MAX:
        why = f"required entropy bits of deckSize {queues} and handSize {size} should not be greater than 60"
        yield invalid("handSize", size, why)


_VERB_LIST = all_of(wildcard_alone, each(_or_any(one_of(*_VERBS))))
_SHARES = checks(lendablePercent=between(0, 100), nominalConcurrencyShares=NOT_NEGATIVE)
_ROWS = {
    "FlowSchema": checks("", _precedence),
    "FlowSchemaSpec": checks(matchingPrecedence=between(1, 10000)),
    "FlowDistinguisherMethod": checks(type=one_of("ByNamespace", "ByUser")),
    "PriorityLevelConfigurationReference": checks("name", name=DNS_SUBDOMAIN),
    "PolicyRulesWithSubjects": checks("subjects", _rules),
    "Subject": checks("", union("kind", Group="group", ServiceAccount="serviceAccount", User="user")),
    "UserSubject": checks("name"),
    "GroupSubject": checks("name"),
    "ServiceAccountSubject": checks("name namespace", name=_or_any(DNS_SUBDOMAIN), namespace=DNS_LABEL),
    "ResourcePolicyRule": checks(
        "verbs apiGroups resources",
        _namespaces,
        verbs=_VERB_LIST,
        apiGroups=wildcard_alone,
        resources=wildcard_alone,
        namespaces=all_of(wildcard_alone, each(_or_any(DNS_LABEL))),
    ),
    "NonResourcePolicyRule": checks(
        "verbs nonResourceURLs", verbs=_VERB_LIST, nonResourceURLs=all_of(wildcard_alone, each(_or_any(_url)))
    ),
    "FlowSchemaStatus": checks(conditions=unique("type")),
    "FlowSchemaCondition": checks("type"),
    "PriorityLevelConfiguration": checks("", _exempt),
    "PriorityLevelConfigurationSpec": checks(
        "", union("type", may_be_absent="exempt", Exempt="exempt", Limited="limited")
    ),
    "LimitedPriorityLevelConfiguration": _SHARES.plus(borrowingLimitPercent=NOT_NEGATIVE),
    "ExemptPriorityLevelConfiguration": _SHARES,
    "LimitResponse": checks("", union("type", Queue="queuing", Reject="")),
    "QueuingConfiguration": checks(
        "", _hand, queues=between(1, 10**7), handSize=POSITIVE, queueLengthLimit=POSITIVE
    ),
    "PriorityLevelConfigurationStatus": checks(conditions=unique("type")),
    "PriorityLevelConfigurationCondition": checks("type"),
}
CHECKS = {f"flowcontrol.v1.{name}": row for name, row in _ROWS.items()}
