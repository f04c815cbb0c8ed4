#!/usr/bin/env python3
"""Kill a real daemon again and again under churn, and check what it remembers. See docs/faults.md."""

import contextlib
import http.client
import json
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import click

from controlplane.objects.errors import UserError
from controlplane.objects.meta import Json, dig, version_of
from controlplane.objects.patching.patches import MERGE
from controlplane.testing.process import DaemonProcess

WRITERS = 4
LIFE_S = (0.1, 3.0)
STILLBIRTH_RATE = 0.3  # of starts that are killed before they are ready
OBJECTS_MAX = 40  # of each kind, for each writer
PADDING_BYTES_MAX = 32 * 2**10
REPLICAS_MAX = 40
VIOLATIONS_SHOWN_MAX = 10
CORE = "/api/v1/namespaces/default"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
STAMP = "example.com/write"
CONFIG = {
    "nodeGroups": [
        {
            "name": "n",
            "minSize": 2,
            "maxSize": 12,
            "bootTime": "300ms",
            "capacity": {"cpu": 4, "memory": "8Gi"},
        }
    ],
    "autoscaler": {"scanInterval": "500ms", "scaleDownUnneededTime": "1s", "scaleDownDelayAfterAdd": "1s"},
}
GONE = (OSError, http.client.HTTPException)


def pod_spec(cpu: str) -> Json:
    return {"containers": [{"name": "c", "image": "pause:1", "resources": {"requests": {"cpu": cpu}}}]}


DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "churn"},
    "spec": {
        "selector": {"matchLabels": {"app": "churn"}},
        "template": {"metadata": {"labels": {"app": "churn"}}, "spec": pod_spec("1")},
    },
}


class Refused(Exception):
    pass


class Client:
    def __init__(self, daemon: DaemonProcess) -> None:
        self._connection, self._token = daemon.connect(), daemon.token

    def close(self) -> None:
        self._connection.close()

    def open(self, method: str, path: str, body: Json | None = None) -> http.client.HTTPResponse:
        type_ = MERGE if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": type_}
        self._connection.request(method, path, body and json.dumps(body).encode(), headers)
        reply = self._connection.getresponse()
        if reply.status >= 300:
            raise Refused(f"{method} {path}: {reply.status} {reply.read().decode().strip()}")
        return reply

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        return json.loads(self.open(method, path, body).read())


class Ledger:
    """All that clients have been told. Objects go by their paths."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stamps: dict[str, str | None] = {}  # of the last acknowledged write; None for a deletion
        self.in_flight: dict[str, str | None] = {}
        self.running: dict[str, object] = {}
        self.version = 0
        self.counts: Counter[str] = Counter()
        self.violations: list[Json] = []

    def require(self, holds: object, check: str, detail: str) -> None:
        if not holds:
            self.violations.append({"check": check, "detail": detail})

    def see_pod(self, pod: Json) -> None:
        """The Deployment's pods have no stamp. They are left out, since the autoscaler may evict them."""
        path = f"{CORE}/pods/{pod['metadata']['name']}"
        if not stamp_of(pod):
            self.running.pop(path, None)
            return
        (container,) = dig(pod, "status", "containerStatuses", default=[{}])
        life = [pod["status"]["phase"], pod["spec"].get("nodeName"), pod["status"].get("podIP")]
        life += [container.get(name) for name in ("containerID", "restartCount", "state")]
        if path in self.running:
            self.require(life == self.running[path], "running", f"{path} was {self.running[path]}, is {life}")
        elif life[0] == "Running":
            self.running[path] = life
            self.counts["pods_run"] += 1

    def audit(self, client: Client) -> int:
        """Compare a restarted daemon with the ledger, and settle what was in flight. Returns its version."""
        found: dict[str, str | None] = {}
        for collection in (f"{CORE}/configmaps", DEPLOYMENTS, f"{CORE}/pods"):
            listing = client.call("GET", collection)
            version = version_of(listing)
            self.require(version >= self.version, "versions", f"{self.version} went back to {version}")
            self.version = version
            found |= {f"{collection}/{obj['metadata']['name']}": stamp_of(obj) for obj in listing["items"]}
        for path in sorted(found.keys() | self.stamps.keys()):
            told, stored = self.stamps.get(path), found.get(path)
            allowed = (told, self.in_flight.get(path, told))
            self.require(stored in allowed, "acknowledged", f"{path} was left as {told}, and is {stored}")
        self.stamps, self.in_flight = {path: stamp for path, stamp in found.items() if stamp}, {}
        self.running = {path: life for path, life in self.running.items() if path in self.stamps}
        self.counts["running_pods_checked"] += len(self.running)
        for pod in listing["items"]:
            self.see_pod(pod)
        return version


