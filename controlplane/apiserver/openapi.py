"""OpenAPI documents: enough for `kubectl apply`, and for `kubectl explain` to give names and types."""

import functools
import zlib
from collections.abc import Mapping, Sequence

import msgspec

from controlplane import __version__
from controlplane.apiserver.http.messages import Reply, Request, json_reply
from controlplane.objects import schema
from controlplane.objects.custom.pruning import HEAD
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json
from controlplane.objects.patching.patches import MERGE

INFO = {"title": "controlplane", "version": __version__}
GVK = "x-kubernetes-group-version-kind"
SCALARS: Mapping[str, Json] = {
    **{name: {"type": "string"} for name in ("string", "bytes", "Time", "MicroTime")},
    **{name: {"type": "integer", "format": name} for name in ("int32", "int64")},
    "bool": {"type": "boolean"},
    "double": {"type": "number"},
    "[]string": {"type": "array", "items": {"type": "string"}},
}
UNIONS: Mapping[str, Json] = {
    "Quantity": {"oneOf": [{"type": "string"}, {"type": "number"}]},
    "IntOrString": {"oneOf": [{"type": "integer"}, {"type": "string"}]},
}


def gvk(api_version: str, kind_name: str) -> Json:
    group, _, version = api_version.rpartition("/")
    return {"group": group, "version": version, "kind": kind_name}


def index(served: Mapping[str, Sequence[Kind]]) -> Json:
    """`served` has the kinds under each path such as `api/v1`."""

    def link(place: str) -> Json:
        kinds = [(kind.name, kind.plural, kind.namespaced, kind.custom) for kind in served[place]]
        digest = zlib.crc32(msgspec.json.encode([__version__, kinds]))
        return {"serverRelativeURL": f"/openapi/v3/{place}?hash={digest:08X}"}

    return {"paths": {place: link(place) for place in served}}


def document(place: str, kinds: Sequence[Kind]) -> Json:
    paths, schemas = {}, dict[str, Json]()
    for kind in kinds:
        scope = "/namespaces/{namespace}" if kind.namespaced else ""
        paths[f"/{place}{scope}/{kind.plural}/{{name}}"] = {"patch": _patch_operation(kind)}
        if kind.custom:
            root = ".".join([*reversed(kind.group.split(".")), kind.custom.version["name"], kind.name])
            _collect("ObjectMeta", schemas)
            head = {name: _schema("Pod")["properties"][name] for name in HEAD}
            schemas[root] = kind.custom.schema | {
                "properties": kind.custom.schema.get("properties", {}) | head
            }
        else:
            _collect(root := schema.root_type(kind.api_version, kind.name) or "", schemas)
        schemas[root] = schemas[root] | {GVK: [gvk(kind.api_version, kind.name)]}
    return {"openapi": "3.0.0", "info": INFO, "paths": paths, "components": {"schemas": schemas}}


def empty_v2(request: Request) -> Reply:
    if "protobuf" in request.header(b"accept"):
        return Reply(200, b"", "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")
    return json_reply({"swagger": "2.0", "info": INFO, "paths": {}})


def _patch_operation(kind: Kind) -> Json:
    """Seeing `fieldValidation` here, kubectl leaves unknown fields to the server.

    Strategic merge is not listed, so kubectl takes merge keys from its own types.
    """
    names = ("dryRun", "fieldValidation")
    return {
        "parameters": [{"name": name, "in": "query", "schema": SCALARS["string"]} for name in names],
        "requestBody": {"content": {MERGE: {}}},
        "responses": {"200": {"description": "OK"}},
        GVK: gvk(kind.api_version, kind.name),
    }


def _collect(type_name: str, schemas: dict[str, Json]) -> None:
    if type_name not in schemas and type_name not in SCALARS:
        schemas[type_name] = _schema(type_name)
        for field in schema.json_fields(type_name).values():
            _collect(field.type, schemas)


@functools.cache
def _schema(type_name: str) -> Json:
    properties = {}
    for name, field in schema.json_fields(type_name).items():
        item = SCALARS.get(field.type) or {"allOf": [{"$ref": f"#/components/schemas/{field.type}"}]}
        properties[name] = {
            "one": item,
            "list": {"type": "array", "items": item},
            "map": {"type": "object", "additionalProperties": item},
        }[field.shape]
    return UNIONS.get(type_name) or {"type": "object", "properties": properties}
