"""The plugin as a user's project sees it: each test runs pytest in a folder and a process of its own."""

import os
import re
from pathlib import Path

import pytest

from tests.support.programs import ROOT, program

PLUGIN = ("-p", "controlplane.testing.plugin")
TRIO = ("-p", "trio")
POD = """
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec: {containers: [{name: c, image: nginx}]}
"""
BREAK_THE_KUBELET = """
from controlplane.kubelet.simulated import SimulatedRuntime

def broken(*_):
    raise RuntimeError("planted in the runtime")

SimulatedRuntime.start = broken
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *plugins):
        pytester.makepyfile(test_user=source)
        return pytester.runpytest_subprocess(*PLUGIN, *plugins, "--strict-markers", "-Werror", timeout=240)

    return run


def test_an_unrelated_run_imports_nothing_of_ours_but_the_hooks(run):
    source = """
        import sys, pytest

        @pytest.fixture
        def virtual_cluster():
            return "my own"

        def test_it(virtual_cluster, request):
            assert virtual_cluster == "my own" and not list(request.node.iter_markers())
            ours = {name for name in sys.modules if name.startswith("controlplane")}
            assert ours == {"controlplane", "controlplane.testing", "controlplane.testing.plugin"}
            heavy = "trio numpy attrs yaml msgspec structlog cryptography prometheus_client click ssl".split()
            assert not sys.modules.keys() & heavy
    """
    run(source).assert_outcomes(passed=1)


@pytest.mark.programs
def test_without_pytest_trio_kubectl_gets_a_fresh_cluster_and_the_other_fixture_explains(run, pytester):
    pytester.makefile(".yaml", pod=POD)
    source = f"""
        import os, subprocess, urllib.request, pytest

        def kubectl(*args):
            return subprocess.check_output([{program("kubectl")!r}, *args], text=True).split()

        @pytest.mark.controlplane(manifests="pod.yaml")
        def test_first(served_cluster):
            assert os.environ["KUBECONFIG"] == str(served_cluster.kubeconfig)
            kubectl("wait", "--for=condition=Ready", "pod/web", "--timeout=60s")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
            with direct.open(served_cluster.metrics_url) as page:
                assert b"controlplane_bindings_total" in page.read()

        @pytest.mark.controlplane(config={{"nodeGroups": []}}, actors=[])
        def test_second(served_cluster):
            assert kubectl("get", "pods,nodes", "-oname") == []

        def test_the_variable_is_put_back():
            assert "controlplane0" not in os.environ.get("KUBECONFIG", "")
            assert "controlplane1" not in os.environ.get("KUBECONFIG", "")

        async def test_virtual(virtual_cluster):
            raise AssertionError
    """
    result = run(source)
    result.assert_outcomes(passed=3, errors=1)
    result.stdout.fnmatch_lines(["virtual_cluster needs pytest-trio*"])


def test_a_crash_of_the_daemon_or_its_actor_fails_the_test(run, pytester):
    pytester.mkdir("planted").joinpath("sitecustomize.py").write_text(BREAK_THE_KUBELET)
    source = f"""
        import os, time, pytest

        @pytest.fixture
        def planted(monkeypatch):
            monkeypatch.setenv("PYTHONPATH", os.path.abspath("planted"), prepend=os.pathsep)

        @pytest.mark.controlplane(manifests={POD!r})
        def test_actor(planted, served_cluster):
            log, deadline = served_cluster.kubeconfig.parents[1] / "stderr", time.monotonic() + 60
            while "Traceback" not in log.read_text() and time.monotonic() < deadline:
                time.sleep(0.05)

        def test_process(served_cluster, request):
            from controlplane.testing.plugin import _DAEMON
            request.node.stash[_DAEMON].kill()
    """
    result = run(source)
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        [
            "controlplane crashed: object_set_aside kubelet",
            "*RuntimeError: planted*",
            "*exited with status -9",
        ]
    )


def test_the_clock_is_virtual_however_the_fixture_is_reached(run):
    source = """
        import pytest, trio

        @pytest.fixture
        async def indirect(virtual_cluster):
            await trio.sleep(1000)

        async def test_direct(virtual_cluster):
            await trio.sleep(86400)

        async def test_through_a_fixture(indirect):
            assert trio.current_time() == 1000

        @pytest.mark.trio
        @pytest.mark.usefixtures("virtual_cluster")
        async def test_marked():
            await trio.sleep(86400)

        async def test_with_autojump(virtual_cluster, autojump_clock):
            await trio.sleep(86400)
            assert autojump_clock.current_time() == 86400

        class TestInAClass:
            async def test_with_a_still_clock(self, virtual_cluster, mock_clock):
                await trio.sleep(86400)
    """
    run(source, *TRIO).assert_outcomes(passed=5)
    run(source, *TRIO, "-o", "trio_mode=true").assert_outcomes(passed=5)


def test_one_seed_gives_one_history_and_a_crash_fails_a_virtual_test(run, pytester):
    source = f"""
        import pytest, trio
        from controlplane.kubelet.simulated import SimulatedRuntime

        pytestmark = pytest.mark.controlplane(manifests={POD!r}, seed=1)
        seen = []

        @pytest.mark.parametrize("_", [0, 1, pytest.param(2, marks=pytest.mark.controlplane(seed=2))])
        async def test_record(virtual_cluster, _):
            await trio.sleep(60)
            seen.append([virtual_cluster.get("Pod", "web"), virtual_cluster.list("Event")])

        def test_compare():
            assert seen[0] == seen[1] != seen[2]

        @pytest.mark.controlplane(manifests=[])
        async def test_crash(virtual_cluster, monkeypatch):
            monkeypatch.setattr(SimulatedRuntime, "start", lambda *_: 1 / 0)
            virtual_cluster.apply({POD!r})
            await trio.sleep(60)
    """
    result = run(source, *TRIO)
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["*ZeroDivisionError*", "FAILED*test_crash*"])


MISTAKES = {
    "confg={}": '*unknown argument "confg"; the nearest valid one is "config"',
    '"a.yaml"': '*name each argument, as in config="a.yaml"',
    'config="missing.yaml"': "*missing.yaml*",
    "config=3": "config: expected a path, a dict or lines of YAML, not 3",
    'config={"nodeGroup": []}': 'config: unknown key "nodeGroup"; the nearest valid one is "nodeGroups"',
    'config={"faults": {"api": [{"fault": "error"}]}}': "config: faults.api: needs served_cluster*",
    'manifests=[{"kind": "Pod"}]': "manifests[[]0]: document 1*: apiVersion: is required",
    'manifests=[{"kind": {1}}]': "manifests[[]0]: *set is not JSON serializable",
    'manifests="# nothing\\n"': "manifests[[]0]: no objects in it",
    'actors="kubelet"': '*actors: expected a list of names, not "kubelet"',
    'actors=["kublet"]': '*unknown actor "kublet"; the nearest valid one is "kubelet"',
    'seed="1"': '*seed: expected a whole number, not "1"',
    "scheduler_config={}": "*scheduler_config: expected a path, not {}",
}


def test_a_mistake_in_the_set_up_is_one_line(run):
    source = "import pytest\n" + "".join(
        f"@pytest.mark.controlplane({arguments})\nasync def test_{index}(virtual_cluster): pass\n"
        for index, arguments in enumerate(MISTAKES)
    )
    source += "def test_not_async(virtual_cluster): pass\n"
    source += "@pytest.mark.controlplane(config={'fault': {}})\ndef test_served(served_cluster): pass\n"
    result = run(source, *TRIO)
    result.assert_outcomes(errors=len(MISTAKES) + 2)
    result.stdout.fnmatch_lines(
        [*MISTAKES.values(), "*`async def` test*", 'controlplane did not start: *unknown key "fault"*']
    )
    assert "Traceback" not in result.stdout.str() and "plugin.py" not in result.stdout.str()


@pytest.mark.programs
def test_the_examples_in_the_manual_pass(run, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("kubectl")).parent), prepend=os.pathsep)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)
    source = "\n".join(examples)
    run(source, *TRIO).assert_outcomes(passed=source.count("def test_"))
