"""The store's own metrics."""

import functools

from controlplane.metrics import RESOURCES, Metrics
from controlplane.store.database import Database


def measure(database: Database, metrics: Metrics) -> None:
    def count(label: str) -> float:
        tables = database.tables.items()
        return sum(len(table.objects) for resource, table in tables if _label(resource) == label)

    for label, gauge in metrics.store_objects.items():
        gauge.set_function(functools.partial(count, label))
    writes, others = metrics.store_writes, metrics.store_writes["other"]
    database.listeners.append(lambda kind, _: writes.get(kind.resource, others).inc())


def _label(resource: str) -> str:
    return resource if resource in RESOURCES else "other"
