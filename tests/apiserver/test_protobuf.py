"""The decoder, on messages built here. test_kubectl.py has those that kubectl builds."""

import contextlib
from random import Random

import pytest

from controlplane.apiserver.protobuf import decode
from controlplane.objects.errors import BadRequest
from tests.support.wire import bare_pod

PROTOBUF = "application/vnd.kubernetes.protobuf"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Each field is a number and a value: an integer, text or bytes."""
    data = b""
    for number, value in fields:
        if isinstance(value, int):
            data += varint(number << 3) + varint(value)
        else:
            payload = value.encode() if isinstance(value, str) else value
            data += varint(number << 3 | 2) + varint(len(payload)) + payload
    return data


def body(kind, *fields, api_version="v1"):
    return b"k8s\0" + message((1, message((1, api_version), (2, kind))), (2, message(*fields)))


CPU = message((1, "cpu"), (2, message((1, "500m"))))
HTTP_GET = message((2, message((2, message((1, 1), (2, 0), (3, "http"))))))
CONTAINER = message((1, "c"), (2, "pause:1"), (8, message((2, CPU))), (10, message((1, HTTP_GET))))
METADATA = message((1, "a"), (8, b""), (9, message((1, 86400))), (11, message((1, "k"), (2, "é"))))
SECURITY = message((4, 1), (4, varint(2) + varint(300)))
POD = body("Pod", (1, METADATA), (2, message((2, CONTAINER), (10, ""), (14, SECURITY), (25, -5), (999, 1))))


def test_it_reads_maps_times_quantities_inlined_structs_and_packed_lists():
    container = {
        "name": "c",
        "image": "pause:1",
        "resources": {"requests": {"cpu": "500m"}},
        "livenessProbe": {"httpGet": {"port": "http"}},
    }
    assert decode("v1", "Pod", POD) == {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "a",
            "creationTimestamp": None,
            "deletionTimestamp": "1970-01-02T00:00:00+00:00",
            "labels": {"k": "é"},
        },
        "spec": {
            "containers": [container],
            "nodeName": "",
            "securityContext": {"supplementalGroups": [1, 2, 300]},
            "priority": -5,
        },
    }


def test_a_zero_is_dropped_from_a_plain_field_and_kept_in_an_optional_one(api, pods):
    spec = message((2, message((1, "c"), (2, "i"))), (10, ""), (4, 0))
    pod = api.must("POST", pods, body("Pod", (1, message((1, "a"))), (2, spec)), content_type=PROTOBUF)
    assert (pod["spec"].get("nodeName"), pod["spec"]["terminationGracePeriodSeconds"]) == (None, 0)


def test_a_binding_and_delete_options_may_be_protobuf(api, pods):
    api.must("POST", pods, bare_pod("a"))
    binding = body("Binding", (1, message((1, "a"))), (2, message((1, "Node"), (3, "n1"))))
    api.must("POST", f"{pods}/a/binding", binding, content_type=PROTOBUF)
    pod = api.must("DELETE", f"{pods}/a", body("DeleteOptions", (1, 7)), content_type=PROTOBUF)
    assert (pod["spec"]["nodeName"], pod["metadata"]["deletionGracePeriodSeconds"]) == ("n1", 7)


def test_an_object_of_another_kind_is_refused(api, pods):
    code, status = api.call("POST", pods, body("Node", (2, message((2, "x")))), content_type=PROTOBUF)
    assert (code, status["message"]) == (400, 'kind is "Node", but "Pod" was expected')


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"{}", "does not begin with"),
        (POD[:-1], "runs past the end"),
        (b"k8s\0" + b"\xff" * 20, "does not end"),
        (body("Pod", (1, 5)), "wrong wire type 0 for the field metadata"),
        (body("Pod", (1, message((1, b"\xff")))), "utf-8"),
        (body("Pod", (1, message((8, message((1, 2**62)))))), "not a Pod"),
    ],
)
def test_a_damaged_message_is_refused(data, complaint):
    with pytest.raises(BadRequest, match=complaint):
        decode("v1", "Pod", data)


def test_a_type_that_holds_itself_is_read_only_so_deep():
    schema = b""
    for _ in range(2000):
        schema = message((28, schema))  # `not`
    spec = message((7, message((4, message((1, schema))))))
    with pytest.raises(BadRequest, match="nested more than 100"):
        decode(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", body("CustomResourceDefinition", (2, spec))
        )


def test_a_changed_byte_gives_an_object_or_a_refusal_and_never_a_crash():
    random, read = Random(0), 0
    for _ in range(2000):
        data = bytearray(POD)
        data[random.randrange(len(data))] = random.randrange(256)
        with contextlib.suppress(BadRequest):
            read += isinstance(decode("v1", "Pod", bytes(data)), dict)
    assert 0 < read < 2000
