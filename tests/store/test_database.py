import re

import msgspec
import pytest

from controlplane.objects.errors import AlreadyExists, BadRequest, Conflict, NotFound, TooLarge, Unclassified
from controlplane.objects.kinds import NODE, POD
from controlplane.objects.meta import replace_in, version_of
from controlplane.objects.users import ADMIN, SCHEDULER
from controlplane.store.writes import Options, Write
from tests.support.writes import NOW, Writes, bare_pod, blamed

LABELLED = {"metadata": {"labels": {"a": "b"}}}
HELD = {"metadata": {"finalizers": ["a.b/hold"]}}


@pytest.fixture
def writes():
    return Writes()


def test_the_server_owns_identity_and_the_first_status(writes):
    sent = {
        "uid": "mine",
        "generation": 7,
        "deletionTimestamp": NOW,
        "creationTimestamp": "2020-01-01T00:00:00Z",
    }
    pod = writes.create(
        POD, bare_pod(metadata=sent) | {"status": {"phase": "Running", "podIP": "not checked"}}
    )
    meta = dict(pod["metadata"])
    assert re.fullmatch("[0-9a-f-]{36}", meta.pop("uid"))
    assert meta == {
        "name": "x", "namespace": "default", "creationTimestamp": NOW, "generation": 1,
        "resourceVersion": str(writes.database.version),
    }  # fmt: skip
    assert (pod["apiVersion"], pod["kind"], pod["status"]["phase"]) == ("v1", "Pod", "Pending")


def test_a_generated_name_fits_a_label(writes):
    name = writes.create(NODE, {"metadata": {"name": "", "generateName": "a" * 70}})["metadata"]["name"]
    assert re.fullmatch("a{58}[b-z2-9]{5}", name)


@pytest.mark.parametrize(
    ("metadata", "error"),
    [
        ({}, AlreadyExists),
        ({"namespace": "nowhere"}, NotFound),
        ({"name": "y", "resourceVersion": "5"}, Unclassified),
    ],
)
def test_a_refused_create_changes_nothing(writes, metadata, error):
    writes.create(POD, bare_pod())
    with pytest.raises(error):
        writes.create(POD, bare_pod(metadata=metadata))
    assert len(writes.changes) == 1


def test_each_write_is_one_change_with_the_next_version(writes):
    created = writes.create(NODE, {})
    patched = writes.patch(NODE, LABELLED)
    deleted, gone = writes.delete(NODE)
    first = version_of(created)
    assert [
        (each.type, each.version, each.old, msgspec.json.decode(each.encoded)) for each in writes.changes
    ] == [
        ("ADDED", first, None, created),
        ("MODIFIED", first + 1, created, patched),
        ("DELETED", first + 2, patched, deleted),
    ]
    assert gone and deleted == replace_in(patched, "metadata", resourceVersion=str(first + 2))
    assert "labels" not in created["metadata"]


@pytest.mark.parametrize(
    "patch", [{}, {"metadata": {"generation": 9, "creationTimestamp": None, "labels": {}}}]
)
def test_a_write_that_changes_nothing_keeps_the_version(writes, patch):
    created = writes.create(POD, bare_pod())
    assert writes.patch(POD, patch) is created


@pytest.mark.parametrize("stale", [{"uid": "other"}, {"resourceVersion": "1"}])
def test_preconditions_hold_for_updates_and_deletes(writes, stale):
    writes.create(NODE, {})
    with pytest.raises(Conflict):
        writes.pipeline.writer(SCHEDULER).patch(NODE, "x", {"metadata": stale}, "status")
    with pytest.raises(Conflict):
        writes.writer.update(NODE, {"metadata": {"name": "x", **stale}}, "status")
    with pytest.raises(Conflict):
        writes.delete(NODE, preconditions=stale)
    assert len(writes.changes) == 1


def test_in_a_clients_patch_a_uid_is_a_field_that_cannot_change(writes):
    writes.create(NODE, {})
    assert blamed(writes.patch, NODE, {"metadata": {"uid": "other"}}, "status") == "metadata.uid"


def test_an_empty_precondition_matches_nothing(writes):
    writes.create(NODE, {})
    with pytest.raises(Conflict, match=r'the UID in the precondition \(""\)'):
        writes.delete(NODE, preconditions={"uid": ""})


def test_spec_and_status_are_written_apart(writes):
    writes.create(NODE, {})
    both = {"spec": {"unschedulable": True}, "status": {"capacity": {"cpu": "1"}}}
    assert "capacity" not in writes.patch(NODE, both)["status"]
    node = writes.patch(NODE, both | {"spec": {"unschedulable": False}}, "status")
    assert (node["spec"], node["status"]["capacity"]) == ({"unschedulable": True}, {"cpu": "1"})


