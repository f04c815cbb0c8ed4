import pytest

from controlplane.objects.errors import Conflict, Forbidden
from controlplane.objects.kinds import POD, PRIORITY_CLASS
from controlplane.objects.meta import replace_in
from controlplane.objects.patching.patches import MERGE
from controlplane.objects.placement.constraints import REQUIRED
from tests.support.writes import NOW, Writes, bare_pod, blamed

GATE_OFF = {"clearing_nominated_node_name_after_binding": False}
GATED = {"schedulingGates": [{"name": "a"}, {"name": "b"}]}
BOTH = {"cpu": "1", "memory": "1Gi"}


def with_pod(pod=None, **gates):
    writes = Writes(**gates)
    writes.create(POD, pod or bare_pod())
    return writes


def nominate(writes, node):
    return writes.patch(POD, {"status": {"nominatedNodeName": node}}, "status")["status"].get(
        "nominatedNodeName"
    )


@pytest.mark.race("nomination-outlives-bind")
def test_one_write_binds_a_pod_and_ends_its_nomination():
    writes = with_pod(bare_pod(metadata={"annotations": {"own": "1"}}))
    nominate(writes, "other")
    writes.changes.clear()
    writes.bind("n", annotations={"by": "hand"})
    (pod,) = (change.obj for change in writes.changes)
    assert (pod["spec"]["nodeName"], pod["metadata"]["annotations"]) == ("n", {"own": "1", "by": "hand"})
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": NOW}
    assert pod["status"] == {"phase": "Pending", "qosClass": "BestEffort", "conditions": [scheduled]}


def test_a_bound_pod_cannot_be_nominated_nor_start_with_a_nomination():
    writes = with_pod(bare_pod(nodeName="n") | {"status": {"nominatedNodeName": "other"}})
    assert "nominatedNodeName" not in writes.get(POD)["status"]
    assert blamed(nominate, writes, "other") == "status.nominatedNodeName"


def test_with_the_gate_off_a_nomination_outlives_the_binding_and_may_be_set():
    writes = with_pod(**GATE_OFF)
    nominate(writes, "a")
    assert writes.bind("n")["status"]["nominatedNodeName"] == "a"
    assert nominate(writes, "b") == "b"


def test_a_bound_pod_that_was_loaded_with_a_nomination_stays_writable():
    writes = with_pod(bare_pod(nodeName="n"))
    writes.database.load("pods", replace_in(writes.get(POD), "status", nominatedNodeName="a"))
    writes.patch(POD, {"metadata": {"labels": {"a": "b"}}})
    status = writes.patch(POD, {"status": {"phase": "Running"}}, "status")["status"]
    assert (status["phase"], status["nominatedNodeName"]) == ("Running", "a")
    assert blamed(nominate, writes, "b") == "status.nominatedNodeName"
    assert nominate(writes, None) is None


@pytest.mark.parametrize(
    ("pod", "metadata", "message"),
    [
        (bare_pod(nodeName="a"), {}, 'pods/binding "x": pod x is already assigned to node "a"'),
        (bare_pod(**GATED), {}, "pod x has non-empty .spec.schedulingGates"),
        (bare_pod(), {"uid": "other"}, 'UID in precondition: "other"'),
        (bare_pod(), {"resourceVersion": "1"}, "the object has been modified"),
    ],
)
def test_a_binding_conflicts(pod, metadata, message):
    with pytest.raises(Conflict, match=message):
        with_pod(pod).bind("n", **metadata)


def test_a_pod_that_is_being_deleted_cannot_be_bound():
    writes = with_pod(bare_pod(metadata={"finalizers": ["a.b/hold"]}))
    writes.delete(POD)
    with pytest.raises(Conflict, match="is being deleted"):
        writes.bind("n")


@pytest.mark.parametrize("node", ["", "Not A Node"])
def test_a_binding_needs_the_name_of_a_node(node):
    assert blamed(with_pod().bind, node) == "target.name"


