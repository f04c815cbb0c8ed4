"""The dashboard, the scrape config and the manual agree with the registry."""

import json
import re

import promql_parser
import pytest
import yaml

from controlplane.cli.serve import serve
from controlplane.metrics import Metrics
from tests.support.programs import ROOT

FAMILIES = list(Metrics().registry.collect())
LABELS = {sample.name: set(sample.labels) for family in FAMILIES for sample in family.samples}
PANELS = json.loads((ROOT / "dashboards/controlplane.json").read_text())["panels"]


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_a_panel_explains_itself_and_queries_only_what_exists(panel):
    assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"] and panel["targets"]
    assert panel["datasource"]["uid"] == "${datasource}"
    for target in panel["targets"]:
        parts = []
        promql_parser.walk(
            promql_parser.parse(target["expr"].replace("$__rate_interval", "1m")), parts.append
        )
        selectors = [getattr(part, "vector_selector", part) for part in parts]
        names = {part.name for part in selectors if isinstance(part, promql_parser.VectorSelector)}
        assert names and names <= LABELS.keys()
        used = set(re.findall(r"(?:by \(|\{\{)(\w+)", target["expr"] + target["legendFormat"]))
        assert used <= set().union(*(LABELS[name] for name in names))


def test_the_first_row_is_the_three_headline_metrics():
    top = [panel["targets"][0]["expr"] for panel in PANELS if panel["gridPos"]["y"] == 0]
    assert [re.search(r"controlplane_(\w+)", query)[1] for query in top] == [
        "binding_latency_seconds_bucket",
        "cache_fixes_total",
        "nominations_cleared_total",
    ]


def test_the_manual_lists_exactly_the_metrics_with_their_types_and_label_values():
    rows = re.findall(
        r"^\| `(controlplane_\w+)` \| (\w+) \|(.*?)\|", (ROOT / "docs/metrics.md").read_text(), re.M
    )
    listed = {name: (type_, set(re.findall(r"`(.+?)`", labels))) for name, type_, labels in rows}
    assert listed == {
        family.name + ("_total" if family.type == "counter" else ""): (
            family.type,
            {
                word
                for sample in family.samples
                for pair in sample.labels.items()
                if pair[0] != "le"
                for word in pair
            },
        )
        for family in FAMILIES
    }


def test_the_scrape_config_points_at_the_default_metrics_port():
    (job,) = yaml.safe_load((ROOT / "config/prometheus.yaml").read_text())["scrape_configs"]
    (default,) = (option.default for option in serve.params if option.name == "metrics_port")
    assert job["static_configs"] == [{"targets": [f"127.0.0.1:{default}"]}]
