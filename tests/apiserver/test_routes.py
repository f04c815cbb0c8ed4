"""Paths, methods and discovery."""

import pytest

from controlplane.apiserver.verbs import SUBRESOURCES
from controlplane.objects import kinds
from controlplane.objects.kind import Kind
from controlplane.store.table import Table
from tests.support.daemon import PODS
from tests.support.objects import pod
from tests.support.wire import TABLE, connected, refusal
from tests.support.world import World

AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@pytest.mark.parametrize(
    ("method", "path", "code"),
    [
        ("GET", f"{PODS}/a/", 200),
        ("GET", "/api/v1/namespaces/default/status", 200),
        ("GET", "/api/v1/namespaces/nowhere/pods", 200),
        ("GET", "/nope", 404),
        ("GET", "/api/v2/pods", 404),
        ("GET", "/apis//v1/pods", 404),
        ("GET", "/api/v1/leases.coordination.k8s.io", 404),
        ("GET", "/api/v1/pods/a", 404),
        ("GET", "/api/v1/namespaces/default/nodes", 404),
        ("GET", f"{PODS}/a/nope", 404),
        ("GET", f"{PODS}/a/status/more", 404),
        ("GET", f"{PODS}/nobody/log", 404),
        ("GET", f"{PODS}/a/log", 405),
        ("GET", f"{PODS}/a/proxy/some/page", 405),
        ("GET", f"{PODS}/a/binding", 405),
        ("PUT", PODS, 405),
        ("POST", f"{PODS}/a", 405),
        ("POST", "/api/v1/pods", 405),
        ("POST", "/api", 405),
        ("DELETE", "/api/v1/pods", 405),
        ("DELETE", "/api/v1/namespaces", 405),
        ("DELETE", f"{PODS}/a/status", 405),
    ],
)
async def test_a_path_serves_only_its_own_methods(autojump_clock, method, path, code):
    world = World()
    world.create(pod("a"))
    async with connected(world) as client:
        assert (await client.ask(method, path))[0] == code


def test_every_subresource_that_a_kind_names_is_served():
    assert {name for kind in kinds.BUILT_IN for name in kind.subresources} <= set(SUBRESOURCES)


def test_both_forms_of_discovery_list_the_same_resources(api):
    aggregated, legacy = set(), set()
    for root in ("/api", "/apis"):
        for group in api.must("GET", root, accept=f"{AGGREGATED},application/json")["items"]:
            for resource in group["versions"][0]["resources"]:
                place = group["metadata"]["name"], resource["resource"]
                aggregated.add((*place, *resource["verbs"]))
                aggregated |= {
                    (*place, sub["subresource"], *sub["verbs"]) for sub in resource["subresources"]
                }
    paths = {"": "/api/v1"} | {
        group["name"]: f"/apis/{group['preferredVersion']['groupVersion']}"
        for group in api.must("GET", "/apis")["groups"]
    }
    for group, path in paths.items():
        legacy |= {
            (group, *line["name"].split("/"), *line["verbs"]) for line in api.must("GET", path)["resources"]
        }
    assert aggregated == legacy
    assert {("", "pods", "binding", "create"), ("", "nodes", "status", "get", "patch", "update")} <= legacy


async def test_a_kind_added_at_run_time_is_discovered_and_served(autojump_clock):
    world, widget = World(), Kind("example.com/v1", "Widget", "widgets", namespaced=False)
    async with connected(world) as client:
        assert refusal(await client.ask("GET", "/apis/example.com/v1/widgets")) == (404, "NotFound")
        world.database.kinds[widget.resource], world.database.tables[widget.resource] = widget, Table(1)
        world.database.load(widget.resource, {"metadata": {"name": "w"}})
        _, listed = await client.ask("GET", "/apis/example.com/v1")
        _, table = await client.ask("GET", "/apis/example.com/v1/widgets", accept=TABLE)
        _, document = await client.ask("GET", "/openapi/v3/apis/example.com/v1")
    assert [line["name"] for line in listed["resources"]] == ["widgets"]
    assert [row["cells"] for row in table["rows"]] == [["w", "<unknown>"]]
    assert list(document["paths"]) == ["/apis/example.com/v1/widgets/{name}"]
