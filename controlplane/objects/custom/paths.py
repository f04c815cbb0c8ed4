"""The part of Kubernetes's JSONPath that definitions use, for columns, selectable fields and scaling."""

import functools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from controlplane.objects.errors import quote

Step = Callable[[Any], Iterable[Any]]

PATH_CHARS_MAX = 1000
_STEP = re.compile(
    r"""\.(?P<name>(?:\\.|[^.\[\]\\\s,@${}])+)
      | \.?\[(?: '(?P<quoted>[^']*)' | (?P<index>-?\d+) | (?P<low>-?\d*):(?P<high>-?\d*) | \*
               | \?\(\s*@(?P<left>[^\s=!<>()]*)\s*(?:(?P<test>[=!]=|[<>]=?)\s*(?P<right>.*?)\s*)?\) )\]""",
    re.VERBOSE | re.ASCII,
)
_TESTS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip


def first(value: Any, path: str) -> Any:
    """The first value that a path selects, or None. Raises ValueError if the path cannot be read."""
    found = [value]
    for step in parse(path):
        found = [part for each in found for part in step(each)]
    return found[0] if found else None


@functools.lru_cache(maxsize=1024)
def parse(path: str) -> Sequence[Step]:
    steps, at = [], 0
    while at < len(path) and path != ".":
        if len(path) > PATH_CHARS_MAX or not (match := _STEP.match(path, at)):
            raise ValueError(f"cannot read the JSONPath from {quote(path[at:])}")
        steps.append(_step(match))
        at = match.end()
    return steps


def _step(match: re.Match[str]) -> Step:
    if (name := match["name"] or match["quoted"]) and name != "*":
        name = name.replace("\\", "")
        return lambda value: (value[name],) if isinstance(value, dict) and name in value else ()
    if match["left"] is not None:
        passes = _filter(match["left"], match["test"], match["right"])
        return lambda value: filter(passes, _parts(value))
    if match["index"]:
        return lambda value: _parts(value)[int(match["index"]) :][:1]
    low, high = (int(bound) if bound else None for bound in match.group("low", "high"))
    return lambda value: _parts(value)[low:high]


def _parts(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def _filter(left: str, test: str | None, right: str) -> Callable[[Any], bool]:
    parse(left)
    if not test:
        return lambda item: first(item, left) is not None
    literal = right[1:-1] if right.startswith(("'", '"')) else msgspec.json.decode(right, type=int | bool)
    return lambda item: type(found := first(item, left)) is type(literal) and _TESTS[test](found, literal)
