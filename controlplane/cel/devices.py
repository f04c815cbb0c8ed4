"""Selectors of devices. They are compiled to be checked, but nothing allocates devices yet."""

from controlplane.cel.errors import CompileError, Unchecked
from controlplane.cel.programs import Budget, Program
from controlplane.cel.requests import Expression
from controlplane.cel.types import BOOL, DYN, STRING, map_of, object_of

_BY_DOMAIN = map_of(STRING, map_of(STRING, DYN))
_DEVICE = object_of("kubernetes.DRADevice", driver=STRING, attributes=_BY_DOMAIN, capacity=_BY_DOMAIN)


def selector(source: str, budget: Budget) -> Expression:
    if "cel.bind" in source:  # Upstream has this macro for selectors alone.
        return Expression(source, Unchecked("cel.bind is not supported"))
    try:
        return Expression(source, Program(source, {"device": _DEVICE}, BOOL, DYN, budget=budget))
    except (CompileError, Unchecked) as error:
        return Expression(source, error.with_traceback(None))