def test_priority_comes_from_the_named_class_or_the_default_one():
    writes = Writes()
    writes.create(PRIORITY_CLASS, {"value": 7, "globalDefault": True, "preemptionPolicy": "Never"})
    plain = writes.create(POD, bare_pod())["spec"]
    named = writes.create(POD, bare_pod(metadata={"name": "y"}, priorityClassName="system-node-critical"))[
        "spec"
    ]
    assert (plain["priorityClassName"], plain["priority"], plain["preemptionPolicy"]) == ("x", 7, "Never")
    assert (named["priority"], named["preemptionPolicy"]) == (2_000_001_000, "PreemptLowerPriority")


@pytest.mark.parametrize(
    "spec", [{"priorityClassName": "none"}, {"priority": 3}, {"preemptionPolicy": "Never"}]
)
def test_a_pod_cannot_choose_its_own_priority(spec):
    with pytest.raises(Forbidden, match="PriorityClass"):
        with_pod(bare_pod(**spec))


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ([], ["not-ready", "unreachable"]),
        ([{"operator": "Exists", "effect": "NoSchedule"}], ["not-ready", "unreachable"]),
        ([{"key": "node.kubernetes.io/not-ready"}], ["unreachable"]),
        ([{"operator": "Exists"}], []),
    ],
)
def test_a_pod_tolerates_a_lost_node_for_five_minutes_unless_it_says_otherwise(own, added):
    default = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    expected = own + [{"key": f"node.kubernetes.io/{name}", **default} for name in added]
    assert with_pod(bare_pod(tolerations=own)).get(POD)["spec"]["tolerations"] == expected


@pytest.mark.parametrize(
    ("pod", "qos"),
    [
        (bare_pod({"resources": {"requests": {"cpu": "0", "ephemeral-storage": "1"}}}), "BestEffort"),
        (bare_pod({"resources": {"limits": {"cpu": "1"}}}), "Burstable"),
        (bare_pod({"resources": {"limits": BOTH}}), "Guaranteed"),
        (
            bare_pod({"resources": {"limits": BOTH}}, initContainers=[{"name": "i", "image": "i"}]),
            "Burstable",
        ),
        (bare_pod(resources={"limits": BOTH}), "Guaranteed"),
    ],
)
def test_the_qos_class(pod, qos):
    assert with_pod(pod).get(POD)["status"]["qosClass"] == qos


def test_a_gated_pod_says_so():
    (condition,) = with_pod(bare_pod(**GATED)).get(POD)["status"]["conditions"]
    assert (condition["type"], condition["status"], condition["reason"]) == (
        "PodScheduled",
        "False",
        "SchedulingGated",
    )


