import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT


def run_a_test_of_an_absent_program(folder, decorator, ci):
    test = folder / "test_absent.py"
    imports = "import pytest\nfrom tests.support.programs import program"
    test.write_text(f"{imports}\n{decorator}\ndef test(): program('absent')\n")
    argv = [sys.executable, "-m", "pytest", "-ra", "-p", "no:cacheprovider", "-p", "tests.conftest", test]
    return subprocess.run(argv, cwd=ROOT, env=os.environ | {"CI": ci}, capture_output=True, text=True).stdout


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 failed")])
def test_a_missing_program_skips_with_a_reason_but_fails_in_ci(tmp_path, ci, outcome):
    output = run_a_test_of_an_absent_program(tmp_path, "@pytest.mark.programs", ci)
    assert outcome in output and "absent is not installed" in output


def test_a_test_that_runs_a_program_must_be_marked(tmp_path):
    output = run_a_test_of_an_absent_program(tmp_path, "", "")
    assert "1 failed" in output and "runs absent, so mark it" in output
