"""Writes through the real daemon. The expected answers are kube-apiserver 1.34's."""

import pytest

from controlplane.objects.patching.patches import JSON_PATCH, MERGE, STRATEGIC
from tests.support.wire import bare_pod, names, refusal

BAD = (400, "BadRequest")


def sized(**resources):
    return bare_pod("a", containers=[{"name": "c", "image": "pause:1", "resources": resources}])


def with_metadata(name, **metadata):
    return bare_pod(name) | {"metadata": {"name": name, **metadata}}


def binding(name, node, **metadata):
    return {
        "kind": "Binding",
        "metadata": {"name": name, **metadata},
        "target": {"kind": "Node", "name": node},
    }


def test_a_new_pod_gets_its_defaults_and_loses_its_status(api, namespace, pods):
    code, pod = api.call(
        "POST", pods, sized(limits={"cpu": 0.5, "memory": "1024Mi"}) | {"status": {"phase": "Running"}}
    )
    spec, amounts = pod["spec"], {"cpu": "500m", "memory": "1Gi"}
    assert (code, pod["metadata"]["namespace"], pod["metadata"]["generation"]) == (201, namespace, 1)
    assert (spec["restartPolicy"], spec["terminationGracePeriodSeconds"], spec["priority"]) == (
        "Always",
        30,
        0,
    )
    assert [each["tolerationSeconds"] for each in spec["tolerations"]] == [300, 300]
    assert spec["containers"][0]["resources"] == {"limits": amounts, "requests": amounts}
    assert pod["status"] == {"phase": "Pending", "qosClass": "Guaranteed"}
    assert api.must("GET", f"{pods}/a") == pod


def test_a_name_is_taken_once_or_generated(api, pods):
    api.must("POST", pods, bare_pod("a"))
    assert api.call("POST", pods, bare_pod("a"))[1]["message"] == 'pods "a" already exists'
    assert api.call("GET", f"{pods}/b")[1]["message"] == 'pods "b" not found'
    assert api.must("POST", pods, with_metadata("", generateName="gen-"))["metadata"]["name"].startswith(
        "gen-"
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (bare_pod("Not_A_Name"), (422, "Invalid", "metadata.name")),
        (bare_pod("a", containers=[]), (422, "Invalid", "spec.containers")),
        (bare_pod("a", containers="c"), BAD),
        (bare_pod("a", {"a": "b c"}), (422, "Invalid", "metadata.labels")),
        (bare_pod("a", priorityClassName="none"), (403, "Forbidden")),
        (
            bare_pod("a", tolerations=[{"key": "k", "operator": "Maybe"}]),
            (422, "Invalid", "spec.tolerations[0].operator"),
        ),
        (sized(requests={"memory": "1GB"}), BAD),
        (sized(requests={"cpu": "-1"}), (422, "Invalid", "spec.containers[0].resources.requests[cpu]")),
        (
            sized(requests={"cpu": "2"}, limits={"cpu": "1"}),
            (422, "Invalid", "spec.containers[0].resources.requests"),
        ),
        (with_metadata("a", namespace="other"), BAD),
        (bare_pod("a") | {"metadata": 5}, BAD),
        (bare_pod("a") | {"kind": "Node"}, BAD),
        (bare_pod("a") | {"apiVersion": "apps/v1"}, BAD),
    ],
)
def test_a_bad_pod_is_refused_and_not_stored(api, pods, body, expected):
    assert refusal(api.call("POST", pods, body)) == expected
    assert api.items(pods) == []


@pytest.mark.parametrize(
    ("query", "field"),
    [("dryRun=true", "dryRun"), ("dryRun=", "dryRun"), ("fieldValidation=strict", "fieldValidation")],
)
def test_a_misspelt_option_is_refused_rather_than_ignored(api, pods, query, field):
    assert refusal(api.call("POST", f"{pods}?{query}", bare_pod("a"))) == (422, "Invalid", field)


def test_a_dry_run_of_any_write_changes_nothing(api, pods):
    api.must("POST", pods, bare_pod("a"))
    before = api.must("GET", pods)
    labelled = {"metadata": {"labels": {"x": "1"}}}
    api.must("POST", f"{pods}?dryRun=All", bare_pod("b"))
    api.must("PUT", f"{pods}/a?dryRun=All", before["items"][0] | {"metadata": {"name": "a"}})
    assert api.must("PATCH", f"{pods}/a?dryRun=All", labelled, content_type=MERGE)["metadata"]["labels"] == {
        "x": "1"
    }
    api.must("POST", f"{pods}/a/binding?dryRun=All", binding("a", "n1"))
    api.must("DELETE", f"{pods}/a", {"dryRun": ["All"]})
    api.must("DELETE", f"{pods}/a?dryRun=All", {"gracePeriodSeconds": 0})
    api.must("DELETE", f"{pods}?dryRun=All")
    assert api.must("GET", pods) == before


