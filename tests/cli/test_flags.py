import subprocess
import sys

import pytest

from controlplane.cli import flags
from controlplane.metrics import ACTORS
from controlplane.objects.errors import InputError
from controlplane.objects.gates import Gates


def test_feature_gates_override_only_the_gates_that_they_name(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(
        "featureGates: {ClearingNominatedNodeNameAfterBinding: no, NominatedNodeNameForExpectation: no}"
    )
    config = flags.config(
        path, ["NominatedNodeNameForExpectation=false,", " NominatedNodeNameForExpectation=True"]
    )
    assert config.feature_gates == Gates(clearing_nominated_node_name_after_binding=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Nominated=true",
            'unknown gate "Nominated"; the nearest valid one is "NominatedNodeNameForExpectation"',
        ),
        ("NominatedNodeNameForExpectation", 'expected true or false, not ""'),
        ("NominatedNodeNameForExpectation=off", 'expected true or false, not "off"'),
    ],
)
def test_a_bad_gate_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        flags.config(None, [text])


@pytest.mark.parametrize(
    ("text", "names"), [(None, [*ACTORS]), ("", []), ("binder, kubelet", ["binder", "kubelet"])]
)
def test_actors_are_all_none_or_those_named(text, names):
    assert flags.actors(text) == names


def test_help_imports_nothing_heavy():
    argv = [sys.executable, "-X", "importtime", "-m", "controlplane", "serve", "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--metrics-port" in done.stdout
    assert imported & {"click", "trio", "numpy", "cryptography", "structlog"} == {"click"}
