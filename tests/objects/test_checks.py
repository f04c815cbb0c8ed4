"""Each row blames the fields that kube-apiserver 1.34 blames."""

import pytest

from controlplane.objects import kinds
from controlplane.objects.errors import Invalid
from controlplane.objects.placement.constraints import PREFERRED, REQUIRED
from tests.support.writes import Writes, bare_pod, blamed

C = "spec.containers[0]"
NODE_TERMS = f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"
POD_TERM = f"spec.affinity.podAffinity.{REQUIRED}[0]"
SPREAD = "spec.topologySpreadConstraints[0]"
OWNER = {"apiVersion": "v1", "kind": "K", "name": "o", "uid": "1", "controller": True}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
VOLUME = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}


def sized(**resources):
    return bare_pod({"resources": resources})


def node_terms(*terms):
    return bare_pod(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}})


def expression(operator, *values, key="k", part="matchExpressions"):
    return {part: [{"key": key, "operator": operator, "values": list(values)}]}


def pod_term(**term):
    return bare_pod(
        metadata={"labels": {"a": "b"}}, affinity={"podAffinity": {REQUIRED: [{"topologyKey": "z", **term}]}}
    )


def spread(count=1, **fields):
    constraint = {"maxSkew": 1, "topologyKey": "z", "whenUnsatisfiable": "ScheduleAnyway", **fields}
    return bare_pod(topologySpreadConstraints=[constraint] * count)


def init(**fields):
    return bare_pod(initContainers=[{"name": "i", "image": "i", **fields}])


def tainted(*taints):
    return {"spec": {"taints": list(taints)}}


