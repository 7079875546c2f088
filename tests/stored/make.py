"""Has a release of roost write the samples. See README.md."""

import json
import platform
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import yaml

from tests.backends.swarm.live import Tripwire
from tests.labs import DockerLab, KubeLab, wait_for
from tests.labs.docker import IMAGE, ROOST
from tests.labs.gateway import IDLE, LabGateway
from tests.stored.swarms import NODES, SAMPLES, let_in, record

DEPLOY = ("deploy", "--resolve-image=never", "-c")


def swarm_at_rest():
    with DockerLab(NODES) as lab:
        for edition in "12":
            lab.roost(*DEPLOY, "shop.yml", "shop", env={"EDITION": edition}, cwd=SAMPLES)
        lab.roost("pause", "shop_paused")
        lab.docker("node", "update", "--label-add=fast=yes", "nuc")
        controller = lab.spawn_roost("controller", "--settle=0")
        wait_for(lambda: '"attempts"' in str(lab.api("/configs")), "a failed move")
        controller.terminate()
        controller.wait()
        _save("swarm-at-rest.json", record(lab))
        (SAMPLES / "swarm-snapshot.json").write_text(lab.roost("snapshot").stdout)


def swarm_in_mid_move():
    with DockerLab(NODES) as lab:
        deploy = lab.spawn_roost(*DEPLOY, "moving.yml", "moving", cwd=SAMPLES)
        wait_for(lambda: let_in(lab) or deploy.poll() is not None, "the deploy")
        assert deploy.returncode == 0, deploy.output()
        # A move to the fullest node has to hold the third.
        [(fullest, _)] = lab.running("moving_web").most_common(1)
        lab.docker("node", "update", "--label-add=fast=yes", fullest)
        with closing(Tripwire(lab, 2, lambda: controller.end())) as wire:
            controller = lab.spawn_roost("controller", "--settle=0", "-H", wire.url)
            wait_for(lambda: controller.poll() is not None, "the hold and the steering")
        _save("swarm-in-mid-move.json", record(lab))


def gateway():
    with DockerLab(("e1", "e2", "e3"), swarm=False) as lab:
        gateway = LabGateway(lab, "--reschedule-after=3600")

        def run(name, where, *flags):
            placed = ("--name", name, "-e", f"constraint:node=={where}")
            gateway.docker("run", "-d", *placed, *flags, IMAGE, *IDLE)

        run("db", "e2", "-m=64m", "-p=8080:80", "-l=tier=data")
        run("mobile", "~e2", "-e=reschedule:on-node-failure", "-e=EDITION=1")
        run("removed", "e3")
        on_e2 = ("-e", "constraint:node==e2", "-v", "kept:/data")
        gateway.docker("run", "--rm", *on_e2, IMAGE, "true")
        wait_for(lambda: len(gateway.docker("ps", "-aq").split()) == 3, "`--rm` to take effect")
        snapshot = gateway.run(*ROOST, "snapshot").stdout
        (SAMPLES / "gateway-snapshot.json").write_text(
            snapshot.replace(platform.release(), "6.1.0")
        )

        lab.stop("e3")
        wait_for(lambda: not gateway.run("docker", "rm", "-f", "removed", check=False).returncode)
        with closing(sqlite3.connect(gateway.ledger)) as ledger, ThreadPoolExecutor() as pool:
            remembered = "SELECT 1 FROM roost_volumes WHERE names LIKE '%kept%'"
            wait_for(lambda: ledger.execute(remembered).fetchall(), "the volume")
            with lab.frozen("e2"):
                pool.submit(gateway.create, "unanswered", Env=["constraint:node==e2"])
                reserved = "SELECT 1 FROM roost_reservations WHERE name = 'unanswered'"
                wait_for(lambda: ledger.execute(reserved).fetchall(), "the reservation")
                gateway.process.end()
            (SAMPLES / "ledger.sql").write_text("\n".join(ledger.iterdump()) + "\n")


def kubernetes():
    with tempfile.TemporaryDirectory() as folder, KubeLab(Path(folder)) as lab:
        lab.start_controllers()
        lab.start_scheduler()
        for each in yaml.safe_load_all((SAMPLES / "kubernetes.yml").read_text()):
            lab.api.create(each)
        wait_for(lambda: sum("nodeName" in pod["spec"] for pod in lab.api.items("Pod")) == 3)
        snapshot = subprocess.check_output([*ROOST, "snapshot", "--kubeconfig", lab.kubeconfig])
        (SAMPLES / "kubernetes-snapshot.json").write_bytes(snapshot)


def _save(name, state):
    """One line for each node, service and so on."""

    def lines(value):
        if isinstance(value, dict):
            items = (
                f"{json.dumps(key)}: {json.dumps(each)}" for key, each in sorted(value.items())
            )
            return "{\n" + ",\n".join(items) + "\n}"
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        return json.dumps(value)

    parts = (f'"{key}": {lines(value)}' for key, value in state.items())
    (SAMPLES / name).write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    for maker in (swarm_at_rest, swarm_in_mid_move, gateway, kubernetes):
        if maker.__name__ in sys.argv[1:] or not sys.argv[1:]:
            maker()
