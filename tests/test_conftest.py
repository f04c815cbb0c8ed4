import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 failed")])
def test_a_missing_program_skips_with_a_reason_but_fails_in_ci(tmp_path, ci, outcome):
    test = tmp_path / "test_absent.py"
    test.write_text("from tests.support.programs import program\ndef test(): program('absent')\n")
    argv = [sys.executable, "-m", "pytest", "-ra", "-p", "no:cacheprovider", "-p", "tests.conftest", test]
    output = subprocess.run(
        argv, cwd=ROOT, env=os.environ | {"CI": ci}, capture_output=True, text=True
    ).stdout
    assert outcome in output and "absent is not installed" in output
