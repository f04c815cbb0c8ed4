"""The real Helm 4, with its defaults, on the chart that `helm create` makes."""

import subprocess

import pytest

from tests.support.daemon import NODES, PODS, wait_for
from tests.support.programs import program

pytestmark = pytest.mark.programs

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"


@pytest.fixture
def cluster(growing):
    return growing()


@pytest.fixture
def helm(cluster, tmp_path):
    def run(line, fails=False):
        environment = {"HOME": str(tmp_path), "KUBECONFIG": str(cluster.kubeconfig)}
        argv = [program("helm"), *line.split()]
        done = subprocess.run(
            argv, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        assert (bool(done.returncode), bool(done.stderr)) == (fails, fails), done.stderr
        return done.stdout + done.stderr

    assert run("version --short").startswith("v4.")
    run("create web")
    return run


def running(cluster):
    """The image of each pod that is ready and not on its way out."""
    return [
        pod["spec"]["containers"][0]["image"]
        for pod in cluster.items(PODS)
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    ]


def test_a_release_is_installed_upgraded_and_uninstalled(cluster, helm):
    assert "STATUS: deployed" in helm("install web ./web --wait --set image.tag=1,podAnnotations.note=a")
    assert running(cluster) == ["nginx:1"]
    assert len(cluster.items(NODES)) == 1
    (deployment,) = cluster.items(DEPLOYMENTS)
    assert ("helm", "Apply") in [
        (e["manager"], e["operation"]) for e in deployment["metadata"]["managedFields"]
    ]

    assert "REVISION: 2" in helm("upgrade web ./web --wait --set image.tag=2,replicaCount=2")
    assert running(cluster) == ["nginx:2", "nginx:2"]
    assert "annotations" not in cluster.items(DEPLOYMENTS)[0]["spec"]["template"]["metadata"]

    assert cluster.kubectl("scale", "deployment/web", "--replicas=3").returncode == 0
    assert 'conflict with "kubectl" with subresource "scale"' in helm("upgrade web ./web", fails=True)
    helm("rollback web 1 --wait --force-conflicts")
    wait_for(lambda: running(cluster) == ["nginx:1"], "the first revision's pod")

    assert helm("uninstall web") == 'release "web" uninstalled\n'
    wait_for(lambda: not cluster.items(PODS), "the pods to go")
    assert cluster.kubectl("get", "deployment,replicaset,secret", "-oname").stdout == ""


def test_a_release_that_was_installed_with_plain_writes_upgrades_to_applies(cluster, helm):
    helm("install web ./web --server-side=false --set image.tag=1,podAnnotations.note=a")  # as Helm 3 does
    helm("upgrade web ./web --server-side=true --wait --set image.tag=2")
    assert running(cluster) == ["nginx:2"]
    assert "annotations" not in cluster.items(DEPLOYMENTS)[0]["spec"]["template"]["metadata"]
