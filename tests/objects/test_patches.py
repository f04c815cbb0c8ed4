import copy

import pytest

from controlplane.objects import kinds
from controlplane.objects.errors import ApiError
from controlplane.objects.patching.patches import JSON_PATCH, MERGE, OPERATIONS_MAX, STRATEGIC, apply_patch


def named(names, **fields):
    return [{"name": name, **fields} for name in names]


POD = {
    "metadata": {"labels": {"a": "1", "b": "2"}, "finalizers": ["x", "y"]},
    "spec": {
        "containers": named("abc", image="old"),
        "tolerations": [{"key": "k"}],
        "volumes": [{"name": "v", "emptyDir": {}}],
    },
    "status": {"phase": "Pending"},
}


def patched(patch, patch_type=STRATEGIC):
    pod, sent = copy.deepcopy((POD, patch))
    result = apply_patch(kinds.POD, pod, sent, patch_type)
    assert (pod, sent) == (POD, patch), "an argument was changed"
    return result


@pytest.mark.parametrize(
    ("items", "order", "result"),
    [
        (named("b"), None, "abc"),
        (named("d"), None, "dabc"),
        (named("bd"), None, "abdc"),
        (named("ca"), None, "bca"),
        ([{"name": "b", "$patch": "delete"}], None, "ac"),
        ([*named("d"), {"$patch": "replace"}], None, "d"),
        ([], "cba", "cba"),
        (named("d"), "abcd", "abcd"),
        (named("d"), "ad", "adbc"),
        ([*named("d"), {"name": "a", "$patch": "delete"}], "d", "bcd"),
    ],
)
def test_a_keyed_list_merges_in_the_order_of_kubernetes(items, order, result):
    spec = {"containers": items} | ({"$setElementOrder/containers": named(order)} if order else {})
    assert "".join(each["name"] for each in patched({"spec": spec})["spec"]["containers"]) == result


@pytest.mark.parametrize(
    ("patch_type", "section", "patch", "field", "result"),
    [
        (MERGE, "metadata", {"labels": {"a": None, "c": "3"}}, "labels", {"b": "2", "c": "3"}),
        (MERGE, "spec", {"containers": named("d")}, "containers", named("d")),
        (MERGE, "spec", {"affinity": {"podAffinity": None}}, "affinity", {}),
        (
            STRATEGIC,
            "spec",
            {"containers": named("c", tty=True)},
            "containers",
            [*named("ab", image="old"), *named("c", image="old", tty=True)],
        ),
        (STRATEGIC, "spec", {"tolerations": [{"key": "z"}]}, "tolerations", [{"key": "z"}]),
        (
            STRATEGIC,
            "spec",
            {"volumes": [{"name": "v", "nfs": {}, "$retainKeys": ["name", "nfs"]}]},
            "volumes",
            [{"name": "v", "nfs": {}}],
        ),
        (STRATEGIC, "spec", {"initContainers": [{"name": "i", "$patch": "delete"}]}, "initContainers", []),
        (STRATEGIC, "metadata", {"labels": {"$patch": "replace", "z": "1"}}, "labels", {"z": "1"}),
        (STRATEGIC, "metadata", {"labels": {"$patch": "delete"}}, "labels", {}),
        (STRATEGIC, "metadata", {"finalizers": ["y", "z"]}, "finalizers", ["x", "y", "z"]),
        (STRATEGIC, "metadata", {"$deleteFromPrimitiveList/finalizers": ["x"]}, "finalizers", ["y"]),
        (STRATEGIC, "metadata", {"$setElementOrder/finalizers": ["y", "x"]}, "finalizers", ["y", "x"]),
    ],
)
def test_a_merge_changes_one_field(patch_type, section, patch, field, result):
    assert patched({section: patch}, patch_type) == POD | {section: POD[section] | {field: result}}


@pytest.mark.parametrize("patch_type", [MERGE, STRATEGIC])
def test_a_merge_copies_only_the_path_that_it_changes(patch_type):
    result = apply_patch(kinds.POD, POD, {"metadata": {"labels": {"c": "3"}}}, patch_type)
    assert result["spec"] is POD["spec"]
    assert result["metadata"]["finalizers"] is POD["metadata"]["finalizers"]


@pytest.mark.parametrize(
    ("operation", "field", "result"),
    [
        ({"op": "remove", "path": "/metadata/labels/a"}, "labels", {"b": "2"}),
        (
            {"op": "replace", "path": "/metadata/labels/c~1d", "value": "3"},
            "labels",
            {"a": "1", "b": "2", "c/d": "3"},
        ),
        ({"op": "test", "path": "/metadata/labels/c", "value": None}, "labels", {"a": "1", "b": "2"}),
        ({"op": "add", "path": "/metadata/finalizers/-", "value": "z"}, "finalizers", ["x", "y", "z"]),
        ({"op": "replace", "path": "/metadata/finalizers/-1", "value": "z"}, "finalizers", ["x", "z"]),
        ({"op": "copy", "from": "/status", "path": "/metadata/labels"}, "labels", {"phase": "Pending"}),
    ],
)
def test_a_json_patch_is_as_lenient_as_in_kubernetes(operation, field, result):
    assert patched([operation], JSON_PATCH)["metadata"] == POD["metadata"] | {field: result}


@pytest.mark.parametrize(
    ("patch_type", "patch", "code"),
    [
        (MERGE, [], 400),
        (STRATEGIC, "text", 400),
        (STRATEGIC, {"spec": {"$retainKeys": 1}}, 400),
        (STRATEGIC, {"spec": {"$retainKeys": ["a"], "b": 1}}, 400),
        (STRATEGIC, {"spec": {"$patch": "merge"}}, 500),
        (STRATEGIC, {"spec": {"containers": [{"image": "no name"}]}}, 500),
        (STRATEGIC, {"spec": {"containers": [{"name": {}}]}}, 422),
        (STRATEGIC, {"spec": {"containers": named("ab"), "$setElementOrder/containers": named("ba")}}, 500),
        (STRATEGIC, {"spec": {"containers": named("a" * 17)}}, 422),
        (JSON_PATCH, {}, 400),
        (JSON_PATCH, [{}], 422),
        (JSON_PATCH, [{"op": "add", "path": 1, "value": 1}], 422),
        (JSON_PATCH, [{"op": "add", "path": "/no/parent", "value": 1}], 422),
        (JSON_PATCH, [{"op": "remove", "path": "/metadata/finalizers/-3"}], 422),
        (JSON_PATCH, [{"op": "replace", "path": "", "value": 1}], 422),
        (JSON_PATCH, [{"op": "test", "path": "/status/phase", "value": "Running"}], 422),
        (JSON_PATCH, [{"op": "test", "path": "/a", "value": None}] * (OPERATIONS_MAX + 1), 413),
        (JSON_PATCH, [{"op": "copy", "from": "/spec", "path": f"/spec/{i}x"} for i in range(60)], 422),
    ],
)
def test_a_malformed_patch_is_refused(patch_type, patch, code):
    with pytest.raises(ApiError) as refusal:
        patched(patch, patch_type)
    assert refusal.value.code == code
