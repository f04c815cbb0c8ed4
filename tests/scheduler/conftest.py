import json
import sys

import pytest

from controlplane.scheduler.config import load_profiles
from controlplane.scheduler.profile import Framework
from tests.support.faults import FaultyStore
from tests.support.world import World


@pytest.fixture
async def world():
    return World()


@pytest.fixture
async def faulty(world):
    return FaultyStore(world.store)


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """`configure(*profiles, **settings)` writes a scheduler config, and loads it."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(*profiles, **settings):
        path = tmp_path / "scheduler.yaml"
        head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        path.write_text(json.dumps({**head, "profiles": profiles, **settings}))
        return load_profiles(path)

    return load


@pytest.fixture
def filtered(monkeypatch):
    """The name of each pod that the filters ran for."""
    names, real = [], Framework.filter

    def counting(self, pod, *args, **kwargs):
        names.append(pod.name)
        return real(self, pod, *args, **kwargs)

    monkeypatch.setattr(Framework, "filter", counting)
    return names
