"""What large workloads cost the controllers: `python -m benchmarks.parts.controllers [SCALE] [NAME...]`.

Each scene runs every actor but the autoscaler, in memory and on the real clock. It prints the process's CPU
seconds, the controllers' share of them, and the most CPU that one step of a controller's task took.
"""

import gc
import sys
import time
from collections.abc import Awaitable, Callable

import trio

from controlplane.config.settings import Config
from controlplane.objects import kinds
from controlplane.objects.kind import Kind
from controlplane.objects.meta import Json, dig
from controlplane.simulation import Simulation

NODES = 1000
PHASE_MAX_S = 600
ACTORS = ("scheduler", "binder", "kubelet", "controllers")


class Meter(trio.abc.Instrument):
    def __init__(self) -> None:
        self.total_s = self.longest_s = self._began = 0.0

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._began = time.thread_time()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        spent = time.thread_time() - self._began
        parent = task.parent_nursery.parent_task.name if task.parent_nursery else ""
        if task.name.startswith("cache of") or "controllers" in parent.lower():
            self.total_s += spent
            self.longest_s = max(self.longest_s, spent)


def template(app: str, image: str, run_for: str = "") -> Json:
    notes = {"controlplane.local/run-for": run_for} if run_for else {}
    spec = {"containers": [{"name": "c", "image": image}], "restartPolicy": "Never" if run_for else "Always"}
    return {"metadata": {"labels": {"app": app}, "annotations": notes}, "spec": spec}


class Bench:
    def __init__(self, scale: float) -> None:
        self.scale = scale
        self.cluster = Simulation(Config(), seed=0)
        self.cluster.create_initial_objects()
        self.database, self.writer = self.cluster.database, self.cluster.writer
        room = {"cpu": "4", "memory": "8Gi", "pods": "110"}
        status = {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]}
        for number in range(self.scaled(NODES)):
            self.writer.create(kinds.NODE, {"metadata": {"name": f"n{number}"}, "status": status})

    def scaled(self, count: int) -> int:
        return round(count * self.scale)

    def create(self, kind: Kind, name: str, spec: Json) -> None:
        self.writer.create(kind, {"metadata": {"name": name, "namespace": "default"}, "spec": spec})

    async def measure(self, label: str, done: Callable[[], bool]) -> None:
        meter, began = Meter(), time.process_time()
        trio.lowlevel.add_instrument(meter)
        with trio.fail_after(PHASE_MAX_S):
            while not done():
                await trio.sleep(0.2)
        trio.lowlevel.remove_instrument(meter)
        figures = f"{time.process_time() - began:6.1f} s in all, {meter.total_s:5.1f} s in controllers"
        print(f"{label:32} {figures}, longest step {meter.longest_s * 1000:3.0f} ms", flush=True)

    def reached(self, kind: Kind, fields: tuple[str, ...], count: int) -> Callable[[], bool]:
        return lambda: all(
            dig(each, "status", field) == count
            and dig(each, "status", "observedGeneration") in (None, each["metadata"]["generation"])
            for each in self.database.each(kind.resource)
            for field in fields
        )

    async def life(self, kind: Kind, owners: int, pods: int, fields: tuple[str, ...], **spec: object) -> None:
        label, names = f"{owners} {kind.name} of {pods}", [f"w{number}" for number in range(owners)]
        for name in names:
            selector = {"matchLabels": {"app": name}}
            self.create(kind, name, {"selector": selector, "template": template(name, "v1"), **spec})
        await self.measure(f"{label}: start", self.reached(kind, fields, pods))
        for name in names:
            self.writer.patch(kind, f"default/{name}", {"spec": {"template": template(name, "v2")}})
        await self.measure(f"{label}: update", self.reached(kind, fields, pods))
        for name in names:
            self.writer.delete(kind, f"default/{name}", {})
        await self.measure(f"{label}: delete", lambda: not any(self.database.each(kinds.POD.resource)))

    async def deployments(self, owners: int, replicas: int) -> None:
        fields = ("replicas", "updatedReplicas", "availableReplicas")
        await self.life(kinds.DEPLOYMENT, owners, replicas, fields, replicas=replicas)

    async def service(self) -> None:
        self.create(kinds.SERVICE, "w0", {"selector": {"app": "w0"}, "ports": [{"port": 80}]})
        await self.deployments(1, self.scaled(5000))

    async def one_by_one(self, kind: Kind, **spec: object) -> None:
        fields, count = ("replicas", "updatedReplicas", "availableReplicas"), self.scaled(2000)
        await self.life(kind, 1, count, fields, replicas=count, **spec)

    async def daemonset(self) -> None:
        await self.life(kinds.DAEMON_SET, 1, self.scaled(NODES), ("updatedNumberScheduled", "numberReady"))

    async def job(self) -> None:
        count = self.scaled(5000)
        spec = {"completions": count, "parallelism": 100, "completionMode": "Indexed"}
        self.create(kinds.JOB, "w", {"template": template("w", "v1", "10ms"), **spec})
        await self.measure(f"1 indexed Job of {count}", self.reached(kinds.JOB, ("succeeded",), count))


SCENES: dict[str, Callable[[Bench], Awaitable[None]]] = {
    "large": lambda bench: bench.deployments(1, bench.scaled(30_000)),
    "many": lambda bench: bench.deployments(bench.scaled(1000), 3),
    "statefulset": lambda bench: bench.one_by_one(kinds.STATEFUL_SET),
    "surge": lambda bench: bench.one_by_one(
        kinds.DEPLOYMENT, strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    ),
    "service": Bench.service,
    "daemonset": Bench.daemonset,
    "job": Bench.job,
}


async def main(scale: str = "1", *names: str) -> None:
    gc.disable()  # Its pauses would be charged to whichever task they fell in.
    for name in names or SCENES:
        bench = Bench(float(scale))
        async with bench.cluster.acting(actors=ACTORS):
            await SCENES[name](bench)
        gc.collect()


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
