"""`roost rebalance` from files to its table and JSON, with situations that users report."""

import json
from pathlib import Path

import pytest
import yaml

from tests.cli.test_cases import deploy, stack

COMMAND = "rebalance -f compose.yml --cluster cluster.yml"


def write(compose, nodes):
    Path("compose.yml").write_text(compose)
    Path("cluster.yml").write_text(yaml.safe_dump({"nodes": nodes}))


@pytest.fixture
def ask(roost):
    """Gives the moves and the end state, having checked that a second run changes nothing."""

    def once(compose, nodes, flags):
        write(compose, nodes)
        result = roost(f"{COMMAND} -o json {flags}")
        assert result.exit_code == 0, result.output
        document = json.loads(result.stdout)
        assert document["schema"] == "roost.rebalance/1"
        return document, {each["name"]: each["nodes"] for each in document["workloads"]}

    def run(compose, nodes, flags=""):
        document, end = once(compose, nodes, flags)
        settled = [
            {
                **node,
                "running": {w: on[node["name"]] for w, on in end.items() if node["name"] in on},
            }
            for node in nodes
        ]
        if "--max-moves" not in flags:
            assert once(compose, settled, flags)[0]["changes"] == []
        assert all(move["why"] for move in document["moves"])
        return [(m["workload"], m["from"], m["to"]) for m in document["moves"]], end

    return run


def holding(service, **counts):
    return [{"name": name, "running": {service: n} if n else {}} for name, n in counts.items()]


def test_fast_nodes_fill_before_the_slow_one_is_used(ask):
    resources = {"reservations": {"cpus": "1"}}
    compose = stack(web=deploy("node.labels.speed ==~ fast", replicas=5, resources=resources))
    nodes = [{"name": name, "cpus": 2, "labels": {"speed": "fast"}} for name in ("f1", "f2")]
    moves, end = ask(compose, nodes + holding("web", slow=5))
    assert (len(moves), end) == (4, {"web": {"f1": 2, "f2": 2, "slow": 1}})


def test_a_global_service_keeps_to_the_nodes_that_its_rule_admits(ask):
    rule = "node.labels.size == xl || node.labels.size == spot-xl"
    compose = stack(agent={**deploy(mode="global"), "x-roost": [rule]})
    nodes = [{"name": size, "labels": {"size": size}} for size in ("xl", "spot-xl")]
    assert ask(compose, nodes + holding("agent", small=1)) == (
        [],
        {"agent": {"xl": 1, "spot-xl": 1}},
    )


def test_a_service_with_no_rule_leaves_one_that_avoids_it_and_cannot_move(ask):
    compose = stack(a={**deploy(), "x-roost": [{"separate": "b"}, {"move": "never"}]}, b=deploy())
    moves, _ = ask(compose, [{"name": "n1", "running": {"a": 1, "b": 1}}, {"name": "n2"}])
    assert moves == [("b", "n1", "n2")]


def test_scaling_down_keeps_zones_even_with_no_move(ask):
    placement = {"preferences": [{"spread": "node.labels.zone"}]}
    compose = stack(web={"deploy": {"replicas": 10, "placement": placement}})
    nodes = [{"name": f"e{i}", "zone": "east", "running": {"web": 1}} for i in range(5)]
    nodes.append({"name": "w", "zone": "west", "running": {"web": 5}})
    moves, end = ask(compose, nodes, "--scale web=6")
    assert (moves, end["web"]["w"], sum(end["web"].values())) == ([], 3, 6)


def test_a_node_that_joins_gets_exactly_one_move(ask):
    moves, _ = ask(stack(web=deploy(replicas=5)), holding("web", a=2, b=1, c=1, d=1, e=0))
    assert moves == [("web", "a", "e")]


def test_replicas_that_prefer_to_be_apart_share_a_node_only_while_they_must(ask):
    compose = stack(web={**deploy(replicas=3), "x-roost": [{"separate": "web", "weight": 10}]})
    moves, end = ask(compose, holding("web", a=1, b=1, c=1), "--down c")
    assert (moves, sorted(end["web"].values())) == ([], [1, 2])
    moves, end = ask(compose, holding("web", **end["web"], c=0))
    assert (len(moves), end) == (1, {"web": {"a": 1, "b": 1, "c": 1}})


def test_services_that_must_be_together_end_on_one_node_again(ask):
    compose = stack(app={**deploy(), "x-roost": [{"colocate": "db"}]}, db=deploy())
    nodes = [{"name": "a", "running": {"app": 1, "db": 1}}, {"name": "b"}, {"name": "c"}]
    moves, end = ask(compose, nodes, "--down a")
    assert (moves, len(end["app"]), end["app"]) == ([], 1, end["db"])
    moves, end = ask(compose, holding("app", b=1) + holding("db", c=1))
    assert (len(moves), end["app"]) == (1, end["db"])


def test_only_and_max_moves_narrow_it(ask):
    compose = stack(web=deploy(replicas=4), api=deploy(replicas=2))
    nodes = [{"name": "a", "running": {"web": 4, "api": 2}}, {"name": "b"}]
    assert len(ask(compose, nodes)[0]) == 3
    assert ask(compose, nodes, "--only api")[0] == [("api", "a", "b")]
    assert ask(compose, nodes, "--max-moves 1")[0] == [("web", "a", "b")]


def test_the_table_gives_reasons_for_what_moves_and_what_stays(roost):
    compose = stack(
        web=deploy("node.hostname ==~ b"),
        db={**deploy("node.hostname == b"), "x-roost": [{"move": "never"}]},
        files={**deploy("node.hostname ==~ b"), "volumes": ["/srv:/srv"]},
    )
    write(compose, [{"name": "a", "running": {"web": 1, "db": 1, "files": 1}}, {"name": "b"}])
    result = roost(COMMAND)
    text = " ".join(result.stdout.split())
    assert text.startswith("1 move. That leaves 1 hard rule broken, 1 wish unmet.")
    assert "web a b meets `node.hostname ==~ b`" in text
    assert "it stays because it has `move: never`" in text
    assert "b would do, but it has `move: never` (local data:" in text


def test_replicas_left_out_decide_the_exit_code(roost):
    write(stack(web=deploy("node.hostname == z")), [{"name": "a"}])
    result = roost(COMMAND)
    assert result.exit_code == 1
    assert "no plan places more" in result.stdout


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("rebalance --apply -f compose.yml", "takes no -f"),
        ("rebalance --apply --cluster cluster.yml", "takes no --cluster"),
        ("rebalance --apply --scale web=2 --down a", "takes no --scale or --down"),
        (f"{COMMAND} --yes", "add --apply"),
        (f"{COMMAND} --max-moves -1", "--max-moves"),
        (f"{COMMAND} --only wbe", "no workload is called `wbe`"),
    ],
)
def test_bad_usage(roost, monkeypatch, tmp_path, line, complaint):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    write(stack(web=deploy()), [{"name": "a"}])
    result = roost(line)
    assert result.exit_code == 2
    assert complaint in result.stderr
