import pytest
import trio
from structlog.testing import capture_logs

from controlplane.actors.supervisor import Supervisor
from controlplane.metrics import Metrics


class Flaky:
    """Takes a second to list, and then crashes so many times."""

    def __init__(self, crashes):
        self.crashes = crashes

    async def run(self, task_status):
        await trio.sleep(1)
        task_status.started()
        await trio.sleep(1)
        if self.crashes:
            self.crashes -= 1
            raise ValueError("crash")
        await trio.sleep_forever()


async def test_a_crash_is_logged_counted_and_shown_by_the_probes_until_it_is_over(autojump_clock, nursery):
    metrics, actor = Metrics(), Flaky(crashes=5)
    supervisor = Supervisor(metrics, restart=True)
    with capture_logs() as logs:
        supervisor.start(nursery, "kubelet", lambda: actor)
        states = []
        for moment in (0.5, 1.5, 2.05, 20, 100):
            await trio.sleep_until(moment)
            states.append((supervisor.unready(), supervisor.unhealthy()))
    assert states == [(["kubelet"], []), ([], []), (["kubelet"], []), ([], ["kubelet"]), ([], [])]
    assert [line["event"] for line in logs] == ["actor_crashed"] * 5
    assert metrics.registry.get_sample_value("controlplane_actor_restarts_total", {"actor": "kubelet"}) == 5


async def test_without_restarts_a_crash_reaches_the_caller(autojump_clock):
    with pytest.RaisesGroup(ValueError, flatten_subgroups=True):
        async with trio.open_nursery() as nursery:
            Supervisor(Metrics(), restart=False).start(nursery, "kubelet", lambda: Flaky(crashes=1))
