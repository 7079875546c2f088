"""Situations that users of other schedulers report, from files to JSON, with the right answers."""

import json
from pathlib import Path

import pytest
import yaml


@pytest.fixture
def ask(roost):
    def run(compose, nodes, flags="", command="plan", code=0):
        Path("compose.yml").write_text(compose)
        Path("cluster.yml").write_text(yaml.safe_dump({"nodes": nodes}))
        result = roost(f"{command} -f compose.yml --cluster cluster.yml -o json {flags}")
        assert result.exit_code == code, result.output
        return {each["name"]: each for each in json.loads(result.stdout)["workloads"]}

    return run


def stack(**services):
    with_images = {name: {"image": "example/app", **body} for name, body in services.items()}
    return yaml.safe_dump({"services": with_images}, sort_keys=False)


def deploy(*constraints, **fields):
    return {"deploy": {"placement": {"constraints": list(constraints)}, **fields}}


PREFERS_A_BOARD = """\
version: "3.7"
services:
  camera:
    image: example/camera
    networks: [mesh]
    deploy:
      placement:
        constraints:
        - node.hostname ==~ jetson-nano
networks:
  mesh:
"""
BOARDS = [{"name": "Pi4", "role": "manager", "arch": "armv7l"}, {"name": "jetson-nano"}]

AVOIDS_ITS_LABEL = """\
quorum:
    image: example/quorum
    mem_limit: 64m
    ports:
      - 7000
    labels:
      - org.example.part=quorum
      - com.docker.swarm.affinities=["org.example.part!=quorum"]
"""


def test_a_soft_constraint_is_met_when_it_can_be(ask):
    camera = ask(PREFERS_A_BOARD, BOARDS)["camera"]
    assert (camera["nodes"], camera["unmet"]) == ({"jetson-nano": 1}, [])


def test_a_soft_constraint_falls_back_and_is_named(ask):
    camera = ask(PREFERS_A_BOARD, BOARDS, "--down jetson-nano")["camera"]
    assert camera["nodes"] == {"Pi4": 1}
    assert camera["unmet"] == [
        {
            "rule": "node.hostname ==~ jetson-nano",
            "file": "compose.yml",
            "line": 9,
            "why": "jetson-nano: the node is down",
            "replicas": 1,
        }
    ]


def test_replicas_scaled_at_once_keep_their_affinity(ask):
    quorum = ask(AVOIDS_ITS_LABEL, [{"name": "cn", "count": 3}], "--scale quorum=3")["quorum"]
    assert quorum["nodes"] == {"cn-1": 1, "cn-2": 1, "cn-3": 1}


def test_one_replica_too_many_is_refused_with_the_rule(ask):
    found = ask(AVOIDS_ITS_LABEL, [{"name": "cn", "count": 3}], "--scale quorum=4", code=1)
    (rule,) = found["quorum"]["conflict"]
    assert (found["quorum"]["unplaced"], found["quorum"]["proven"]) == (1, True)
    assert "org.example.part!=quorum" in rule["rule"]
    assert rule["line"] == 8


def test_preferred_nodes_fill_before_others_are_used(ask):
    nodes = [
        {"name": "slow", "cpus": 16},
        {"name": "fast", "count": 2, "cpus": 2, "labels": {"speed": "fast"}},
    ]
    reserves = {"reservations": {"cpus": "1"}}
    service = deploy("node.labels.speed ==~ fast", replicas=5, resources=reserves)
    assert ask(stack(app=service), nodes)["app"]["nodes"] == {"slow": 1, "fast-1": 2, "fast-2": 2}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("hopeless", [[], ["node.labels.unicorn ==~ yes"]])
