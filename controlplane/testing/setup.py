"""What a test's `controlplane` markers ask for."""

import json
import os
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import pytest

from controlplane.objects.errors import InputError, nearest, quote

MARKER = "pytest.mark.controlplane"

Source = str | os.PathLike[str] | Mapping[str, Any]


@attrs.frozen
class Inline:
    """YAML or JSON that stands in the test itself."""

    name: str  # for messages
    data: bytes


def locate(source: Source, folder: Path, name: str) -> Path | Inline:
    """A mapping is the thing itself, a string of several lines is its YAML, and anything else is a path."""
    if isinstance(source, Mapping):
        try:
            return Inline(name, json.dumps(dict(source), allow_nan=False).encode())
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: {error}") from None
    if isinstance(source, str) and "\n" in source:
        return Inline(name, textwrap.dedent(source).encode())
    if isinstance(source, str | os.PathLike) and source:
        return folder / source
    raise InputError(f"{name}: expected a path, a dict or lines of YAML, not {quote(source)}")


@attrs.frozen
class Setup:
    folder: Path  # the test's, where relative paths start
    config: Path | Inline | None
    manifests: Sequence[Path | Inline]
    actors: Sequence[str] | None
    scheduler_config: Path | None
    seed: int

    @classmethod
    def of(cls, marks: Iterable[pytest.Mark], folder: Path) -> "Setup":
        """If several marks give an argument, the last one counts. Raises InputError."""
        given: dict[str, Any] = {}
        for mark in marks:
            if mark.args:
                raise InputError(f"{MARKER}: name each argument, as in config={quote(mark.args[0])}")
            given |= mark.kwargs
        names = list(attrs.fields_dict(cls))[1:]
        for name in given:
            if name not in names:
                raise InputError(f"{MARKER}: unknown argument {quote(name)}{nearest(name, names)}")
        config, manifests, actors, scheduler_config, seed = map(given.get, names)
        if not isinstance(manifests, list | tuple):
            manifests = [] if manifests is None else [manifests]
        if not (actors is None or (isinstance(actors, list | tuple) and set(map(type, actors)) <= {str})):
            raise InputError(f"{MARKER}: actors: expected a list of names, not {quote(actors)}")
        if not isinstance(scheduler_config, str | os.PathLike | None):
            raise InputError(f"{MARKER}: scheduler_config: expected a path, not {quote(scheduler_config)}")
        if not isinstance(seed, int | None):
            raise InputError(f"{MARKER}: seed: expected a whole number, not {quote(seed)}")
        return cls(
            folder,
            None if config is None else locate(config, folder, "config"),
            [locate(each, folder, f"manifests[{index}]") for index, each in enumerate(manifests)],
            actors,
            None if scheduler_config is None else folder / scheduler_config,
            seed or 0,
        )