def test_a_dry_run_answers_but_stores_nothing(writes):
    writer, dry = writes.writer, Options(dry_run=True)
    pod = writes.create(POD, bare_pod())
    assert writer.create(NODE, {"metadata": {"name": "n"}}, dry)["metadata"]["creationTimestamp"] == NOW
    assert writer.patch(POD, "default/x", LABELLED, "", dry)["metadata"]["labels"] == {"a": "b"}
    binding = Write(ADMIN, "bind", POD, "default/x", {"target": {"name": "n"}}, "binding", dry)
    assert writer.write(binding)["spec"]["nodeName"] == "n"
    assert writes.pipeline.execute(Write(ADMIN, "delete", POD, "default/x", {}, "", dry)).type == "DELETED"
    assert [change.obj for change in writes.changes] == [pod]


def test_the_caller_may_refuse_unknown_fields(writes):
    def refuse(paths):
        raise BadRequest(" ".join(paths))

    with pytest.raises(BadRequest, match=r"^spec\.odd$"):
        writes.writer.create(
            NODE, {"metadata": {"name": "n"}, "spec": {"odd": 1}}, Options(on_unknown=refuse)
        )
    assert writes.changes == []


def test_an_object_goes_with_its_last_finalizer_and_takes_no_new_one(writes):
    writes.create(NODE, HELD)
    node, gone = writes.delete(NODE)
    assert (gone, node["metadata"]["deletionTimestamp"]) == (False, NOW)
    assert writes.delete(NODE)[0] is node
    assert writes.patch(NODE, {"metadata": {"deletionTimestamp": None}}) is node
    assert blamed(writes.patch, NODE, {"metadata": {"finalizers": ["a.b/more"]}}) == "metadata.finalizers"
    writes.patch(NODE, {"metadata": {"finalizers": None}})
    assert [change.type for change in writes.changes] == ["ADDED", "MODIFIED", "DELETED"]


def test_a_pod_in_its_grace_period_outlasts_its_finalizers(writes):
    writes.create(POD, bare_pod(nodeName="n") | HELD)
    writes.delete(POD)
    writes.patch(POD, {"metadata": {"finalizers": None}})
    assert writes.get(POD)["metadata"]["deletionGracePeriodSeconds"] == 30


@pytest.mark.parametrize("field", [{"deletionTimestamp": NOW}, {"deletionGracePeriodSeconds": 0}])
def test_an_update_cannot_begin_a_deletion(writes, field):
    writes.create(NODE, {})
    assert blamed(writes.patch, NODE, {"metadata": field}) == f"metadata.{next(iter(field))}"


@pytest.mark.parametrize(
    ("how", "finalizers"),
    [
        ({}, ["orphan", "a.b/hold"]),
        ({"propagationPolicy": "Background"}, ["a.b/hold"]),
        ({"propagationPolicy": "Foreground"}, ["a.b/hold", "foregroundDeletion"]),
        ({"orphanDependents": True}, ["orphan", "a.b/hold"]),
    ],
)
def test_a_propagation_policy_becomes_a_finalizer(writes, how, finalizers):
    writes.create(NODE, {"metadata": {"finalizers": ["orphan", "a.b/hold"]}})
    assert writes.delete(NODE, **how)[0]["metadata"]["finalizers"] == finalizers


def test_an_object_cannot_grow_without_bound(writes):
    writes.create(NODE, {})
    with pytest.raises(TooLarge):
        writes.patch(NODE, {"status": {"images": [{"names": ["x" * 3 * 2**20]}]}}, "status")
    assert writes.database.version == version_of(writes.get(NODE))


def test_an_object_that_was_loaded_with_errors_stays_writable(writes):
    meta = {"name": "x", "namespace": "default", "uid": "1", "resourceVersion": "1", "labels": {"a b": ""}}
    writes.database.load("pods", bare_pod({"name": "Bad"}, meta, fromTheFuture=1))
    writes.bind("n")
    writes.patch(POD, {"metadata": {"annotations": {"a": "b"}}})
    pod = writes.patch(POD, {"status": {"phase": "Running"}}, "status")
    assert pod["spec"] == bare_pod({"name": "Bad"}, fromTheFuture=1, nodeName="n")["spec"]


def test_equal_pods_share_their_containers(writes):
    first, second = (writes.create(POD, bare_pod(metadata={"name": name})) for name in "ab")
    assert first["spec"]["containers"] is second["spec"]["containers"]
