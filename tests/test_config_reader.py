from collections.abc import Mapping
from typing import Any, Literal

import attrs
import pytest

from controlplane.config import reader
from controlplane.objects.errors import InputError


@attrs.frozen
class Part:
    name: str
    weight: int = attrs.field(default=1, validator=attrs.validators.ge(0))

    def __attrs_post_init__(self):
        if self.name == "whole":
            raise ValueError('"whole" is taken')
        if self.weight > 100:
            raise reader.BadValue("weight", f"{self.weight} is too heavy")


@attrs.frozen
class Whole:
    spare_parts: tuple[Part, ...] = ()
    wait_time_s: float = 1.0
    ratio: float = 0.0
    mode: Literal["fast", "slow"] = "fast"
    labels: Mapping[str, str] = attrs.field(factory=dict)
    best: Part | None = None
    ca_file: str = attrs.field(default="", metadata={"key": "CAFile"})
    args: Any = None
    more: dict[str, Any] = attrs.field(factory=dict)
    on: bool = False


def test_every_shape_of_field_is_read():
    raw = {
        "spareParts": [{"name": "a", "weight": 0}], "waitTime": "1m30s", "ratio": 2, "mode": "slow",
        "labels": {"a": "b"}, "best": {"name": "b"}, "CAFile": "x", "args": [None],
        "more": {"a": [1]}, "on": True,
    }  # fmt: skip
    expected = Whole((Part("a", 0),), 90.0, 2.0, "slow", {"a": "b"}, Part("b"), "x", [None], {"a": [1]}, True)
    assert reader.read(Whole, raw, "f") == expected


def test_a_null_takes_the_default():
    assert reader.read(Whole, dict.fromkeys(["spareParts", "waitTime", "best", "mode"]), "f") == Whole()


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ([], "top: expected a mapping, not []"),
        ({"spare_parts": []}, 'top: unknown key "spare_parts"; the nearest valid one is "spareParts"'),
        ({"spareParts": {}}, "top.spareParts: expected a list, not {}"),
        ({"spareParts": [{"name": "a"}, {}]}, "top.spareParts[1].name: is required"),
        ({"best": {"name": "a", "weight": True}}, "top.best.weight: expected a whole number, not true"),
        ({"best": {"name": "a", "weight": "1"}}, 'top.best.weight: expected a whole number, not "1"'),
        ({"best": {"name": "a", "weight": -1}}, "top.best.weight: must be >= 0: -1"),
        ({"best": {"name": "a", "weight": 101}}, "top.best.weight: 101 is too heavy"),
        ({"best": {"name": "whole"}}, 'top.best: "whole" is taken'),
        ({"waitTime": 5}, 'top.waitTime: "5" is not a duration such as "500ms", "30s" or "1h30m"'),
        ({"mode": "Fast"}, 'top.mode: "Fast" is not one of "fast", "slow"'),
        ({"labels": {"a.b/c": True}}, 'top.labels["a.b/c"]: expected a string, not true; put it in quotes'),
        ({"on": "yes"}, 'top.on: expected true or false, not "yes"'),
    ],
)
def test_a_error_names_the_file_the_field_and_the_value(raw, message):
    with pytest.raises(InputError) as refusal:
        reader.read(Whole, raw, "f.yaml", "top")
    assert str(refusal.value) == f"f.yaml: {message}"
