"""Create, update, patch and bind. The rules are the store's: this squares the body with the path."""

from typing import Any

from controlplane.apiserver.bodies import read_object, read_patch, require_shallow
from controlplane.apiserver.call import Call, forbid_option, invalid_options, require_choice
from controlplane.apiserver.forms import choose_form
from controlplane.apiserver.http.messages import Reply, json_reply
from controlplane.objects.errors import BadRequest, Cause, quote
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, make_key, replace
from controlplane.objects.patching.ownership import RESET
from controlplane.objects.patching.patches import JSON_PATCH, apply_patch
from controlplane.objects.schema.conform import Findings, conform_as
from controlplane.objects.validation.causes import invalid
from controlplane.store.database import Options

MANAGER_BYTES_MAX = 128
CREATED_BY_PUT = frozenset({
    "clusterrolebindings.rbac.authorization.k8s.io", "clusterroles.rbac.authorization.k8s.io",
    "rolebindings.rbac.authorization.k8s.io", "roles.rbac.authorization.k8s.io",
    "leases.coordination.k8s.io", "runtimeclasses.node.k8s.io",
    "endpoints", "events", "limitranges", "services",
})  # fmt: skip
# A PUT of these must name the version that it replaces.
NEVER_OVERWRITTEN = frozenset({
    "csinodes.storage.k8s.io", "leases.coordination.k8s.io", "poddisruptionbudgets.policy",
    "runtimeclasses.node.k8s.io", "customresourcedefinitions.apiextensions.k8s.io",
})  # fmt: skip


async def create(call: Call) -> Reply:
    form, options = choose_form(call), write_options(call, "CreateOptions")
    obj = addressed(call, read_object(call, call.kind.api_version, call.kind.name))
    await call.store.writable()
    return json_reply(form.single(call.store.database.create(call.kind, obj, options)), 201)


async def update(call: Call) -> Reply:
    form, options, database = choose_form(call), write_options(call, "UpdateOptions"), call.store.database
    obj = addressed(call, read_object(call, call.kind.api_version, call.kind.name))
    await call.store.writable()
    may_create = call.kind.resource in CREATED_BY_PUT and not (call.subresource or obj["metadata"].get("uid"))
    if may_create and not database.find(call.kind.resource, call.key):
        obj["metadata"].pop("resourceVersion", None)
        return json_reply(form.single(database.create(call.kind, obj, options)), 201)
    guarded = call.kind.custom or call.kind.resource in NEVER_OVERWRITTEN
    if guarded and not obj["metadata"].get("resourceVersion"):
        database.get(call.kind, call.key)
        cause = invalid("metadata.resourceVersion", 0, "must be specified for an update")
        raise call.kind.invalid(call.name, [cause])
    return json_reply(form.single(database.update(call.kind, call.key, obj, call.subresource, options)))


async def patch(call: Call) -> Reply:
    form, options, database = choose_form(call), write_options(call, "PatchOptions"), call.store.database
    changes, patch_type = read_patch(call)
    if "force" in call.query:
        raise forbid_option("PatchOptions", "force", "may not be specified for non-apply patch")
    await call.store.writable()
    live = database.get(call.kind, call.key)
    obj = addressed(call, patched(call.kind, live, changes, patch_type))
    require_same_uid(call.kind, live, obj)
    try:
        obj = database.update(call.kind, call.key, obj, call.subresource, options)
    except BadRequest as error:  # The request was readable. It is the patched object that is not.
        raise call.kind.invalid(call.name, [Cause("patch", "FieldValueInvalid", error.message)]) from None
    return json_reply(form.single(obj))


async def bind(call: Call) -> Reply:
    options, findings = write_options(call, "CreateOptions"), Findings()
    binding = conform_as("v1", "Binding", addressed(call, read_object(call, "v1", "Binding")), None, findings)
    if findings.unknown and options.on_unknown:
        options.on_unknown(findings.unknown)
    if not (name := binding["metadata"].get("name")):
        raise BadRequest("Name parameter required.")
    if findings.causes:
        raise call.kind.invalid(name, findings.causes)
    await call.store.writable()
    call.store.database.bind(make_key(call.namespace, name), binding, options)
    return json_reply(success(code=201), 201)


def patched(kind: Kind, obj: Json, changes: Any, patch_type: str) -> Json:
    obj = apply_patch(kind, obj, changes, patch_type)
    if patch_type == JSON_PATCH:  # Each operation can add to the depth of the last.
        require_shallow(obj)
    return obj


def require_same_uid(kind: Kind, live: Json, patched: Json) -> None:
    """To the store a uid is a precondition. In a patch over HTTP it is a field that cannot change."""
    meta = patched["metadata"]
    if (uid := meta.get("uid")) and uid != live["metadata"]["uid"]:
        kind.require(live, replace(meta, uid=None))
        raise kind.invalid(meta["name"], [invalid("metadata.uid", uid, "field is immutable")])


def success(**fields: Any) -> Json:
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", **fields}


def write_options(call: Call, name: str) -> Options:
    if dry_run := "dryRun" in call.query:
        require_choice(name, "dryRun", call.query["dryRun"], ("All",))
    validation = call.query.get("fieldValidation", "")
    require_choice(name, "fieldValidation", validation, ("", "Ignore", "Strict", "Warn"))
    return Options(dry_run, lambda paths: call.object_to_fields("unknown", paths), _manager(call, name))


def _manager(call: Call, options: str) -> str:
    if not (name := call.query.get("fieldManager")):
        program = call.request.header(b"user-agent").partition("/")[0].encode()
        return program[:MANAGER_BYTES_MAX].decode(errors="ignore") or "unknown"
    if len(name.encode()) > MANAGER_BYTES_MAX:
        why = f"Too long: may not be more than {MANAGER_BYTES_MAX} bytes"
        raise invalid_options(options, Cause("fieldManager", "FieldValueTooLong", why))
    if not name.isprintable():
        place, char = next(each for each in enumerate(name) if not each[1].isprintable())
        why = f"invalid character U+{ord(char):04X} (at position {place})"
        raise invalid_options(options, invalid("fieldManager", name, why))
    return name


def addressed(call: Call, obj: Json) -> Json:
    """The object with metadata of its own, in the path's namespace. Raises if it names another object."""
    meta = {} if obj.get("metadata") is None else obj["metadata"]
    if not isinstance(meta, dict):
        raise BadRequest(f"metadata must be an object, not {quote(meta)}")
    if call.name and meta.get("name") != call.name:
        name, expected = quote(meta.get("name") or ""), quote(call.name)
        raise BadRequest(f"the name of the object ({name}) does not match the name on the URL ({expected})")
    if call.namespace and meta.get("namespace") not in (None, "", call.namespace):
        raise BadRequest(
            "the namespace of the provided object does not match the namespace sent on the request"
        )
    if meta.get("managedFields") == []:  # The store cannot tell an empty list from none.
        meta = replace(meta, managedFields=RESET)
    return {**obj, "metadata": replace(meta, namespace=call.namespace or None)}
