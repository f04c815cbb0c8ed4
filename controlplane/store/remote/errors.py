"""From the API's answers to the store's errors."""

import msgspec

from controlplane.objects import errors
from controlplane.objects.errors import ApiError, Cause, quote
from controlplane.objects.meta import Json

MESSAGE_CHARS_MAX = 4096


class Unavailable(ApiError):
    """The server is away or unwell. A write that fails so was never sent."""

    code, reason = 503, "ServiceUnavailable"


class Untrusted(ApiError):
    """We could not show who we are, or the server could not. Nothing was done."""

    code, reason = 401, "Unauthorized"


class Denied(errors.Forbidden):
    """The user lacks a permission. The message names the verb and the resource."""


class _Cause(msgspec.Struct):
    field: str = ""
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct, rename="camel"):
    causes: list[_Cause] = []
    retry_after_seconds: int = 0


class ErrorStatus(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


_BY_CODE: dict[int, type[ApiError]] = {
    each.code: each
    for each in (
        errors.Forbidden, errors.NotFound, errors.Conflict, errors.Expired,
        errors.TooLarge, errors.Invalid, errors.TooManyRequests,
    )
}  # fmt: skip


def error_of(status: ErrorStatus, *, write: bool) -> ApiError:
    details = status.details or _Details()
    causes = [Cause(each.field, each.reason, each.message) for each in details.causes]
    message = status.message[:MESSAGE_CHARS_MAX]
    type_ = _BY_CODE.get(status.code, errors.BadRequest)
    if any(each.reason == "ResourceVersionTooLarge" for each in causes):  # etcd was restored from a backup.
        type_ = errors.Expired
    elif status.code >= 500 or status.code == 408:  # etcd, or a proxy, may have timed out after the commit.
        type_ = errors.Unknown if write else Unavailable
    elif status.reason == "AlreadyExists":
        type_ = errors.AlreadyExists
    elif status.code == 403 and " cannot " in message and ' resource "' in message and 'User "' in message:
        type_ = Denied
    elif status.code == 422 and any(each.field == "metadata.uid" for each in causes):
        # In a patch, Kubernetes sees an edit of the UID where we mean a precondition.
        type_ = errors.Conflict
    return type_(message, causes, retryAfterSeconds=details.retry_after_seconds)


def status_of(code: int, body: bytes, server: str) -> ErrorStatus:
    """A body that is not a Status is some proxy's page, and is not repeated: it might echo our headers."""
    try:
        raw = msgspec.json.decode(body, type=Json)
        status = msgspec.convert(raw, ErrorStatus) if raw.get("kind") == "Status" else ErrorStatus()
    except (ValueError, msgspec.DecodeError):
        status = ErrorStatus()
    status.code, status.message = code, status.message or f"{quote(server)} answered with HTTP status {code}"
    return status
