"""Figures as lines of a Markdown table, or of JSON."""

import json
from collections.abc import Mapping

import attrs

from benchmarks.figures import Figure

_COLUMNS = {"Row": 13, "Measure": 48, "Ours": 16, "Against": 13, "Ratio": 5, "Target": 14, "Met": 3}


class Table:
    def head(self, machine: Mapping[str, str], scale: float) -> str:
        facts = "; ".join(f"{name} {value}" for name, value in machine.items())
        caveat = "" if scale == 1 else f"At scale {scale:g}. The targets are meant for scale 1.\n\n"
        rule = _cells(*("-" * width for width in _COLUMNS.values()))
        return f"Measured with: {facts}.\n\n{caveat}{_cells(*_COLUMNS)}\n{rule}"

    def line(self, row: str, figure: Figure) -> str:
        target = ""
        if goal := figure.target:
            bound = f"{goal.bound:,.2f}".rstrip("0").rstrip(".")
            target = f"ratio {goal.test} {bound}" if goal.of_ratio else f"{goal.test} {bound} {figure.unit}"
        return _cells(
            row,
            figure.measure,
            _amount(figure.ours, figure.unit),
            _amount(figure.against, figure.unit),
            "" if figure.ratio is None else f"{figure.ratio:.2f}",
            target,
            {True: "yes", False: "NO", None: ""}[figure.met],
        )


class JsonLines:
    def head(self, machine: Mapping[str, str], scale: float) -> str:
        return json.dumps({"machine": machine, "scale": scale})

    def line(self, row: str, figure: Figure) -> str:
        return json.dumps({"row": row, **attrs.asdict(figure), "ratio": figure.ratio, "met": figure.met})


def _cells(*texts: str) -> str:
    return f"| {' | '.join(map(str.ljust, texts, _COLUMNS.values()))} |"


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