def test_an_update_needs_the_current_version_and_a_new_one_needs_a_change(api, pods):
    old = api.must("POST", pods, bare_pod("a"))
    new = api.must("PATCH", f"{pods}/a", {"metadata": {"labels": {"x": "1"}}}, content_type=MERGE)
    assert refusal(api.call("PUT", f"{pods}/a", old)) == (409, "Conflict")
    assert api.must("PUT", f"{pods}/a", new) == new
    assert refusal(api.call("PUT", f"{pods}/b", new)) == BAD
    assert refusal(api.call("PUT", f"{pods}/b", bare_pod("b"))) == (404, "NotFound")


def test_a_put_creates_a_lease_but_never_overwrites_one_blindly(api, namespace):
    path, lease = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/l", {"metadata": {"name": "l"}}
    code, created = api.call("PUT", path, lease)
    assert code == 201
    assert refusal(api.call("PUT", path, lease)) == (422, "Invalid", "metadata.resourceVersion")
    assert api.call("PUT", path, created | {"spec": {"holderIdentity": "me"}})[0] == 200


def test_spec_and_status_are_each_written_only_through_their_own_path(api, pods):
    api.must("POST", pods, bare_pod("a"))
    both = {"spec": {"activeDeadlineSeconds": 9}, "status": {"phase": "Failed"}}
    for path, expected in (("a?dryRun=All", (9, "Pending")), ("a/status", (None, "Failed"))):
        pod = api.must("PATCH", f"{pods}/{path}", both, content_type=MERGE)
        assert (pod["spec"].get("activeDeadlineSeconds"), pod["status"]["phase"]) == expected


@pytest.mark.parametrize(
    ("patch_type", "patch"),
    [
        (STRATEGIC, {"spec": {"containers": [{"name": "c", "image": "pause:2"}]}}),
        (JSON_PATCH, [{"op": "replace", "path": "/spec/containers/0/image", "value": "pause:2"}]),
    ],
)
def test_a_patch_changes_only_what_it_names(api, pods, patch_type, patch):
    (before,) = api.must("POST", pods, sized(limits={"cpu": "1"}))["spec"]["containers"]
    patched = api.must("PATCH", f"{pods}/a", patch, content_type=patch_type)
    assert patched["spec"]["containers"] == [before | {"image": "pause:2"}]


@pytest.mark.parametrize(
    ("patch_type", "patch", "expected"),
    [
        (JSON_PATCH, [{"op": "test", "path": "/kind", "value": "Node"}], (422, "Invalid")),
        (JSON_PATCH, {}, BAD),
        (MERGE, [], BAD),
        (MERGE, {"metadata": {"name": "b"}}, BAD),
        (MERGE, {"metadata": {"namespace": "default"}}, BAD),
        (MERGE, {"metadata": {"resourceVersion": "1"}}, (409, "Conflict")),
        (MERGE, {"spec": {"containers": 5}}, (422, "Invalid", "patch")),
        ("application/json", {}, (415, "UnsupportedMediaType")),
        (MERGE, {"metadata": {"uid": "another"}}, (422, "Invalid", "metadata.uid")),
        (MERGE, {"metadata": {"uid": "another", "resourceVersion": "1"}}, (409, "Conflict")),
    ],
)
def test_a_bad_patch_is_refused(api, pods, patch_type, patch, expected):
    api.must("POST", pods, bare_pod("a"))
    assert refusal(api.call("PATCH", f"{pods}/a", patch, content_type=patch_type)) == expected


@pytest.mark.parametrize("path", ["pods/a/binding", "bindings"])
def test_binding_a_pod_and_clearing_its_nomination_are_one_write(api, namespace, pods, path):
    api.must("POST", pods, bare_pod("a"))
    nominate = ("PATCH", f"{pods}/a/status", {"status": {"nominatedNodeName": "n2"}})
    version = int(api.must(*nominate, content_type=MERGE)["metadata"]["resourceVersion"])
    code, status = api.call(
        "POST", f"/api/v1/namespaces/{namespace}/{path}", binding("a", "n1", annotations={"by": "me"})
    )
    pod = api.must("GET", f"{pods}/a")
    assert (code, status["status"], int(pod["metadata"]["resourceVersion"])) == (201, "Success", version + 1)
    assert (pod["spec"]["nodeName"], pod["metadata"]["annotations"]) == ("n1", {"by": "me"})
    assert "nominatedNodeName" not in pod["status"]
    assert refusal(api.call(*nominate, content_type=MERGE)) == (422, "Invalid", "status.nominatedNodeName")


def test_a_bound_pod_stays_where_it_is(api, pods):
    api.must("POST", pods, bare_pod("a", nodeName="n1"))
    code, status = api.call("POST", f"{pods}/a/binding", binding("a", "n2"))
    assert (code, status["message"]) == (
        409,
        'Operation cannot be fulfilled on pods/binding "a": pod a is already assigned to node "n1"',
    )
    moved = api.call("PATCH", f"{pods}/a", {"spec": {"nodeName": "n2"}}, content_type=MERGE)
    assert refusal(moved) == (422, "Invalid", "spec")


