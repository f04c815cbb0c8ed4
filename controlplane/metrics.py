"""Every metric of one cluster. Each series exists from the start, and no label names an object."""

from typing import Any, TypeVar

import trio
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

ACTORS = ("scheduler", "binder", "kubelet", "autoscaler", "controllers")
BUCKETS_S = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

M = TypeVar("M", Counter, Gauge)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.binding_latency_seconds = self._histogram(
            "binding_latency_seconds",
            "From the scheduler's decision to the store's answer, for successful bindings.",
        )
        self.cache_fixes = self._labelled(
            Counter, "cache_fixes", "Cached records that the store contradicted.", reason=("bound_elsewhere",)
        )
        self.nominations_cleared = self._labelled(
            Counter,
            "nominations_cleared",
            "Nominations that ended, as the scheduler's watch saw them.",
            reason=("bound", "deleted", "moved", "withdrawn"),
        )
        self.pending_pods = self._labelled(
            Gauge,
            "pending_pods",
            "Pods in each of the scheduler's queues.",
            queue=("active", "backoff", "unschedulable", "gated"),
        )
        self.schedule_attempts = self._labelled(
            Counter,
            "schedule_attempts",
            "Attempts to place a pod.",
            result=("scheduled", "unschedulable", "error"),
        )
        self.bindings = self._labelled(
            Counter,
            "bindings",
            "The store's answers to bindings.",
            result=("bound", "refused", "taken", "unknown"),
        )
        self.autoscaler_scans = self._plain(Counter, "autoscaler_scans", "Scans that the autoscaler ran.")
        self.nodes_requested = self._plain(Counter, "nodes_requested", "Nodes that the autoscaler asked for.")
        self.scale_up_failures = self._labelled(
            Counter, "scale_up_failures", "Requests for a node that failed.", reason=("refused", "timeout")
        )
        self.node_removals = self._labelled(
            Counter,
            "node_removals",
            "How the autoscaler's removals of nodes ended.",
            result=("empty", "drained", "in_use", "failed"),
        )
        self.channel_fill_ratio = self._labelled(
            Gauge,
            "channel_fill_ratio",
            "The share of a channel's buffer that is in use.",
            channel=("bind_requests", "bind_refusals", "node_questions", "events"),
        )
        self.actor_restarts = self._labelled(
            Counter, "actor_restarts", "Restarts after a crash.", actor=ACTORS
        )
        self.journal_commit_seconds = self._histogram(
            "journal_commit_seconds", "How long one group of writes took to reach the disk."
        )
        self.journal_rows = self._plain(
            Counter, "journal_rows", "Rows written to or deleted from the journal."
        )
        self.events_dropped = self._plain(Counter, "events_dropped", "Events that were not stored.")

    def watch_channel(self, name: str, channel: trio.MemorySendChannel[Any]) -> None:
        size = channel.statistics().max_buffer_size
        self.channel_fill_ratio[name].set_function(lambda: channel.statistics().current_buffer_used / size)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"controlplane_{name}", meaning, buckets=BUCKETS_S, registry=self.registry)

    def _plain(self, type_: type[M], name: str, meaning: str, *labels: str) -> M:
        return type_(f"controlplane_{name}", meaning, labels, registry=self.registry)

    def _labelled(self, type_: type[M], name: str, meaning: str, **label: tuple[str, ...]) -> dict[str, M]:
        """A metric with one label: its series, by that label's value."""
        (values,) = label.values()
        family = self._plain(type_, name, meaning, *label)
        return {value: family.labels(value) for value in values}
