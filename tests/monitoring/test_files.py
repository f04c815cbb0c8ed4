"""The dashboards, rules, provisioning and manuals agree with each other and with the registry."""

import re
import runpy

import pytest
import yaml

from controlplane.cli.serve import serve
from controlplane.metrics import Metrics
from tests.monitoring.shipped import ALERTS, DASHBOARDS, PANELS, RULES, TARGETS, config, promtool
from tests.support.programs import ROOT

FAMILIES = list(Metrics().registry.collect())
CASES = "tests/monitoring/rule_cases.yaml"


def test_the_dashboards_are_what_their_generator_writes():
    generated = runpy.run_path(str(ROOT / "tools/generate_dashboards.py"))["DASHBOARDS"]
    assert {each["uid"]: each for each in generated} == DASHBOARDS, "run tools/generate_dashboards.py"


def test_each_panel_explains_itself_and_obeys_the_variables():
    for panel in PANELS:
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"] and panel["targets"]
        assert panel["datasource"]["uid"] == "${datasource}"
    for target in TARGETS:
        selectors = re.findall(r"\b(?:controlplane_\w+|process_\w+|up\b)(\{.*?\})?", target["expr"])
        assert selectors and all('job=~"$job", instance=~"$instance"' in each for each in selectors)


def test_the_first_row_is_the_three_headline_metrics():
    top = [panel["targets"][0] for panel in DASHBOARDS["controlplane"]["panels"] if not panel["gridPos"]["y"]]
    assert [re.search(r"controlplane_(\w+)", target["expr"])[1] for target in top] == [
        "binding_latency_seconds_bucket",
        "cache_fixes_total",
        "nominations_cleared_total",
    ]


def test_every_metric_is_on_a_dashboard():
    queries = " ".join(target["expr"] for target in TARGETS)
    shown = set(re.findall(r"(controlplane_\w+?)(?:_total|_bucket|_sum)?\{", queries))
    assert shown == {family.name for family in FAMILIES}


def test_the_manual_lists_exactly_the_metrics_with_their_types_and_label_values():
    rows = re.findall(
        r"^\| `(controlplane_\w+)` \| (\w+) \|(.*?)\|.+\| \S.* \|$",
        (ROOT / "docs/metrics.md").read_text(),
        re.M,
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


def test_the_manual_lists_exactly_the_rules():
    listed = re.findall(
        r"^\| \[?`(Controlplane\w+|\w+:\w+:\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M
    )
    assert sorted(listed) == sorted(rule.get("alert") or rule["record"] for rule in RULES)


def test_the_scrape_config_points_at_the_default_metrics_port():
    (job,) = config("prometheus.yaml")["scrape_configs"]
    (default,) = (option.default for option in serve.params if option.name == "metrics_port")
    assert job["static_configs"] == [{"targets": [f"127.0.0.1:{default}"]}]


def test_grafana_is_told_the_scrape_interval():
    (source,) = config("grafana/datasources/controlplane.yaml")["datasources"]
    assert source["jsonData"]["timeInterval"] == config("prometheus.yaml")["global"]["scrape_interval"]


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_a_runbook_and_a_case_that_fires_and_one_that_does_not(name):
    path, anchor = ALERTS[name]["annotations"]["runbook_url"].split("#")
    assert anchor == name.lower() and f"\n## {name}\n" in (ROOT / path).read_text()
    tests = yaml.safe_load((ROOT / CASES).read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ()) if case["alertname"] == name]
    assert {bool(case["exp_alerts"]) for case in cases} == {True, False}


@pytest.mark.programs
def test_promtool_accepts_the_config_and_passes_the_cases():
    promtool("check", "config", "config/prometheus.yaml")
    promtool("test", "rules", CASES)
