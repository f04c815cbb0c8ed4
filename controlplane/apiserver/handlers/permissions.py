"""Answers to `kubectl auth can-i` and the other access reviews, from the authorizer that judges requests."""

from controlplane.access.authorizer import EVERYTHING, Decision, attributes_in
from controlplane.apiserver.call import Call
from controlplane.objects.errors import BadRequest, Cause
from controlplane.objects.meta import Json, replace
from controlplane.objects.validation.causes import Causes, invalid, required

_RESOURCE, _OTHER = "resourceAttributes", "nonResourceAttributes"


def review_own_access(call: Call, spec: Json) -> Json:
    _require_valid(call, list(_question_errors(spec)))
    return _status(call.authorizer.decide(call.request.user, attributes_in(spec)))


def review_access(call: Call, spec: Json) -> Json:
    _require_valid(call, [*_question_errors(spec), *_subject_errors(call, spec)])
    return _status(call.authorizer.review(spec))


def review_own_rules(call: Call, spec: Json) -> Json:
    if not (namespace := spec.get("namespace")):
        raise BadRequest("no namespace on request")
    authorizer = call.authorizer
    rules, errors = (
        authorizer.rules_of(call.request.user, namespace) if authorizer.enforcing else (EVERYTHING, "")
    )
    status = {
        "resourceRules": [rule for rule in rules if "resources" in rule],
        "nonResourceRules": [rule for rule in rules if "nonResourceURLs" in rule],
        "incomplete": False,
    }
    return replace(status, evaluationError=errors or None)


def _status(decision: Decision) -> Json:
    return replace({"allowed": decision.allowed}, reason=decision.reason or None)


def _require_valid(call: Call, causes: list[Cause]) -> None:
    if causes:
        raise call.kind.invalid("", causes)


def _question_errors(spec: Json) -> Causes:
    if _RESOURCE in spec and _OTHER in spec:
        yield invalid(f"spec.{_OTHER}", spec[_OTHER], f"cannot be specified in combination with {_RESOURCE}")
    elif _RESOURCE not in spec and _OTHER not in spec:
        yield invalid(f"spec.{_RESOURCE}", None, f"exactly one of {_OTHER} or {_RESOURCE} must be specified")
    for field in ("fieldSelector", "labelSelector"):
        path, selector = f"spec.{_RESOURCE}.{field}", spec.get(_RESOURCE, {}).get(field)
        if selector == {}:
            why = f"when {path} is specified, requirements or rawSelector is required"
            yield required(f"{path}.requirements", why)
        elif selector and len(selector) > 1:
            why = "may not specified at the same time as requirements"
            yield invalid(f"{path}.rawSelector", selector["rawSelector"], why)


def _subject_errors(call: Call, spec: Json) -> Causes:
    if not (spec.get("user") or spec.get("groups")):
        yield invalid("spec.user", "", "at least one of user or group must be specified")
    # Whoever may make a local review may learn of that namespace only.
    namespace = spec.get(_RESOURCE, {}).get("namespace", "")
    if call.kind.namespaced and _RESOURCE in spec and namespace != call.namespace:
        yield invalid(f"spec.{_RESOURCE}.namespace", namespace, "must match metadata.namespace")
    if call.kind.namespaced and _OTHER in spec:
        yield invalid(f"spec.{_OTHER}", spec[_OTHER], "disallowed on this kind of request")
