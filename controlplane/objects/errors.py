"""Refusals, in the shape of a Kubernetes Status, and errors for the person at the terminal."""

import difflib
import json
import re
from collections.abc import Iterable
from typing import Any, Self

import attrs

QUOTE_CHARS_MAX = 300
CONFIDENTIAL = ("Secret", "TokenReview")  # No message quotes the values of these kinds.


def quote(value: object) -> str:
    """A value as it appears in a message: quoted, on one line, and cut if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= QUOTE_CHARS_MAX else f"{text[:QUOTE_CHARS_MAX]}..."


def printable(text: str) -> str:
    """With an escape for each character that could end a line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name, offering the valid one that is most like it."""
    matches = difflib.get_close_matches(name[:QUOTE_CHARS_MAX], list(valid), n=1, cutoff=0)
    return f"; the nearest valid one is {quote(matches[0])}" if matches else ""


def without_values(message: str) -> str:
    """A message about input that may hold secrets, cut where it would begin to quote that input."""
    said, *quoted = re.split(r"""["'{\[]|(?<=but got )""", message, maxsplit=1)
    return f"{said}<hidden, as it may be secret>" if quoted else message


class UserError(Exception):
    """Something that the user can put right. The command line prints it as one line."""


class InputError(UserError):
    """A bad flag or file."""


@attrs.frozen
class Cause:
    """One thing wrong with one field."""

    field: str
    reason: str  # FieldValueInvalid, FieldValueRequired and so on
    message: str


class ApiError(Exception):
    """A request that failed. Unless it is an `Unknown`, it had no effect."""

    code: int = 500
    reason: str = "InternalError"

    def __init__(self, message: str, causes: Iterable[Cause] = (), **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.causes = tuple(causes)
        self.quotes_values = not self.causes  # Whether it might. The checks of a Secret's fields never do.
        self.details = {name: value for name, value in details.items() if value}

    def quoting_no_values(self) -> Self:
        """Mark the message as fit to show whole, even if it is about a Secret."""
        self.quotes_values = False
        return self

    def status(self) -> dict[str, Any]:
        causes = [attrs.asdict(cause, filter=lambda _, value: bool(value)) for cause in self.causes]
        details = self.details | ({"causes": causes} if causes else {})
        return {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message,
            **({"reason": self.reason} if self.reason else {}),
            **({"details": details} if details else {}),
            "code": self.code,
        }


class Unclassified(ApiError):
    """A refusal that Kubernetes reports as a 500 with no reason, although the request is to blame."""

    reason = ""


class BadRequest(ApiError):
    code, reason = 400, "BadRequest"


class Unauthorized(ApiError):
    code, reason = 401, "Unauthorized"


class Forbidden(ApiError):
    code, reason = 403, "Forbidden"


class NotFound(ApiError):
    code, reason = 404, "NotFound"


class AlreadyExists(ApiError):
    code, reason = 409, "AlreadyExists"


class Conflict(ApiError):
    code, reason = 409, "Conflict"


class Expired(ApiError):
    """History no longer reaches back to the version asked for. List again."""

    code, reason = 410, "Expired"


class TooLarge(ApiError):
    code, reason = 413, "RequestEntityTooLarge"


class Invalid(ApiError):
    code, reason = 422, "Invalid"


class TooManyRequests(ApiError):
    """Not now. A detail `retryAfterSeconds` says when to try again."""

    code, reason = 429, "TooManyRequests"


class Unknown(ApiError):
    """No answer came. The write may have landed, may land later, or may never land."""

    code, reason = 504, "Timeout"
