import pytest

from tests.support.wire import refusal

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@pytest.mark.programs
def test_kubectl_is_told_that_it_may_and_who_it_is(api):
    done = api.kubectl("auth", "can-i", "delete", "pods")
    assert (done.stdout, done.stderr) == ("yes\n", "")
    assert "system:masters" in api.kubectl("auth", "whoami").stdout
    assert "*.*" in api.kubectl("auth", "can-i", "--list").stdout


def test_a_review_must_ask_something_and_is_not_stored(api):
    assert refusal(api.call("POST", REVIEWS, {"spec": {}})) == (422, "Invalid", "spec.resourceAttributes")
    assert refusal(api.call("GET", REVIEWS)) == (405, "MethodNotAllowed")
    assert {tuple(line["verbs"]) for line in api.must("GET", REVIEWS.rpartition("/")[0])["resources"]} == {
        ("create",)
    }


@pytest.mark.programs
def test_another_user_may_do_what_the_stored_roles_allow(api, namespace):
    def kubectl(line):
        return api.kubectl("-n", namespace, *line.split()).stdout.strip()

    kubectl("create role reader --verb=get --resource=pods,deployments/scale")
    kubectl(f"create rolebinding reader --role=reader --serviceaccount={namespace}:bot")
    bot = f"--as=system:serviceaccount:{namespace}:bot"
    answers = {
        f"get pods {bot}": "yes",
        f"get deployments --subresource=scale {bot}": "yes",
        f"get deployments {bot}": "no",
        f"delete pods {bot}": "no",
        f"get pods -n default {bot}": "no",
        "get pods --as=someone": "no",
    }
    assert {asked: kubectl(f"auth can-i {asked}") for asked in answers} == answers


@pytest.mark.parametrize("own", [True, False])
def test_only_the_one_token_is_authentic(api, own):
    body = {"spec": {"token": api.token if own else "another"}}
    status = api.must("POST", "/apis/authentication.k8s.io/v1/tokenreviews", body)["status"]
    assert status.get("authenticated", False) is own
