"""Write dashboards/*.json from the tables here. Run it after changing a panel."""

import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Queries = dict[str, str]  # PromQL by legend

FOLDER = Path(__file__).parents[1] / "dashboards"
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
CHOSEN = '{job=~"$job", instance=~"$instance"}'
GRID_WIDTH = 24


def series(name: str) -> str:
    return f"controlplane_{name}{CHOSEN}"


def rate(name: str) -> str:
    return f"rate({series(name)}[$__rate_interval])"


def summed(query: str, label: str) -> Queries:
    return {"{{" + label + "}}": f"sum by ({label}) ({query})"}


def once_a_job(name: str, label: str) -> str:
    """A standby sees the same cluster as its leader, so adding their gauges would count it twice."""
    return f"max by (job, {label}) ({series(name)})"


def quantile(share: float, buckets: str, by: str = "le") -> str:
    return f"histogram_quantile({share}, sum by ({by}) ({buckets}))"


def quantiles(name: str, prefix: str = "") -> Queries:
    buckets = rate(f"{name}_bucket")
    return {f"{prefix}median": quantile(0.5, buckets), f"{prefix}99th percentile": quantile(0.99, buckets)}


def panel(type_: str, title: str, description: str, queries: Queries, defaults: Json, options: Json) -> Json:
    instant = type_ == "stat"  # The last value of a range would outlive a daemon that has gone.
    return {
        "type": type_,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
        "targets": [
            {"refId": ref, "expr": query, "legendFormat": legend, "instant": instant, "range": not instant}
            for ref, (legend, query) in zip("ABCDEF", queries.items(), strict=False)
        ],
    }


def chart(title: str, unit: str, queries: Queries, description: str) -> Json:
    # Points are shown, because a quantile of rare events is a few values between gaps.
    custom = {"fillOpacity": 10, "showPoints": "always" if unit == "s" else "never", "pointSize": 3}
    defaults = {"unit": unit, "min": 0, "color": {"mode": "palette-classic"}, "custom": custom}
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    return panel("timeseries", title, description, queries, defaults, options)


def tile(title: str, unit: str, query: str, description: str, **from_value: float) -> Json:
    """One number. It is green, or the colour whose value it has reached."""
    steps = [{"color": color, "value": value} for color, value in {"green": None, **from_value}.items()]
    defaults = {
        "unit": unit,
        "color": {"mode": "thresholds"},
        "thresholds": {"mode": "absolute", "steps": steps},
    }
    options = {"colorMode": "value", "graphMode": "none", "reduceOptions": {"calcs": ["lastNotNull"]}}
    return panel("stat", title, description, {title: query}, defaults, options)


