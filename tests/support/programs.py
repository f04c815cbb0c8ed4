"""Real Kubernetes programs, which `tools/check` installs."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def program(name):
    """The path of kubectl, kube-scheduler or the like, in $K8S_BIN or .tools. Skips the test without it."""
    path = Path(os.environ.get("K8S_BIN") or ROOT / ".tools" / "kubernetes" / "bin") / name
    if not path.exists():
        pytest.skip(f"{name} 1.34 is not installed: run tools/check, or set K8S_BIN to its folder")
    return str(path)
