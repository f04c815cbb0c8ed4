"""How we stand with the API server: what ends the start, what is waited for, and what is logged."""

import math
import re
from typing import NoReturn

import structlog
import trio

from controlplane.objects.errors import ApiError, InputError, TooManyRequests, Unknown, UserError
from controlplane.store.remote.errors import Denied, Unavailable, Untrusted

SETTLING_S = 30.0  # A server that has just come back refuses everybody until it has loaded its roles.
REPEAT_S = 60.0  # between two logs of one complaint
AWAY = (Unavailable, Unknown, TooManyRequests)

_PERMISSION = re.compile(r'cannot \w+ resource "[^"]*"')


class Contact:
    def __init__(self) -> None:
        self.starting = True  # Until the first time that we are ready, a refusal ends the process.
        self.up = False  # whether the last request for the Lease was answered
        self._away_at = -math.inf
        self._logged_at: dict[str, float] = {}
        self._fatal: UserError | None = None
        self._doomed = trio.Event()

    async def run(self) -> NoReturn:
        await self._doomed.wait()
        assert self._fatal
        raise self._fatal

    def raise_if_doomed(self) -> None:
        if self._fatal:
            raise self._fatal

    @property
    def settling(self) -> bool:
        """Whether the server was away so lately that its refusals mean nothing yet."""
        return trio.current_time() <= self._away_at + SETTLING_S

    def lease_answered(self) -> None:
        self.up = True
        if self._logged_at.pop("away", None) is not None:
            structlog.get_logger().info("api_server_reached")

    def lease_failed(self, error: ApiError) -> None:
        self.up = False
        if isinstance(error, AWAY):
            self._away_at = trio.current_time()
            self._complain("away", "waiting_for_api_server", error)
        else:
            self._refused(error)

    def request_failed(self, error: ApiError) -> None:
        """Called for each failed request, because its sender may drop the error, as it does for an event."""
        if isinstance(error, Denied | Untrusted):
            self._refused(error)

    def _refused(self, error: ApiError) -> None:
        if self.starting and not self.settling:
            self._fatal = self._fatal or (InputError if isinstance(error, Untrusted) else UserError)(
                error.message
            )
            self._doomed.set()
        elif isinstance(error, Denied) and (permission := _PERMISSION.search(error.message)):
            self._complain(permission[0], "permission_missing", error)
        else:
            self._complain(error.reason, "request_refused", error)

    def _complain(self, about: str, event: str, error: ApiError) -> None:
        if trio.current_time() >= self._logged_at.get(about, -math.inf) + REPEAT_S:
            self._logged_at[about] = trio.current_time()
            structlog.get_logger().warning(event, error=error.message)
