import contextlib

import trio

from controlplane.actors.workqueue import WorkQueue
from controlplane.objects.errors import Conflict


@contextlib.asynccontextmanager
async def working(handle, workers=4):
    """Yields a queue, and the time and key of each call of the handler."""
    queue, calls = WorkQueue(), []

    async def handler(key):
        calls.append((round(trio.current_time(), 3), key))
        await handle(key, len(calls))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(queue.run, handler, workers)
        yield queue, calls
        await trio.sleep(1000)
        nursery.cancel_scope.cancel()


async def test_a_key_added_while_it_is_handled_runs_once_more_afterwards(autojump_clock):
    async with working(lambda key, count: trio.sleep(10)) as (queue, calls):
        for _ in range(3):
            queue.add("a")
            await trio.sleep(1)
    assert calls == [(0, "a"), (10, "a")]


async def test_no_more_than_so_many_keys_are_handled_at_once(autojump_clock):
    async with working(lambda key, count: trio.sleep(10), workers=2) as (queue, calls):
        for key in "abcde":
            queue.add(key)
    assert [when for when, _ in calls] == [0, 0, 10, 10, 20]


async def test_the_earliest_of_several_delays_holds(autojump_clock):
    async with working(lambda key, count: trio.sleep(0)) as (queue, calls):
        for delay_s in (30, 10, 20):
            queue.add_after("a", delay_s)
    assert calls == [(10, "a")]


async def test_a_failure_is_retried_ever_later_until_it_succeeds(autojump_clock):
    async def fail_thrice(key, count):
        if count <= 3:
            raise Conflict("stale")

    async with working(fail_thrice) as (queue, calls):
        queue.add("a")
    assert [when for when, _ in calls] == [0, 0.05, 0.15, 0.35]
