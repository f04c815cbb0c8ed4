"""Checks of metadata and of label selectors."""

from collections.abc import Mapping

from controlplane.objects import names
from controlplane.objects.errors import Cause
from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import (
    LABEL_VALUE,
    QUALIFIED_NAME,
    Causes,
    checks,
    each,
    forbidden,
    invalid,
    malformed,
    required,
)

ANNOTATIONS_BYTES_MAX = 256 * 2**10
ORPHAN, FOREGROUND = "orphan", "foregroundDeletion"


def labels(pairs: Mapping[str, str]) -> Causes:
    for key, value in pairs.items():
        yield from malformed("", key, names.qualified_name)
        yield from malformed("", value, names.label_value)


def _annotations(pairs: Mapping[str, str]) -> Causes:
    for key in pairs:
        yield from (invalid("", key, why) for why in names.qualified_name(key.lower()))
    if (
        sum(len(key) + len(value.encode(errors="replace")) for key, value in pairs.items())
        > ANNOTATIONS_BYTES_MAX
    ):
        yield Cause("", "FieldValueTooLong", f"Too long: may not be more than {ANNOTATIONS_BYTES_MAX} bytes")


def _owners(owners: list[Json]) -> Causes:
    for owner in owners:
        for field in ("apiVersion", "kind", "name", "uid"):
            if not owner.get(field):
                yield invalid(field, "", "must not be empty")
    controllers = [f"{owner['kind']}/{owner['name']}" for owner in owners if owner.get("controller")]
    if len(controllers) > 1:
        yield invalid("", controllers, "Only one reference can have Controller set to true")


def _finalizers(finalizers: list[str]) -> Causes:
    for name in finalizers:
        yield from QUALIFIED_NAME(name)
    yield from each(standard_finalizer)(finalizers)
    if ORPHAN in finalizers and FOREGROUND in finalizers:
        yield invalid("", finalizers, f"finalizer {ORPHAN} and {FOREGROUND} cannot be both set")


def standard_finalizer(name: str) -> Causes:
    if "/" not in name and name not in ("kubernetes", ORPHAN, FOREGROUND):
        yield invalid("", name, "name is neither a standard finalizer name nor is it fully qualified")


def values_suit_operator(requirement: Json) -> Causes:
    operator, values = requirement["operator"], requirement.get("values")
    if operator in ("In", "NotIn"):
        if not values:
            yield required("values", "must be specified when `operator` is 'In' or 'NotIn'")
    elif operator not in ("Exists", "DoesNotExist"):
        yield invalid("operator", operator, "not a valid selector operator")
    elif values:
        yield forbidden("values", "may not be specified when `operator` is 'Exists' or 'DoesNotExist'")


CHECKS = {
    "ObjectMeta": checks(
        labels=labels,
        annotations=_annotations,
        ownerReferences=_owners,
        finalizers=_finalizers,
    ),
    # Definitions and their objects may name a finalizer as they like.
    "apiextensions.v1.CustomResourceDefinition/ObjectMeta": checks(
        labels=labels, annotations=_annotations, ownerReferences=_owners, finalizers=each(QUALIFIED_NAME)
    ),
    "LabelSelector": checks(matchLabels=labels),
    "LabelSelectorRequirement": checks(
        "", values_suit_operator, key=QUALIFIED_NAME, values=each(LABEL_VALUE)
    ),
}
