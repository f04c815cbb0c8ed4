"""Access reviews, by which k9s and `kubectl auth can-i` ask what is allowed. Everything is."""

from controlplane.apiserver.bodies import read_object
from controlplane.apiserver.call import Call
from controlplane.apiserver.messages import Reply, json_reply
from controlplane.objects.checks.faults import required
from controlplane.objects.conform import Findings, conform
from controlplane.objects.kind import Kind

# Sent and answered, but never stored.
ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)


async def answer(call: Call) -> Reply:
    review = conform(call.kind, read_object(call, call.kind.api_version, call.kind.name), None, Findings())
    if len(review["spec"]) != 1:
        why = "exactly one of nonResourceAttributes or resourceAttributes must be specified"
        raise call.kind.invalid("", [required("spec.resourceAttributes", why)])
    return json_reply(review | {"status": {"allowed": True}}, 201)
