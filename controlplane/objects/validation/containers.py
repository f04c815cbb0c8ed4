"""Checks of one container: its resources, ports, environment and probes."""

import contextlib
import re
from collections.abc import Mapping

from controlplane.objects import names, quantity
from controlplane.objects.meta import EMPTY, Json
from controlplane.objects.placement.resources import is_extended
from controlplane.objects.validation.causes import (
    DNS_LABEL,
    DNS_SUBDOMAIN,
    NOT_NEGATIVE,
    PORT,
    PROTOCOL,
    QUALIFIED_NAME,
    Causes,
    Check,
    between,
    checks,
    exactly_one,
    forbidden,
    formed,
    invalid,
    keyed,
    must,
    one_of,
    port_or_name,
    required,
    under,
    unique,
)

PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
USER_ID = between(0, 2**31 - 1)
_STANDARD = ("cpu", "memory", "ephemeral-storage")
_PROPAGATION = one_of("Bidirectional", "HostToContainer", "None")
_EXPOSED = must(
    re.compile(r"(limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-.*)").fullmatch,
    "must be a limit or request of cpu, memory, ephemeral-storage or huge pages, such as limits.cpu",
)
_ENV_SOURCES = ("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef")
_ENV_NAME = must(
    re.compile("[ -<>-~]+").fullmatch,
    "a valid environment variable name must consist only of printable ASCII characters other than '='",
)
_FIELD_PATH = must(
    re.compile(
        r"metadata\.(name|namespace|uid|(labels|annotations)(\['.+'\])?)"
        r"|spec\.(nodeName|host|serviceAccountName)|status\.(hostIPs?|podIPs?)"
    ).fullmatch,
    "error converting fieldPath: field label not supported",
)


def amount(resource: str, text: str) -> Causes:
    if text.startswith("-"):
        yield invalid("", text, "must be greater than or equal to 0")
    if (resource == "pods" or is_extended(resource)) and quantity.nano(text) % quantity.NANO:
        yield invalid("", text, "must be an integer")


def _resource_name(resource: str) -> Causes:
    yield from QUALIFIED_NAME(resource)
    if "/" not in resource and resource not in _STANDARD and not resource.startswith("hugepages-"):
        yield invalid("", resource, "must be a standard resource for containers")
    elif is_extended(resource) and resource.startswith("requests."):
        yield invalid("", resource, "doesn't follow extended resource name standard")


def _whole_pages(resource: str, text: str) -> Causes:
    if not resource.startswith("hugepages-"):
        return
    with contextlib.suppress(ValueError, ZeroDivisionError):
        if quantity.whole(text) % quantity.whole(resource.removeprefix("hugepages-")) == 0:
            return
    yield invalid("", text, f"{text} is not positive integer multiple of {resource[:320]}")


def resource_list(amounts: Mapping[str, str]) -> Causes:
    for resource, text in amounts.items():
        if resource not in _STANDARD or text.startswith("-"):
            errors = [*_resource_name(resource), *amount(resource, text), *_whole_pages(resource, text)]
            yield from under(keyed("", resource), errors)


def requirements(resources: Json) -> Causes:
    limits, requests = resources.get("limits", EMPTY), resources.get("requests", EMPTY)
    for field, amounts in (("limits", limits), ("requests", requests)):
        if amounts:
            yield from under(field, resource_list(amounts))
    for resource, request in requests.items():
        limit, huge = limits.get(resource), resource.startswith("hugepages-")
        if huge or is_extended(resource):
            if limit is None:
                yield required("limits", "Limit must be set for non overcommitable resources")
            elif quantity.nano(request) != quantity.nano(limit):
                yield invalid("requests", request, f"must be equal to {resource[:320]} limit of {limit}")
        elif limit is not None and quantity.nano(request) > quantity.nano(limit):
            yield invalid(
                "requests", request, f"must be less than or equal to {resource[:320]} limit of {limit}"
            )
    has_cpu_or_memory = "cpu" in requests or "memory" in requests or "cpu" in limits or "memory" in limits
    if not has_cpu_or_memory and any(name.startswith("hugepages-") for name in limits):
        yield forbidden("", "HugePages require cpu or memory")


def _env_var(variable: Json) -> Causes:
    if (source := variable.get("valueFrom")) is None:
        return
    if (path := source.get("fieldRef", EMPTY).get("fieldPath")) in (
        "metadata.labels",
        "metadata.annotations",
    ):
        yield invalid("valueFrom.fieldRef.fieldPath", path, f"must name one key, as in {path}['key']")
    given = sum(name in source for name in _ENV_SOURCES)
    if not given:
        why = "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"
        yield invalid("valueFrom", "", why)
    elif "value" in variable:
        yield invalid("valueFrom", "", "may not be specified when `value` is not empty")
    elif given > 1:
        yield invalid("valueFrom", "", "may not have more than one field specified at a time")


