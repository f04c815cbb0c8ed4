"""Let equal parts of different objects be one value in memory."""

from typing import Any

import msgspec

from controlplane.objects.meta import Json

SHARED_BYTES_MAX = 4 * 2**20


class Sharing:
    """Remembers recent containers, tolerations and the like, which a workload's pods all repeat."""

    def __init__(self) -> None:
        self._seen: dict[bytes, Any] = {}
        self._seen_bytes = 0

    def share(self, obj: Json) -> Json:
        spec = obj.get("spec")
        if not isinstance(spec, dict):
            return obj
        return {**obj, "spec": {name: self._first(part) for name, part in spec.items()}}

    def _first(self, part: Any) -> Any:
        if not isinstance(part, list | dict):
            return part
        encoded = msgspec.json.encode(part)
        if encoded not in self._seen:
            if self._seen_bytes > SHARED_BYTES_MAX:
                self._seen.clear()
                self._seen_bytes = 0
            self._seen[encoded] = part
            self._seen_bytes += len(encoded)
        return self._seen[encoded]
