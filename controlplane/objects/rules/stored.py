"""The rules of kinds that are only stored: mostly, what an update may not change."""

from controlplane.objects.kind import Attributes, Kind, Rules
from controlplane.objects.meta import Json, replace, replace_in
from controlplane.objects.rules.changes import changed, immutable
from controlplane.objects.times import timestamp
from controlplane.objects.validation.causes import Causes, forbidden, invalid

VERDICTS = ("Approved", "Denied")  # the conditions of a signing request that only `approval` may set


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


def _dated(condition: Json, before: Json, now: str) -> Json:
    since = before.get("lastTransitionTime") if before.get("status") == condition["status"] else None
    return {"lastUpdateTime": now, "lastTransitionTime": since or now, **condition}


class SigningRequestRules(Rules):
    def admit(self, obj: Json, write: Attributes) -> Json:
        """The server says who asked. `approval` sets only conditions, and `status` all but a verdict."""
        if not (old := write.old):
            return replace_in(
                obj, "spec", **{"groups": None, "uid": None, "extra": None, **write.user.info()}
            )
        obj = replace(obj, spec=old["spec"])
        if not write.subresource:
            return obj
        before, conditions = old.get("status", {}), obj["status"].get("conditions", [])
        had = {each["type"]: each for each in before.get("conditions", ())}
        if write.subresource == "status":
            verdicts = [had[type_] for type_ in VERDICTS if type_ in had]
            if verdicts != [each for each in conditions if each["type"] in VERDICTS]:
                conditions = verdicts + [each for each in conditions if each["type"] not in VERDICTS]
        dated = [_dated(each, had.get(each["type"], {}), timestamp(write.now)) for each in conditions]
        status = obj["status"] if write.subresource == "status" else before
        return replace(obj, status=replace(status, conditions=dated or None))
