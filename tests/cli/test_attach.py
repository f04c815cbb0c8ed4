"""What `attach` refuses before it looks for a cluster."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("key", "value"), [("api", "[{fault: latency, rate: 1, delay: 1s}]"), ("bindElsewhereEvery", "5")]
)
def test_a_fault_that_only_serve_has_is_refused(tmp_path, key, value):
    (config := tmp_path / "config.yaml").write_text(f"faults: {{{key}: {value}}}")
    (empty := tmp_path / "kubeconfig").touch()
    argv = [sys.executable, "-m", "controlplane", "attach", f"--config={config}", f"--kubeconfig={empty}"]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.endswith(f"{config}: faults.{key}: only serve has this fault")
