"""Under `pack`, every form of the answer says how many nodes are in use, and the bound."""

import json
from pathlib import Path

import pytest

import roost as api
from roost.model.results import NodesUsed
from roost.report.plan import nodes_used_in_words

PLAN = "plan -f app.yml --cluster cluster.yml"
APP = """
services:
  web: {image: i, deploy: {replicas: 6, resources: {reservations: {cpus: '1'}}}}
  agent: {image: i, deploy: {mode: global}}
"""


@pytest.fixture(autouse=True)
def _files(roost):
    Path("app.yml").write_text(APP)
    Path("cluster.yml").write_text("nodes: [{name: n, count: 5, cpus: 4}]")


def test_a_node_with_only_a_global_service_is_not_in_use(roost):
    lines = [
        "Placed 11 of 11 replicas on 2 of 5 nodes. Every rule is met.",
        "2 nodes are in use, and no plan uses fewer.",
    ]
    assert roost(f"{PLAN} --strategy pack").stdout.splitlines()[:2] == lines
    assert all(line in roost(f"{PLAN} --strategy pack -o html").stdout for line in lines)
    document = json.loads(roost(f"{PLAN} --strategy pack -o json").stdout)
    assert (document["nodes_used"], document["nodes_bound"]) == (2, 2)


def test_spread_says_nothing_of_it(roost):
    assert "in use" not in roost(PLAN).stdout
    assert (
        json.loads(roost(f"{PLAN} -o json").stdout).keys().isdisjoint({"nodes_used", "nodes_bound"})
    )


@pytest.mark.parametrize(("strategy", "count"), [("pack", 1), ("spread", None)])
def test_python_has_both_numbers(strategy, count):
    plan = api.plan([api.Pod("p", image="i")], api.Cluster.load("cluster.yml"), strategy=strategy)
    assert (plan.nodes_used, plan.nodes_bound) == (count, count)


def test_a_bound_that_is_not_met_is_given():
    assert nodes_used_in_words(NodesUsed(75, 73)).endswith("no plan uses fewer than 73.")
    assert nodes_used_in_words(NodesUsed(1, 1)) == "1 node is in use, and no plan uses fewer."


@pytest.mark.parametrize(("nodes", "used"), [(3, 3), (4, 4)])
def test_jobs_that_take_turns_count_for_the_bound_one_moment_at_a_time(roost, nodes, used):
    def job(name, hour, parallelism):
        container = {"name": "c", "image": "i", "resources": {"requests": {"cpu": "4"}}}
        template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
        run = {"parallelism": parallelism, "activeDeadlineSeconds": 600, "template": template}
        spec = {
            "schedule": f"0 {hour} * * *",
            "concurrencyPolicy": "Forbid",
            "jobTemplate": {"spec": run},
        }
        return {
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": {"name": name},
            "spec": spec,
        }

    Path("app.yml").write_text("\n---\n".join(map(json.dumps, (job("a", 1, 1), job("b", 5, 3)))))
    Path("cluster.yml").write_text(f"nodes: [{{name: n, count: {nodes}, cpus: 4}}]")
    answer = json.loads(roost(f"{PLAN} --strategy pack -o json").stdout)
    assert (answer["nodes_used"], answer["nodes_bound"]) == (used, 3)
