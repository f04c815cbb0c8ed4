"""The `scale` subresource: a workload's replicas, as an object of their own."""

from controlplane.apiserver.bodies import read_object, read_patch
from controlplane.apiserver.call import Call
from controlplane.apiserver.handlers.writes import addressed, patched, write_options
from controlplane.apiserver.http.messages import Reply, json_reply
from controlplane.objects.meta import Json
from controlplane.objects.schema.conform import Findings, conform
from controlplane.objects.workloads.templates import SCALE, scale_of, scaled
from controlplane.store.writes import Options


async def get(call: Call) -> Reply:
    return json_reply(scale_of(call.kind, await call.get()))


async def update(call: Call) -> Reply:
    options, scale = write_options(call, "UpdateOptions"), read_object(call, SCALE.api_version, SCALE.name)
    scale = conformed(addressed(call, scale), options)
    result = await call.submit("update", scale, options, lambda old: scaled(call.kind, old, scale))
    return json_reply(scale_of(call.kind, result.obj))


async def patch(call: Call) -> Reply:
    def transform(old: Json) -> Json:
        scale = patched(SCALE, scale_of(call.kind, old), changes, patch_type)
        return scaled(call.kind, old, conformed(addressed(call, scale), options))

    options, (changes, patch_type) = write_options(call, "PatchOptions"), read_patch(call)
    return json_reply(scale_of(call.kind, (await call.submit("patch", changes, options, transform)).obj))


def conformed(scale: Json, options: Options) -> Json:
    scale = conform(SCALE, scale, None, findings := Findings())
    if findings.unknown and options.on_unknown:
        options.on_unknown(findings.unknown)
    return scale
