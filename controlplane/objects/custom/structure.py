"""What a definition's schema must satisfy: it is structural, and uses only what Kubernetes supports."""

from collections.abc import Iterator

from controlplane.objects.custom.pruning import EMBEDDED, INT_OR_STRING, PRESERVE, Schema, Shaping
from controlplane.objects.meta import EMPTY, dig
from controlplane.objects.validation.causes import (
    Causes,
    forbidden,
    indexed,
    invalid,
    keyed,
    one_of,
    required,
    under,
)

_TYPE = one_of("array", "boolean", "integer", "number", "object", "string")
_UNSUPPORTED = ("id", "$ref", "additionalItems", "patternProperties", "definitions", "dependencies")
_STRUCTURAL = ("type", "default", "description", "title", "nullable", "additionalProperties")


def schema_errors(root: Schema) -> Causes:
    errors = list(_structure(root, "at the root"))
    if root.get("type", "object") != "object":
        errors.append(invalid("type", root["type"], "must be object at the root"))
    metadata = dig(root, "properties", "metadata", default=EMPTY)
    if metadata.get("properties", EMPTY).keys() - {"name", "generateName"}:
        why = (
            "must not specify anything other than name and generateName, but metadata is implicitly specified"
        )
        errors.append(forbidden("properties[metadata]", why))
    return errors or _defaults(root)  # Only a sound schema can be run.


def _parts(of: Schema) -> Iterator[tuple[str, Schema]]:
    """The schemas of a value's fields or items."""
    for name, part in of.get("properties", EMPTY).items():
        yield keyed("properties", name), part
    for name in ("additionalProperties", "items"):
        if isinstance(of.get(name), dict):
            yield name, of[name]


def _conditions(of: Schema) -> Iterator[tuple[str, Schema]]:
    yield from indexed(of, "allOf", "anyOf", "oneOf")
    if "not" in of:
        yield "not", of["not"]


def _structure(of: Schema, where: str) -> Causes:
    yield from _keywords(of)
    if "type" not in of and not (of.get(INT_OR_STRING) or of.get(PRESERVE)):
        yield required("type", f"must not be empty {where}")
    if of.get("type") == "array" and "items" not in of:
        yield required("items", "must be specified")
    if of.get(EMBEDDED) and of.get("type") != "object":
        yield invalid("type", of.get("type", ""), f"must be object if {EMBEDDED} is true")
    yield from _list_type(of)
    for path, part in _parts(of):
        noun = "array items" if path == "items" else "object fields"
        yield from under(path, _structure(part, f"for specified {noun}"))
    for path, part in _conditions(of):
        yield from under(path, _condition(part, typed=bool(of.get(INT_OR_STRING))))


def _condition(of: Schema, typed: bool) -> Causes:
    """Inside `anyOf` and the like, a schema only checks. An int-or-string may name its two types there."""
    yield from _keywords(of)
    for name in _STRUCTURAL[typed:]:
        if name in of:
            yield forbidden(name, "must be empty to be structural")
    for path, part in (*_parts(of), *_conditions(of)):
        yield from under(path, _condition(part, typed))


def _keywords(of: Schema) -> Causes:
    yield from (forbidden(name, f"{name} is not supported") for name in _UNSUPPORTED if name in of)
    if "type" in of:
        yield from under("type", _TYPE(of["type"]))
    if isinstance(of.get("items"), list):
        yield forbidden("items", "items must be a schema object and not an array")
    if of.get("uniqueItems"):
        why = "uniqueItems cannot be set to true since the runtime complexity becomes quadratic"
        yield forbidden("uniqueItems", why)
    if "properties" in of and of.get("additionalProperties", True) is not True:
        yield forbidden("additionalProperties", "additionalProperties and properties are mutual exclusive")
    if of.get(PRESERVE) is False:
        yield invalid(PRESERVE, False, "must be true or undefined")
    if of.get("multipleOf", 1) <= 0:
        yield invalid("multipleOf", of["multipleOf"], "must be greater than 0")
    if "pattern" in of:
        from controlplane.objects.patterns import compile_pattern

        try:
            compile_pattern(of["pattern"])
        except ValueError as error:
            yield invalid("pattern", of["pattern"], f"must be a valid regular expression, but isn't: {error}")


def _list_type(of: Schema) -> Causes:
    list_type, list_keys = "x-kubernetes-list-type", "x-kubernetes-list-map-keys"
    if list_type in of:
        yield from under(list_type, one_of("atomic", "set", "map")(of[list_type]))
        if of.get("type") != "array":
            yield invalid("type", of.get("type", ""), f"must be array if {list_type} is specified")
    if of.get(list_type) != "map":
        if list_keys in of:
            yield invalid(list_type, of.get(list_type, ""), f"must be map if {list_keys} is non-empty")
    elif list_keys not in of:
        yield required(list_keys, f"must not be empty if {list_type} is map")
    elif isinstance(items := of.get("items"), dict):
        properties, needed = items.get("properties", EMPTY), set(items.get("required", ()))
        if set(of[list_keys]) - properties.keys():
            yield invalid(list_keys, of[list_keys], "entries must all be names of item properties")
        for key in of[list_keys]:
            if key in properties and key not in needed and "default" not in properties[key]:
                why = f"this property is in {list_keys}, so it must have a default or be a required property"
                yield required(f"{keyed('items.properties', key)}.default", why)


def _defaults(of: Schema) -> Causes:
    if "default" in of:
        from controlplane.objects.custom.validation import Checker

        value = (shaping := Shaping(defaults=False)).part(of["default"], of)
        if shaping.unknown:
            yield invalid("default", of["default"], "must not have unknown fields")
        yield from under("default", Checker(of).errors(value))
    for path, part in _parts(of):
        yield from under(path, _defaults(part))
