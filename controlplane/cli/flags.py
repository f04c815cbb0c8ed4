"""From the text of the flags that commands share to their values. Each raises InputError."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from controlplane.config.loading import BUILT_IN, load_config
from controlplane.config.reader import key_for
from controlplane.config.settings import Config
from controlplane.metrics import ACTORS
from controlplane.objects.errors import InputError, nearest, quote
from controlplane.objects.gates import Gates

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def config(path: Path | None, feature_gates: Iterable[str]) -> Config:
    """`--config`, with `--feature-gates` laid over it."""
    loaded = load_config(path) if path else BUILT_IN
    fields = {key_for(field): field.name for field in attrs.fields(Gates)}
    gates = {}
    for setting in _split(",".join(feature_gates)):
        name, _, value = (part.strip() for part in setting.partition("="))
        if name not in fields:
            raise InputError(f"--feature-gates: unknown gate {quote(name)}{nearest(name, fields)}")
        if value.lower() not in _BOOLEANS:
            raise InputError(f"--feature-gates: {name}: expected true or false, not {quote(value)}")
        gates[fields[name]] = _BOOLEANS[value.lower()]
    return attrs.evolve(loaded, feature_gates=attrs.evolve(loaded.feature_gates, **gates))


def actors(text: str | None) -> list[str]:
    """`--actors`. Without the flag all of them run, and with an empty one none."""
    names = list(ACTORS) if text is None else _split(text)
    for name in names:
        if name not in ACTORS:
            raise InputError(f"--actors: unknown actor {quote(name)}{nearest(name, ACTORS)}")
    return names


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