SCHEDULING = [
    [
        chart(
            "Binding latency",
            "s",
            quantiles("binding_latency_seconds")
            | {"99th percentile since start": quantile(0.99, series("binding_latency_seconds_bucket"))},
            "From the scheduler's decision to the store's answer, for bindings that succeed. "
            "It includes waits for a permit or a volume. A gap means that nothing was bound.",
        ),
        chart(
            "Cache fixes since start",
            "short",
            summed(series("cache_fixes_total"), "reason"),
            "Cached records that the store contradicted. bound_elsewhere: someone bound a pod to "
            "another node than the scheduler had assumed. A flat line is healthy.",
        ),
        chart(
            "Nominations cleared since start",
            "short",
            summed(series("nominations_cleared_total"), "reason"),
            "Nominations that ended, by how. Most should end as bound.",
        ),
    ],
    [
        tile("Daemons down", "short", f"sum(1 - up{CHOSEN})", "Targets whose last scrape failed.", red=1),
        tile(
            "Longest wait",
            "s",
            f"max({series('longest_pending_seconds')})",
            "The longest that any pod which is still unbound has waited. Gated pods are left out.",
            orange=60,
            red=900,
        ),
        tile(
            "Unschedulable pods",
            "short",
            'sum(max by (job) (controlplane_pending_pods{queue="unschedulable", ' + CHOSEN[1:] + "))",
            "Pods that fit no node. The daemon's live page says why.",
            orange=1,
        ),
        tile(
            "Cache fixes, 5 min",
            "short",
            f"round(sum(increase({series('cache_fixes_total')}[5m])))",
            "Recent pods that someone else bound to another node than the scheduler had assumed.",
            orange=1,
            red=11,
        ),
        tile(
            "Actor crashes, 10 min",
            "short",
            f"round(sum(increase({series('actor_restarts_total')}[10m])))",
            "Each is a bug. The log has its traceback, under actor_crashed.",
            orange=1,
            red=4,
        ),
        tile(
            "Event loop busy",
            "percentunit",
            f"max({rate('event_loop_lag_seconds_sum')})",
            "The busiest daemon's share of time at work. It has one thread, so near 100% everything queues.",
            orange=0.7,
            red=0.9,
        ),
    ],
    "Scheduler and binder",
    [
        chart(
            "Pending pods",
            "short",
            summed(once_a_job("pending_pods", "queue"), "queue"),
            "Pods in each of the scheduler's queues.",
        ),
        chart(
            "Creation to binding",
            "s",
            quantiles("pod_scheduling_seconds"),
            "A pod's whole wait, from its creation or the lifting of its last gate, new nodes included.",
        ),
        chart(
            "Attempts",
            "ops",
            summed(rate("schedule_attempts_total"), "result"),
            "Attempts to place a pod, by result.",
        ),
    ],
    [
        chart(
            "Time for one attempt",
            "s",
            quantiles("schedule_attempt_seconds"),
            "Filtering, scoring and the search for victims, without the binding.",
        ),
        chart(
            "Bindings",
            "ops",
            summed(rate("bindings_total"), "result"),
            "The store's answers. taken: the pod was bound already, or gone. unknown: no answer came.",
        ),
        chart(
            "Preemption",
            "ops",
            {
                "preemptions": f"sum({rate('preemptions_total')})",
                "victims": f"sum({rate('preemption_victims_total')})",
            },
            "Preemptions whose victims were all evicted, and the pods that were evicted.",
        ),
    ],
    "Autoscaler",
    [
        chart(
            "Scale-ups since start",
            "short",
            {
                "requested": f"sum({series('nodes_requested_total')})",
                "failed: {{reason}}": f"sum by (reason) ({series('scale_up_failures_total')})",
            },
            "Nodes that the provider promised, and requests that it refused or that brought no node in time.",
        ),
        chart(
            "Scale-downs since start",
            "short",
            summed(series("node_removals_total"), "result")
            | {"unneeded now": f"sum({series('unneeded_nodes')})"},
            "Removals by how they ended. After in_use and failed the node stays.",
        ),
        chart(
            "Time for one scan",
            "s",
            quantiles("autoscaler_scan_seconds"),
            "An idle cluster is not scanned, which leaves a gap.",
        ),
    ],
]

