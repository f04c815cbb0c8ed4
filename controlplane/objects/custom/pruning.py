"""Give a custom object the shape of its schema: drop what the schema does not know, and fill in defaults."""

from collections.abc import Mapping
from typing import Any

import attrs
import msgspec

from controlplane.objects import schema
from controlplane.objects.errors import QUOTE_CHARS_MAX
from controlplane.objects.meta import EMPTY

PRESERVE, EMBEDDED = "x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource"
INT_OR_STRING = "x-kubernetes-int-or-string"
HEAD = ("apiVersion", "kind", "metadata")  # Every object has these, whatever its schema says.
UNKNOWN_MAX = 100
DEFAULTED_BYTES_MAX = 3 * 2**20  # No larger object can be stored, so more is not worth building.

Schema = Mapping[str, Any]
_METADATA = {"properties": {name: {PRESERVE: True} for name in schema.json_fields("ObjectMeta")}}


@attrs.define
class Shaping:
    """One walk that prunes and defaults an object. Validation reports values of the wrong type later."""

    defaults: bool = True
    unknown: list[str] = attrs.Factory(list)  # the paths of what was dropped
    _defaulted_bytes: int = 0
    _defaulted: dict[int, list[tuple[str, Schema]]] = attrs.Factory(dict)  # by the id of `properties`

    def whole(self, obj: Any, of: Schema) -> Any:
        """An object, whose kind, version and metadata are left as they are."""
        head = {name: obj[name] for name in HEAD if obj.get(name) is not None}
        rest = {name: value for name, value in obj.items() if name not in HEAD}
        return {**head, **self._object(rest, of, "", bool(of.get(PRESERVE)), EMPTY), **head}

    def part(self, value: Any, of: Schema, path: str = "", preserve: bool = False) -> Any:
        if value is None and not of.get("nullable"):
            value = self._default(of)
        preserve = preserve or bool(of.get(PRESERVE))
        if isinstance(value, dict):
            head = {"apiVersion": EMPTY, "kind": EMPTY, "metadata": _METADATA} if of.get(EMBEDDED) else EMPTY
            return self._object(value, of, f"{path}.", preserve, head)
        if isinstance(value, list):
            items = of.get("items", EMPTY)
            return [self.part(item, items, f"{path}[{i}]", preserve) for i, item in enumerate(value)]
        return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value

    def _object(self, value: Any, of: Schema, prefix: str, preserve: bool, head: Schema) -> Any:
        properties, others = of.get("properties", EMPTY), of.get("additionalProperties")
        if isinstance(others, bool):
            others = {"nullable": True}
        new = {}
        for name, item in value.items():
            path = f"{prefix}{name}"[:QUOTE_CHARS_MAX]
            if (known := head.get(name, properties.get(name, others))) is not None:
                if (item := self.part(item, known, path)) is not None or known.get("nullable"):
                    new[name] = item
            elif preserve:
                new[name] = self.part(item, EMPTY, path, preserve)
            elif len(self.unknown) < UNKNOWN_MAX:
                self.unknown.append(path)
        if (defaulted := self._defaulted.get(id(properties))) is None:  # once, not for each item of a list
            defaulted = [(name, known) for name, known in properties.items() if "default" in known]
            self._defaulted[id(properties)] = defaulted
        for name, known in (
            defaulted if self.defaults and self._defaulted_bytes <= DEFAULTED_BYTES_MAX else ()
        ):
            if name not in new and (item := self._default(known)) is not None:
                new[name] = self.part(item, known)
        return new

    def _default(self, of: Schema) -> Any:
        if not self.defaults or "default" not in of or self._defaulted_bytes > DEFAULTED_BYTES_MAX:
            return None
        self._defaulted_bytes += len(msgspec.json.encode(of["default"]))
        return of["default"]
