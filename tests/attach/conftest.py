import pytest
from structlog.testing import capture_logs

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
    assert not [each for each in logs if each["event"] == "actor_crashed"]