def test_the_node_that_meets_both_wishes_wins(ask, step, hopeless):
    nodes = [
        {"name": "one", "labels": {"disk": "ssd"}},
        {"name": "both", "labels": {"disk": "ssd", "net": "fast"}},
    ]
    wishes = [*hopeless, "node.labels.disk ==~ ssd", "node.labels.net ==~ fast"][::step]
    app = ask(stack(app=deploy(*wishes, replicas=2)), nodes)["app"]
    assert app["nodes"] == {"both": 2}
    assert [reason["rule"] for reason in app["unmet"]] == hopeless


def test_a_global_service_follows_either_of_two_labels(ask):
    nodes = [{"name": size, "labels": {"size": size}} for size in ("xl", "spot-xl", "small")]
    rules = ["node.labels.size == xl || node.labels.size == spot-xl"]
    agent = ask(stack(agent={"deploy": {"mode": "global"}, "x-roost": rules}), nodes)["agent"]
    assert (agent["wanted"], agent["nodes"]) == (2, {"xl": 1, "spot-xl": 1})


def test_a_service_that_avoids_its_own_compose_label_takes_a_node_each(ask):
    service = {"environment": ["affinity:com.docker.compose.service!=web"]}
    web = ask(stack(web=service), [{"name": "n", "count": 5}], "--scale web=6", code=1)["web"]
    assert (list(web["nodes"].values()), web["unplaced"]) == ([1] * 5, 1)
    assert [reason["rule"] for reason in web["conflict"]] == service["environment"]


def test_containers_that_publish_one_host_port_take_a_node_each(ask):
    nodes = [{"name": "n", "count": 3}]
    found = ask(stack(web={"ports": ["80:80"]}), nodes, "--scale web=3 --strategy pack")
    assert found["web"]["nodes"] == {"n-1": 1, "n-2": 1, "n-3": 1}


def test_a_newcomer_avoids_one_that_avoids_it(ask):
    nodes = [{"name": "first", "running": {"a": 1}}, {"name": "second"}]
    services = stack(a={"x-roost": [{"separate": "b"}]}, b={"scale": 3})
    assert ask(services, nodes, "--strategy pack")["b"]["nodes"] == {"second": 3}


@pytest.mark.parametrize(
    "rule",
    [
        {"deploy": {"placement": {"preferences": [{"spread": "node.labels.zone"}]}}},
        {"x-roost": [{"spread": "node.labels.zone", "max_skew": 1}]},
    ],
)
def test_scaling_down_keeps_zones_even(ask, rule):
    nodes = [
        {"name": "east", "count": 5, "zone": "east", "running": {"web": 1}},
        {"name": "west", "zone": "west", "running": {"web": 5}},
    ]
    left = ask(stack(web=rule), nodes, "--scale web=6")["web"]["nodes"]
    assert left.pop("west") == 3
    assert list(left.values()) == [1, 1, 1]


def test_explain_names_the_nodes_under_each_reason_with_amounts(ask):
    nodes = [
        {"name": "hdd", "count": 13, "memory": "8g"},
        {"name": "ssd", "count": 7, "memory": "1g", "labels": {"disk": "ssd"}},
    ]
    service = deploy("node.labels.disk == ssd", resources={"reservations": {"memory": "2g"}})
    db = ask(stack(db=service), nodes, command="explain", code=1)["db"]
    whys = {node: [reason["why"] for reason in reasons] for node, reasons in db["refused"].items()}
    assert db["admitted"] == []
    assert whys == {f"hdd-{n}": ["label disk is not set"] for n in range(1, 14)} | {
        f"ssd-{n}": ["needs 2 GiB of memory, 1 GiB free"] for n in range(1, 8)
    }


def test_a_misspelt_topology_gets_a_warning_with_the_right_label(roost):
    Path("c.yml").write_text(
        stack(s={"x-roost": [{"separate": "s", "topology": "node.labels.zome"}]})
    )
    Path("n.yml").write_text("nodes: [{name: a, zone: east}]")
    result = roost("plan -f c.yml --cluster n.yml")
    assert "no node has the label `zome`. Did you mean `zone`?" in " ".join(result.stderr.split())


