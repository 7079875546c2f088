"""Rules that pick all workloads but a few mean the same in pieces, and cost no square."""

from random import Random

import pytest
from msgspec.structs import replace

from roost import engine
from roost.engine.rules import admitting, all_checks
from roost.engine.state.compiled import State
from roost.engine.state.pieces import PieceOrigin
from roost.engine.verify.replay import Replay
from roost.model import (
    NODE,
    Apart,
    NodeInfo,
    Not,
    OneOf,
    Origin,
    Problem,
    SameText,
    TopologyKey,
    WorkloadInfo,
    all_of,
    equals,
    exclusions,
    keys,
)
from tests.engine.naive import Naive
from tests.engine.problems import random_problem
from tests.engine.test_properties import SEEDS

ZONE = TopologyKey("zone")


def nodes(count):
    names = [f"n{n}" for n in range(count)]
    return tuple(
        NodeInfo(
            name=name, attributes={keys.NODE_NAME: name} | ({"zone": f"z{n % 3}"} if n else {})
        )
        for n, name in enumerate(names)
    )


def tenants(count, node_count, weight=None, replicas=1):
    workloads = []
    for n in range(count):
        rule = Apart(Not(equals("tenant", f"t{n}")), NODE, 0, weight, Origin(f"not t{n}", "f", n))
        workloads.append(
            WorkloadInfo(
                name=f"w{n}", attributes={"tenant": f"t{n}"}, replicas=replicas, rules=(rule,)
            )
        )
    return Problem(nodes(node_count), tuple(workloads))


def mixed(seed):
    """Some have several tenants or none, leave out others than themselves, or repeat a rule."""
    random, cluster, values = Random(seed), nodes(7), [f"t{n}" for n in range(6)]

    def rule():
        some = OneOf("tenant", frozenset(random.sample(values, random.choice((1, 1, 2)))))
        but = random.choice((some, some, SameText("tenant", random.choice(values).upper())))
        among = random.choice(((), (equals("tier", "a"),), (Not(equals("tier", "b")),)))
        topology, at_most = random.choice((NODE, NODE, ZONE)), random.choice((0, 0, 0, 1))
        return Apart(all_of(*among, Not(but)), topology, at_most, random.choice((None, 3, 5)))

    workloads = []
    for n in range(10):
        tenant = random.choice((*values, (), tuple(random.sample(values, 2))))
        running = {random.choice(cluster).name: random.randint(1, 2)} if n % 2 else {}
        rules = [rule() for _ in range(random.randint(0, 2))]
        workloads.append(
            WorkloadInfo(
                name=f"w{n}",
                attributes={"tenant": tenant, "tier": random.choice("ab")},
                replicas=random.randint(1, 3),
                running=running,
                rules=tuple(rules + rules[: random.random() < 0.2]),
            )
        )
    return Problem(cluster, tuple(workloads))


def has_pieces(state):
    rules = (rule for entry in state.entries for rule, _ in entry.priced_rules)
    return any(isinstance(rule.origin, PieceOrigin) for rule in rules)


@pytest.fixture
def always_split(monkeypatch):
    monkeypatch.setattr(exclusions, "MANY", 1)


@pytest.mark.parametrize("seed", range(max(len(SEEDS) * 2 // 15, 6)))
def test_pieces_admit_the_nodes_and_have_the_costs_that_the_naive_judge_finds(always_split, seed):
    others = map(random_problem, range(seed * 1000, (seed + 1) * 1000))
    problem = mixed(seed) if seed % 4 else next(p for p in others if has_pieces(State(p)))
    naive, state, replay = Naive(problem), State(problem), Replay(problem)
    assert has_pieces(state)
    start = [
        (e.index, n) for e in state.entries for n, c in e.placed.by_node.items() for _ in range(c)
    ]
    for entry in (each for each in state.entries if not each.workload.terminating):
        numbers = range(len(problem.nodes))
        expected = [naive.admits(start, entry.index, n) for n in numbers]
        assert [replay.refusal(entry.index, n) is None for n in numbers] == expected
        assert entry.per_node or admitting(state, entry).tolist() == expected
        assert replay.soft_cost(entry.index) == naive.cost(start, entry.index)
    assert naive.accepts(plan := engine.plan(problem, time_limit=0.05))
    assert list(engine.explain(problem, plan, list(state.by_name)))
    engine.rebalance(problem, time_limit=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_the_first_pass_places_as_it_does_with_whole_rules(monkeypatch, seed):
    whole = engine.plan(mixed(seed), time_limit=0)
    assert not has_pieces(State(mixed(seed)))
    monkeypatch.setattr(exclusions, "MANY", 1)
    assert has_pieces(State(mixed(seed)))
    in_pieces = engine.plan(mixed(seed), time_limit=0)
    assert [(each.nodes, each.cost, len(each.unmet)) for each in in_pieces.outcomes] == [
        (each.nodes, each.cost, len(each.unmet)) for each in whole.outcomes
    ]


def test_eight_times_the_tenants_add_three_groups_and_rules_to_each():
    for count, depth in (64, 6), (512, 9):
        problem = tenants(count, 4)
        state = State(problem)
        assert {(len(e.groups), len(e.priced_rules)) for e in state.entries} == {(depth, depth)}
        replay = Replay(problem)
        assert {len(replay.hard.checks(index)) for index in range(count)} == {2}
        assert max(map(len, replay.replicas.watching)) <= 4


def test_a_written_rule_is_given_once_as_a_reason():
    plan = engine.plan(tenants(40, 6), time_limit=0)
    (reason,) = plan.outcomes[-1].conflict
    assert (reason.origin.text, reason.origin.place) == ("not t39", "f:39")
    assert reason.why == "n0, n1, n2 and 3 more: the node holds 1 replica of the matching workloads"
    soft = engine.plan(tenants(40, 6, weight=2), time_limit=0)
    assert {len(outcome.unmet) for outcome in soft.outcomes} == {1}


def test_a_refusal_quotes_the_rule_of_the_workload_that_is_there():
    problem = tenants(40, 40)
    running = [replace(w, running={f"n{n}": 1}) for n, w in enumerate(problem.workloads)]
    problem = replace(problem, workloads=(*running, WorkloadInfo(name="new")))
    (verdict,) = engine.explain(problem, None, ["new"])
    for n in range(40):
        (reason,) = verdict.refused[f"n{n}"]
        assert reason.origin.text == f"not t{n}"
        assert reason.why == f"the node holds w{n}, whose rule keeps this away"


def test_equal_rules_are_one_check_for_those_whom_they_pick():
    rules = [Apart(equals("tier", "a"), origin=Origin("apart", "f", n)) for n in range(50)]
    carriers = [
        WorkloadInfo(name=f"w{n}", running={f"n{n}": 1}, rules=(rule,))
        for n, rule in enumerate(rules)
    ]
    problem = Problem(nodes(50), (*carriers, WorkloadInfo(name="new", attributes={"tier": "a"})))
    state = State(problem)
    assert sum(not check.own for check in all_checks(state, state.entries[-1])) == 1
    (verdict,) = engine.explain(problem, None, ["new"])
    assert [verdict.refused[f"n{n}"][0].origin.line for n in range(50)] == list(range(50))
