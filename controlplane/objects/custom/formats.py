"""The `format`s of strings that Kubernetes checks. As there, any other format accepts anything."""

import ipaddress
import re
import unicodedata
from collections.abc import Callable, Mapping
from datetime import date

from controlplane.objects.validation.ips import parse_cidr, parse_ip

_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_HEX = "[0-9a-f]"
_CLOCK = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(.[0-9]+)?(z|[+-][0-9]{2}:[0-9]{2})"
_COLOR = r"\s*(0|[1-9][0-9]?|1[0-9][0-9]|2[0-4][0-9]|25[0-5])\s*"
_CARD = (
    "4[0-9]{12}([0-9]{3})?|5[1-5][0-9]{14}|6(011|5[0-9][0-9])[0-9]{12}|3[47][0-9]{13}"
    "|3(0[0-5]|[68][0-9])[0-9]{11}|(2131|1800|35[0-9]{3})[0-9]{11}"
)
_ATOM = r"[^\x00-\x20\x7f()<>\[\]:;@\\,.\"]+"
_ADDRESS = rf'({_ATOM}(\.{_ATOM})*|"([^"\\]|\\.)+")@({_ATOM}(\.{_ATOM})*|\[[0-9a-f.:]+\])'
_GO_DURATION = r"[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)"
_UNIT = "ns|us|µs|ms|s|m|h|hr|d|w|wk|(nano|micro|milli|sec|min|hour|day|week).*"


def _matches(pattern: str) -> Callable[[str], object]:
    return lambda text: re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII)


def _date(text: str) -> object:
    """Go's calendar has a year 0, which is a leap year as 2000 is."""
    return _matches(_DATE)(text) and date.fromisoformat(re.sub("^0000", "2000", text))


def _date_time(text: str) -> object:
    day, clock, *_ = text.lower().split("t")
    return _date(day) and _matches(_CLOCK)(clock)


def _duration(text: str) -> object:
    """Go's form, or any text in which a number comes before a unit, such as `3 days`."""
    units = re.findall(r"[0-9]\s*([A-Za-zµ]+)", text)
    return re.fullmatch(_GO_DURATION, text) or any(re.fullmatch(_UNIT, unit.lower()) for unit in units)


def _hostname(text: str) -> object:
    """Letters and symbols of any script count as letters, but the last of several labels has no symbol."""
    if len(text.encode()) > 255 or any(len(label.encode()) > 63 for label in text.split(".")):
        return False
    shape = "".join({"L": "a", "S": "0"}.get(unicodedata.category(each)[0], each) for each in text)
    return _matches(r"[a0-9](-?[a0-9]*)|([a0-9]([-a0-9]*[a0-9])?\.)+a{2,}")(shape)


def _uri(text: str) -> object:
    """What Go reads as the target of a request: an absolute URI, or an absolute path."""
    if re.search(r"[\x00-\x1f\x7f]", text):
        return False
    match = re.match("([a-zA-Z][-+.a-zA-Z0-9]*:)(//([^/?]*))?|/", text)
    if not match or (match[1] and not text.startswith("/", match.end(1))):
        return match or text == "*"
    host = (match[3] or "").rpartition("@")[2]
    escapes_are_whole = not re.search("%(?![0-9a-fA-F]{2})", text.partition("?")[0])
    return (
        escapes_are_whole
        and re.fullmatch(r"(\[.*\]|[^ #\\^`{|}\[]*?)(:[0-9]*)?", host)
        and (":" not in host.rpartition("]")[2] or re.search(r":[0-9]*\Z", host))
    )


def _isbn10(text: str) -> object:
    text = re.sub(r"[\s-]", "", text)
    digits = (10 if each == "X" else int(each) for each in text)
    return re.fullmatch("[0-9]{9}[0-9X]", text) and sum(i * n for i, n in enumerate(digits, 1)) % 11 == 0


def _isbn13(text: str) -> object:
    text = re.sub(r"[\s-]", "", text)
    return re.fullmatch("[0-9]{13}", text) and sum(map(int, text + text[1::2] * 2)) % 10 == 0


def _credit_card(text: str) -> object:
    digits = re.sub("[^0-9]", "", text)[:20]
    doubled = "".join(str(2 * int(each)) for each in digits[-2::-2])
    return re.fullmatch(_CARD, digits) and sum(map(int, digits[::-2] + doubled)) % 10 == 0


def _uuid(version: str = _HEX, variant: str = _HEX) -> Callable[[str], object]:
    return _matches(f"{_HEX}{{8}}-?{_HEX}{{4}}-?{version}{_HEX}{{3}}-?{variant}{_HEX}{{3}}-?{_HEX}{{12}}")


# By name, less any hyphen. Each refuses by returning something false, or by raising ValueError.
_FORMATS: Mapping[str, Callable[[str], object]] = {
    "bsonobjectid": _matches(f"{_HEX}{{24}}"),
    "byte": lambda text: len(text) % 4 == 0 and _matches("[a-z0-9+/]+={0,2}")(text),
    "cidr": parse_cidr,
    "creditcard": _credit_card,
    "date": _date,
    "datetime": _date_time,
    "duration": _duration,
    "email": lambda text: _matches(rf"{_ADDRESS}( *\([^()]*\))?|[^<>@]*<{_ADDRESS}>")(text.strip(" \t")),
    "hexcolor": _matches(f"#?({_HEX}{{3}}){{1,2}}"),
    "hostname": _hostname,
    "ipv4": lambda text: "." in text and parse_ip(text),
    "ipv6": lambda text: "%" not in text and ipaddress.IPv6Address(text),
    "isbn": lambda text: _isbn10(text) or _isbn13(text),
    "isbn10": _isbn10,
    "isbn13": _isbn13,
    "mac": _matches(
        rf"{_HEX}{{2}}([:-]){_HEX}{{2}}((\1{_HEX}{{2}}){{4}}|(\1{_HEX}{{2}}){{6}}|(\1{_HEX}{{2}}){{18}})"
        rf"|{_HEX}{{4}}((\.{_HEX}{{4}}){{2,3}}|(\.{_HEX}{{4}}){{9}})"
    ),
    "rgbcolor": lambda text: re.fullmatch(rf"rgb\({_COLOR},{_COLOR},{_COLOR}\)", text),
    "ssn": _matches("[0-9]{3}[- ][0-9]{2}[- ][0-9]{4}"),
    "uri": _uri,
    "uuid": _uuid(),
    "uuid3": _uuid("3"),
    "uuid4": _uuid("4", "[89ab]"),
    "uuid5": _uuid("5", "[89ab]"),
}


def fits(text: str, format_: str) -> bool:
    check = _FORMATS.get(format_.replace("-", ""))
    try:
        return check is None or bool(check(text))
    except ValueError:
        return False
