"""Pending pods bring the nodes that they need, and no others."""

import itertools

import trio

from controlplane.objects import kinds
from controlplane.objects.meta import dig
from tests.autoscaler.helpers import ACTORS, hint, names, told, until, world_of
from tests.support.objects import pod


async def test_a_pod_is_nominated_to_a_booting_node_which_goes_once_it_is_empty(autojump_clock):
    world = world_of()
    async with world.running(*ACTORS):
        world.create(pod("p", "3"))
        await until(lambda: hint(world, "p"), 5)
        node = hint(world, "p")
        assert names(world) == []
        await until(lambda: world.node_of("p"), 5)
        states = [
            (dig(change.obj, "spec", "nodeName"), dig(change.obj, "status", "nominatedNodeName"))
            for change in world.history
            if change.key == "default/p"
        ]
        assert [state for state, _ in itertools.groupby(states)] == [(None, None), (None, node), (node, None)]
        assert told(world, "p", "TriggeredScaleUp") == ["pod triggered scale-up: [{general 0->1 (max: 10)}]"]
        world.delete(kinds.POD, "p", gracePeriodSeconds=0)
        await trio.sleep(595)
        assert names(world) == [node]
        await trio.sleep(10)
        assert names(world) == []
