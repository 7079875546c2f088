"""Replicas that must be together move in one step, where their orchestrator can do that."""

from random import Random

import pytest
from msgspec.structs import replace

from roost.engine import rebalance
from roost.engine.verify import VerificationError, verify_rebalancing
from roost.model import (
    CPU,
    Apart,
    MovePolicy,
    Near,
    NodeInfo,
    On,
    Problem,
    Request,
    TopologyKey,
    WorkloadInfo,
    equals,
    keys,
)
from tests.engine.test_rebalancing import SEEDS, after, scattered

ZONE = TopologyKey("zone")
NODES = tuple(
    NodeInfo(name, {keys.NODE_NAME: name, "zone": name[0]}, {CPU: 4})
    for name in ("a1", "a2", "b1", "b2")
)
PREFERS_A1 = On(equals(keys.NODE_NAME, "a1"), weight=10)


def named(name):
    return equals(keys.WORKLOAD, name)


def workload(name, *rules, on="b1", replicas=1, cpus=1, **options):
    options = {"moves_with_peers": True, "running": {on: replicas}, **options}
    attributes, requests = {keys.WORKLOAD: name}, (Request(CPU, cpus),)
    return WorkloadInfo(
        name=name,
        attributes=attributes,
        rules=rules,
        replicas=replicas,
        requests=requests,
        **options,
    )


def moves(*workloads, **options):
    problem = Problem(NODES, workloads)
    found = rebalance(problem, **options)
    verify_rebalancing(problem, found)
    return [
        (workloads[c.workload].name, NODES[c.target].name, c.with_previous) for c in found.changes
    ]


@pytest.mark.parametrize("wisher", ["db", "app"])
def test_the_peer_goes_first_whichever_has_the_wish(wisher):
    db = workload("db", *[PREFERS_A1] * (wisher == "db"))
    app = workload("app", Near(named("db")), *[PREFERS_A1] * (wisher == "app"), replicas=2)
    assert moves(app, db) == [("db", "a1", False), ("app", "a1", True), ("app", "a1", True)]


def test_those_that_need_each_other_move_too():
    one, other = (
        workload("one", Near(named("other")), PREFERS_A1),
        workload("other", Near(named("one"))),
    )
    assert {move[:2] for move in moves(one, other)} == {("one", "a1"), ("other", "a1")}


def test_a_peer_in_the_zone_follows_to_a_node_of_its_own():
    db = workload("db", PREFERS_A1, cpus=4)
    app = workload("app", Near(named("db"), (ZONE,)), on="b2")
    assert moves(db, app) == [("db", "a1", False), ("app", "a2", True)]


@pytest.mark.parametrize(
    ("app", "options"),
    [
        ({"move": MovePolicy.NEVER}, {}),
        ({"moves_with_peers": False}, {}),
        ({"cpus": 3}, {}),
        ({}, {"max_moves": 1}),
        ({}, {"movable": ["db"]}),
        ({}, {"barred": [("app", "a1")]}),
        ({}, {"closed": ["a1"]}),
    ],
)
def test_none_moves_unless_all_may(app, options):
    tenant = workload("tenant", on="a1", move=MovePolicy.NEVER)
    pair = workload("db", PREFERS_A1), workload("app", Near(named("db")), **app)
    assert moves(*pair, tenant, **options) == []


def test_the_verifier_refuses_a_step_that_leaves_one_behind_or_joins_a_rival():
    pair = workload("db", PREFERS_A1), workload("app", Near(named("db")), replicas=2)
    found = rebalance(Problem(NODES, pair))
    with pytest.raises(VerificationError, match="the moves break"):
        verify_rebalancing(Problem(NODES, pair), replace(found, changes=found.changes[:2]))
    rival = workload("rival", Apart(named("app")), on="a1")
    with pytest.raises(VerificationError, match="app is not admitted to a1"):
        verify_rebalancing(Problem(NODES, (*pair, rival)), found)


def test_on_random_problems_every_step_is_safe_and_a_second_run_makes_none():
    joint = 0
    for seed in SEEDS:
        problem, dice = scattered(seed), Random(seed)
        live = [node.name for node in problem.nodes if node.state.is_live]
        if not live:
            continue
        soft_rule = On(equals(keys.NODE_NAME, dice.choice(live)), weight=50)
        unbooked = {
            "on": dice.choice(live),
            "move": dice.choice([MovePolicy.START_FIRST, MovePolicy.STOP_FIRST]),
        }
        pair = (
            workload("peer", soft_rule, **unbooked),
            workload("follower", Near(named("peer")), **unbooked),
        )
        workloads = (*problem.workloads, *(replace(each, requests=()) for each in pair))
        problem = Problem(
            problem.nodes, tuple(replace(w, moves_with_peers=True) for w in workloads)
        )
        found = rebalance(problem)
        verify_rebalancing(problem, found)
        assert not any(c.is_move for c in rebalance(after(problem, found.changes)).changes), seed
        joint += any(change.with_previous for change in found.changes)
    assert joint >= len(SEEDS) // 10
