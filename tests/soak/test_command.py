"""`controlplane soak`, as a process."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from controlplane.soak.options import Options

SOAK = [sys.executable, "-m", "controlplane", "soak"]
GROUP = "nodeGroups: [{name: a, capacity: {cpu: 4, memory: 8Gi}, %s}]"


def soak(*flags, **environment):
    return subprocess.run(
        [*SOAK, *map(str, flags)], capture_output=True, text=True, timeout=300, env=os.environ | environment
    )


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_seed_has_one_digest_whatever_the_hash_seed_and_whatever_ran_before_it():
    many = soak("--seed", 2, "--seeds", 4, "--duration", "15m", "-o", "json", PYTHONHASHSEED="1")
    one = soak("--seed", 5, "--duration", "15m", "-o", "json", PYTHONHASHSEED="2")
    assert (many.returncode, one.returncode) == (0, 0)
    assert [(each["seed"], each["cluster_seconds"], each["violations"]) for each in lines(many)] == [
        (seed, 900, []) for seed in (2, 3, 4, 5)
    ]
    assert lines(many)[-1] | {"wall_seconds": 0} == lines(one)[0] | {"wall_seconds": 0}
    assert len({each["digest"] for each in lines(many)}) == 4


def test_a_failure_is_shrunk_and_its_command_replays_it():
    found = soak("--bug", "bound-elsewhere-than-assumed", "--seeds", 50)
    assert found.returncode == 1
    assert found.stdout.count("VIOLATES") == 1
    story, command = re.search(
        r"^(seed \d+: cache-adds-up is violated.*)\nReplay: ([^\n]*)", found.stdout, re.M | re.S
    ).groups()
    flags = shlex.split(command)[2:]
    assert "outside-write" in story
    assert len(flags[flags.index("--faults") + 1].split(",")) < len(Options(int(flags[1])).rates)
    assert float(flags[flags.index("--duration") + 1][:-1]) < 3600
    again = soak(*flags, "-o", "json")
    [violation] = lines(again)[0]["violations"]
    assert again.returncode == 1
    assert story.splitlines()[1:] == violation["story"]


def test_ctrl_c_reports_what_has_finished():
    argv = [*SOAK, "--seeds", "10000", "--duration", "5m"]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        first = process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        rest, errors = process.communicate(timeout=60)
    assert first.startswith("seed 0: ok")
    assert re.search(r"Interrupted\. [1-9]\d* of 10000 seeds finished, and none failed", rest)
    assert (process.returncode, errors) == (130, "")


def test_a_closed_pipe_is_not_taken_for_a_violation():
    argv = [*SOAK, "--seeds", "10000", "--duration", "1s"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        errors = process.stderr.read()
    assert (process.returncode, "Error" in errors) == (141, False)


def with_plugin(folder, statement):
    """The flags for a plugin that runs the statement when it scores."""
    (folder / "picky.py").write_text(
        "import os, time\n"
        "from controlplane.plugins import Plugin\n"
        "class Picky(Plugin):\n"
        "    def score(self, pod, node):\n"
        f"        {statement}\n"
        "        return 0\n"
    )
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": "picky:Picky"}]}}}
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    (path := folder / "scheduler.json").write_text(json.dumps(config | {"profiles": [profile]}))
    return ["--duration", "60s", "--nodes", "8", "--faults", "none", "--scheduler-config", str(path)]


def test_a_users_plugin_is_soaked(tmp_path):
    flags = with_plugin(tmp_path, "pod.labels['tier']")
    done = soak(*flags)
    assert done.returncode == 1
    assert re.search(r"a plugin raised: .*Picky.*tier", done.stdout)
    assert shlex.join(flags[-2:]) in done.stdout


def test_what_a_plugin_prints_stays_out_of_the_json(tmp_path):
    done = soak(*with_plugin(tmp_path, "print('scoring', flush=True)"), "-o", "json")
    assert [each["violations"] for each in lines(done)] == [[]]
    assert "scoring" in done.stderr


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("os._exit(3)", "its process exited with status 3"),
        ("os.kill(os.getpid(), 9)", "its process was ended by signal 9"),
        ("while True: time.sleep(0.01)", r"one call has blocked the cluster for 3s.*picky.py., line 5"),
    ],
)
def test_a_seed_that_dies_or_hangs_ends_the_soak(tmp_path, statement, why):
    impatient = (
        "from controlplane import cli; from controlplane.cli import soak_output as out;"
        "from controlplane.soak import workers; workers.STUCK_S, out.LOGGED_PROGRESS_S = 3, 0; cli.main()"
    )
    flags = with_plugin(tmp_path, statement)
    argv = [sys.executable, "-c", impatient, "soak", "--seeds", "5", *flags]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert re.search(f"seed 0 did not finish: {why}", done.stdout, re.S)
    assert f"Replay: controlplane soak --seed 0 {shlex.join(flags)}" in done.stdout
    assert "0%: 0 of 5 seeds" in done.stderr  # Progress, though this is no terminal.


def test_the_config_sets_a_faults_rate(tmp_path):
    (path := tmp_path / "soak.yaml").write_text("faults: {soak: {pause: 0, write-unknown: 0.3}}")
    for result in lines(soak("--config", path, "--seeds", 3, "--duration", "5m", "-o", "json")) or [None]:
        assert "pause" not in result["faults"]
        assert result["faults"]["write-unknown"] > 20


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        (["--bug", "stale-tombstones"], "", 'the nearest valid one is "stale-tombstone"'),
        (["--faults", "pause,lag"], "", '--faults: unknown fault "lag"'),
        (["--duration", "a day"], "", '--duration: "a day" is not a duration'),
        (["--duration", "0s"], "", '--duration: "0s" is not between'),
        (["--seeds", "0"], "", "--seeds"),
        ([], "faults: {soak: {paws: 0.1}}", 'soak.yaml: faults.soak: unknown fault "paws"'),
        ([], "faults: {soak: {pause: 2}}", 'soak.yaml: faults.soak["pause"]: 2'),
        ([], GROUP % "bootTime: 15m", 'soak.yaml: nodeGroups[0].bootTime: "900s"'),
        ([], GROUP % "stock: 1, whenOutOfStock: hang", 'soak.yaml: nodeGroups[0].whenOutOfStock: "hang"'),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, flags, config, message):
    (path := tmp_path / "soak.yaml").write_text(config)
    done = soak(*flags, "--config", path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
