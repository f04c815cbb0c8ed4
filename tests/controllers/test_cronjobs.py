import pytest
import trio

from controlplane.objects import kinds
from tests.support.workloads import Workload, template, workload
from tests.support.world import EPOCH

QUICK = template(run_for="1s")


def minutes(world):
    """When each Job was due, counted from the start."""
    return [int(name.removeprefix("w-")) - EPOCH // 60 for name in world.names(kinds.JOB) if name != "manual"]


async def test_it_runs_on_schedule_and_keeps_the_last_three(autojump_clock):
    async with Workload(kinds.CRON_JOB).running() as world:
        await world.start(QUICK, schedule="*/10 * * * *", wait_s=55 * 60)
        assert minutes(world) == [30, 40, 50] and len(world.pods()) == 3
        assert world.status("lastScheduleTime", "active") == ("2026-01-01T00:50:00Z", 0)
        assert world.owner["status"]["lastSuccessfulTime"].startswith("2026-01-01T00:50:0")


async def test_the_schedule_is_read_in_its_time_zone(autojump_clock):
    async with Workload(kinds.CRON_JOB).running() as world:
        await world.start(QUICK, schedule="0 6 * * *", timeZone="Asia/Kolkata", wait_s=8 * 3600)
        assert minutes(world) == [30]


@pytest.mark.parametrize(("policy", "due"), [("Allow", [1, 2, 3]), ("Forbid", [1]), ("Replace", [3])])
async def test_the_concurrency_policy_decides_about_a_job_that_still_runs(policy, due, autojump_clock):
    async with Workload(kinds.CRON_JOB).running() as world:
        await world.start(schedule="* * * * *", concurrencyPolicy=policy, wait_s=200)
        assert minutes(world) == due and len(world.owner["status"]["active"]) == len(world.pods()) == len(due)


@pytest.mark.parametrize(("deadline", "due"), [({}, [10, 50]), ({"startingDeadlineSeconds": 60}, [10])])
async def test_after_a_stop_only_the_latest_missed_time_is_served(deadline, due, autojump_clock):
    world = Workload(kinds.CRON_JOB)
    async with world.running():
        await world.start(QUICK, schedule="*/10 * * * *", wait_s=15 * 60, **deadline)
    await trio.sleep(40 * 60)
    async with world.running():
        await trio.sleep(5)
        assert minutes(world) == due


async def test_a_suspended_one_starts_nothing_until_it_is_resumed(autojump_clock):
    async with Workload(kinds.CRON_JOB).running() as world:
        await world.start(QUICK, schedule="* * * * *", suspend=True, wait_s=200)
        assert minutes(world) == []
        await world.change(suspend=False)
        assert minutes(world) == [3]


async def test_a_job_made_by_hand_does_not_hold_up_the_schedule(autojump_clock):
    async with Workload(kinds.CRON_JOB).running() as world:
        await world.start(schedule="* * * * *", concurrencyPolicy="Forbid")
        world.create(workload(kinds.JOB, name="manual", owner=world.owner))
        await trio.sleep(60)
        assert minutes(world) == [1] and len(world.owner["status"]["active"]) == 1
        assert "UnexpectedJob" in dict(world.events("w"))
