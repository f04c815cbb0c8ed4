"""Assemble the journal, the store, the actors and the servers. Signals and logging are the caller's."""

import contextlib
import secrets
import time
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from random import Random

import attrs
import structlog
import trio

from controlplane.access.aggregation import Aggregation
from controlplane.access.reconciling import reconcile_roles
from controlplane.admission.chain import admit_with
from controlplane.admission.environment import Environment
from controlplane.admission.webhooks.connections import Connections
from controlplane.apiserver.credentials import Credentials, load_or_create, write_kubeconfig
from controlplane.apiserver.http.ports import listen, listener
from controlplane.apiserver.server import serve_api, serve_metrics
from controlplane.cluster import Cluster
from controlplane.config.settings import Config
from controlplane.controllers.catalog import CONTROLLERS
from controlplane.controllers.identity.catalog import identity_controllers
from controlplane.controllers.network import api_service
from controlplane.live.page import Page, page_token
from controlplane.manifests.apply import apply_manifests
from controlplane.manifests.reading import Manifest
from controlplane.metrics import ACTORS, Metrics
from controlplane.objects import kinds
from controlplane.objects.meta import key_of
from controlplane.rival import Rival
from controlplane.scheduler.config import default_profiles
from controlplane.scheduler.profile import Profile
from controlplane.store import definitions
from controlplane.store.database import Database
from controlplane.store.expiry import expire
from controlplane.store.group_commit import Commits
from controlplane.store.journal import SqliteJournal
from controlplane.store.measures import measure
from controlplane.store.memory import MemoryStore
from controlplane.store.pipeline import Pipeline


@attrs.frozen
class Addresses:
    kubeconfig: Path
    port: int
    metrics_port: int
    page_token: str = attrs.field(default="", repr=False)


@attrs.frozen
class Daemon:
    data_dir: Path
    config: Config
    manifests: Sequence[Manifest] = ()
    actors: Collection[str] = ACTORS
    profiles: Sequence[Profile] = ()
    port: int = 0  # 0 takes any free port
    metrics_port: int = 0

    async def run(self, task_status: trio.TaskStatus[Addresses] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until cancelled, then flush. Reports that it has started once every actor is ready.

        Raises UserError, perhaps inside an exception group, if it cannot start or the journal fails.
        """
        with (
            contextlib.closing(SqliteJournal(self.data_dir)) as journal,
            listen(self.port, "--port") as api,
            listen(self.metrics_port, "--metrics-port") as scrapes,
            contextlib.closing(Connections()) as connections,
        ):
            metrics, database = Metrics(), self._load(journal)
            commits = Commits(database, journal, metrics)
            store = MemoryStore(pipeline := Pipeline(database, commits))
            admit_with(pipeline, environment := Environment(database, self.config, metrics, connections))
            measure(database, metrics)
            definitions.resume(database, pipeline.own)
            for kind, obj in kinds.initial_objects():
                if not database.find(kind.resource, key_of(obj)):
                    pipeline.own.create(kind, obj)
            reconcile_roles(database, pipeline.own)
            Aggregation(database)
            pipeline.follow_up()
            apply_manifests(pipeline.writer(), self.manifests)
            api_service.restore(pipeline.own)
            folder = self.data_dir.absolute()
            addresses = Addresses(folder / "kubeconfig", api.getsockname()[1], scrapes.getsockname()[1])

            # Up to here, a refusal has left the folder as it was.
            journal.open(commits.version)
            credentials = load_or_create(folder)
            write_kubeconfig(addresses.kubeconfig, credentials, addresses.port)
            await commits.flush()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(_keep_committing, commits, name="journal")
                nursery.start_soon(api_service.keep, pipeline.own, name="the API's Service")
                for kind in database.kinds.values():
                    if kind.ttl_s is not None:
                        nursery.start_soon(expire, store, kind, kind.ttl_s, name=f"expire {kind.resource}")
                cluster = self._cluster(nursery, store, metrics, credentials)
                health = cluster.supervisor
                access = credentials, environment.authorizer
                nursery.start_soon(
                    serve_api, listener(api), store, *access, health, metrics, self.config.faults
                )
                profiles = self.profiles or default_profiles()
                page = Page(
                    store, profiles, self.actors, metrics, health, credentials.token, self.config.faults
                )
                nursery.start_soon(page.run, name="page")
                nursery.start_soon(serve_metrics, listener(scrapes), metrics, health, page)
                await nursery.start(cluster.run)
                task_status.started(attrs.evolve(addresses, page_token=page_token(credentials.token)))

    def _cluster(
        self, nursery: trio.Nursery, store: MemoryStore, metrics: Metrics, credentials: Credentials
    ) -> Cluster:
        identity = identity_controllers(
            credentials.ca_pem, credentials.signing_key, credentials.client_authority
        )
        every = self.config.faults.bind_elsewhere_every
        rival, seed = Rival(store, every) if every else None, secrets.randbits(128)
        cluster = Cluster(
            store,
            self.config,
            metrics,
            seed=seed,
            actors=self.actors,
            profiles=self.profiles,
            controllers={**CONTROLLERS, **identity},
            observer=rival,
        )
        if rival:
            nursery.start_soon(rival.run, cluster.context("rival").recorder, name="rival")
        return cluster

    def _load(self, journal: SqliteJournal) -> Database:
        random = Random(secrets.randbits(128))
        database = Database(time.time, random, self.config.feature_gates, journal.read_version() or 1)
        unknown: Counter[str] = Counter()
        waiting = []  # A custom object may be read before its definition.
        for resource, obj in journal.read_objects():
            if resource in database.kinds:
                database.load(resource, obj)
            else:
                waiting.append((resource, obj))
        for resource, obj in waiting:
            if resource in database.kinds:
                database.load(resource, obj)
            else:
                unknown[resource] += 1
        for resource, count in unknown.items():
            structlog.get_logger().warning("unknown_resource_kept_on_disk", resource=resource, objects=count)
        return database


async def _keep_committing(commits: Commits) -> None:
    try:
        await commits.run()
    except trio.Cancelled:  # Not after a failed commit: a later group would leave a hole.
        with trio.CancelScope(shield=True):
            await commits.flush()
        raise
