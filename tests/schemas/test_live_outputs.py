"""What the commands print of real clusters, against the schemas."""

import subprocess
from pathlib import Path

import yaml

from tests.backends.swarm.live import Controller, create, settles
from tests.labs.docker import ROOST
from tests.labs.gateway import LabGateway
from tests.schemas.conforming import conforming

NODES = ("pi",)


def test_a_swarm(swarm):
    create(swarm, "api", ["node.hostname ==~ gone", "node.role == manager"], "--label=team=web")
    settles(swarm, "api", {"pi": 1})
    status = conforming("status", swarm.roost("status", "-o", "json").stdout)
    assert status["controller"] is None
    assert [rule["met"] for rule in status["workloads"][0]["rules"]] == [False, True]

    Controller(swarm).looks_again(1)
    assert conforming("status", swarm.roost("status", "-o", "json").stdout)["controller"]
    saved = conforming("snapshot-swarm", swarm.roost("snapshot").stdout)
    assert all([*saved["swarm"].values(), saved["withheld"]])


def test_a_gateway(swarm):
    cluster = swarm.folder / "engines.yml"
    cluster.write_text(f"nodes: [{{name: pi, url: '{swarm.url()}', taints: [a:PreferNoSchedule]}}]")
    gateway = LabGateway(swarm, engines=["--cluster", cluster])
    port = {"HostIp": "127.0.0.1", "HostPort": "5353"}
    booked = {"Memory": 2**26, "Binds": ["data:/data"], "PortBindings": {"53/udp": [port]}}
    assert gateway.create("db", Env=["constraint:node==pi"], HostConfig=booked)[0] == 201
    assert gateway.create("backup", HostConfig={"VolumesFrom": ["db"]})[0] == 201

    saved = conforming("snapshot-gateway", gateway.run(*ROOST, "snapshot").stdout)
    facts = {key for each in saved["containers"] for key in each["facts"]}
    assert {"memory", "ports", "rule_entries", "ties", "volumes"} <= facts
    assert saved["engines"][0]["taints"]


def test_a_kubernetes_cluster(kube_lab):
    for each in yaml.safe_load_all(
        (Path(__file__).parents[1] / "clients/kube/cluster.yaml").read_text()
    ):
        kube_lab.api.create(each)
    command = [*ROOST, "snapshot", "--kubeconfig", kube_lab.kubeconfig]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    kinds = {each["kind"] for each in conforming("snapshot-kubernetes", printed)["items"]}
    assert {"Node", "Deployment"} <= kinds
