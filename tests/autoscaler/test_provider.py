"""The simulated provider's nodes, and what it remembers."""

from random import Random

import attrs
import trio

from controlplane.autoscaler import machines
from controlplane.autoscaler.provider import SimulatedProvider
from controlplane.objects import kinds
from controlplane.objects.meta import condition_of
from controlplane.objects.placement.constraints import ZONE, Taint
from tests.autoscaler.helpers import ACTORS, group, names, plant, sizes, taints, world_of
from tests.support.faults import FaultyStore


def addresses(world):
    return [node["status"]["addresses"][0]["address"] for node in world.all(kinds.NODE)]


async def test_the_minimum_is_ready_as_soon_as_the_cluster_is(autojump_clock):
    world = world_of(group(min_size=2, labels={ZONE: "a"}, taints=[Taint("team", "ml", "NoSchedule")]))
    async with world.running(*ACTORS):
        assert trio.current_time() == 0
        node, _ = world.all(kinds.NODE)
        name = node["metadata"]["name"]
        assert node["metadata"]["labels"] == {
            ZONE: "a",
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "controlplane.local/node-group": "general",
        }
        assert node["spec"] == {
            "providerID": f"controlplane://general/{name}",
            "taints": [{"key": "team", "value": "ml", "effect": "NoSchedule"}],
        }
        assert node["status"]["allocatable"] == {"cpu": "4", "memory": "8Gi", "pods": "110"}
        assert condition_of(node, "Ready")["status"] == "True"
        assert machines.is_our_name(name)


async def test_a_restart_keeps_the_nodes_and_reuses_no_name_or_address(autojump_clock):
    world = world_of(group(min_size=2))
    async with world.running(*ACTORS):
        before = names(world)
    world.config = attrs.evolve(world.config, node_groups=(group(min_size=3),))
    async with world.running(*ACTORS):
        await trio.sleep(3600)
        assert set(before) < set(names(world))
        assert sorted(addresses(world)) == ["172.16.0.1", "172.16.0.2", "172.16.0.3"]


async def test_a_deleted_node_is_replaced_to_keep_the_minimum(autojump_clock):
    world = world_of(group(min_size=1, max_size=1))
    async with world.running(*ACTORS):
        (first,) = names(world)
        world.delete(kinds.NODE, first)
        await trio.sleep(10)
        assert sizes(world) == {"general": 1}
        assert names(world) != [first]


async def test_a_node_that_came_and_went_unseen_is_forgotten(autojump_clock):
    world = world_of(group(min_size=1))
    store = FaultyStore(world.store)
    store.pause(kinds.NODE)
    provider = SimulatedProvider(store, world.config.node_groups, world.now, Random(0))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(provider.run)
        await provider.ready()
        world.delete(kinds.NODE, *provider.instances)
        await trio.sleep(31)
        assert provider.instances == {}
        nursery.cancel_scope.cancel()


async def test_nodes_of_no_configured_group_are_left_alone(autojump_clock):
    world = world_of()
    plant(world, "retired", group("retired"))
    copy = machines.template(group(), "original")
    world.create(copy | {"metadata": {"name": "copy"}})
    async with world.running(*ACTORS):
        await trio.sleep(7200)
        assert names(world) == ["copy", "retired"]
        assert taints(world, "retired") == []


async def test_a_node_that_a_finalizer_holds_stays_closed(autojump_clock):
    world = world_of()
    plant(world, "n")
    world.patch(kinds.NODE, "n", {"metadata": {"finalizers": ["example.com/hold"]}})
    async with world.running(*ACTORS):
        await trio.sleep(7200)
        assert world.get(kinds.NODE, "n")["spec"]["unschedulable"]
        assert world.metric("node_removals_total", result="empty") == 1
