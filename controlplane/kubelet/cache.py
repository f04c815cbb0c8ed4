"""The kubelet's latest reading of each pod, and whether that is newer than what it last did to the pod."""

import itertools

from controlplane.kubelet.runtime import Sandbox

NO_SANDBOX = Sandbox(created_at=0.0)


class PodCache:
    """Commands and readings are ordered by the ticks of one counter. Unlike times, no two are equal."""

    def __init__(self) -> None:
        self._sandboxes: dict[str, Sandbox] = {}
        self._ticks = itertools.count(1)
        self._read = 0  # when the last reading began, of those that are stored whole
        self._waiting: dict[str, int] = {}  # by UID, the tick that a reading must be newer than

    def tick(self) -> int:
        return next(self._ticks)

    def get(self, uid: str) -> Sandbox:
        """The latest reading, however old. NO_SANDBOX if the runtime had nothing of the pod."""
        return self._sandboxes.get(uid, NO_SANDBOX)

    def get_newer_than(self, uid: str, tick: int) -> Sandbox | None:
        """A reading begun after this tick. If there is none yet, `finish` names the pod once there is."""
        if self._read > tick:
            return self.get(uid)
        self._waiting[uid] = tick
        return None

    def is_awaited(self, uid: str) -> bool:
        return uid in self._waiting

    def set(self, uid: str, sandbox: Sandbox | None) -> None:
        if sandbox:
            self._sandboxes[uid] = sandbox
        else:
            self._sandboxes.pop(uid, None)

    def finish(self, began: int) -> list[str]:
        """The reading that began at this tick is now all stored. Returns the pods that waited for it."""
        self._read = began
        waited = self._waiting
        self._waiting = {uid: tick for uid, tick in waited.items() if tick > began}
        return [uid for uid in waited if uid not in self._waiting]
