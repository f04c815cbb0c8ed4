"""Ten times the input takes about ten times the steps. Steps are lines of Python run, so no clock is read."""

import sys
from random import Random

import pytest

from controlplane.controllers.framework.caches import Index
from controlplane.objects.custom.pruning import Shaping
from controlplane.objects.custom.validation import Checker
from controlplane.objects.placement.constraints import Taint, Toleration, first_tolerations, untolerated

TEXT = {"type": "string"}


class Term(str):
    """Its comparisons run Python, so they are counted."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return str.__eq__(self, other)


def labels(count):
    index = Index(lambda obj: map(Term, obj["metadata"]["labels"]))
    obj = {"metadata": {"name": "key", "labels": dict.fromkeys(map(str, range(count)))}}
    index.move(None, obj)
    return lambda: index.move(obj, obj)


def enum(count):
    options = list(map(str, range(count)))
    return lambda: list(Checker({"type": "array", "items": {"enum": options}}).errors(options))


def sparse_items(count):
    of = {"type": "array", "items": {"type": "object", "properties": {str(n): TEXT for n in range(count)}}}
    return lambda: list(Checker(of).errors(Shaping().part([{str(n): ""} for n in range(count)], of)))


def forgiven_errors(count):
    item = {"type": "object", "properties": {"name": {"maxLength": 0}}}
    of = {"type": "array", "items": item, "x-kubernetes-list-map-keys": ["name"]}
    old = [{"name": str(n)} for n in range(count)]
    return lambda: list(Checker(of).errors(old[::-1], old))


def taints(count):
    many = [Taint(str(n), "", "NoExecute") for n in range(count)]
    return lambda: untolerated(
        many, tuple(Toleration(each.key, None, "", None) for each in many), "NoExecute"
    )


def steps(work):
    count, before = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("case", [labels, enum, sparse_items, forgiven_errors, taints])
def test_cost_grows_as_the_input_does(case):
    assert steps(case(300)) < 12 * steps(case(30))


@pytest.mark.parametrize(
    ("value", "listed"),
    [(1, True), (1.0, True), (True, False), ("1", False), ({"b": [0], "a": None}, True), ([False, 1], False)],
)
def test_an_enum_compares_as_json_does(value, listed):
    errors = list(Checker({"enum": [1, {"a": None, "b": [0.0]}, []]}).errors(value))
    assert (not errors) == listed


def test_the_first_toleration_is_the_one_that_a_plain_search_finds():
    choice = Random(0).choice
    every = [Taint(key, value, effect) for key in "ab" for value in ("", "v") for effect in "xy"]
    for _ in range(200):
        tolerations = tuple(
            Toleration(choice(["", "a", "b"]), choice([None, "", "v"]), choice(["", "x", "y"]), place)
            for place in range(choice(range(6)))
        )
        for taint, used in first_tolerations(every, tolerations):
            assert used == next((each for each in tolerations if each.tolerates(taint)), None)
