import contextlib

import pytest
from structlog.testing import capture_logs

from tests.attach.real import Attached, Real
from tests.attach.replicas import Replica
from tests.support.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
async def start(world, nursery):
    """`await start(...)` gives a replica that leads or stands by. The test fails if an actor crashes."""

    async def started(*args, **options):
        replica = Replica(world, *args, **options)
        await nursery.start(replica.run)
        return replica

    with capture_logs() as logs:
        yield started
    assert not [each for each in logs if each["event"] in ("actor_crashed", "object_set_aside")]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(Real(tmp_path_factory.mktemp("kubernetes"))) as made:
        yield made.start()


@pytest.fixture
def real(shared):
    shared.reset()
    return shared


@pytest.fixture
def replica(real, tmp_path):
    """`replica(**config)` makes one. None may crash, show its token, or lack a permission unawares."""
    made = []

    def make(**config):
        made.append(Attached(tmp_path / f"replica-{len(made)}", real, config))
        return made[-1]

    yield make
    for each in made:
        each.close()
    for each in (each for each in made if each.process):
        print(each.log)
        assert "Traceback" not in each.log and real.account_token not in each.log
