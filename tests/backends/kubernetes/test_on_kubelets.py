"""The scheduler and `rebalance --apply` on real nodes, while a client calls the Service."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.backends.kubernetes.live import Scheduler, deployment
from tests.backends.kubernetes.moving import budget, condition, moves_in, thing
from tests.labs import LabUnavailable, wait_for
from tests.labs.kubelets import IMAGE, KubeletLab

pytestmark = pytest.mark.lab

CLIENT = """
import http.client, select, sys
results = []
while not select.select([sys.stdin], [], [], 0.05)[0]:
    connection = http.client.HTTPConnection(sys.argv[1], timeout=10)
    try:
        connection.request("GET", "/")
        results.append(connection.getresponse().read().decode().strip())
    except Exception as error:
        results.append(f"failed: {error!r}")
    connection.close()
    if results[0].startswith("failed"):  # The Service is not up yet.
        results.clear()
    elif len(results) == 1:
        print("up", flush=True)
print("\\n".join(results))
"""
# It is slow to start, and serves on while kube-proxy learns that it is going.
SERVER = "hostname >/tmp/index.html; sleep 2; exec httpd -f -h /tmp"


@pytest.fixture(scope="module")
def lab():
    try:
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as folder,
            KubeletLab(Path(folder), "a", "b") as lab,
            Scheduler(lab, lease=30),
        ):
            yield lab
    except LabUnavailable as lack:
        pytest.skip(f"no kubelets: {lack}")


def label(lab, node, key, value):
    lab.api.patch(thing("Node", node), {"metadata": {"labels": {key: value}}})


def ready_on(lab, app):
    pods = lab.api.items("Pod", labelSelector=f"app={app}")
    return sorted(
        p["spec"]["nodeName"] if condition(p, "Ready").get("status") == "True" else "" for p in pods
    )


@contextmanager
def called(lab, app, replicas):
    """It runs on `a`, and then prefers `b`. No request may fail."""
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": app, "operator": "Exists"}]}}
    prefers = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    made = deployment(app, replicas, "10m", affinity=prefers, terminationGracePeriodSeconds=8)
    made["spec"]["template"]["spec"]["containers"][0] |= {
        "image": IMAGE,
        "command": ["sh", "-c", SERVER],
        "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 10},
    }
    label(lab, "a", app, "yes")
    lab.api.create(made)
    service = lab.api.create(
        thing("Service", app, spec={"selector": {"app": app}, "ports": [{"port": 80}]})
    )
    wait_for(lambda: ready_on(lab, app) == ["a"] * replicas, "ready pods", timeout=180)
    with lab.start_on("a", sys.executable, "-c", CLIENT, service["spec"]["clusterIP"]) as client:
        try:
            assert client.stdout.readline() == "up\n"
            label(lab, "a", app, None)
            label(lab, "b", app, "yes")
            yield
        finally:
            client.stdin.close()
            answers = client.stdout.read().splitlines()
    lab.api.delete(made)
    print(len(answers), "requests")
    assert [each for each in answers if not each.startswith(app)] == []
    assert len(set(answers)) > replicas


def rebalance(lab, app):
    command = [sys.executable, "-m", "roost", "rebalance", "--apply", "--yes", "--only", app]
    return subprocess.Popen(
        [*command, "-o", "json", "--kubeconfig", lab.kubeconfig], stdout=subprocess.PIPE
    )


def test_a_lone_replica_moves_also_after_a_killed_run(lab):
    with called(lab, "lone", 1):
        lab.api.create(budget("lone", "lone", maxUnavailable=1))
        wait_for(
            lambda: lab.api.items("PodDisruptionBudget", "policy/v1")[0]["status"].get(
                "disruptionsAllowed"
            )
        )
        with rebalance(lab, "lone") as killed:
            wait_for(lambda: len(ready_on(lab, "lone")) == 2, "the second pod", timeout=120)
            killed.kill()
        wait_for(lambda: ready_on(lab, "lone") == ["a", "b"], "it to be ready", timeout=120)
        with rebalance(lab, "lone") as again:
            again.communicate(timeout=180)
        assert again.returncode == 0
        wait_for(lambda: ready_on(lab, "lone") == ["b"], "one pod, on b", timeout=120)


@pytest.mark.parametrize("replicas", [1, 2])
def test_no_request_fails_during_the_moves(lab, replicas):
    with called(lab, app := f"web{replicas}", replicas), rebalance(lab, app) as process:
        moves = moves_in(json.loads(process.communicate(timeout=240)[0]))
        assert (process.returncode, moves) == (0, [(f"default/{app}", "a", "b")] * replicas)
        wait_for(lambda: ready_on(lab, app) == ["b"] * replicas, "the old pods to go", timeout=60)
