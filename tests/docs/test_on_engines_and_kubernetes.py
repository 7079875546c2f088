"""The commands shown for the gateway and for Kubernetes, on real engines and control plane."""

import json
import os
from pathlib import Path

import pytest

from tests.docs.shell import Shell, add_images
from tests.docs.stand_ins import sessions_in
from tests.labs import DockerLab, LabUnavailable, wait_for

NODES = Path(__file__).with_name("files") / "nodes.json"


@pytest.fixture(scope="module")
def hosts():
    try:
        with DockerLab(("a", "b", "c"), swarm=False) as lab:
            add_images(lab)
            yield lab
    except LabUnavailable as lack:
        pytest.skip(f"no Docker lab: {lack}")


@pytest.mark.parametrize("steps", sessions_in("engines"))
def test_shown_gateway_commands_work(steps, hosts, compose_binary, tmp_path):
    hosts.reset()
    plugin = tmp_path / ".docker/cli-plugins/docker-compose"
    plugin.parent.mkdir(parents=True)
    plugin.symlink_to(compose_binary)
    Shell(tmp_path, hosts).follow(steps)


@pytest.fixture(scope="module")
def cluster(kube_lab):
    kube_lab.start_controllers()
    kube_lab.start_scheduler()
    kube_lab.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
    return kube_lab


@pytest.mark.parametrize("steps", sessions_in("kube"))
def test_shown_kubernetes_commands_work(steps, cluster, tmp_path):
    def is_empty():
        owners = ("Deployment", "apps/v1"), ("ReplicaSet", "apps/v1"), ("Job", "batch/v1")
        for kind, version in (*owners, ("Pod", "v1")):
            cluster.api.delete_all(kind, version, "shop")
        return not cluster.api.items("Pod")

    wait_for(is_empty)
    cluster.api.delete_all("Node")
    cluster.api.create_all(json.loads(NODES.read_text())["items"])
    path = f"{cluster.programs}:{os.environ['PATH']}"
    Shell(tmp_path, environ={"KUBECONFIG": str(cluster.kubeconfig), "PATH": path}).follow(steps)
