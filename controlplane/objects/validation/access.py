"""Checks of roles, their bindings, signing requests, flow control, webhooks and admission policies."""

from controlplane.objects.meta import Json
from controlplane.objects.schema.stored_defaults import RBAC_GROUP
from controlplane.objects.validation.causes import (
    DNS_SUBDOMAIN,
    Causes,
    Check,
    between,
    checks,
    each,
    indexed,
    invalid,
    must,
    one_field,
    one_of,
    required,
    under,
    unique,
    unsupported,
)

_FAILURE_POLICY = one_of("Fail", "Ignore")
_MATCH_POLICY = one_of("Equivalent", "Exact")


def _rule(rule: Json) -> Causes:
    if "verbs" not in rule:
        yield required("verbs", "verbs must contain at least one value")
    if "nonResourceURLs" not in rule:
        for field, noun in (("apiGroups", "api group"), ("resources", "resource")):
            if field not in rule:
                yield required(field, f"resource rules must supply at least one {noun}")
    elif rule.keys() & {"apiGroups", "resources", "resourceNames"}:
        why = "rules cannot apply to both regular resources and non-resource URLs"
        yield invalid("nonResourceURLs", rule["nonResourceURLs"], why)


def _namespaced_rule(rule: Json) -> Causes:
    if urls := rule.get("nonResourceURLs"):
        yield invalid("nonResourceURLs", urls, "namespaced rules cannot apply to non-resource URLs")


def _subject(subject: Json) -> Causes:
    group = {"ServiceAccount": "", "User": RBAC_GROUP, "Group": RBAC_GROUP}.get(subject["kind"])
    if group is not None and subject.get("apiGroup", "") != group:
        yield unsupported("apiGroup", subject.get("apiGroup"), [group])


def _refers_to(*kinds: str) -> Check:
    return lambda binding: under("roleRef.kind", one_of(*kinds)(binding["roleRef"]["kind"]))


def _accounts_have_namespaces(binding: Json) -> Causes:
    for path, subject in indexed(binding, "subjects"):
        if subject["kind"] == "ServiceAccount" and "namespace" not in subject:
            yield required(f"{path}.namespace")


def _policy(spec: Json) -> Causes:
    if "validations" not in spec and "auditAnnotations" not in spec:
        yield required("validations", "validations or auditAnnotations must contain at least one item")


_WEBHOOK = checks(
    "name sideEffects admissionReviewVersions",
    name=must(
        lambda name: name.count(".") > 1, "should be a domain with at least three segments separated by dots"
    ),
    admissionReviewVersions=must(
        lambda versions: {"v1", "v1beta1"}.intersection(versions), "must include at least one of v1, v1beta1"
    ),
    sideEffects=one_of("None", "NoneOnDryRun"),
    failurePolicy=_FAILURE_POLICY,
    matchPolicy=_MATCH_POLICY,
    timeoutSeconds=between(1, 30, "the timeout value must be between 1 and 30 seconds"),
)
_OPERATIONS = checks(
    "operations apiGroups apiVersions resources",
    operations=each(one_of("*", "CONNECT", "CREATE", "DELETE", "UPDATE")),
    **dict.fromkeys(("apiVersions", "resources"), each(lambda name: () if name else [required("")])),
    scope=one_of("*", "Cluster", "Namespaced"),
)
_ADMISSION = {
    "MutatingWebhookConfiguration": checks(webhooks=unique("name")),
    "ValidatingWebhookConfiguration": checks(webhooks=unique("name")),
    "MutatingWebhook": _WEBHOOK,
    "ValidatingWebhook": _WEBHOOK,
    "WebhookClientConfig": checks(
        "",
        one_field("url", "service"),
        url=must(lambda url: url.startswith("https://"), "'https' is the only allowed URL scheme"),
    ),
    "ServiceReference": checks("name namespace"),
    "RuleWithOperations": _OPERATIONS,
    "NamedRuleWithOperations": _OPERATIONS,
    "MatchResources": checks(matchPolicy=_MATCH_POLICY),
    "Validation": checks("expression"),
    "ValidatingAdmissionPolicySpec": checks("matchConstraints", _policy, failurePolicy=_FAILURE_POLICY),
    "ValidatingAdmissionPolicyBindingSpec": checks(
        "policyName validationActions",
        policyName=DNS_SUBDOMAIN,
        validationActions=each(one_of("Audit", "Deny", "Warn")),
    ),
}
CHECKS = {
    "rbac.v1.PolicyRule": checks("", _rule),
    "rbac.v1.Role": checks(rules=each(_namespaced_rule)),
    "rbac.v1.RoleRef": checks("name", apiGroup=one_of(RBAC_GROUP)),
    "rbac.v1.Subject": checks("name", _subject, kind=one_of("ServiceAccount", "User", "Group")),
    "rbac.v1.RoleBinding": checks("", _refers_to("Role", "ClusterRole")),
    "rbac.v1.ClusterRoleBinding": checks("", _refers_to("ClusterRole"), _accounts_have_namespaces),
    "flowcontrol.v1.PriorityLevelConfigurationReference": checks("name"),
    "flowcontrol.v1.PriorityLevelConfigurationSpec": checks(type=one_of("Exempt", "Limited")),
    "flowcontrol.v1.LimitResponse": checks(type=one_of("Queue", "Reject")),
    "certificates.v1.CertificateSigningRequestSpec": checks("request signerName usages"),
    **{f"admissionregistration.v1.{name}": row for name, row in _ADMISSION.items()},
}
