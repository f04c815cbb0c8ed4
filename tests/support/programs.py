"""The real programs that tests drive, which `tools/check` installs."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
allowed = True  # conftest.py clears this during a test that lacks the marker `programs`.


def _require_marker(name):
    if not allowed:
        pytest.fail(f"this test runs {name}, so mark it with pytest.mark.programs")


def program(name):
    """The path of kubectl, helm or the like, in $K8S_BIN or else .tools. Skips the test without it."""
    _require_marker(name)
    for folder in filter(None, (os.environ.get("K8S_BIN"), ROOT / ".tools" / "programs" / "bin")):
        if (path := Path(folder, name)).exists():
            return str(path)
    pytest.skip(f"{name} is not installed: run tools/check, or set K8S_BIN to its folder")


def on_path(*names):
    """The path of a program that comes from the system's packages, by any of its names. Likewise skips."""
    _require_marker(names[0])
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    pytest.skip(f"{names[0]} is not on PATH: on Debian, run apt-get install chromium prometheus")
