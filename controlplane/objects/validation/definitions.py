"""Checks of CustomResourceDefinitions."""

from controlplane.objects import names
from controlplane.objects.custom import paths
from controlplane.objects.custom.structure import schema_errors
from controlplane.objects.meta import EMPTY, Json, dig
from controlplane.objects.validation.causes import (
    DNS_SUBDOMAIN,
    Causes,
    Check,
    checks,
    each,
    formed,
    indexed,
    invalid,
    must,
    one_of,
    required,
    under,
)

APPROVAL = "api-approved.kubernetes.io"
_LABEL = formed(names.dns_1035_label)


def _definition(definition: Json) -> Causes:
    meta, group = definition["metadata"], definition["spec"]["group"]
    if meta.get("name") != f"{definition['spec']['names']['plural']}.{group}":
        yield invalid("metadata.name", meta.get("name", ""), 'must be spec.names.plural+"."+spec.group')
    protected = f".{group}".endswith((".k8s.io", ".kubernetes.io"))
    if protected and not dig(meta, "annotations", APPROVAL):
        why = f'protected groups must have approval annotation "{APPROVAL}"'
        yield required(f"metadata.annotations[{APPROVAL}]", why)


def _group(group: str) -> Causes:
    return DNS_SUBDOMAIN(group) or must(lambda _: "." in group, "should be a domain with at least one dot")(
        group
    )


def _versions(spec: Json) -> Causes:
    versions = spec.get("versions", ())
    listed = [version["name"] for version in versions]
    if len(set(listed)) < len(listed):
        yield invalid("versions", listed, "must contain unique version names")
    if sum(version["storage"] for version in versions) != 1:
        yield invalid("versions", listed, "must have exactly one version marked as storage version")


def _version(version: Json) -> Causes:
    if (root := dig(version, "schema", "openAPIV3Schema")) is None:
        yield required("schema.openAPIV3Schema")
        return
    for path, field in indexed(version, "selectableFields"):
        of = root
        for step in field["jsonPath"].split(".")[1:]:
            others = of.get("additionalProperties")
            of = dig(of, "properties", step, default=others if isinstance(others, dict) else EMPTY)
        if of.get("type") not in ("string", "boolean", "integer"):
            why = "must point to a field of type string, boolean or integer"
            yield invalid(f"{path}.jsonPath", field["jsonPath"], why)


def _kind_name(name: str) -> Causes:
    for why in names.dns_1035_label(name.lower()):
        yield invalid("", name, f"may have mixed case, but should otherwise match: {why}")


def _names(given: Json) -> Causes:
    yield from (required(name) for name in ("plural", "kind") if not given[name])
    for name, check in (
        ("plural", _LABEL),
        ("singular", _LABEL),
        ("kind", _kind_name),
        ("listKind", _kind_name),
    ):
        if given.get(name):
            yield from under(name, check(given[name]))
    for name in ("shortNames", "categories"):
        yield from under(name, each(_LABEL)(given.get(name, ())))
    if given["kind"] and given["kind"] == given.get("listKind"):
        yield invalid("listKind", given["kind"], "kind and listKind may not be the same")


def _json_path(path: str) -> Causes:
    if not path.startswith("."):
        yield invalid("", path, "must be a simple json path starting with .")


def _path_under(*sections: str) -> Check:
    def check(path: str) -> Causes:
        if not path.startswith(tuple(f"{section}." for section in sections)):
            yield invalid("", path, f"should be a json path under {' or '.join(sections)}")
        try:
            paths.parse(path)
        except ValueError as error:
            yield invalid("", path, str(error))

    return check


def _typed(**rows: object) -> Json:
    return {f"apiextensions.v1.{name}": row for name, row in rows.items()}


CHECKS = _typed(
    CustomResourceDefinition=checks("", _definition),
    CustomResourceDefinitionSpec=checks(
        "group scope",
        _versions,
        group=_group,
        names=_names,
        scope=one_of("Cluster", "Namespaced"),
        preserveUnknownFields=must(
            lambda value: not value,
            "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in "
            "spec.versions[*].schema instead",
        ),
    ),
    CustomResourceDefinitionVersion=checks("", _version, name=_LABEL),
    CustomResourceValidation=checks(openAPIV3Schema=schema_errors),
    CustomResourceConversion=checks("strategy", strategy=one_of("None", "Webhook")),
    CustomResourceColumnDefinition=checks(
        "name type jsonPath",
        type=one_of("boolean", "date", "integer", "number", "string"),
        jsonPath=_json_path,
    ),
    SelectableField=checks("jsonPath", jsonPath=_json_path),
    CustomResourceSubresourceScale=checks(
        "specReplicasPath statusReplicasPath",
        specReplicasPath=_path_under(".spec"),
        statusReplicasPath=_path_under(".status"),
        labelSelectorPath=lambda path: _path_under(".spec", ".status")(path) if path else (),
    ),
)
