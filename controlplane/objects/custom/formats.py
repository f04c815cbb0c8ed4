"""The `format`s of strings that are checked. As upstream, one that is not known accepts anything."""

import base64
import ipaddress
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime

from controlplane.objects.validation.causes import CIDR

_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_HEX = "[0-9a-f]"


def _matches(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.IGNORECASE).fullmatch


def _date_time(text: str) -> object:
    written = _matches(rf"{_DATE}T[0-9]{{2}}(:[0-9]{{2}}){{2}}(\.[0-9]+)?(Z|[+-][0-9]{{2}}:[0-9]{{2}})")
    return written(text) and datetime.fromisoformat(text.upper())


# By name, less any hyphen. Each refuses by returning something false, or by raising ValueError.
_FORMATS: Mapping[str, Callable[[str], object]] = {
    "byte": lambda text: base64.b64decode(text, validate=True),
    "cidr": lambda text: not CIDR(text),
    "date": lambda text: _matches(_DATE)(text) and date.fromisoformat(text),
    "datetime": _date_time,
    "email": _matches(r"[^@]+@[^@]+"),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "mac": _matches(rf"{_HEX}{{2}}([:-]{_HEX}{{2}}){{5,19}}|{_HEX}{{4}}(\.{_HEX}{{4}}){{2,9}}"),
    "uri": _matches(r"(/|[a-z][-+.a-z0-9]*:)[^\x00-\x1f]*"),
    "uuid": _matches(rf"{_HEX}{{8}}(-?{_HEX}{{4}}){{3}}-?{_HEX}{{12}}"),
}


def fits(text: str, format_: str) -> bool:
    check = _FORMATS.get(format_.replace("-", ""))
    try:
        return check is None or bool(check(text))
    except ValueError:
        return False
