"""`plan`, `check` and `rebalance` hold a Swarm's service to its named local volumes."""

import json
from pathlib import Path

import pytest

PREFERS_B = {"placement": {"constraints": ["node.hostname ==~ b"]}}


@pytest.fixture
def ask(roost):
    def run(command, db, *, running=None, volume=None, labels=None, **others):
        services = {"db": {"image": "x", "volumes": ["data:/data"], "deploy": {}, **db}, **others}
        Path("s.json").write_text(json.dumps({"services": services, "volumes": {"data": volume}}))
        nodes = [{"name": name, "labels": (labels or {}).get(name, {})} for name in "abc"]
        for node in nodes:
            if count := (running or {}).get(node["name"]):
                node["running"] = {"db": count}
        Path("c.json").write_text(json.dumps({"nodes": nodes}))
        done = roost(f"{command} -f s.json --stack s --cluster c.json -o json")
        assert done.exit_code in (0, 1), done.output
        return json.loads(done.stdout)

    return run


def nodes_of(answer, name="db"):
    return next(each["nodes"] for each in answer["workloads"] if each["name"] == name)


@pytest.mark.parametrize("command", ["plan", "rebalance"])
def test_it_waits_for_its_node(ask, command):
    (db,) = ask(f"{command} --down a", {}, running={"a": 1})["workloads"]
    assert (db["nodes"], db["unplaced"]) == ({}, 1)
    assert "the data is on a" in json.dumps(db["conflict"])


@pytest.mark.parametrize(
    ("db", "volume"),
    [
        ({"x-roost": [{"move": "stop-first"}]}, None),
        ({"x-roost": [{"move": "start-first"}]}, None),
        ({"volumes": ["/srv/db:/data"]}, None),
        ({"volumes": ["/data"]}, None),
        ({}, {"driver_opts": {"type": "nfs"}}),
        ({}, {"driver": "rexray"}),
        ({}, {"name": "scratch-{{.Task.ID}}"}),
    ],
)
def test_what_may_leave_its_data_or_has_none_there_fails_over(ask, db, volume):
    assert nodes_of(ask("plan --down a", db, running={"a": 1}, volume=volume)) in (
        {"b": 1},
        {"c": 1},
    )


@pytest.mark.parametrize(
    ("volume", "label"),
    [
        (None, "s_db.s_data"),
        (None, "s_removed.s_data"),
        ({"external": True}, "s_db.data"),
        ({"name": "pg"}, "other_db.pg"),
        ({"external": {"name": "pg"}}, "s_db.pg"),
        ({"name": "pg-{{.Task.Slot}}"}, "s_db.pg-_.Task.Slot_"),
    ],
)
def test_a_label_on_a_node_says_where_the_data_is(ask, volume, label):
    labels = {"c": {f"roost.data.{label}": "yes"}}
    assert nodes_of(ask("plan", {"deploy": PREFERS_B}, volume=volume, labels=labels)) == {"c": 1}


def test_a_replica_does_not_join_another_on_its_copy_and_a_new_one_gets_a_new_node(ask):
    running = {"a": 1, "b": 1}
    assert nodes_of(ask("plan --down a", {"deploy": {"replicas": 2}}, running=running)) == {"b": 1}
    assert nodes_of(ask("plan", {"deploy": {"replicas": 3}}, running=running)) == {
        **running,
        "c": 1,
    }


def test_a_new_replica_prefers_the_copy_of_one_that_was_scaled_away(ask):
    labels = {"a": {"roost.data.s_db.s_data": "yes"}, "c": {"roost.data.s_db.s_data": "spare"}}
    answer = ask("plan", {"deploy": {"replicas": 2, **PREFERS_B}}, running={"a": 1}, labels=labels)
    assert nodes_of(answer) == {"a": 1, "c": 1}


def test_a_replica_whose_node_was_removed_is_no_new_one(ask):
    labels = {"a": {"roost.data.s_db.s_data": "yes", "roost.copies.s_db": "2"}}
    answer = ask("plan", {"deploy": {"replicas": 2}}, running={"a": 1}, labels=labels)
    assert nodes_of(answer) == {"a": 1}


@pytest.mark.parametrize(("constraints", "nodes"), [([], {}), (["node.hostname == b"], {"b": 1})])
def test_a_new_service_whose_volumes_are_apart_needs_a_constraint(roost, constraints, nodes):
    deploy = {"placement": {"constraints": constraints}}
    services = {"backup": {"image": "x", "volumes": ["p:/p", "q:/q"], "deploy": deploy}}
    Path("s.json").write_text(json.dumps({"services": services, "volumes": {"p": {}, "q": {}}}))
    labels = {"a": {"roost.data.s_p.s_p": "yes"}, "b": {"roost.data.s_q.s_q": "yes"}, "c": {}}
    cluster = [{"name": name, "labels": each} for name, each in labels.items()]
    Path("c.json").write_text(json.dumps({"nodes": cluster}))
    answer = json.loads(roost("plan -f s.json --stack s --cluster c.json -o json").stdout)
    assert nodes_of(answer, "backup") == nodes


def test_new_services_that_share_a_volume_start_together(ask):
    answer = ask("plan", {"deploy": PREFERS_B}, backup={"image": "x", "volumes": ["data:/d:ro"]})
    assert nodes_of(answer) == nodes_of(answer, "backup") == {"b": 1}


def test_the_fences_constraint_in_a_file_is_no_rule(ask):
    placement = {"constraints": ["node.labels.roost.data.s_db.s_data == yes"]}
    assert sum(nodes_of(ask("plan", {"deploy": {"placement": placement}})).values()) == 1


def test_check_finds_it_pinned_and_not_leaving_its_data(ask):
    assert ask("check", {})["findings"] == []
    (finding,) = ask("check --survive node", {})["findings"]
    assert (finding["code"], "It is pinned" in finding["why"]) == ("domain-loss", True)