def stamp_of(obj: Json) -> str | None:
    meta = obj["metadata"]
    return None if "deletionTimestamp" in meta else meta.get("annotations", {}).get(STAMP)


class Writer:
    """It alone writes its objects, one at a time, so their order is known."""

    def __init__(self, name: str, ledger: Ledger, random: Random) -> None:
        self._name, self._ledger, self._random = name, ledger, random
        self._serial = 0

    def run(self, client: Client) -> None:
        ledger = self._ledger
        while True:
            self._serial += 1
            stamp = f"{self._name}-{self._serial}"
            with ledger.lock:
                method, path, body = self._choose(stamp)
                ledger.in_flight[path], floor = stamp if body else None, ledger.version
            if body:
                body["metadata"] = {"name": path.rpartition("/")[2], "annotations": {STAMP: stamp}}
            reply = client.call(method, path.rpartition("/")[0] if method == "POST" else path, body)
            with ledger.lock:
                ledger.stamps[path] = ledger.in_flight.pop(path)
                ledger.counts[{"POST": "creates", "DELETE": "deletes"}.get(method, "updates")] += 1
                if body:
                    version = version_of(reply)
                    ledger.require(
                        version > floor, "versions", f"{path} got {version} after {floor} was seen"
                    )
                    ledger.version = max(ledger.version, version)
                    ledger.counts["bytes_written"] += len(json.dumps(reply))
                else:
                    del ledger.stamps[path]

    def _choose(self, stamp: str) -> tuple[str, str, Json | None]:
        random, stamps = self._random, self._ledger.stamps
        if self._name == "w0" and random.random() < 0.01:
            if (path := f"{DEPLOYMENTS}/churn") not in stamps:
                return "POST", path, dict(DEPLOYMENT)
            return "PATCH", path, {"spec": {"replicas": random.choice((0, random.randint(1, REPLICAS_MAX)))}}
        pods = random.random() < 0.2
        collection = f"{CORE}/{'pods' if pods else 'configmaps'}"
        mine = [path for path in stamps if path.startswith(f"{collection}/{self._name}-")]
        data = {"data": {"padding": "x" * random.randrange(PADDING_BYTES_MAX)}}
        if not mine or (len(mine) < OBJECTS_MAX and random.random() < 0.4):
            return "POST", f"{collection}/{stamp}", {"spec": pod_spec("10m")} if pods else data
        if random.random() < 0.3:
            return "DELETE", random.choice(mine), None
        return "PATCH" if pods else "PUT", random.choice(mine), {"kind": "Pod"} if pods else data


def watch_pods(ledger: Ledger, since: int, client: Client) -> None:
    for line in client.open("GET", f"{CORE}/pods?watch=true&resourceVersion={since}"):
        if not line.endswith(b"\n"):  # cut by the kill
            return
        event = json.loads(line)
        if event["type"] == "ERROR":
            raise Refused(f"the watch of pods: {event['object']['message']}")
        with ledger.lock:
            ledger.version = max(ledger.version, version_of(event["object"]))
            ledger.see_pod(event["object"])


