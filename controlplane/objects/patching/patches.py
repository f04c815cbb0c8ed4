"""The three kinds of patch. None changes the object that it is given."""

import re
from typing import Any

import jsonpatch
import jsonpointer
import msgspec

from controlplane.objects import schema
from controlplane.objects.errors import BadRequest, Invalid, TooLarge, quote
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json
from controlplane.objects.patching import strategic

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
OPERATIONS_MAX = 10_000
COPIED_BYTES_MAX = 3 * 2**20  # Each `copy` can double the object.

_FAILURES = (
    jsonpatch.JsonPatchException,
    jsonpointer.JsonPointerException,
    TypeError,
    LookupError,
    ValueError,
    AttributeError,
    RecursionError,
)


def apply_patch(kind: Kind, obj: Json, patch: Any, patch_type: str) -> Json:
    """The patched object, not yet checked against its schema. `patch_type` is a media type."""
    if patch_type == JSON_PATCH:
        return _json_patch(obj, patch)
    if not isinstance(patch, dict):
        raise BadRequest(f"a merge patch must be an object, but got {quote(patch)}")
    if patch_type == MERGE:
        return _merge(obj, patch)
    assert patch_type == STRATEGIC, f"unknown type of patch {patch_type!r}"
    return strategic.merge(obj, patch, schema.root_type(kind.api_version, kind.name) or "")


def _merge(target: Any, patch: Json) -> Json:
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merge(merged.get(name), value) if isinstance(value, dict) else value
    return merged


def _json_patch(obj: Json, operations: Any) -> Json:
    if not isinstance(operations, list) or not all(isinstance(each, dict) for each in operations):
        raise BadRequest(f"a JSON patch must be a list of operations, but got {quote(operations)}")
    if len(operations) > OPERATIONS_MAX:
        raise TooLarge(
            "Request entity too large: The allowed maximum operations in a JSON patch "
            f"is {OPERATIONS_MAX}, got {len(operations)}"
        )
    # The library works in place. Conforming the result shares the unchanged parts again.
    result, operations = msgspec.json.decode(msgspec.json.encode((obj, operations)))
    copied_bytes = 0
    for index, operation in enumerate(operations):
        try:
            if operation.get("op") == "copy":
                copied_bytes += len(
                    msgspec.json.encode(jsonpointer.resolve_pointer(result, operation["from"]))
                )
                if copied_bytes > COPIED_BYTES_MAX:
                    raise Invalid(f"a JSON patch may copy at most {COPIED_BYTES_MAX} bytes")
            result = _apply(result, operation)
        except _FAILURES:
            raise Invalid(f"operation {index} of the JSON patch does not apply: {quote(operation)}") from None
    if not isinstance(result, dict):
        raise Invalid("the JSON patch does not leave an object")
    return result


def _apply(obj: Any, operation: Json) -> Any:
    """Beyond the RFC, Kubernetes counts a negative index from the end, and reads a missing key as null."""
    path, parent = jsonpointer.JsonPointer(operation["path"]).parts, obj
    for depth, step in enumerate(path):
        last = depth == len(path) - 1
        if isinstance(parent, list) and re.fullmatch("-[1-9][0-9]{0,9}", step):
            path[depth] = str(len(parent) + int(step) + (last and operation["op"] == "add"))
        if not last:
            parent = parent[int(path[depth])] if isinstance(parent, list) else parent[step]
    operation = {**operation, "path": jsonpointer.JsonPointer.from_parts(path).path}
    if path and isinstance(parent, dict) and path[-1] not in parent:
        if operation["op"] == "test" and operation.get("value") is None:
            return obj
        if operation["op"] == "replace":
            operation["op"] = "add"
    return jsonpatch.apply_patch(obj, [operation], in_place=True)
