import pytest

from tests.support.identities import token_for, who

USER, GROUP, UID = "Impersonate-User", "Impersonate-Group", "Impersonate-Uid"
EXTRA = "Impersonate-Extra-Example.com%2FScope"
BOT, IN, OUT = "system:serviceaccount:a:bot", "system:authenticated", "system:unauthenticated"


def test_every_group_the_uid_and_every_extra_are_taken_on(api):
    headers = (USER, "ann"), (GROUP, "a"), (GROUP, "b, c"), (UID, "7"), (EXTRA, "x"), (EXTRA, "y")
    assert who(api, *headers, token=api.token) == {
        "username": "ann",
        "uid": "7",
        "groups": ["a", "b, c", IN],
        "extra": {"example.com/scope": ["x", "y"]},
    }


@pytest.mark.parametrize(
    ("name", "sent", "groups"),
    [
        (BOT, [], ["system:serviceaccounts", "system:serviceaccounts:a", IN]),
        (BOT, ["dev"], ["dev", IN]),
        ("system:serviceaccount:a", [], [IN]),
        ("ann", [IN, "dev"], [IN, "dev"]),
        ("ann", [OUT, "system:masters"], [OUT, "system:masters"]),
        ("system:anonymous", ["system:masters"], ["system:masters", OUT]),
    ],
)
def test_the_groups_that_a_name_implies(api, name, sent, groups):
    assert who(api, (USER, name), *((GROUP, each) for each in sent), token=api.token)["groups"] == groups


@pytest.mark.parametrize("header", [GROUP, UID, EXTRA])
def test_nothing_is_taken_on_without_a_user(api, header):
    assert who(api, (header, "x"), token=api.token) == 500  # as in Kubernetes 1.34


def test_it_needs_a_credential_and_a_role(api, namespace):
    assert who(api, (USER, "admin")) == 401
    assert who(api, (USER, "admin"), token=token_for(api, namespace, "bot")) == 403
    assert api.call("GET", "/version", authorization="", impersonate_user="admin")[0] == 403
