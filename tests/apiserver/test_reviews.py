from tests.support.wire import refusal

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def test_kubectl_is_told_that_it_may(api):
    done = api.kubectl("auth", "can-i", "delete", "pods")
    assert (done.stdout, done.stderr) == ("yes\n", "")


def test_a_review_must_ask_something_and_is_not_stored(api):
    assert refusal(api.call("POST", REVIEWS, {"spec": {}})) == (422, "Invalid", "spec.resourceAttributes")
    assert refusal(api.call("GET", REVIEWS)) == (405, "MethodNotAllowed")
    (listed,) = api.must("GET", REVIEWS.rpartition("/")[0])["resources"]
    assert listed["verbs"] == ["create"]