INTERNALS = [
    "API and store, under serve only",
    [
        chart("API answers", "reqps", summed(rate("api_requests_total"), "code"), "By class of status."),
        chart(
            "API latency",
            "s",
            quantiles("api_read_seconds", "read, ") | quantiles("api_write_seconds", "write, "),
            "From a request to the start of its answer. A write waits for the disk.",
        ),
        chart(
            "Open streams",
            "short",
            {"streams": f"sum({series('api_streams')})"},
            "Open watches, and long lists being sent.",
        ),
        chart(
            "Injected faults",
            "ops",
            summed(rate("api_faults_total"), "fault"),
            "What the config's faults.api did to clients. Zero unless you asked for faults.",
        ),
    ],
    [
        chart(
            "Refusals",
            "ops",
            summed(rate("api_refusals_total"), "step"),
            "Of clients and actors alike, by the step that refused.",
        ),
        chart(
            "Webhook latency",
            "s",
            {"{{webhook}}": quantile(0.99, rate("webhook_seconds_bucket"), "le, webhook")},
            "The 99th percentile of each webhook's calls. A conversion webhook has its definition's name.",
        ),
    ],
    [
        chart("Objects", "short", summed(series("store_objects"), "resource"), "What the store holds."),
        chart(
            "Writes",
            "wps",
            summed(rate("store_writes_total"), "resource")
            | {"journal rows": f"sum({rate('journal_rows_total')})"},
            "By clients and actors alike. Writes to one object within one commit make one journal row.",
        ),
        chart(
            "Journal commits",
            "s",
            quantiles("journal_commit_seconds")
            | {"commit under way": f"max({series('journal_open_commit_seconds')})"},
            "How long a group of writes takes to reach the disk. A line that only climbs is a hung disk.",
        ),
    ],
    "Actors",
    [
        chart(
            "Actors running",
            "short",
            summed(series("actor_up"), "actor") | {"attach leaders": f"sum({series('leading')})"},
            "Daemons in which each actor runs and has its lists. Under attach, a job should have one leader.",
        ),
        chart(
            "Crashes since start",
            "short",
            summed(series("actor_restarts_total"), "actor")
            | {"objects set aside": f"sum({series('objects_set_aside')})"},
            "The log has each traceback, under actor_crashed or object_set_aside.",
        ),
        chart(
            "Work waiting",
            "short",
            summed(series("work_queue_depth"), "actor"),
            "The scheduler's status writes, the binder's bindings, the kubelet's pods, controllers' objects.",
        ),
        chart(
            "Channels",
            "percentunit",
            {"{{channel}}": f"max by (channel) ({series('channel_fill_ratio')})"},
            "The share of each buffer in use. When one is full its sender waits, but events are dropped.",
        ),
    ],
    [
        chart(
            "Kubelet",
            "ops",
            {
                "pods {{result}}": f"sum by (result) ({rate('kubelet_admissions_total')})",
                "containers started": f"sum({rate('container_starts_total')})",
            },
            "A pod is rejected if it was bound to a node that cannot take it.",
        ),
        chart(
            "Controllers and autoscaler",
            "ops",
            {
                "syncs {{result}}": f"sum by (result) ({rate('controller_syncs_total')})",
                "autoscaler scans": f"sum({rate('autoscaler_scans_total')})",
            },
            "A sync is one pass over one object. It is retried if a write fails, most often on a conflict.",
        ),
        chart(
            "Events dropped",
            "ops",
            {"dropped": f"sum({rate('events_dropped_total')})"},
            "Kubernetes events that were not stored. No decision depends on them.",
        ),
    ],
    "Process",
    [
        chart(
            "Event loop lag",
            "s",
            quantiles("event_loop_lag_seconds"),
            "The length of a turn of the event loop, for which everything else waits.",
        ),
        chart(
            "CPU",
            "percentunit",
            {
                "{{instance}} process": f"rate(process_cpu_seconds_total{CHOSEN}[$__rate_interval])",
                "{{instance}} loop busy": rate("event_loop_lag_seconds_sum"),
            },
            "As a share of one core. A loop that is busier than its process is blocked, or short of CPU.",
        ),
        chart(
            "Memory",
            "bytes",
            {"{{instance}}": f"process_resident_memory_bytes{CHOSEN}"},
            "Resident memory. It is reported on Linux only.",
        ),
    ],
]


def laid_out(rows: list[Any]) -> list[Json]:
    """A string is a heading. The panels of a list share the width."""
    panels: list[Json] = []
    y = 0
    for row in rows:
        if isinstance(row, str):
            row = [{"type": "row", "title": row, "collapsed": False, "panels": []}]
        width, height = GRID_WIDTH // len(row), {"row": 1, "stat": 3, "timeseries": 8}[row[0]["type"]]
        for column, each in enumerate(row):
            place = {"x": column * width, "y": y, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, **each, "gridPos": place})
        y += height
    return panels


def variable(label: str, among: str) -> Json:
    # With no allValue, "All" stands for the values listed, and so for no other program's `up`.
    return {
        "name": label,
        "label": label.title(),
        "type": "query",
        "datasource": SOURCE,
        "query": f"label_values({among}, {label})",
        "refresh": 2,  # when the time range changes
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "current": {"text": "All", "value": "$__all"},
    }


def dashboard(uid: str, title: str, description: str, rows: list[Any]) -> Json:
    variables = [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        # A daemon that is down has no series but `up`. The alerts know its job by the same pattern.
        variable("job", 'up{job=~"controlplane.*"}'),
        variable("instance", 'up{job=~"$job"}'),
    ]
    others = {"type": "dashboards", "tags": ["controlplane"], "includeVars": True, "keepTime": True}
    return {
        "uid": uid,
        "title": title,
        "description": description,
        "tags": ["controlplane", "kubernetes"],
        "schemaVersion": 39,
        "refresh": "5s",
        "time": {"from": "now-15m", "to": "now"},
        "graphTooltip": 1,  # one crosshair for all panels
        "links": [others],
        "templating": {"list": variables},
        "panels": laid_out(rows),
    }


DASHBOARDS = [
    dashboard("controlplane", "controlplane / Scheduling", "Whether pods are getting nodes.", SCHEDULING),
    dashboard(
        "controlplane-internals", "controlplane / Internals", "The API, store, actors and process.", INTERNALS
    ),
]

if __name__ == "__main__":
    for each in DASHBOARDS:
        (FOLDER / f"{each['uid']}.json").write_text(json.dumps(each, indent=2) + "\n")
