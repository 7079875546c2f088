"""The scheduler, `rebalance` and `drain` on real nodes, while a client calls the Service."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.backends.kubernetes.drill import called, ready_on, reboot_command, server, serving
from tests.backends.kubernetes.live import Scheduler
from tests.backends.kubernetes.moving import budget, moves_in, thing
from tests.labs import LabUnavailable, wait_for
from tests.labs.kubelets import KubeletLab

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def lab():
    try:
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as folder,
            KubeletLab(Path(folder), "a", "b", "c") as lab,
            Scheduler(lab, lease=30),
        ):
            lab.api.patch(thing("Node", "c"), {"spec": {"unschedulable": True}})  # The client's.
            yield lab
    except LabUnavailable as lack:
        pytest.skip(f"no kubelets: {lack}")


def label(lab, node, key, value):
    lab.api.patch(thing("Node", node), {"metadata": {"labels": {key: value}}})


@contextmanager
def drawn_to_b(lab, app, replicas):
    """It runs on `a`, and then prefers `b`. No request may fail."""
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": app, "operator": "Exists"}]}}
    prefers = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    label(lab, "a", app, "yes")
    with called(lab, lab.api.create(server(app, replicas, affinity=prefers)), "c") as answers:
        assert ready_on(lab, app) == ["a"] * replicas
        label(lab, "a", app, None)
        label(lab, "b", app, "yes")
        yield
    print(len(answers), "requests")
    assert [each for each in answers if not each.startswith(app)] == []
    assert len(set(answers)) > replicas


def rebalance(lab, app):
    command = [sys.executable, "-m", "roost", "rebalance", "--apply", "--yes", "--only", app]
    return subprocess.Popen(
        [*command, "-o", "json", "--kubeconfig", lab.kubeconfig], stdout=subprocess.PIPE
    )


def test_a_lone_replica_moves_also_after_a_killed_run(lab):
    with drawn_to_b(lab, "lone", 1):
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


def test_no_request_fails_during_the_moves(lab):
    replicas = 2
    with drawn_to_b(lab, app := f"web{replicas}", replicas), rebalance(lab, app) as process:
        moves = moves_in(json.loads(process.communicate(timeout=240)[0]))
        assert (process.returncode, moves) == (0, [(f"default/{app}", "a", "b")] * replicas)
        wait_for(lambda: ready_on(lab, app) == ["b"] * replicas, "the old pods to go", timeout=60)


def test_a_rolling_reboot_fails_no_request(lab, tmp_path):
    lab.api.delete_all("PodDisruptionBudget", "policy/v1", "default")
    lab.start_scheduler()
    reboot = f'{reboot_command(lab)} && echo "$ROOST_NODE" >>{tmp_path}/rebooted'
    with serving(lab, "c") as answers:
        flags = "--rolling", "--apply", "--yes", "--exec", reboot
        command = [sys.executable, "-m", "roost", "drain", "[ab]", *flags]
        subprocess.run([*command, "--kubeconfig", lab.kubeconfig], check=True, timeout=600)
    print(answers)
    assert sorted((tmp_path / "rebooted").read_text().split()) == ["a", "b"]
    assert list(answers) == ["ok"]
    assert answers["ok"] > 100