class Soak:
    def __init__(self, folder: Path, seed: int, limits_mib: dict[str, int]) -> None:
        self.ledger = Ledger()
        self.peaks_mib = dict.fromkeys(limits_mib, 0.0)
        self._limits_mib = limits_mib
        self._random = Random(seed)
        self._writers = [Writer(f"w{n}", self.ledger, Random(f"{seed}/{n}")) for n in range(WRITERS)]
        self._daemon = DaemonProcess(folder)
        self._daemon.argv.append(f"--config={folder / 'config.json'}")
        (folder / "config.json").write_text(json.dumps(CONFIG))
        self._killing = False
        self._start_s = 0.5  # how long the last start took

    def run(self, seconds: float) -> None:
        stormy_until = time.monotonic() + seconds * 2 / 3
        try:
            while time.monotonic() < stormy_until and not self.ledger.violations:
                self._live(self._random.uniform(*LIFE_S))
            for life_s in (seconds / 3, 0):
                if not self.ledger.violations:
                    self._live(life_s)
        except (UserError, Refused, *GONE) as error:
            self.ledger.require(False, "serving", f"{error!r} {self._daemon.crash()}")
        finally:
            self._daemon.close()

    def _live(self, life_s: float) -> None:
        daemon, ledger = self._daemon, self.ledger
        if self._random.random() < STILLBIRTH_RATE:
            daemon.spawn()
            time.sleep(self._start_s * self._random.uniform(0.6, 1))  # Before that, Python is importing.
            daemon.kill()
            ledger.counts["kills_while_starting"] += 1
        began = time.monotonic()
        daemon.start()
        self._start_s = time.monotonic() - began
        with contextlib.closing(Client(daemon)) as client:
            since = ledger.audit(client)
        jobs = [lambda client: watch_pods(ledger, since, client), *(writer.run for writer in self._writers)]
        with self._clients(jobs if life_s and not ledger.violations else []):
            ends_at = time.monotonic() + life_s
            while (left_s := ends_at - time.monotonic()) > 0 and not ledger.violations:
                time.sleep(min(left_s, 0.5))
                ledger.require(not (crash := daemon.crash()), "serving", crash)
                self._measure()

    @contextlib.contextmanager
    def _clients(self, jobs: list[Callable[[Client], None]]) -> Iterator[None]:
        """Run each job in a thread, and on leaving kill the daemon in the midst of their requests."""

        def attend(job: Callable[[Client], None]) -> None:
            try:
                with contextlib.closing(Client(self._daemon)) as client:
                    job(client)
            except Exception as error:
                self.ledger.require(self._killing and isinstance(error, GONE), "serving", repr(error))

        self._killing = False
        threads = [threading.Thread(target=attend, args=(job,)) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._killing = True
            self._daemon.kill()
            self.ledger.counts["kills"] += bool(jobs)
            for thread in threads:
                thread.join()

    def _measure(self) -> None:
        assert self._daemon.process
        if self._daemon.process.returncode is not None:
            return
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self._daemon.process.pid}/status").read_text())
        sizes = {
            "memory": int(peak[1]) / 2**10 if peak else 0,
            "journal": sum(file.stat().st_size for file in self._daemon.data_dir.iterdir()) / 2**20,
        }
        for name, size in sizes.items():
            self.peaks_mib[name] = max(self.peaks_mib[name], round(size, 1))
            limit = self._limits_mib[name]
            self.ledger.require(size <= limit, name, f"{size:.1f} MiB is over the limit of {limit} MiB")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seconds", type=click.IntRange(1, 3600), default=60, help="How long to run, roughly.")
@click.option("--seed", type=int, default=0, help="Chooses the writes and the moments of the kills.")
@click.option("--memory-mib", type=click.IntRange(1), default=512, help="The most that the daemon may hold.")
@click.option("--journal-mib", type=click.IntRange(1), default=128, help="The most that its folder may hold.")
def main(seconds: int, seed: int, memory_mib: int, journal_mib: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the daemon goes too.
    folder = Path(tempfile.mkdtemp(prefix="crash-soak-"))
    soak = Soak(folder, seed, {"memory": memory_mib, "journal": journal_mib})
    violations = soak.ledger.violations
    try:
        soak.run(seconds)
    finally:
        if violations:
            click.echo(f"The daemon's data and log are in {folder}", err=True)
        else:
            shutil.rmtree(folder)
    peaks = {f"{name}_mib": size for name, size in soak.peaks_mib.items()}
    report = {"seed": seed, **dict(sorted(soak.ledger.counts.items())), **peaks}
    click.echo(json.dumps({**report, "violations": violations[:VIOLATIONS_SHOWN_MAX]}))
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