@pytest.mark.parametrize(
    ("name", "body", "code"),
    [
        ("a", binding("a", "n1", uid="another"), 409),
        ("a", binding("gated", "n1"), 400),
        ("a", binding("a", ""), 422),
        ("gated", binding("gated", "n1"), 409),
        ("nobody", binding("nobody", "n1"), 404),
    ],
)
def test_a_bad_binding_binds_nothing(api, pods, name, body, code):
    api.must("POST", pods, bare_pod("a"))
    api.must("POST", pods, bare_pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    assert api.call("POST", f"{pods}/{name}/binding", body)[0] == code
    assert api.items(f"{pods}?fieldSelector=spec.nodeName!%3D") == []


def test_an_unbound_pod_goes_at_once_and_a_bound_one_waits_unless_forced(api, pods):
    api.must("POST", pods, bare_pod("loose"))
    api.must("POST", pods, bare_pod("bound", nodeName="n1"))
    assert api.must("DELETE", f"{pods}/loose")["kind"] == "Pod"
    assert api.must("DELETE", f"{pods}/bound")["metadata"]["deletionGracePeriodSeconds"] == 30
    assert names(api.must("GET", pods)) == ["bound"]
    api.must("DELETE", f"{pods}/bound?gracePeriodSeconds=0")
    assert api.items(pods) == []


def test_the_last_finalizer_lets_a_pod_go(api, pods):
    api.must("POST", pods, with_metadata("a", finalizers=["example.com/hold"]))
    api.must("DELETE", f"{pods}/a")
    assert refusal(api.call("POST", f"{pods}/a/binding", binding("a", "n1"))) == (409, "Conflict")
    api.must("PATCH", f"{pods}/a", {"metadata": {"finalizers": None}}, content_type=MERGE)
    assert api.items(pods) == []


def test_a_deleted_namespace_goes_when_it_is_finalized(api, namespace):
    path = f"/api/v1/namespaces/{namespace}"
    ending = api.must("DELETE", path)
    assert ending["status"]["phase"] == "Terminating"
    api.must("PUT", f"{path}/finalize", ending | {"spec": {"finalizers": []}})
    assert refusal(api.call("POST", f"{path}/pods", bare_pod("a"))) == (404, "NotFound")


def test_most_kinds_answer_a_deletion_with_a_status(api):
    uid = api.must("POST", "/api/v1/nodes", {"metadata": {"name": "brief"}})["metadata"]["uid"]
    status = api.must(
        "DELETE", "/api/v1/nodes/brief", {"kind": "DeleteOptions", "apiVersion": "meta.k8s.io/v1"}
    )
    assert (status["status"], status["details"]) == (
        "Success",
        {"name": "brief", "kind": "nodes", "uid": uid},
    )


@pytest.mark.parametrize(
    ("query", "body", "expected"),
    [
        ("", {"preconditions": {"uid": "another"}}, (409, "Conflict")),
        ("resourceVersion=1", None, (409, "Conflict")),
        ("gracePeriodSeconds=soon", None, BAD),
        ("", {"gracePeriodSeconds": "soon"}, BAD),
        ("", {"dryRun": ["all"]}, (422, "Invalid", "dryRun")),
        ("propagationPolicy=Sideways", None, (422, "Invalid", "propagationPolicy")),
        ("propagationPolicy=Orphan&orphanDependents=true", None, (422, "Invalid", "propagationPolicy")),
    ],
)
def test_a_bad_deletion_deletes_nothing(api, pods, query, body, expected):
    pod = api.must("POST", pods, bare_pod("a"))
    assert refusal(api.call("DELETE", f"{pods}/a?{query}", body)) == expected
    assert api.items(pods) == [pod]


@pytest.mark.parametrize(("query", "gone"), [("labelSelector=n%3D1", "bc"), ("limit=1", "a"), ("", "abc")])
def test_deleting_a_collection_takes_what_a_list_would_show(api, pods, query, gone):
    for name, label in zip("abc", "011", strict=True):
        api.must("POST", pods, bare_pod(name, {"n": label}))
    assert names(api.must("DELETE", f"{pods}?{query}")) == list(gone)
    assert names(api.must("GET", pods)) == sorted(set("abc") - set(gone))


def test_yaml_is_read_as_json_would_be(api, pods):
    text = (
        b"metadata: {name: a, annotations: {day: 2026-01-01}}\nspec:\n  containers: [{name: c, image: i}]\n"
    )
    pod = api.must("POST", pods, text, content_type="application/yaml")
    assert pod["metadata"]["annotations"] == {"day": "2026-01-01"}
    assert pod["spec"]["containers"][0]["image"] == "i"
