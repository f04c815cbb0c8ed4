"""The two ports: the Kubernetes API over HTTPS, and metrics over plain HTTP. Both report health."""

import hmac
from collections.abc import Iterator
from typing import NoReturn, Protocol

import attrs
import trio
from prometheus_client import Metric, generate_latest

from controlplane.apiserver.connections import serve_http
from controlplane.apiserver.credentials import Credentials
from controlplane.apiserver.messages import Reply, Request
from controlplane.apiserver.refusals import Unauthorized, no_such_method, no_such_path
from controlplane.apiserver.routes import route, split_target
from controlplane.metrics import Metrics
from controlplane.store.memory import MemoryStore

API_CONNECTIONS_MAX = 10_000
METRICS_CONNECTIONS_MAX = 32
TEXT = "text/plain; charset=utf-8"
EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
PROBES = ("healthz", "livez", "readyz")
# As in a default cluster, these need no token.
PUBLIC_PATHS = frozenset(f"/{name}".encode() for name in (*PROBES, "version"))


class Health(Protocol):
    def unready(self) -> list[str]:
        """Actors that are down, or have not listed yet."""

    def unhealthy(self) -> list[str]:
        """Actors that keep crashing."""


async def serve_api(
    listener: trio.SocketListener,
    store: MemoryStore,
    credentials: Credentials,
    health: Health,
    metrics: Metrics,
) -> NoReturn:
    service = ApiService(store, credentials.token.encode(), MetricsService(metrics, health))
    await serve_http(listener, service, credentials.tls, API_CONNECTIONS_MAX)


async def serve_metrics(listener: trio.SocketListener, metrics: Metrics, health: Health) -> NoReturn:
    await serve_http(listener, MetricsService(metrics, health), None, METRICS_CONNECTIONS_MAX)


@attrs.frozen
class MetricsService:
    _metrics: Metrics
    _health: Health

    def screen(self, request: Request) -> None:
        if request.method not in ("GET", "HEAD"):
            raise no_such_method()

    async def respond(self, request: Request) -> Reply:
        match split_target(request.target)[0]:
            case ["metrics"]:
                return Reply(200, generate_latest(self), EXPOSITION)
            case [probe] if probe in PROBES:
                return self._probe(probe)
        raise no_such_path()

    def collect(self) -> Iterator[Metric]:
        """The library's own switch for `_created` series is global, so they are dropped here."""
        for family in self._metrics.registry.collect():
            family.samples = [sample for sample in family.samples if sample.name != f"{family.name}_created"]
            yield family

    def _probe(self, probe: str) -> Reply:
        faults = dict.fromkeys(self._health.unready() if probe == "readyz" else (), "not running")
        faults |= dict.fromkeys(self._health.unhealthy(), "keeps crashing")
        if not faults:
            return Reply(200, b"ok", TEXT)
        lines = "".join(f"[-]{actor} failed: {why}\n" for actor, why in faults.items())
        return Reply(500, f"{lines}{probe} check failed\n".encode(), TEXT)


@attrs.frozen
class ApiService:
    _store: MemoryStore
    _token: bytes = attrs.field(repr=False)
    _monitoring: MetricsService

    def screen(self, request: Request) -> None:
        scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
        if hmac.compare_digest(token.strip(), self._token) and scheme.lower() == b"bearer":
            return
        if scheme or request.method != "GET" or request.target.partition(b"?")[0] not in PUBLIC_PATHS:
            raise Unauthorized("Unauthorized")

    async def respond(self, request: Request) -> Reply:
        path, query = split_target(request.target)
        if len(path) == 1 and path[0] in (*PROBES, "metrics"):
            self._monitoring.screen(request)
            return await self._monitoring.respond(request)
        return await route(self._store, request, path, query)
