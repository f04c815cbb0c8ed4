"""Reading a KubeSchedulerConfiguration."""

import json
import subprocess

import attrs
import pytest
from structlog.testing import capture_logs

from controlplane.objects.errors import InputError
from controlplane.scheduler.config import default_profiles, load_profiles
from tests.support.programs import program

DEFAULT = default_profiles()[0]
GANG = "controlplane.examples.gang:Gang"


def plugins(point, enabled=(), disabled=()):
    def named(each):
        return {"name": each} if isinstance(each, str) else {"name": each[0], "weight": each[1]}

    return {
        "plugins": {point: {"enabled": list(map(named, enabled)), "disabled": list(map(named, disabled))}}
    }


def args(name, **values):
    return {"pluginConfig": [{"name": name, "args": values}]}


def test_the_default_weights_are_upstreams():
    assert DEFAULT.score == {
        "TaintToleration": 3,
        "NodeAffinity": 2,
        "NodeResourcesFit": 1,
        "PodTopologySpread": 2,
        "InterPodAffinity": 2,
        "NodeResourcesBalancedAllocation": 1,
        "ImageLocality": 1,
    }


def test_a_file_with_no_profiles_has_the_default_one(configure):
    (profile,) = configure(podInitialBackoffSeconds=2, podMaxBackoffSeconds=60)
    assert (profile.name, profile.filter, profile.score) == (
        "default-scheduler",
        DEFAULT.filter,
        DEFAULT.score,
    )
    assert (profile.backoff_first_s, profile.backoff_max_s) == (2, 60)


@pytest.mark.parametrize(
    ("profile", "scores"),
    [
        (plugins("score", [("ImageLocality", 7)], ["*"]), {"ImageLocality": 7}),
        (plugins("score", ["TaintToleration"]), {**DEFAULT.score, "TaintToleration": 1}),
        (plugins("multiPoint", [("NodeAffinity", 9)]), {**DEFAULT.score, "NodeAffinity": 9}),
        (
            plugins("multiPoint", ["PrioritySort", "DefaultBinder", "ImageLocality"], ["*"]),
            {"ImageLocality": 1},
        ),
        (plugins("filter", [], ["NodeAffinity"]), DEFAULT.score),
    ],
)
def test_plugin_sets_merge_as_upstreams(configure, profile, scores):
    assert configure(profile)[0].score == scores


def test_a_filter_named_again_runs_first_and_a_disabled_one_not_at_all(configure):
    (profile,) = configure(plugins("filter", ["NodePorts"], ["NodeUnschedulable"]))
    assert profile.filter[:3] == ("NodePorts", "TaintToleration", "NodeAffinity")


def test_settings_with_no_meaning_are_logged_once(configure):
    with capture_logs() as logs:
        configure(
            plugins("score", [], ["ImageLocalty"]), parallelism=16, leaderElection={"leaderElect": False}
        )
    (line,) = logs
    assert line["settings"] == [
        "leaderElection",
        "parallelism",
        "profiles[0].plugins.score.disabled: ImageLocalty",
    ]


SPREAD = {"maxSkew": 0, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
CURVE = {"type": "RequestedToCapacityRatio"}


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        (plugins("multiPoint", ["Coscheduling"]), 'enabled[0].name: there is no plugin "Coscheduling"'),
        (plugins("score", ["ImageLocalty"]), 'the nearest valid one is "ImageLocality"'),
        (plugins("scores", ["ImageLocality"]), 'unknown key "scores"; the nearest valid one is "score"'),
        (plugins("filter", ["ImageLocality"]), '"ImageLocality" is not a filter plugin'),
        (plugins("bind", [GANG]), "is not a bind plugin"),
        (plugins("score", ["ImageLocality", "ImageLocality"]), 'enabled[1]: "ImageLocality" is there twice'),
        (plugins("score", [("ImageLocality", -1)]), "enabled[0].weight"),
        (plugins("score", ["no_such_module:Mine"]), 'cannot load "no_such_module:Mine": ModuleNotFoundError'),
        (plugins("score", ["json:loads"]), "is not a subclass of controlplane.plugins.Plugin"),
        (plugins("multiPoint", [], ["*"]), '"PrioritySort" cannot be disabled'),
        (args("NodeResourceFit"), 'pluginConfig[0].name: there is no plugin "NodeResourceFit"'),
        (
            args("NodeResourcesFit", scoringStrategy={"type": "Most"}),
            'args.scoringStrategy.type: "Most" is not one of',
        ),
        (args("NodeResourcesFit", scoringStrategy=CURVE), "which needs it"),
        (
            args("NodeResourcesFit", scoringStrategy={**CURVE, "requestedToCapacityRatio": {"shape": []}}),
            "one point",
        ),
        (args("InterPodAffinity", hardPodAffinityWeight=101), "args.hardPodAffinityWeight"),
        (
            args("PodTopologySpread", defaultConstraints=[{**SPREAD, "maxSkew": 1}]),
            'need the defaultingType "List"',
        ),
        (args("PodTopologySpread", defaultingType="List", defaultConstraints=[SPREAD]), "[0].maxSkew"),
        (args("NodeAffinity", addedAffinity={"required": {}}), "args.addedAffinity: unknown field"),
        (args(GANG, second=1), "unexpected keyword argument 'second'"),
    ],
)
def test_a_bad_profile_is_named_with_its_file_and_field(configure, profile, expected):
    with pytest.raises(InputError, match=r"scheduler\.yaml: profiles\[0\]\.") as caught:
        configure(profile)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"extenders": [{"urlPrefix": "http://127.0.0.1:1/gpu"}]}, 'the extender "http://127.0.0.1:1/gpu"'),
        ({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"}, "v1beta3"),
        ({"podInitialBackoffSeconds": 20}, "podMaxBackoffSeconds: 10 is less than"),
        ({"profiles": [{}, {}]}, 'profiles[1]: "default-scheduler" is there twice'),
    ],
)
def test_a_bad_file_is_refused(configure, settings, expected):
    with pytest.raises(InputError) as caught:
        configure(**settings)
    assert expected in str(caught.value)


@pytest.mark.programs
def test_the_defaults_that_kube_scheduler_writes_out_are_ours(tmp_path):
    unused = {  # It wants a kubeconfig, but exits before it connects.
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:0"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "current-context": "a",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(unused))
    flags = ["--kubeconfig=kubeconfig", "--secure-port=0", "--write-config-to=written.yaml"]
    subprocess.run([program("kube-scheduler"), *flags], cwd=tmp_path, check=True, timeout=60)
    with capture_logs() as logs:
        (profile,) = load_profiles(tmp_path / "written.yaml")
    assert attrs.evolve(profile, builders=DEFAULT.builders) == DEFAULT
    assert not any(".plugins." in setting for setting in logs[0]["settings"])
