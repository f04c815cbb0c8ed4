"""The soak's report in Chromium."""

import re
import subprocess
import sys

import attrs
import pytest
from playwright.sync_api import expect

from controlplane.soak import Result, Violation
from controlplane.soak.invariants.convergence import LIVENESS
from controlplane.soak.options import Options
from controlplane.soak.report.document import SEEDS_SHOWN_MAX, Report
from controlplane.soak.run import run
from tests.support.browser import MARKUP, assert_no_markup

pytestmark = pytest.mark.programs

ONE_STEP = {"step": 1, "faults": {}} | {
    name: [0] for name in ("times", "stormy", "pending", "nodes", "mean", "slowest")
}
PASSED = Result(0, 60, 0, 0, 10, {"pause": 2}, [], "0" * 64, 60, ONE_STEP)


def open_report(tab, tmp_path, results, seeds):
    report = Report(tmp_path / "report.html", Options(), seeds)
    assert not list(tmp_path.iterdir())
    for result in results:
        report.add(result, f"--config {MARKUP}")
    report.write()
    tab.goto((tmp_path / "report.html").as_uri())


def test_a_planted_bug_is_told_as_on_the_terminal(tab, tmp_path):
    path = tmp_path / "report.html"
    argv = [sys.executable, "-m", "controlplane", "soak", "--bug=stale-tombstone", "--seeds=20"]
    done = subprocess.run([*argv, f"--report={path}"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 1, done.stderr
    invariant, detail = re.search(r"(\S+) is violated at \S+ (.*)", done.stdout).groups()
    story = re.findall(r"^ +[\d.]+s  \S+ +(.*)", done.stdout, re.MULTILINE)

    tab.goto(path.as_uri())
    expect(tab.locator("h1")).to_contain_text("broke an invariant")
    expect(tab.locator("#violation .detail")).to_have_text(detail)
    expect(tab.locator("#violation td:last-child")).to_have_text(story)
    expect(tab.locator(".command")).to_have_text(re.search("Replay: (.*)", done.stdout)[1])
    expect(tab.locator("#invariants tr").first).to_contain_text(invariant)
    expect(tab.locator("#timeline svg")).to_have_count(4)
    for button in tab.locator("#runs button").all():
        button.click()
        expect(button).to_have_attribute("aria-pressed", "true")
        faults = re.search(r"([\d,]+) faults?", tab.locator("#run-head span").inner_text())[1]
        drawn = tab.locator(".lane title").all_text_contents()
        assert sum(int(each.rpartition(" ")[2]) for each in drawn) == int(faults.replace(",", ""))
    assert tab.fetched == [path.as_uri()]


def test_a_late_failure_among_many_seeds_comes_first_and_stays_text(tab, tmp_path):
    violation = Violation("no-crash", MARKUP, 1, (f"     1.000s  client       {MARKUP}",))
    results = [attrs.evolve(PASSED, seed=seed) for seed in range(999)]
    open_report(tab, tmp_path, [*results, attrs.evolve(PASSED, seed=2**63 - 1, violations=[violation])], 1000)
    expect(tab.locator("h1")).to_have_text("1 of 1,000 seeds broke an invariant")
    expect(tab.locator("#totals dd")).to_have_text(["16h", "10,000", "2,000"])
    expect(tab.locator("#runs button")).to_have_count(SEEDS_SHOWN_MAX + 1)
    expect(tab.locator("#runs")).to_contain_text("and 949 more")
    expect(tab.locator("#run-head h2")).to_have_text(f"Seed {2**63 - 1}")
    for place in (".detail", "#violation td:last-child", ".command"):
        expect(tab.locator(place)).to_contain_text(MARKUP)
    assert_no_markup(tab)

    tab.locator("#runs button").last.click()
    expect(tab.locator("#violation")).to_be_hidden()
    tab.click("#invariants button")
    expect(tab.locator("#violation")).to_be_visible()
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_time_axis_runs_to_the_end_of_the_last_step(tab, tmp_path):
    open_report(tab, tmp_path, [PASSED], 1)
    assert tab.locator("#timeline svg").first.locator("text").all_text_contents()[-2:] == ["0 s", "1 s"]


def test_a_soak_that_finished_no_seed_claims_nothing(tab, tmp_path):
    open_report(tab, tmp_path, [], 5)
    expect(tab.locator("#health")).to_have_text("No seed finishedInterrupted after 0 of 5 seeds")
    assert set(tab.locator("#invariants .pill").all_text_contents()) == {"not checked"}


def test_liveness_is_not_checked_in_a_run_that_ended_before_any_calm(tab, tmp_path):
    early = run(Options(bug="nomination-outlives-bind", charted=True))
    assert (early.calm_seconds, early.violations[0].invariant) == (0, "bound-has-no-nomination")

    def verdicts(*names):
        return [
            tab.locator(f"#invariants tr:has(code:text-is('{name}')) .pill").inner_text() for name in names
        ]

    open_report(tab, tmp_path, [early], 1)
    assert verdicts(*LIVENESS, "bind-once") == [*["not checked"] * 4, "not broken"]
    expect(tab.locator("#run-foot")).to_contain_text("Not checked in this run: settles, fits-gets-bound")

    (tmp_path / "report.html").unlink()
    open_report(tab, tmp_path, [early, PASSED, PASSED], 3)
    assert verdicts("settles", "bind-once") == ["not broken in 2, not checked in 1", "not broken"]
    tab.locator("#runs button").last.press("Enter")
    expect(tab.locator("#run-foot")).not_to_contain_text("Not checked")
    expect(tab.locator("#runs button").last).to_be_focused()
