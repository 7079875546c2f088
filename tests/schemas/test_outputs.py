"""What the commands really print, against the schemas."""

import gc
import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import ValidationError

from roost.cli.main import main
from tests.schemas.conforming import conforming

EXAMPLES = sorted(
    path.parent for path in (Path(__file__).parents[2] / "examples").glob("*/cluster.yml")
)
CLUSTER = """\
nodes:
  - {name: a, cpus: 2, running: {home: 1, stuck: 1, crowd: 2, surplus: 3}}
  - {name: b, cpus: 2}
"""
AWKWARD = """\
services:
  home: {image: x, deploy: {placement: {constraints: [node.hostname ==~ b]}}}
  stuck: {image: x, x-roost: [node.hostname ==~ b, move: never]}
  crowd: {image: x, x-roost: [separate: crowd]}
  surplus: {image: x, deploy: {replicas: 1}}
  big: {image: x, deploy: {replicas: 3, resources: {reservations: {cpus: "2"}}}}
  lonely: {image: x, x-roost: [colocate: nobody]}
x-roost: [separate: home]
"""


@pytest.fixture
def output(tmp_path, monkeypatch):
    """Runs a command on the awkward files, or on others, and checks what it prints."""
    monkeypatch.chdir(tmp_path)
    Path("cluster.yml").write_text(CLUSTER)
    Path("compose.yml").write_text(AWKWARD)

    def run(line, file="compose.yml", cluster="cluster.yml"):
        words = [*shlex.split(line), "-f", str(file), "--cluster", str(cluster), "-o", "json"]
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code in (0, 1), done.output
        return conforming(words[0], done.stdout)

    yield run
    gc.unfreeze()


def filled(entries):
    return {key for entry in entries for key, value in entry.items() if value}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
@pytest.mark.parametrize(
    "line", ["plan --order", "explain", "explain --alone", "check --survive node", "rebalance"]
)
def test_every_example(output, example, line):
    file = next(path for name in ("compose.yml", "app.yaml") if (path := example / name).exists())
    assert output(line, file, example / "cluster.yml")["schema"] == f"roost.{line.split()[0]}/1"


def test_a_plan_with_every_kind_of_trouble(output):
    plan = output("plan --order")
    assert filled(plan["workloads"]) == set(plan["workloads"][0])
    assert {"order", "warnings", "notes"} <= filled([plan])


def test_a_plan_with_no_node_left_or_no_time(output):
    assert not any(each["nodes"] for each in output("plan --down a --down b")["workloads"])
    assert "order" not in output("plan --time-limit 0")


def test_an_explanation_with_refusals_and_drawbacks(output):
    verdicts = output("explain")["workloads"]
    assert filled(verdicts) == set(verdicts[0])


def test_findings_about_a_workload_and_about_none(output):
    findings = output("check --survive node")["findings"]
    assert {each["severity"] for each in findings} == {"error", "warning"}
    assert {None, "big"} <= {each["workload"] for each in findings}


def test_moves_with_replicas_that_come_and_go(output):
    result = output("rebalance")
    ends = {(each["from"] is None, each["to"] is None) for each in result["changes"]}
    assert ends == {(False, False), (True, False), (False, True)}
    assert result["moves"]


def test_a_pod_that_may_not_be_moved(output):
    pod = {"metadata": {"name": "lone"}, "spec": {"nodeName": "a", "containers": [{"name": "c"}]}}
    Path("pod.json").write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", **pod}))
    Path("nodes.yml").write_text("nodes: [{name: a, running: {lone: 1}}]")
    assert output("rebalance", "pod.json", "nodes.yml")["staying"]


@pytest.mark.parametrize(
    "place", [lambda plan: plan, lambda plan: plan["seconds"], lambda plan: plan["warnings"][0]]
)
def test_a_field_that_the_schema_lacks_would_be_noticed(output, place):
    plan = output("plan")
    place(plan)["novel"] = 1
    with pytest.raises(ValidationError, match="'novel' was unexpected"):
        conforming("plan", json.dumps(plan))
