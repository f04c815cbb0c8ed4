"""Soak a small controller, which keeps one ConfigMap for each Deployment, and find its race.

Run it with `python -m controlplane.examples.soaked_controller`.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import trio

from controlplane.soak import ApiError, Client, Invariant, Result, soak

Json = dict[str, Any]


async def keep_settings(client: Client, *, fixed: bool) -> None:
    """The race: its view lags and its writes time out, so "I see none" does not mean "there is none"."""
    served: set[str] = set()
    changed = trio.Event()
    deployments: dict[str, Json] = {}

    def on_deployment(old: Json | None, new: Json | None) -> None:
        if new:
            deployments[new["metadata"]["uid"]] = new
        elif old:
            del deployments[old["metadata"]["uid"]]
        changed.set()

    def on_config_map(old: Json | None, new: Json | None) -> None:
        served.difference_update(owners(old))
        served.update(owners(new))
        changed.set()

    await client.watch("ConfigMap", on_config_map)
    await client.watch("Deployment", on_deployment)
    while True:
        changed = trio.Event()
        missing = [each for uid, each in deployments.items() if uid not in served and not leaving(each)]
        for deployment in missing:
            with contextlib.suppress(ApiError):  # The next round tries again.
                await client.create(settings_for(deployment, fixed=fixed))
        await (trio.sleep(1) if missing else changed.wait())


def settings_for(deployment: Json, *, fixed: bool) -> Json:
    """The fix: with a name that is not generated, the store refuses a second copy."""
    name, uid = deployment["metadata"]["name"], deployment["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid}
    naming = {"name": f"{name}-settings"} if fixed else {"generateName": f"{name}-settings-"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {**naming, "ownerReferences": [owner]}}


def owners(obj: Json | None) -> list[str]:
    return [owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())] if obj else []


def leaving(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


class OneConfigMapEach(Invariant):
    def __init__(self) -> None:
        self.served: set[str] = set()

    def changed(self, old: Json | None, new: Json | None) -> str | None:
        if old and old["kind"] == "ConfigMap":
            self.served.difference_update(owners(old))
        if new and new["kind"] == "ConfigMap":
            if self.served.intersection(owners(new)):
                return f"{new['metadata']['name']} is its Deployment's second ConfigMap"
            self.served.update(owners(new))
        return None

    def settled(self, objects: Callable[[str], Sequence[Json]]) -> str | None:
        for deployment in objects("Deployment"):
            if deployment["metadata"]["uid"] not in self.served:
                return f"{deployment['metadata']['name']} has no ConfigMap"
        return None


def run(seed: int, *, fixed: bool) -> Result:
    controller = functools.partial(keep_settings, fixed=fixed)
    return soak(seed, duration_s=900, actors={"settings": controller}, invariants=[OneConfigMapEach])


def main() -> None:
    for seed in range(20):
        if violations := run(seed, fixed=False).violations:
            print(f"seed {seed}: {violations[0]}")
            print("With the fix:", next(iter(run(seed, fixed=True).violations), "no violation"))
            return


if __name__ == "__main__":
    main()
