"""Any name that is accepted is stored, listed, paged, selected and deleted as itself."""

import re
from random import Random
from urllib.parse import quote

import pytest

from controlplane.objects.rules.lifecycle import NAME_CHARS_MAX
from tests.support.wire import names, refusal

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
AWKWARD = "\0\0\0\x01\t\n\r \"#&'+,.0=?\\a!\x7f\x80\xe9"
AWKWARD += "\u0301\u2028\ud7ff\ue000\ufeff\ufffd\uffff\U00010000\U0010ffff"
SCALARS = (range(0x25), range(0x30, 0x800), range(0x800, 0xD800), range(0xE000, 0x110000))


def some_names(random):
    """Many begin with another, so that a cut key would be another object's."""
    found = ["a", "a\0", "a\0b", "\0", "\U0010ffff", "\U0010ffff" * NAME_CHARS_MAX, "\0" * NAME_CHARS_MAX]
    for _ in range(80):
        letters = (random.choice(AWKWARD), chr(random.choice(random.choice(SCALARS))))
        found.append(random.choice(["", random.choice(found)[:9]]) + "".join(random.choices(letters, k=2)))
    return sorted({*found, *AWKWARD} - {".", ".."})


def paged(daemon, path):
    found, token = [], ""
    while True:
        page = daemon.must("GET", f"{path}?labelSelector=ours&limit=1&continue={token}")
        found += names(page)
        if not (token := page["metadata"].get("continue")):
            return found


@pytest.mark.parametrize(
    ("path", "rest"),
    [(ROLES, {}), ("/api/v1/namespaces/default/events", {"involvedObject": {"namespace": "default"}})],
    ids=["cluster-wide", "namespaced"],
)
def test_any_name_is_itself_across_kills(serve, path, rest):
    daemon, random = serve(), Random(path)
    kept = some_names(random)
    for name in kept:
        daemon.must("POST", path, {"metadata": {"name": name, "labels": {"ours": ""}}, **rest})
    for _ in range(2):
        for name in random.sample(kept, 30):
            selector = quote("metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name))
            assert names(daemon.must("GET", f"{path}?fieldSelector={selector}")) == [name]
            assert daemon.must("GET", f"{path}/{quote(name)}")["metadata"]["name"] == name
            daemon.must("DELETE", f"{path}/{quote(name)}")
            kept.remove(name)
        daemon.close()
        assert paged(daemon.start(), path) == kept


def test_a_name_too_long_for_a_url_is_refused(api):
    answer = api.call("POST", ROLES, {"metadata": {"name": "a" * (NAME_CHARS_MAX + 1)}})
    assert refusal(answer) == (422, "Invalid", "metadata.name")


@pytest.mark.parametrize("content_type", ["application/json", "application/yaml"])
def test_half_a_surrogate_pair_is_refused(api, content_type):
    assert api.call("POST", ROLES, rb'{"metadata": {"name": "a\ud800"}}', content_type=content_type)[0] == 400
