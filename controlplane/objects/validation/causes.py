"""What checks are built from. A check yields errors, whose fields are relative to the value checked."""

import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from controlplane.objects import names
from controlplane.objects.errors import QUOTE_CHARS_MAX, Cause, quote
from controlplane.objects.meta import Json

Causes = Iterable[Cause]
Check = Callable[[Any], Causes]


@attrs.frozen
class Checks:
    """What one type must satisfy, once its defaults are filled in."""

    required: Mapping[str, Sequence[Cause]]  # the error of each field that may not be absent or zero
    fields: Mapping[str, Check]  # each runs where its field is present and has changed
    whole: Sequence[Check]


def checks(needs: str = "", /, *whole: Check, **fields: Check) -> Checks:
    """A row of the table: the names of the required fields, checks of the whole, and checks by field."""
    return Checks({name: (required(name),) for name in needs.split()}, fields, whole)


def join(parent: str, child: str) -> str:
    return f"{parent}.{child}" if parent and child and not child.startswith("[") else parent + child


def keyed(field: str, key: str) -> str:
    return f"{field}[{key[:QUOTE_CHARS_MAX]}]"


def under(field: str, errors: Causes) -> Causes:
    return errors and (Cause(join(field, error.field), error.reason, error.message) for error in errors)


def indexed(owner: Mapping[str, Any], *fields: str) -> Iterator[tuple[str, Any]]:
    """Each item of these lists, with its path."""
    for field in fields:
        for index, item in enumerate(owner.get(field) or ()):
            yield f"{field}[{index}]", item


def required(field: str, why: str = "") -> Cause:
    return Cause(field, "FieldValueRequired", f"Required value: {why}" if why else "Required value")


def invalid(field: str, value: Any, why: str) -> Cause:
    return Cause(field, "FieldValueInvalid", f"Invalid value: {quote(value)}: {why}")


def forbidden(field: str, why: str) -> Cause:
    return Cause(field, "FieldValueForbidden", f"Forbidden: {why}")


def duplicate(field: str, value: Any) -> Cause:
    return Cause(field, "FieldValueDuplicate", f"Duplicate value: {quote(value)}")


def not_found(field: str, value: Any) -> Cause:
    return Cause(field, "FieldValueNotFound", f"Not found: {quote(value)}")


def unsupported(field: str, value: Any, options: Iterable[str]) -> Cause:
    message = f"Unsupported value: {quote(value)}: supported values: {', '.join(map(quote, options))}"
    return Cause(field, "FieldValueNotSupported", message)


def malformed(field: str, text: str, form: names.Form) -> Causes:
    whys = form(text)
    return [invalid(field, text, why) for why in whys] if whys else ()


def formed(form: names.Form) -> Check:
    return lambda text: malformed("", text, form)


def one_of(*options: str) -> Check:
    return lambda value: () if value in options else (unsupported("", value, options),)


def must(holds: Callable[[Any], object], why: str) -> Check:
    return lambda value: () if holds(value) else (invalid("", value, why),)


def between(low: int, high: int, why: str = "") -> Check:
    return must(lambda value: low <= value <= high, why or f"must be between {low} and {high}, inclusive")


def each(check: Check) -> Check:
    """Check every item of a list."""
    return lambda items: (error for i, item in enumerate(items) for error in under(f"[{i}]", check(item)))


def repeats(values: Iterable[tuple[str, Any]]) -> Causes:
    """Blame the field of each value that has come before. Empty values do not count."""
    seen = set()
    for field, value in values:
        if value and value in seen:
            yield duplicate(field, value)
        seen.add(value)


def unique(key: str) -> Check:
    """No two items of a list have the same value in this field."""
    return lambda items: repeats((f"[{i}].{key}", item.get(key)) for i, item in enumerate(items))


def exactly_one(options: Sequence[str], what: str) -> Check:
    def check(owner: Json) -> Causes:
        given = [name for name in options if name in owner]
        if not given:
            return [required("", f"must specify a {what} type")]
        return [forbidden(name, f"may not specify more than 1 {what} type") for name in given[1:]]

    return check


def one_field(*options: str) -> Check:
    """Exactly one of these fields is set."""
    error = required("", f"exactly one of {' or '.join(f'`{name}`' for name in options)} is required")
    return lambda owner: () if sum(name in owner for name in options) == 1 else (error,)


def is_ip(text: str) -> bool:
    try:
        socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
    except (OSError, ValueError):
        return False
    return True


def _is_cidr(text: str) -> bool:
    address, _, bits = text.partition("/")
    return is_ip(address) and bits in map(str, range(129 if ":" in address else 33))


DNS_LABEL = formed(names.dns_label)
DNS_SUBDOMAIN = formed(names.dns_subdomain)
QUALIFIED_NAME = formed(names.qualified_name)
LABEL_VALUE = formed(names.label_value)
NOT_NEGATIVE = must(lambda value: value >= 0, "must be greater than or equal to 0")
PORT = between(1, 65535)
PROTOCOL = one_of("SCTP", "TCP", "UDP")
IP = must(is_ip, "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)")
CIDR = must(_is_cidr, "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)")


def port_or_name(port: int | str) -> Causes:
    return malformed("", port, names.port_name) if isinstance(port, str) else PORT(port)
