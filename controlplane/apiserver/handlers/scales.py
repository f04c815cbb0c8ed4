"""The `scale` subresource: a workload's replicas, as an object of their own."""

from controlplane.apiserver.bodies import read_object, read_patch
from controlplane.apiserver.call import Call
from controlplane.apiserver.handlers.writes import addressed, patched, write_options
from controlplane.apiserver.http.messages import Reply, json_reply
from controlplane.objects.meta import Json
from controlplane.objects.schema.conform import Findings, conform
from controlplane.objects.workloads.templates import SCALE, scale_of, scaled
from controlplane.store.database import Options


async def get(call: Call) -> Reply:
    return json_reply(scale_of(call.kind, call.store.database.get(call.kind, call.key)))


async def update(call: Call) -> Reply:
    options, scale = write_options(call, "UpdateOptions"), read_object(call, SCALE.api_version, SCALE.name)
    await call.store.writable()
    return _write(call, scale, options)


async def patch(call: Call) -> Reply:
    options, (changes, patch_type) = write_options(call, "PatchOptions"), read_patch(call)
    await call.store.writable()
    scale = scale_of(call.kind, call.store.database.get(call.kind, call.key))
    return _write(call, patched(SCALE, scale, changes, patch_type), options)


def _write(call: Call, scale: Json, options: Options) -> Reply:
    database, findings = call.store.database, Findings()
    scale = conform(SCALE, addressed(call, scale), None, findings)
    if findings.unknown and options.on_unknown:
        options.on_unknown(findings.unknown)
    workload = scaled(call.kind, database.get(call.kind, call.key), scale)
    return json_reply(scale_of(call.kind, database.update(call.kind, call.key, workload, "scale", options)))
