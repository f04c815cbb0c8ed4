"""PATCH requests of server-side apply, which create what is not there."""

from collections.abc import Callable

import attrs

from controlplane.apiserver.bodies import read_applied
from controlplane.apiserver.call import Call, invalid_options
from controlplane.apiserver.forms import choose_form
from controlplane.apiserver.handlers.writes import addressed, require_same_uid, write_options
from controlplane.apiserver.http.messages import Reply, json_reply
from controlplane.objects.custom.scaling import counts
from controlplane.objects.errors import BadRequest, quote
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, dig, replace_in
from controlplane.objects.patching import applying
from controlplane.objects.patching.ownership import APPLY, Manager
from controlplane.objects.schema.conform import Findings, conform
from controlplane.objects.validation.causes import required
from controlplane.objects.workloads.templates import SCALE, scale_of, scaled, with_replicas
from controlplane.store.database import Options


async def apply(call: Call) -> Reply:
    form, database = choose_form(call), call.store.database
    sent, options = _read(call, call.kind)
    await call.store.writable()
    if call.subresource or database.find(call.kind.resource, call.key):
        live = database.get(call.kind, call.key)
        obj = _applied(call, live, addressed(call, _named(call, sent)))
        require_same_uid(call.kind, live, obj)
        obj = _typed(
            call.kind, sent, lambda: database.update(call.kind, call.key, obj, call.subresource, options)
        )
        return json_reply(form.single(obj))
    if uid := sent["metadata"].get("uid"):
        why = (
            f"uid mismatch: the provided object specified uid {quote(uid)}, and no existing object was found"
        )
        raise call.kind.conflict(call.name, why)
    new = _applied(call, None, replace_in(addressed(call, sent), "metadata", resourceVersion=None))
    return json_reply(
        form.single(_typed(call.kind, sent, lambda: database.create(call.kind, new, options))), 201
    )


async def apply_scale(call: Call) -> Reply:
    """Owning a Scale's replicas is owning its workload's."""
    (sent, options), database, findings = _read(call, SCALE), call.store.database, Findings()
    scale = addressed(call, _named(call, sent))
    scale = _typed(SCALE, sent, lambda: conform(SCALE, scale, None, findings))
    if findings.unknown and options.on_unknown:
        options.on_unknown(findings.unknown)
    await call.store.writable()
    live, replicas = database.get(call.kind, call.key), dig(sent, "spec", "replicas")
    bare: Json = {"metadata": {}}
    obj = _applied(call, live, bare if replicas is None else with_replicas(call.kind, bare, replicas))
    count = counts(call.kind, obj)[0] if call.kind.custom else dig(obj, "spec", "replicas", default=0)
    obj = scaled(call.kind, obj, scale | {"spec": {"replicas": count}})
    return json_reply(scale_of(call.kind, database.update(call.kind, call.key, obj, "scale", options)))


def _read(call: Call, kind: Kind) -> tuple[Json, Options]:
    options = write_options(call, "PatchOptions")
    if not call.query.get("fieldManager"):
        raise invalid_options("PatchOptions", required("fieldManager", "is required for apply patch"))
    sent = read_applied(call)
    api_version, kind_name = (str(sent.get(name) or "") for name in ("apiVersion", "kind"))
    if (api_version, kind_name) != (kind.api_version, kind.name):
        raise BadRequest(f"invalid object type: {applying.group_version_kind(api_version, kind_name)}")
    if not isinstance(meta := sent.get("metadata") or {}, dict):
        raise BadRequest(f"metadata must be an object, not {quote(meta)}")
    if meta.get("managedFields") is not None:
        raise BadRequest("metadata.managedFields must be nil")

    def refuse(paths: list[str]) -> None:
        """Whatever fieldValidation says: nobody can own a field that is not stored."""
        raise applying.untyped(kind, sent, f".{paths[0]}: field not declared in schema")

    sent = replace_in(sent | {"metadata": meta}, "metadata", managedFields=None)
    return sent, attrs.evolve(options, on_unknown=refuse, applied=True)


def _named(call: Call, sent: Json) -> Json:
    return replace_in(sent, "metadata", name=sent["metadata"].get("name") or call.name)


def _applied(call: Call, live: Json | None, sent: Json) -> Json:
    manager = Manager(call.query["fieldManager"], APPLY, subresource=call.subresource)
    return applying.apply(call.kind, live, sent, manager, call.flag("force"), call.store.database.now())


def _typed(kind: Kind, sent: Json, write: Callable[[], Json]) -> Json:
    try:
        return write()
    except BadRequest as error:
        raise applying.untyped(kind, sent, error.message) from None
