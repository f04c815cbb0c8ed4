import re
import tomllib

from tests.support.programs import ROOT


def test_the_manual_shows_the_layers_that_are_enforced():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    rows = re.findall(r"^\| (\d+) \| (.+?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    shown = {name: int(level) for level, names in rows for name in re.findall(r"`(\w+)[./]", names)}
    layers = enumerate(contract["layers"], 1)
    assert shown == {name: level for level, names in layers for name in names.split(" | ")}
