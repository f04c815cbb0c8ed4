import pytest

GROUP = {"name": "general", "maxSize": 2, "bootTime": "0s", "capacity": {"cpu": "4", "memory": "8Gi"}}


@pytest.fixture
def growing(serve):
    """`growing(*flags)` starts a daemon that has no nodes, and adds them quickly."""
    return lambda *flags: serve(*flags, nodeGroups=[GROUP], autoscaler={"scanInterval": "1s"})