def test_explain_does_not_admit_a_node_where_a_running_replica_breaks_a_rule(ask):
    nodes = [{"name": "old", "running": {"db": 1}}, {"name": "new", "labels": {"disk": "ssd"}}]
    db = ask(stack(db=deploy("node.labels.disk == ssd")), nodes, command="explain")["db"]
    assert (db["admitted"], list(db["refused"])) == (["new"], ["old"])


def reserving(cpus, **fields):
    return deploy(resources={"reservations": {"cpus": str(cpus)}}, **fields)


@pytest.mark.parametrize("strategy", ["spread", "pack"])
def test_a_small_job_that_comes_first_leaves_the_large_nodes_to_large_ones(ask, strategy):
    nodes = [{"name": "large", "count": 2, "cpus": 4}, {"name": "small", "cpus": 2}]
    jobs = stack(a=reserving(2), b=reserving(4), c=reserving(4))
    found = ask(jobs, nodes, f"--strategy {strategy}")
    assert found["a"]["nodes"] == {"small": 1}
    assert [(job["unplaced"], job["fixes"]) for job in found.values()] == [(0, [])] * 3


SHARES_A_PORT_AND_VOLUMES = """\
services:
  web:
    image: example/web
    ports: ["80:80"]
  other:
    image: example/other
    mem_limit: 64m
    environment: ["constraint:node!=n-3"]
    ports: ["80:80"]
    volumes_from: [web]
"""


@pytest.mark.parametrize("running", [{}, {"web": 1}])
def test_a_port_and_shared_volumes_are_the_whole_conflict(ask, running):
    nodes = [{"name": "first", "running": running}, {"name": "n", "count": 3, "memory": "1g"}]
    other = ask(SHARES_A_PORT_AND_VOLUMES, nodes, code=1)["other"]
    assert sorted(reason["line"] for reason in other["conflict"]) == [9, 10]
    assert "drop host port 80/tcp at compose.yml:9" in other["fixes"]
    assert not any("soft" in fix or "add" in fix for fix in other["fixes"])


def test_room_that_only_suffices_in_total_is_proven_short_and_cured(ask, roost):
    nodes = [{"name": "n", "count": 10, "cpus": 6}]
    app = ask(stack(app=reserving(4, replicas=12)), nodes, code=1)["app"]
    assert (app["unplaced"], app["proven"]) == (2, True)
    assert [reason["line"] for reason in app["conflict"]] == [9]
    assert app["fixes"] == [
        "add 2 nodes like n-1",
        "lower the cpu request at compose.yml:9 to 3 CPU",
        "lower the count to 10 replicas",
    ]
    table = roost("plan -f compose.yml --cluster cluster.yml").stdout
    assert "app: 10 of 12 replicas fit, and no plan places more." in table
    assert "Any one of these would place all of it:\n      - add 2 nodes like n-1\n" in table


def test_a_conflict_names_the_rule_that_holds_a_partner_elsewhere(ask):
    app = {**deploy("node.hostname == b"), "x-roost": [{"colocate": "db"}]}
    services = stack(db=deploy("node.hostname == a"), app=app)
    found = ask(services, [{"name": "a"}, {"name": "b"}, {"name": "c"}], code=1)["app"]
    whys = {reason["rule"]: reason["why"] for reason in found["conflict"]}
    assert len(whys) == 3
    assert whys["node.hostname == a"] == "it limits where db can run"
    assert "make `node.hostname == a` at compose.yml:7 soft, or drop it" in found["fixes"]


def test_a_taint_in_the_way_is_offered_for_tolerating(ask):
    nodes = [{"name": "gpu", "taints": ["dedicated=ml:NoSchedule"]}]
    app = ask(stack(app=deploy()), nodes, code=1)["app"]
    assert app["fixes"] == ["tolerate dedicated=ml:NoSchedule"]