def _env_sources(sources: list[Json]) -> Causes:
    if any(("configMapRef" in source) == ("secretRef" in source) for source in sources):
        yield invalid("", "", "must specify one of: `configMapRef` or `secretRef`")


def _key_selector(selector: Json) -> Causes:
    return under("name", DNS_SUBDOMAIN(selector.get("name", "")))


def _succeeds_once(probe: Json) -> Causes:
    if probe["successThreshold"] != 1:
        yield invalid("successThreshold", probe["successThreshold"], "must be 1")


def _never_kills(probe: Json) -> Causes:
    if (grace_s := probe.get("terminationGracePeriodSeconds")) is not None:
        yield invalid("terminationGracePeriodSeconds", grace_s, "must not be set for readinessProbes")


def _profile(profile: Json) -> Causes:
    if profile["type"] == "Localhost" and "localhostProfile" not in profile:
        yield required("localhostProfile", "must be set when the type is Localhost")


def _distinct_mounts(mounts: list[Json]) -> Causes:
    seen = set()
    for index, mount in enumerate(mounts):
        if mount["mountPath"] in seen:
            yield invalid(f"[{index}].mountPath", mount["mountPath"], "must be unique")
        seen.add(mount["mountPath"])
        yield from under("mountPropagation", _PROPAGATION(mount.get("mountPropagation", "None")))
        if "subPath" in mount:
            yield from under("subPath", relative_path(mount["subPath"]))
            if "subPathExpr" in mount:
                why = "subPathExpr and subPath are mutually exclusive"
                yield invalid(f"[{index}].subPathExpr", mount["subPathExpr"], why)


def relative_path(path: str) -> Causes:
    if path.startswith("/"):
        yield invalid("", path, "must be a relative path")
    if ".." in path.split("/"):
        yield invalid("", path, "must not contain '..'")


def _escalation(context: Json) -> Causes:
    if context.get("privileged") and context.get("allowPrivilegeEscalation") is False:
        yield invalid("", context, "cannot set `allowPrivilegeEscalation` to false and `privileged` to true")


_TIMINGS: Mapping[str, Check] = dict.fromkeys(
    ("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"),
    NOT_NEGATIVE,
)
_PROFILE = checks("type", _profile, type=one_of("Localhost", "RuntimeDefault", "Unconfined"))
CHECKS = {
    "Container": checks(
        "name image",
        name=DNS_LABEL,
        resources=requirements,
        ports=unique("name"),
        envFrom=_env_sources,
        volumeMounts=_distinct_mounts,
        livenessProbe=_succeeds_once,
        readinessProbe=_never_kills,
        startupProbe=_succeeds_once,
        imagePullPolicy=one_of("Always", "IfNotPresent", "Never"),
        terminationMessagePolicy=one_of("File", "FallbackToLogsOnError"),
    ),
    "ContainerPort": checks(
        "containerPort", name=formed(names.port_name), containerPort=PORT, hostPort=PORT, protocol=PROTOCOL
    ),
    "EnvVar": checks("name", _env_var, name=_ENV_NAME),
    "ObjectFieldSelector": checks("fieldPath", fieldPath=_FIELD_PATH),
    "ResourceFieldSelector": checks("resource", resource=_EXPOSED),
    "ConfigMapKeySelector": checks("key", _key_selector, key=formed(names.config_key)),
    "SecretKeySelector": checks("key", _key_selector, key=formed(names.config_key)),
    "ConfigMapEnvSource": checks("name", name=DNS_SUBDOMAIN),
    "SecretEnvSource": checks("name", name=DNS_SUBDOMAIN),
    "VolumeMount": checks("name mountPath"),
    "Probe": checks("", exactly_one(("exec", "httpGet", "tcpSocket", "grpc"), "handler"), **_TIMINGS),
    "LifecycleHandler": checks("", exactly_one(("exec", "httpGet", "tcpSocket", "sleep"), "handler")),
    "ExecAction": checks("command"),
    "HTTPGetAction": checks(port=port_or_name, scheme=one_of("HTTP", "HTTPS")),
    "TCPSocketAction": checks(port=port_or_name),
    "GRPCAction": checks(port=PORT),
    "SeccompProfile": _PROFILE,
    "AppArmorProfile": _PROFILE,
    "SecurityContext": checks("", _escalation, runAsUser=USER_ID, runAsGroup=USER_ID),
}
