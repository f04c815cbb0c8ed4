"""The Secrets, ConfigMaps and accounts that a pod's volumes and environment name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from controlplane.objects.accounts import DEFAULT_ACCOUNT, ROOT_CA
from controlplane.objects.kind import Kind
from controlplane.objects.kinds import CONFIG_MAP, SECRET, SERVICE_ACCOUNT
from controlplane.objects.meta import EMPTY, Json

_IN_VOLUMES = {"secret": SECRET, "configMap": CONFIG_MAP}
_IN_ENV = {"secretKeyRef": SECRET, "configMapKeyRef": CONFIG_MAP}
_IN_ENV_FROM = {"secretRef": SECRET, "configMapRef": CONFIG_MAP}


class Reference(NamedTuple):
    kind: Kind
    name: str
    keys: Sequence[str] = ()  # those that it names, if it does not take all
    optional: bool = False
    variable: str = ""  # the one environment variable that it sets, if any


def of_volume(volume: Json) -> Iterator[Reference]:
    for source in (volume, *volume.get("projected", EMPTY).get("sources", ())):
        yield from _named(source, _IN_VOLUMES)


def of_environment(container: Json) -> Iterator[Reference]:
    for source in container.get("envFrom", ()):
        yield from _named(source, _IN_ENV_FROM)
    for variable in container.get("env", ()):
        if "valueFrom" in variable:
            yield from _named(variable["valueFrom"], _IN_ENV, variable.get("name", ""))


def needed_by_volume(volume: Json, spec: Json) -> Iterator[Reference]:
    """What must exist for it to be mounted, less what a cluster makes by itself in each namespace."""
    account = spec.get("serviceAccountName", DEFAULT_ACCOUNT)
    if account != DEFAULT_ACCOUNT and has_token(volume):
        yield Reference(SERVICE_ACCOUNT, account)
    for each in of_volume(volume):
        if not each.optional and (each.kind, each.name) != (CONFIG_MAP, ROOT_CA):
            yield each


def needed_by_container(container: Json) -> Iterator[Reference]:
    return (each for each in of_environment(container) if not each.optional)


def needed_by_pod(spec: Json) -> Iterator[Reference]:
    if (account := spec.get("serviceAccountName", DEFAULT_ACCOUNT)) != DEFAULT_ACCOUNT:
        yield Reference(SERVICE_ACCOUNT, account)
    for volume in spec.get("volumes", ()):
        yield from needed_by_volume(volume, spec)
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        yield from needed_by_container(container)


def has_token(volume: Json) -> bool:
    return any("serviceAccountToken" in each for each in volume.get("projected", EMPTY).get("sources", ()))


def _named(source: Json, fields: Mapping[str, Kind], variable: str = "") -> Iterator[Reference]:
    for field, kind in fields.items():
        if (named := source.get(field)) is not None:
            keys = [each["key"] for each in (named, *named.get("items", ())) if "key" in each]
            name = named.get("name") or named.get("secretName", "")
            yield Reference(kind, name, keys, named.get("optional", False), variable)