# fmt: off
PODS = [
    (bare_pod(metadata={"name": "Not_A_Name"}), "metadata.name"),
    (bare_pod(metadata={"name": "a" * 254}), "metadata.name"),
    (bare_pod(metadata={"name": ""}), "metadata.name"),
    (bare_pod(metadata={"generateName": "A_b-"}), "metadata.generateName"),
    (bare_pod(metadata={"labels": {"a": "b c"}}), "metadata.labels"),
    (bare_pod(metadata={"labels": {"a/b/c": ""}}), "metadata.labels"),
    (bare_pod(metadata={"annotations": {"a": "x" * 2**18}}), "metadata.annotations"),
    (bare_pod(metadata={"finalizers": ["plain"]}), "metadata.finalizers[0]"),
    (bare_pod(metadata={"ownerReferences": [OWNER | {"uid": ""}]}), "metadata.ownerReferences.uid"),
    (bare_pod(metadata={"ownerReferences": [OWNER, OWNER | {"uid": "2"}]}), "metadata.ownerReferences"),
    (bare_pod(containers=[]), "spec.containers"),
    (bare_pod(containers=[{}]), f"{C}.image {C}.name"),
    (bare_pod({"name": "a.b", "image": " i"}), f"{C}.image {C}.name"),
    (init(name="c"), "spec.initContainers[0].name"),
    (init(lifecycle={}), "spec.initContainers[0].lifecycle"),
    (sized(requests={"cpu": "-1"}), f"{C}.resources.requests[cpu]"),
    (sized(requests={"cpu": "2"}, limits={"cpu": "1"}), f"{C}.resources.requests"),
    (sized(limits={"gpu": "1"}), f"{C}.resources.limits[gpu] {C}.resources.requests[gpu]"),
    (sized(requests={"a.b/gpu": "1"}), f"{C}.resources.limits"),
    (sized(requests={"a.b/gpu": "0.5"}, limits={"a.b/gpu": "1"}),
     f"{C}.resources.requests {C}.resources.requests[a.b/gpu]"),
    (sized(limits={"hugepages-2Mi": "2Mi"}), f"{C}.resources"),
    (sized(limits={"hugepages-2Mi": "3Mi", "cpu": "1"}),
     f"{C}.resources.limits[hugepages-2Mi] {C}.resources.requests[hugepages-2Mi]"),
    (bare_pod({"resources": {"requests": {"cpu": "4"}}}, resources={"limits": {"cpu": "2"}}),
     "spec.resources.requests"),
    (bare_pod({"resources": {"limits": {"cpu": "4"}}}, resources={"requests": {"cpu": "2"}}),
     "spec.resources.requests[cpu]"),
    (bare_pod({"ports": [{"hostPort": 70000, "protocol": "X"}]}),
     f"{C}.ports[0].containerPort {C}.ports[0].hostPort {C}.ports[0].protocol"),
    (bare_pod({"ports": [{"containerPort": 80, "name": "80"}]}), f"{C}.ports[0].name"),
    (bare_pod({"ports": [{"containerPort": 80}] * 2}, hostNetwork=True), f"{C}.ports[1].hostPort"),
    (bare_pod({"ports": [{"containerPort": 80, "hostPort": 81}]}, hostNetwork=True),
     f"{C}.ports[0].hostPort"),
    (bare_pod({"env": [{"name": "A=", "valueFrom": {}}]}), f"{C}.env[0].name {C}.env[0].valueFrom"),
    (bare_pod({"envFrom": [{}]}), f"{C}.envFrom"),
    (bare_pod({"livenessProbe": {"successThreshold": 2}}),
     f"{C}.livenessProbe {C}.livenessProbe.successThreshold"),
    (bare_pod({"readinessProbe": {"httpGet": {}}}), f"{C}.readinessProbe.httpGet.port"),
    (bare_pod({"lifecycle": {"preStop": {"sleep": {"seconds": 31}}}}), f"{C}.lifecycle.preStop.sleep"),
    (bare_pod({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}), f"{C}.volumeMounts[0].name"),
    (bare_pod(volumes=[{"name": "v"}] * 2), "spec.volumes[1].name"),
    (bare_pod(volumes=[{"name": "v", "emptyDir": {}, "hostPath": {"path": "/"}}]),
     "spec.volumes[0].hostPath"),
    (bare_pod(volumes=[{"name": "v", "persistentVolumeClaim": {}}]),
     "spec.volumes[0].persistentVolumeClaim.claimName"),
    (bare_pod(restartPolicy="X", dnsPolicy="None", activeDeadlineSeconds=0),
     "spec.activeDeadlineSeconds spec.dnsConfig spec.restartPolicy"),
    (bare_pod(nodeName="N", nodeSelector={"a b": ""}), "spec.nodeName spec.nodeSelector"),
    (bare_pod(nodeName="n", schedulingGates=[{"name": "g"}]), "spec.nodeName"),
    (bare_pod(schedulingGates=[{"name": "g"}] * 2), "spec.schedulingGates[1]"),
    (bare_pod(ephemeralContainers=[{"name": "e", "image": "i"}]), "spec.ephemeralContainers"),
    (bare_pod(tolerations=[{}]), "spec.tolerations[0].operator"),
    (bare_pod(tolerations=[{"key": "k", "operator": "Maybe"}]), "spec.tolerations[0].operator"),
    (bare_pod(tolerations=[{"operator": "Exists", "value": "v"}]), "spec.tolerations[0].operator"),
    (bare_pod(tolerations=[{"key": "k", "tolerationSeconds": 1}]), "spec.tolerations[0].effect"),
    (node_terms(), NODE_TERMS),
    (node_terms(expression("In")), f"{NODE_TERMS}[0].matchExpressions[0].values"),
    (node_terms(expression("Exists", "v")), f"{NODE_TERMS}[0].matchExpressions[0].values"),
    (node_terms(expression("Gt", "1", "2")), f"{NODE_TERMS}[0].matchExpressions[0].values"),
    (node_terms(expression("In", "a b")), f"{NODE_TERMS}[0].matchExpressions[0].values[0]"),
    (node_terms(expression("Like")), f"{NODE_TERMS}[0].matchExpressions[0].operator"),
    (node_terms(expression("In", "n", part="matchFields")), f"{NODE_TERMS}[0].matchFields[0].key"),
    (bare_pod(affinity={"nodeAffinity": {PREFERRED: [{}]}}),
     f"spec.affinity.nodeAffinity.{PREFERRED}[0].weight"),
    (pod_term(topologyKey=""), f"{POD_TERM}.topologyKey"),
    (pod_term(labelSelector=expression("Gt", "1")), f"{POD_TERM}.labelSelector.matchExpressions[0].operator"),
    (pod_term(matchLabelKeys=["a"]), f"{POD_TERM}.matchLabelKeys"),
    (pod_term(matchLabelKeys=["a"], labelSelector={"matchLabels": {"a": "b"}}), f"{POD_TERM}[0]"),
    (spread(maxSkew=0, whenUnsatisfiable=""), f"{SPREAD}.maxSkew {SPREAD}.whenUnsatisfiable"),
    (spread(minDomains=2, nodeTaintsPolicy="X"), f"{SPREAD}.minDomains {SPREAD}.nodeTaintsPolicy"),
    (spread(2), f"{SPREAD}.{{topologyKey, whenUnsatisfiable}}"),
]
OTHERS = [
    (kinds.NODE, tainted({"key": "k"}), "metadata.taints[0].effect"),
    (kinds.NODE, tainted({"value": "a b", "effect": "NoExecute"}),
     "metadata.taints[0].key metadata.taints[0].value"),
    (kinds.NODE, tainted(*[{"key": "k", "effect": "NoExecute"}] * 2), "metadata.taints[1]"),
    (kinds.NODE, {"status": {"capacity": {"pods": "0.5"}}}, "status.allocatable.pods status.capacity.pods"),
    (kinds.NODE, {"spec": {"podCIDR": "10.0.0.0/33"}}, "spec.podCIDRs[0]"),
    (kinds.NAMESPACE, {"metadata": {"name": "a.b"}}, "metadata.name"),
    (kinds.PRIORITY_CLASS, {"value": 10**9 + 1}, "value"),
    (kinds.PRIORITY_CLASS, {"metadata": {"name": "system-mine"}}, "metadata.name"),
    (kinds.LEASE, {"spec": {"leaseDurationSeconds": 0}}, "spec.leaseDurationSeconds"),
    (kinds.EVENT, {"involvedObject": {"namespace": "other"}}, "involvedObject.namespace"),
    (kinds.SERVICE, {"metadata": {"name": "1a"}}, "metadata.name spec.ports"),
    (kinds.SERVICE, {"spec": {"ports": [{"port": 1, "name": "a"}, {"port": 2}]}}, "spec.ports[1].name"),
    (kinds.SERVICE, {"spec": {"ports": [{"port": 1, "nodePort": 30001}]}}, "spec.ports[0].nodePort"),
    (kinds.PERSISTENT_VOLUME, {"spec": VOLUME}, "spec"),
    (kinds.PERSISTENT_VOLUME, {"spec": VOLUME | {"local": {"path": "/a"}}}, "spec.nodeAffinity"),
    (kinds.PERSISTENT_VOLUME_CLAIM, {}, "spec.accessModes spec.resources[storage]"),
    (kinds.PERSISTENT_VOLUME_CLAIM, {"spec": CLAIM | {"accessModes": ["X"]}}, "spec.accessModes"),
    (kinds.STORAGE_CLASS, {"volumeBindingMode": "X"}, "provisioner volumeBindingMode"),
    (kinds.CSI_NODE, {"spec": {"drivers": [{"name": "d", "nodeID": "n", "allocatable": {"count": -1}}]}},
     "spec.drivers[0].allocatable.count"),
    (kinds.POD_DISRUPTION_BUDGET, {"spec": {"minAvailable": 1, "maxUnavailable": 1}}, "spec"),
    (kinds.POD_DISRUPTION_BUDGET, {"spec": {"minAvailable": "101%"}}, "spec.minAvailable"),
]
# fmt: on
CASES = [*((kinds.POD, pod, fields) for pod, fields in PODS), *OTHERS]


