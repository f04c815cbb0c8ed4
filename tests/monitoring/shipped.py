"""The files that users give to Prometheus and Grafana."""

import json
import shutil
import subprocess

import yaml

from tests.support.programs import ROOT, program


def config(name):
    return yaml.safe_load((ROOT / "config" / name).read_text())


DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("dashboards/*.json"))}
PANELS = [panel for each in DASHBOARDS.values() for panel in each["panels"] if panel["type"] != "row"]
TARGETS = [target for panel in PANELS for target in panel["targets"]]
RULES = [
    rule
    for name in config("prometheus.yaml")["rule_files"]
    for group in config(name)["groups"]
    for rule in group["rules"]
]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


def installed(name):
    return shutil.which(name) or program(name)


def promtool(*args, stdin=None):
    done = subprocess.run(
        [installed("promtool"), *args], input=stdin, capture_output=True, text=True, timeout=120, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout + done.stderr
