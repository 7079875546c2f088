"""Whole plans hold up: kube-scheduler admits each replica to its node when its turn comes."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from roost.cli.main import main
from tests.labs import KubeLab
from tests.labs.kube_api import Object
from tests.oracle.dice import NAMESPACES, Dice
from tests.oracle.random_cluster import Cluster, install, random_cluster
from tests.oracle.random_pods import random_deployments, replica_of
from tests.oracle.scenes import REPLAYS, SEED, run_roost
from tests.oracle.scheduler import consult, name_of

pytestmark = pytest.mark.lab

DEPLOYMENTS_PER_PLAN = 10
OUTAGES = ("/not-ready", "/unreachable")


@dataclass(frozen=True)
class Replay:
    folder: Path
    outcomes: dict[str, Object]
    bound: Counter[tuple[str, str]]
    """Replicas by workload and node."""
    refusal: str | None
    """The first turn that kube-scheduler refused, after which the rest would mean nothing."""
    room_left: dict[str, set[str]]
    """Where one more replica of each workload is admitted at the end."""


def _replay(lab: KubeLab, number: int, folder: Path) -> Replay:
    dice = Dice(f"replays {SEED} {number}")
    cluster = random_cluster(dice)
    for node in cluster.nodes:
        # A plan takes a dead node's pods to be lost, and nothing here would evict them.
        taints = node["spec"].get("taints") or []
        node["spec"]["taints"] = [t for t in taints if not t["key"].endswith(OUTAGES)]
    dump = install(lab.api, cluster)
    deployments = {name_of(each): each for each in random_deployments(dice, DEPLOYMENTS_PER_PLAN)}
    command = ["plan", "--order", "--strategy", ("spread", "pack")[number % 2]]
    plan = run_roost(command, dump, list(deployments.values()), folder)
    return _followed(lab, plan, deployments, folder)


def _followed(lab, plan, deployments, folder):
    outcomes = {each["name"]: each for each in plan["workloads"] if each["name"] in deployments}
    bound: Counter[tuple[str, str]] = Counter()
    with consult(lab) as oracle:
        for turn, step in enumerate(plan["order"]):
            name, node = step["workload"], step["node"]
            admitted = oracle.bind(replica_of(deployments[name], turn), node)
            if node not in admitted:
                refusal = f"{folder}: turn {turn} puts {name} on {node}, not {sorted(admitted)}"
                return Replay(folder, outcomes, bound, refusal, {})
            bound[name, node] += 1
        extras = {name: replica_of(each, "extra") for name, each in deployments.items()}
        admitted_by_pod = oracle.ask(list(extras.values()))
    room_left = {name: admitted_by_pod[name_of(pod)] for name, pod in extras.items()}
    return Replay(folder, outcomes, bound, None, room_left)


@pytest.fixture(scope="module")
def replays(kube_lab: KubeLab, tmp_path_factory: pytest.TempPathFactory) -> list[Replay]:
    return [_replay(kube_lab, each, tmp_path_factory.mktemp("replay")) for each in range(REPLAYS)]


def test_each_replica_is_admitted_at_its_turn(replays: list[Replay]):
    assert [replay.refusal for replay in replays if replay.refusal] == []


def test_the_order_ends_in_the_planned_state(replays: list[Replay]):
    for replay in replays:
        planned = {
            (name, node): count
            for name, outcome in replay.outcomes.items()
            for node, count in outcome["nodes"].items()
        }
        assert replay.bound == planned, replay.folder


def test_a_replica_proven_not_to_fit_is_admitted_nowhere(replays: list[Replay]):
    room_after_all = [
        (replay.folder, name, nodes)
        for replay in replays
        for name, nodes in replay.room_left.items()
        if nodes and replay.outcomes[name]["unplaced"] and replay.outcomes[name]["proven"]
    ]
    assert room_after_all == []


def test_the_plans_place_many_replicas_but_not_all(replays: list[Replay]):
    placed = sum(replay.bound.total() for replay in replays)
    unplaced = sum(each["unplaced"] for replay in replays for each in replay.outcomes.values())
    print(f"{len(replays)} plans: {placed} replicas replayed, {unplaced} left out")
    assert placed >= 0.2 * (placed + unplaced)
    assert unplaced > 0


TYPES = """name,price,cpus,memory,pods,ephemeral-storage,label:kubernetes.io/os
small,1,2,4Gi,6,50Gi,linux
roomy,2.6,4,16Gi,20,50Gi,linux
fast,3.3,8,8Gi,20,50Gi,linux
"""


def _shop(dice):
    for index in range(9):
        labels = {"name": f"app-{index}"}
        requests = {"cpu": f"{dice.randint(1, 15)}00m", "memory": f"{dice.randint(1, 30)}00Mi"}
        own = {"labelSelector": {"matchLabels": labels}}
        apart = [own | {"topologyKey": "kubernetes.io/hostname"}]
        spread = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1}
        rules = (
            {},
            {
                "affinity": {
                    "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
                }
            },
            {"topologySpreadConstraints": [own | spread | {"whenUnsatisfiable": "DoNotSchedule"}]},
        )[index % 3]
        pod = {"containers": [{"name": "c", "image": "c", "resources": {"requests": requests}}]}
        yield {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": labels["name"], "namespace": "default"},
            "spec": {
                "replicas": dice.randint(1, 5),
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod | rules},
            },
        }


def _as_node(entry):
    amounts = {"cpu": str(entry["cpus"]), "memory": entry["memory"].removesuffix("B")}
    amounts["pods"] = str(entry["resources"]["pods"])
    labels = entry["labels"] | {"kubernetes.io/hostname": entry["name"]}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": amounts, "allocatable": amounts, "conditions": ready}
    metadata = {"name": entry["name"], "labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {}, "status": status}


@pytest.mark.parametrize("number", range(2))
def test_the_cheapest_nodes_take_every_replica_at_its_turn(kube_lab, tmp_path, number):
    def roost(line):
        done = CliRunner().invoke(main, line.replace("@", f"{tmp_path}/").split())
        assert done.exit_code == 0, done.output
        return done.stdout

    deployments = {name_of(each): each for each in _shop(Dice(f"size {SEED} {number}"))}
    (tmp_path / "app.yaml").write_text(yaml.safe_dump_all(deployments.values()))
    (tmp_path / "types.csv").write_text(TYPES)
    text = roost("size -f @app.yaml --types @types.csv --zones a,b,c -o cluster")
    (tmp_path / "cluster.yml").write_text(text)
    plan = json.loads(roost("plan -f @app.yaml --cluster @cluster.yml --order -o json"))
    kube_lab.api.delete_all("Pod", namespace="default")
    nodes = [_as_node(each) for each in yaml.safe_load(text)["nodes"]]
    install(kube_lab.api, Cluster({name: {} for name in NAMESPACES}, nodes, []))
    replay = _followed(kube_lab, plan, deployments, tmp_path)
    assert replay.refusal is None
    assert replay.bound.total() == sum(each["spec"]["replicas"] for each in deployments.values())