@pytest.mark.parametrize(
    ("kind", "obj", "fields"), CASES, ids=[f"{kind.name} {fields[-50:]}" for kind, _, fields in CASES]
)
def test_an_invalid_object_is_refused_for_the_right_fields(kind, obj, fields):
    writes = Writes()
    assert blamed(writes.create, kind, obj) == fields
    assert writes.changes == []


@pytest.mark.parametrize(
    ("pod", "message"),
    [
        (
            bare_pod(restartPolicy="X"),
            'spec.restartPolicy: Unsupported value: "X": supported values: "Always", "OnFailure", "Never"',
        ),
        (
            sized(requests={"cpu": "-1"}),
            f'{C}.resources.requests[cpu]: Invalid value: "-1": must be greater than or equal to 0',
        ),
    ],
)
def test_a_refusal_quotes_the_value_and_says_what_is_allowed(pod, message):
    with pytest.raises(Invalid) as refusal:
        Writes().create(kinds.POD, pod)
    assert refusal.value.message == f'Pod "x" is invalid: {message}'


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("start-delay", "1.5s", "5"),
        ("run-for", "1h30m", "-1s"),
        ("stop-delay", "0", ""),
        ("exit-code", "137", "256"),
    ],
)
def test_the_annotations_that_script_containers_are_checked_on_every_write(name, good, bad):
    writes, key = Writes(), f"controlplane.local/{name}"
    field, annotations = f"metadata.annotations[{key}]", {"annotations": {key: bad}}
    assert blamed(writes.create, kinds.POD, bare_pod(metadata=annotations)) == field
    writes.create(kinds.POD, bare_pod(metadata={"annotations": {key: good}}))
    assert blamed(writes.patch, kinds.POD, {"metadata": annotations}) == field
    assert blamed(writes.patch, kinds.POD, {"metadata": annotations}, "status") == field
    assert blamed(lambda: writes.bind("n", **annotations)) == field
