import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 failed")])
def test_a_missing_kubectl_skips_with_a_reason_but_fails_in_ci(tmp_path, ci, outcome):
    argv = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-k", "kubectl"]
    argv.append("tests/objects/test_documents.py")
    environment = os.environ | {"CI": ci, "K8S_BIN": str(tmp_path)}
    output = subprocess.run(argv, cwd=ROOT, env=environment, capture_output=True, text=True).stdout
    assert outcome in output and "kubectl 1.34 is not installed" in output
