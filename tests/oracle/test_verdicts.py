"""`roost explain --alone` admits a pod to exactly the nodes that kube-scheduler does."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.labs import KubeLab
from tests.labs.kube_api import Object
from tests.oracle import fields
from tests.oracle.dice import Dice
from tests.oracle.random_cluster import install, random_cluster
from tests.oracle.random_pods import random_pod
from tests.oracle.scenes import SEED, VERDICTS, run_roost
from tests.oracle.scheduler import consult, name_of

pytestmark = pytest.mark.lab

PODS_PER_CLUSTER = 50


@dataclass(frozen=True)
class Scene:
    """A cluster as the API server lists it, pods as they were written, and the oracle's word."""

    dump: Object
    nodes: set[str]
    pods: list[Object]
    admitted: dict[str, set[str]]


@pytest.fixture(scope="module")
def scenes(kube_lab: KubeLab) -> list[Scene]:
    scenes = []
    for first in range(0, VERDICTS, PODS_PER_CLUSTER):
        dice = Dice(f"verdicts {SEED} {first}")
        cluster = random_cluster(dice)
        numbers = range(first, min(first + PODS_PER_CLUSTER, VERDICTS))
        pods = [random_pod(dice, f"pod-{number}") for number in numbers]
        dump = install(kube_lab.api, cluster)
        nodes = {node["metadata"]["name"] for node in cluster.nodes}
        with consult(kube_lab) as oracle:
            scenes.append(Scene(dump, nodes, pods, oracle.ask(pods)))
    return scenes


def _disagreements(scene: Scene, folder: Path) -> list[str]:
    answer = run_roost(["explain", "--alone"], scene.dump, scene.pods, folder)
    verdicts = {verdict["name"]: verdict for verdict in answer["workloads"]}
    found = []
    for pod in scene.pods:
        verdict, expected = verdicts[name_of(pod)], scene.admitted[name_of(pod)]
        admitted, refused = set(verdict["admitted"]), verdict["refused"]
        if (admitted, set(refused)) != (expected, scene.nodes - expected):
            wrongly_refused = {node: refused.get(node) for node in sorted(expected - admitted)}
            found.append(
                f"{name_of(pod)} in {folder}\n"
                f"  only roost admits: {sorted(admitted - expected)}\n"
                f"  only kube-scheduler admits: {wrongly_refused}\n"
                f"  {json.dumps(pod)}"
            )
    return found


def test_roost_admits_the_same_nodes(scenes: list[Scene], tmp_path_factory: pytest.TempPathFactory):
    found = [
        disagreement
        for scene in scenes
        for disagreement in _disagreements(scene, tmp_path_factory.mktemp("verdicts"))
    ]
    if found:
        heading = f"{len(found)} of {VERDICTS} verdicts differ with seed {SEED}:"
        pytest.fail("\n".join([heading, *found[:10]]), pytrace=False)


def test_the_input_uses_every_field(scenes: list[Scene]):
    pods = (pod for scene in scenes for pod in scene.pods)
    cluster_objects = (item for scene in scenes for item in scene.dump["items"])
    assert fields.OF_PODS - fields.fields_in(pods) == set()
    assert fields.OF_CLUSTERS - fields.fields_in(cluster_objects) == set()


def test_the_verdicts_are_mixed(scenes: list[Scene]):
    """Agreement would say little if nearly every pod fitted everywhere, or nowhere."""
    kinds = Counter(
        "all" if admitted == scene.nodes else "some" if admitted else "none"
        for scene in scenes
        for admitted in scene.admitted.values()
    )
    print(f"verdicts by the nodes admitted: {dict(kinds)}")
    assert kinds.total() == VERDICTS
    assert kinds["some"] >= 0.35 * VERDICTS
    assert kinds["none"] >= 0.1 * VERDICTS
    assert kinds["all"] >= 0.01 * VERDICTS
