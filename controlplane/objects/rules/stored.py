"""The rules of kinds that are only stored: mostly, what an update may not change."""

from controlplane.objects.kind import Attributes, Kind, Rules
from controlplane.objects.meta import Json, replace, replace_in
from controlplane.objects.rules.changes import changed, immutable
from controlplane.objects.users import ADMIN
from controlplane.objects.validation.causes import Causes, forbidden, invalid

USER = {"username": ADMIN.name, "groups": list(ADMIN.groups)}  # the only one


class Fixed(Rules):
    """These dotted paths are immutable. The generation counts every field, as some kinds have no spec."""

    def __init__(self, paths: str = "") -> None:
        self._paths = paths.split()

    def check(self, obj: Json, write: Attributes) -> Causes:
        return immutable(obj, write, *self._paths)

    def desired(self, obj: Json, kind: Kind) -> object:
        return replace(obj, metadata=None, status=None)


class DataRules(Fixed):
    """ConfigMaps and Secrets."""

    def check(self, obj: Json, write: Attributes) -> Causes:
        yield from super().check(obj, write)
        if write.old and write.old.get("immutable"):
            for field in ("immutable", "data", "binaryData"):
                if changed(obj, write, field):
                    yield forbidden(field, "field is immutable when `immutable` is set")


class BindingRules(Rules):
    def check(self, obj: Json, write: Attributes) -> Causes:
        if write.old and changed(obj, write, "roleRef"):
            yield invalid("roleRef", obj["roleRef"], "cannot change roleRef")


class SigningRequestRules(Rules):
    def admit(self, obj: Json, write: Attributes) -> Json:
        if write.old:
            return replace(obj, spec=write.old["spec"])
        return replace_in(obj, "spec", **USER, uid=None, extra=None)
