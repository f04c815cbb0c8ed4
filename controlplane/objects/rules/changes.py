"""Comparing an object with the one that it replaces."""

from controlplane.objects.kind import Attributes
from controlplane.objects.meta import Json, dig
from controlplane.objects.validation.causes import Causes, invalid


def changed(obj: Json, write: Attributes, *path: str) -> bool:
    """Whether this write sets, alters or removes the value at a path."""
    new, old = dig(obj, *path), dig(write.old, *path) if write.old else None
    return new is not old and new != old


def immutable(obj: Json, write: Attributes, *fields: str) -> Causes:
    """Blame each of these dotted paths that an update changes."""
    for field in fields if write.old else ():
        if changed(obj, write, *field.split(".")):
            yield invalid(field, dig(obj, *field.split(".")), "field is immutable")
