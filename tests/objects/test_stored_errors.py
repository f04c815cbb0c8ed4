"""What an earlier release stored stays writable, even where it is now refused or dropped."""

import pytest

from controlplane.objects import kinds
from controlplane.objects.meta import replace_in
from controlplane.objects.patching.patches import MERGE
from tests.support.writes import Writes, bare_pod, blamed

ROLE_BINDING = next(kind for kind in kinds.BUILT_IN if kind.name == "RoleBinding")
NEW_IMAGE = {"spec": {"containers": [{"name": "c", "image": "i:2"}]}}
IMAGE_VOLUME = {"name": "v", "image": {"reference": "r"}}


def loaded(kind, obj, change):
    """A store that holds this object with a change that was never checked."""
    writes = Writes()
    writes.database.load(kind.resource, change(Writes().create(kind, obj)))
    return writes


@pytest.mark.parametrize(
    "spec",
    [
        {"hostUsers": False, "hostPID": True},
        {"os": {"name": "windows"}, "hostIPC": True},
        {"dnsConfig": {"searches": ["Not A Domain"]}},
        {"volumes": [{"name": "v", "gitRepo": {"repository": ""}}]},
        {"volumes": [IMAGE_VOLUME]},
        {"hostnameOverride": "h"},
    ],
    ids=str,
)
def test_a_pod_takes_a_new_image_and_keeps_the_rest(spec):
    writes = loaded(kinds.POD, bare_pod(), lambda pod: replace_in(pod, "spec", **spec))
    patched = writes.patch(kinds.POD, NEW_IMAGE)["spec"]
    assert patched["containers"][0]["image"] == "i:2"
    assert {name: patched[name] for name in spec} == spec


def test_an_old_error_does_not_excuse_a_new_one():
    service, wrong = {"spec": {"ports": [{"port": 1}]}}, ["127.0.0.1"]
    writes = loaded(kinds.SERVICE, service, lambda obj: replace_in(obj, "spec", externalIPs=wrong))
    writes.patch(kinds.SERVICE, {"spec": {"externalIPs": ["192.0.2.1", *wrong]}})
    more = {"spec": {"externalIPs": [*wrong, "127.0.0.2"]}}
    assert blamed(writes.patch, kinds.SERVICE, more) == "spec.externalIPs[1]"


def test_an_item_with_an_error_may_move_but_not_get_another():
    good, bad = ({"kind": "ServiceAccount", "name": name} for name in ("a", "Not_An_Account"))
    binding = {"roleRef": {"kind": "Role", "name": "r"}}
    writes = loaded(ROLE_BINDING, binding, lambda obj: obj | {"subjects": [bad]})
    assert writes.patch(ROLE_BINDING, {"subjects": [good, bad]}, "", MERGE)["subjects"] == [good, bad]
    worse = {"subjects": [good, bad | {"name": "Nor_This"}]}
    assert blamed(writes.patch, ROLE_BINDING, worse, "", MERGE) == "subjects[1].name"


def test_an_annotation_with_an_error_lets_others_be_added():
    wrong = {"seccomp.security.alpha.kubernetes.io/pod": "no such profile"}
    writes = loaded(kinds.POD, bare_pod(), lambda pod: replace_in(pod, "metadata", annotations=wrong))
    patched = writes.patch(kinds.POD, {"metadata": {"annotations": {"a": "b"}}})
    assert patched["metadata"]["annotations"] == wrong | {"a": "b"}


def test_a_new_pod_loses_what_is_behind_a_gate():
    container = {"restartPolicy": "Never", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    spec = Writes().create(kinds.POD, bare_pod(container, volumes=[IMAGE_VOLUME], hostnameOverride="h"))[
        "spec"
    ]
    assert "hostnameOverride" not in spec
    assert "v" not in [volume["name"] for volume in spec.get("volumes", ())]
    assert "v" not in [mount["name"] for mount in spec["containers"][0].get("volumeMounts", ())]
    assert "restartPolicy" not in spec["containers"][0]
