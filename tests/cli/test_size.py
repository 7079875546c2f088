"""`roost size`, `roost.size`, and NodePools in `check`."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import validate

import roost as api
from roost.schemas import schema_called
from tests.cli.test_drain import controller

FAULTS = Path(__file__).parents[1] / "faults" / "kubernetes"
SHOP = "-f examples/sizing/app.yaml --types examples/sizing/types.csv --zones a,b,c"
TYPE = "node.kubernetes.io/instance-type"


def answer_to(roost, line, code=0):
    done = roost(f"size {line} -o json")
    assert done.exit_code == code, done.output
    validate(answer := json.loads(done.stdout), schema_called("size"))
    return answer


@pytest.mark.parametrize("headroom", ["", "--survive node", "--survive zone", "--at max"])
def test_the_answer_as_a_cluster_passes_plan_and_check(roost, headroom):
    answer = answer_to(roost, f"{SHOP} {headroom}")
    assert answer["price"] == pytest.approx(sum(node["price"] for node in answer["nodes"]))
    assert (answer["present_price"], answer["bound"] <= answer["price"]) == (None, True)
    Path("cluster.yml").write_text(text := roost(f"size {SHOP} {headroom} -o cluster").stdout)
    validate(cluster := yaml.safe_load(text), schema_called("cluster"))
    assert [n["labels"][TYPE] for n in cluster["nodes"]] == [n["type"] for n in answer["nodes"]]
    inputs = "-f examples/sizing/app.yaml --cluster cluster.yml"
    assert roost(f"plan {inputs} {'--at max' * ('max' in headroom)}").exit_code == 0
    findings = json.loads(roost(f"check {inputs} {headroom} -o json").stdout)["findings"]
    assert [each for each in findings if each["code"] in ("unplaceable", "domain-loss")] == []


def test_room_for_a_zone_is_bought_evenly_where_a_spread_needs_it_so(roost):
    answer = answer_to(roost, f"{SHOP} --survive zone --at max")
    assert 0.6 < answer["bound"] <= answer["price"] <= 0.72


@pytest.mark.parametrize(
    ("deploy", "types", "words"),
    [
        ("{placement: {constraints: [node.role==manager]}}", "", "`role` set to `manager`"),
        ("{placement: {constraints: [node.labels.a==b]}}", "", "s-1 and new s: label a"),
        ("{mode: global, resources: {reservations: {cpus: '3'}}}", "", "no room for x"),
        ("{resources: {reservations: {cpus: '2'}}}", ", max: 1", "allows no more of s"),
        ("{resources: {reservations: {memory: 1G}}}", "", "`memory`: It is not stated for s"),
    ],
)
def test_a_surprising_answer_says_why(roost, deploy, types, words):
    web = "{image: i, deploy: {resources: {reservations: {cpus: '1'}}}}"
    Path("app.yml").write_text(f"services: {{web: {web}, x: {{image: i, deploy: {deploy}}}}}")
    Path("types.yml").write_text(f"types: [{{name: s, price: 1, cpus: 2{types}}}]")
    done = roost("size -f app.yml --types types.yml")
    assert words in " ".join((done.stdout + done.stderr).split())


def test_work_that_is_only_for_every_node_calls_for_none(roost):
    Path("app.yml").write_text("services: {x: {image: i, deploy: {mode: global}}}")
    assert (
        "No replica needs a node"
        in roost("size -f app.yml --types examples/sizing/types.csv").stdout
    )


def test_with_no_prices_it_answers_in_nodes(roost):
    line = "-f examples/maintenance --cluster examples/maintenance/cluster.yml"
    answer = answer_to(roost, line)
    assert (answer["price"], answer["present_price"], answer["remove"]) == (3, 4, ["c"])
    assert roost(f"size {line}").stdout.startswith("3 nodes. Remove 1.\nNo answer has fewer.")
    kept = answer_to(roost, f"{line} --keep --scale web=9")
    assert (kept["remove"], kept["moves"], [n["name"] for n in kept["nodes"] if n["new"]]) == (
        [],
        [],
        ["a-1"],
    )


def test_a_present_node_with_no_price_stays(roost):
    Path("cluster.yml").write_text(
        f"nodes: [{{name: odd}}, {{name: n, labels: {{{TYPE}: large}}}}]"
    )
    answer = answer_to(
        roost, "-f examples/drifted --cluster cluster.yml --types examples/sizing/types.csv", 1
    )
    assert (answer["remove"], "On odd, this label" in answer["warnings"][0]["why"]) == (["n"], True)


def test_a_spread_with_no_zones_says_what_to_add(roost):
    done = roost(f"size {SHOP.removesuffix(' --zones a,b,c')}")
    assert (done.exit_code, "Name the zones with --zones" in done.stderr) == (1, True)


def test_a_pool_chooses_among_the_types_and_adds_its_taints_and_limits(roost):
    def answer(limit, code=0, **spec):
        test = {"key": "cores", "operator": "Lte", "values": ["4"]}
        claim = {"requirements": [test], "taints": [{"key": "batch", "effect": "NoSchedule"}]}
        pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "p"}}
        pool["spec"] = {"limits": {"cpu": limit}, "template": {"spec": claim}}
        Path("app.yml").write_text(
            "\n---\n".join(map(json.dumps, (pool, controller(replicas=6, **spec))))
        )
        Path("types.csv").write_text(
            "name,price,cpus,memory,label:cores\ns,3,3.9,8g,4\nl,4,15,32g,16"
        )
        return answer_to(roost, "-f app.yml --types types.csv", code)

    tolerant = {"tolerations": [{"key": "batch", "operator": "Exists"}]}
    assert [node["type"] for node in answer(8, **tolerant)["nodes"]] == ["s", "s"]
    assert answer(7, 1, **tolerant)["workloads"][0]["unplaced"] == 3
    assert "batch" in answer(8, 1)["workloads"][0]["conflict"][0]["why"]


@pytest.mark.parametrize(
    ("file", "severity", "fix"),
    [
        ("wants-arm.yaml", "warning", "another kind of node to its pool default"),
        ("wants-larger-node.yaml", "warning", "another kind of node to its pool default"),
        ("past-pool-limit.yaml", "error", "raise the limits of NodePool default at"),
    ],
)
def test_check_knows_what_a_pool_can_supply(roost, file, severity, fix):
    files = f"-f {FAULTS / 'node-pool.yaml'} -f {FAULTS / file}"
    done = roost(f"check {files} --cluster {FAULTS / 'karpenter-snapshot.json'} -o json")
    (finding,) = (e for e in json.loads(done.stdout)["findings"] if e["code"] == "unplaceable")
    assert (done.exit_code, finding["severity"]) == (int(severity == "error"), severity)
    assert fix in finding["fix"]
    assert "matches-nothing" not in done.stdout


def test_python_gets_a_quote():
    web = api.Workload("web", image="i", replicas=5, cpu=1)
    types = [{"name": "s", "price": 0.1, "cpus": 2}, {"name": "l", "price": 0.15, "cpus": 4}]
    quote = api.size([web], types=types)
    assert (quote.price, quote.bound, quote.proven, quote.present_price) == (0.25, 0.25, True, None)
    assert sorted(node.name for node in quote.nodes) == ["l-1", "s-1"]
    running = api.plan([web], quote.cluster)
    assert running.is_complete
    safe = api.size([], running.cluster, types=types, survive=[api.Topology.HOST], keep=True)
    assert (safe.is_complete, safe.remove, safe.moves, safe.present_price) == (True, (), (), 0.25)
    with pytest.raises(ValueError, match="below zero"):
        api.size([web], types=[{"name": "s", "price": -1}])


@pytest.mark.parametrize("label", ["zone", "topology.kubernetes.io/zone"])
@pytest.mark.parametrize("word", ["zone", "topology.kubernetes.io/zone"])
def test_a_present_zone_is_lost_whichever_label_names_it(roost, label, word):
    deploy = {"resources": {"reservations": {"cpus": "3"}}}
    node = {"name": "old", "cpus": 4, "labels": {label: "a"}, "running": {"web": 1}}
    Path("web.json").write_text(json.dumps({"services": {"web": {"image": "x", "deploy": deploy}}}))
    Path("old.json").write_text(json.dumps({"nodes": [node]}))
    Path("small.csv").write_text("name,price,cpus,memory\nsmall,1,4,8Gi\n")
    flags = f"--types small.csv --zones a,b --survive {word} -o json"
    done = roost(f"size -f web.json --cluster old.json {flags}")
    assert sorted(each["zone"] for each in json.loads(done.stdout)["nodes"]) == ["a", "b"]