def test_label_keys_are_merged_into_selectors():
    keyed = {"topologyKey": "z", "labelSelector": {}, "matchLabelKeys": ["app", "absent"]}
    pod = bare_pod(
        metadata={"labels": {"app": "web", "team": "a"}},
        affinity={"podAntiAffinity": {REQUIRED: [keyed | {"mismatchLabelKeys": ["team"]}]}},
        topologySpreadConstraints=[keyed | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
    )
    spec = with_pod(pod).get(POD)["spec"]
    same, other = (
        {"key": "app", "operator": "In", "values": ["web"]},
        {"key": "team", "operator": "NotIn", "values": ["a"]},
    )
    assert spec["affinity"]["podAntiAffinity"][REQUIRED][0]["labelSelector"] == {
        "matchExpressions": [same, other]
    }
    assert spec["topologySpreadConstraints"][0]["labelSelector"] == {"matchExpressions": [same]}


def requiring(*terms):
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"} for key in keys]} for keys in terms]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


TERMS = f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"
BASE = {
    "automountServiceAccountToken": False,  # A merge patch of the containers would drop the mount.
    "activeDeadlineSeconds": 50,
    "tolerations": [{"key": "k"}],
    "nodeSelector": {"a": "1"},
    **requiring("a"),
}


@pytest.mark.parametrize(
    ("base", "change"),
    [
        (BASE, {"containers": [{"name": "c", "image": "i:2"}]}),
        (BASE, {"activeDeadlineSeconds": 40}),
        (BASE, {"tolerations": [{"key": "k"}, {"key": "more"}]}),
        (BASE | GATED, {"schedulingGates": [{"name": "b"}]}),
        (BASE | GATED, {"nodeSelector": {"b": "2"}, **requiring("ab")}),
    ],
)
def test_an_allowed_change_of_the_spec_starts_a_generation(base, change):
    assert with_pod(bare_pod(**base)).patch(POD, {"spec": change}, "", MERGE)["metadata"]["generation"] == 2


@pytest.mark.parametrize(
    ("base", "change", "fields"),
    [
        (BASE, {"nodeName": "n"}, "spec"),
        (BASE, {"nodeSelector": {"b": "2"}}, "spec"),
        (BASE, {"containers": [{"name": "c", "resources": {"limits": BOTH}}]}, "spec"),
        (BASE, {"containers": [{"name": "d", "image": "i"}]}, "spec.containers"),
        (BASE, {"activeDeadlineSeconds": 60}, "spec.activeDeadlineSeconds"),
        (BASE, {"activeDeadlineSeconds": None}, "spec.activeDeadlineSeconds"),
        (BASE, {"tolerations": None}, "spec.tolerations"),
        (BASE, {"schedulingGates": [{"name": "new"}]}, "spec.schedulingGates[0].name"),
        (BASE | GATED, {"nodeSelector": {"a": "2"}}, "spec.nodeSelector"),
        (BASE | GATED, requiring("a", "b"), TERMS),
        (BASE | GATED, requiring("ba"), f"{TERMS}[0]"),
    ],
)
def test_the_rest_of_the_spec_is_fixed(base, change, fields):
    assert blamed(with_pod(bare_pod(**base)).patch, POD, {"spec": change}) == fields


def test_sending_the_manifest_again_changes_nothing():
    """As upstream, that needs the account and the token volume to be as the manifest has them."""
    own = {"serviceAccountName": "default", "automountServiceAccountToken": False}
    writes = with_pod(manifest := bare_pod(metadata={"name": "x", "namespace": "default"}, **own))
    assert writes.writer.update(POD, manifest) is writes.changes[0].obj


@pytest.mark.parametrize(
    ("status", "fields"),
    [({"qosClass": "Guaranteed"}, "status.qosClass"), ({"podIP": "1.2.3"}, "status.podIPs[0]")],
)
def test_a_bad_status_is_refused(status, fields):
    assert blamed(with_pod().patch, POD, {"status": status}, "status") == fields


@pytest.mark.parametrize(
    ("spec", "phase", "requests_s", "grace_s"),
    [
        ({}, "Pending", [60], None),
        ({"nodeName": "n"}, "Failed", [60], None),
        ({"nodeName": "n"}, "Running", [None, 0], None),
        ({"nodeName": "n"}, "Running", [None], 30),
        ({"nodeName": "n"}, "Running", [-5], 1),
        ({"nodeName": "n"}, "Running", [100, None, 200], 100),
        ({"nodeName": "n"}, "Running", [100, 50], 50),
        ({"nodeName": "n"}, "Running", [2**63 - 1], 9_223_372_036),
    ],
)
def test_only_a_live_bound_pod_gets_grace_and_later_deletes_only_shorten_it(spec, phase, requests_s, grace_s):
    writes = with_pod(bare_pod(**spec))
    writes.patch(POD, {"status": {"phase": phase}}, "status")
    for request_s in requests_s:
        writes.delete(POD, gracePeriodSeconds=request_s)
    pod = writes.get(POD)
    assert (pod and pod["metadata"]["deletionGracePeriodSeconds"]) == grace_s


def test_a_shorter_grace_period_counts_from_the_first_delete():
    writes = with_pod(bare_pod(nodeName="n"))
    writes.delete(POD)
    writes.now += 5
    assert (
        writes.delete(POD, gracePeriodSeconds=10)[0]["metadata"]["deletionTimestamp"]
        == "2026-01-01T00:00:10Z"
    )
