"""Reviews: questions about identity and access, which are answered and never stored.

The one user may do anything. For any other, the answer is what the stored roles and bindings would allow.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from controlplane.apiserver.bodies import read_object
from controlplane.apiserver.call import Call
from controlplane.apiserver.handlers import identities
from controlplane.apiserver.http.messages import Reply, json_reply
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, make_key, replace
from controlplane.objects.schema.conform import Findings, conform
from controlplane.objects.schema.stored_defaults import RBAC_GROUP
from controlplane.objects.users import ACCOUNT_PREFIX, MASTERS
from controlplane.objects.validation.causes import invalid

EVERYTHING = (
    {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]},
    {"verbs": ["*"], "nonResourceURLs": ["*"]},
)


async def review(call: Call) -> Reply:
    findings = Findings()
    sent = conform(call.kind, read_object(call, call.kind.api_version, call.kind.name), None, findings)
    if findings.unknown:
        call.object_to_fields("unknown", findings.unknown)
    return json_reply(replace(sent, status=_ANSWERS[call.kind.name](call, sent.get("spec", {}))), 201)


def _rules(call: Call, user: Json, namespace: str) -> Iterator[Json]:
    if MASTERS in user["groups"]:
        yield from EVERYTHING
        return
    database = call.store.database
    local = database.each(f"rolebindings.{RBAC_GROUP}", namespace) if namespace else ()
    for binding in (*database.each(f"clusterrolebindings.{RBAC_GROUP}"), *local):
        if any(_names(subject, user, namespace) for subject in binding.get("subjects", ())):
            kind, name = binding["roleRef"]["kind"], binding["roleRef"]["name"]
            key = make_key(namespace if kind == "Role" else "", name)
            yield from (database.find(f"{kind.lower()}s.{RBAC_GROUP}", key) or {}).get("rules", ())


def _names(subject: Json, user: Json, namespace: str) -> bool:
    name = subject["name"]
    if subject["kind"] == "ServiceAccount":
        name = f"{ACCOUNT_PREFIX}{subject.get('namespace', namespace)}:{name}"
    return name in (user["groups"] if subject["kind"] == "Group" else [user["username"]])


def _allows(rule: Json, asked: Json) -> bool:
    def lists(field: str, *values: str) -> bool:
        return any(value in rule.get(field, ()) for value in ("*", *values))

    if not lists("verbs", asked.get("verb", "")):
        return False
    if (path := asked.get("path")) is not None:
        prefixes = tuple(url.rstrip("*") for url in rule.get("nonResourceURLs", ()) if url.endswith("*"))
        return lists("nonResourceURLs", path) or path.startswith(prefixes)
    resource, part = asked.get("resource", ""), asked.get("subresource")
    return (
        lists("apiGroups", asked.get("group", ""))
        and lists("resources", *((f"{resource}/{part}", f"*/{part}") if part else (resource,)))
        and ("resourceNames" not in rule or asked.get("name") in rule["resourceNames"])
    )


def _access(call: Call, spec: Json, user: Json) -> Json:
    given = [spec[field] for field in ("resourceAttributes", "nonResourceAttributes") if field in spec]
    if len(given) != 1:
        why = "exactly one of nonResourceAttributes or resourceAttributes must be specified"
        raise call.kind.invalid("", [invalid("spec.resourceAttributes", spec.get("resourceAttributes"), why)])
    rules = _rules(call, user, given[0].get("namespace", call.namespace))
    return {"allowed": any(_allows(rule, given[0]) for rule in rules)}


def _subjects_access(call: Call, spec: Json) -> Json:
    return _access(call, spec, {"username": spec.get("user"), "groups": spec.get("groups", ())})


def _own_rules(call: Call, spec: Json) -> Json:
    rules = list(_rules(call, call.request.user.info(), spec.get("namespace", "")))
    return {
        "resourceRules": [rule for rule in rules if "resources" in rule],
        "nonResourceRules": [rule for rule in rules if "nonResourceURLs" in rule],
        "incomplete": False,
    }


_ANSWERS: Mapping[str, Callable[[Call, Json], Any]] = {
    "SelfSubjectReview": identities.review_self,
    "TokenReview": identities.review_token,
    "LocalSubjectAccessReview": _subjects_access,
    "SelfSubjectAccessReview": lambda call, spec: _access(call, spec, call.request.user.info()),
    "SelfSubjectRulesReview": _own_rules,
    "SubjectAccessReview": _subjects_access,
}


def _row(name: str) -> Kind:
    group = "authorization" if name.endswith(("AccessReview", "RulesReview")) else "authentication"
    return Kind(f"{group}.k8s.io/v1", name, f"{name.lower()}s", namespaced=name.startswith("Local"))


KINDS = {(kind.api_version, kind.plural): kind for kind in map(_row, _ANSWERS)}
