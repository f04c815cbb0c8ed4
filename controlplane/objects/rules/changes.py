"""Comparing an object with the one that it replaces."""

from controlplane.objects.checks.faults import Faults, invalid
from controlplane.objects.kind import Rules, Write
from controlplane.objects.meta import Json, dig


def changed(obj: Json, write: Write, *path: str) -> bool:
    """Whether this write sets, alters or removes the value at a path."""
    new, old = dig(obj, *path), dig(write.old, *path) if write.old else None
    return new is not old and new != old


class Immutable(Rules):
    """A kind in which some fields, given as dotted paths, never change."""

    def __init__(self, *fields: str) -> None:
        self._fields = fields

    def check(self, obj: Json, write: Write) -> Faults:
        for field in self._fields if write.old else ():
            if changed(obj, write, *field.split(".")):
                yield invalid(field, dig(obj, *field.split(".")), "field is immutable")
