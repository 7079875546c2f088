"""The verifier rejects exactly the bad plans."""

import os
from collections import Counter
from random import Random
from typing import Any

import numpy as np
import pytest
from msgspec.structs import replace

from roost.engine.verify import Replay, VerificationError, verify
from roost.model import (
    CPU,
    MEMORY,
    NOWHERE,
    UNLIMITED,
    Apart,
    Mode,
    Near,
    NodeInfo,
    NodeState,
    On,
    Origin,
    PlanResult,
    Port,
    Problem,
    Request,
    Rule,
    RuleReason,
    Spread,
    Step,
    Taint,
    TaintEffect,
    TopologyKey,
    WorkloadInfo,
    equals,
    keys,
)
from tests.engine.naive import Naive, State, replicas_of, without
from tests.engine.problems import APP, ZONE, random_problem

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))
WEB, DB = equals(APP, "web"), equals(APP, "db")
ZONES = TopologyKey(ZONE)
EVEN = Spread(WEB, ZONES)
NODES = (
    NodeInfo("a1", {keys.NODE_NAME: "a1", ZONE: "a"}, {CPU: 2, MEMORY: UNLIMITED}),
    NodeInfo("a2", {keys.NODE_NAME: "a2", ZONE: "a"}, {CPU: 2}),
    NodeInfo("b1", {keys.NODE_NAME: "b1", ZONE: "b"}, {CPU: 2}),
    NodeInfo("bare", {keys.NODE_NAME: "bare"}),
    NodeInfo("paused", {keys.NODE_NAME: "paused"}, state=NodeState.PAUSE),
    NodeInfo("down", {keys.NODE_NAME: "down"}, state=NodeState.DOWN),
    NodeInfo("gpu", {keys.NODE_NAME: "gpu"}, taints=(Taint("gpu"),)),
    NodeInfo(
        "spot",
        {keys.NODE_NAME: "spot"},
        taints=(Taint("spot", "", TaintEffect.PREFER_NO_SCHEDULE),),
    ),
)


def web(*rules: Rule, **fields: Any) -> WorkloadInfo:
    return WorkloadInfo(name="web", attributes={APP: "web"}, rules=rules, **fields)


def db(*rules: Rule, **fields: Any) -> WorkloadInfo:
    return WorkloadInfo(name="db", attributes={APP: "db"}, rules=rules, **fields)


def scripted(workloads: list[WorkloadInfo], script: str) -> tuple[Problem, PlanResult]:
    """`-0@a1 +1@b1` removes a replica of workload 0 from a1, then adds one of workload 1 to b1."""
    problem = Problem(NODES, tuple(workloads))
    names = [node.name for node in NODES]
    steps: dict[str, State] = {"-": [], "+": []}
    for word in script.split():
        workload, node = word[1:].split("@")
        steps[word[0]].append((int(workload), names.index(node)))
    return problem, Naive(problem).plan(steps["-"], steps["+"])


ONLY_A = On(equals(ZONE, "a"), origin=Origin("zone == a"))
# The workloads, a good plan, a bad one, and what is said of the bad one.
CASES = [
    ([web()], "+0@a1", "+0@paused", "web is not admitted to paused: the node's state is pause"),
    ([web(ignores_pause=True)], "+0@paused", "+0@down", "state is down"),
    ([web()], "+0@spot", "+0@gpu", "taint gpu:NoSchedule"),
    ([web(ONLY_A)], "+0@a2", "+0@b1", "hard On rule"),
    ([web(replicas=2, requests=(Request(CPU, 2),))], "+0@a1 +0@a2", "+0@a1 +0@a1", "0 is free"),
    (
        [web(requests=(Request(CPU, 2),)), db(requests=(Request(MEMORY, 1), Request(CPU, 1)))],
        "+0@a2 +1@a1",
        "+1@a1 +0@a1",
        "web is not admitted to a1: it needs 2 of cpu, and 1 is free",
    ),
    (
        [web(replicas=4, requests=(Request(MEMORY, UNLIMITED), Request(CPU, 1)))],
        "+0@a1",
        "+0@a1 +0@a1 +0@a1 +0@a1",
        "of memory, and 0 is free",
    ),
    ([web(requests=(Request(CPU, 1),))], "+0@a1", "+0@bare", "needs 1 of cpu"),
    (
        [web(ports=(Port(80, address="::1"),)), db(ports=(Port(80),), running={"a1": 1})],
        "+0@a2",
        "+0@a1",
        "port 80/tcp is taken",
    ),
    ([web(Near(DB)), db()], "+1@a1 +0@a1", "+0@a1 +1@a1", "no peer"),
    ([web(Near(WEB, (ZONES,)), replicas=2)], "+0@a1 +0@a2", "+0@a1 +0@b1", "no peer"),
    ([web(Near(WEB, (ZONES,)))], "+0@a1", "+0@bare", "no domain"),
    ([web(Near(WEB, may_start=False))], "", "+0@a1", "no peer"),
    ([web(Apart(WEB, ZONES), replicas=2)], "+0@bare +0@bare", "+0@a1 +0@a2", "too many"),
    (
        [web(), db(Apart(WEB, origin=Origin("separate: web")), running={"a1": 1})],
        "+0@a2",
        "+0@a1",
        "`separate: web` of a replica already there",
    ),
    ([web(Apart(DB)), db(running={"a1": 1}, terminating=True)], "+0@a2", "+0@a1", "too many"),
    ([web(EVEN, replicas=3)], "+0@a1 +0@b1 +0@a2", "+0@a1 +0@a2 +0@b1", "skew would be above 1"),
    (
        [web(replace(EVEN, min_domains=3), replicas=3)],
        "+0@a1 +0@b1",
        "+0@a1 +0@b1 +0@a2",
        "skew would be above 1",
    ),
    ([web(EVEN), web(running={"a1": 2}, terminating=True)], "+0@a1", "+0@bare", "no domain"),
    ([web()], "+0@a1", "+0@a1 +0@a2", "more replicas than it wants"),
    ([web(terminating=True)], "", "+0@a1", "terminating"),
    ([web(running={"down": 1})], "+0@a1", "", "left out, though a1 admits it"),
    ([web(ONLY_A, mode=Mode.GLOBAL)], "+0@a1 +0@a2", "+0@a1 +0@a1", "already has its one"),
    ([web(ONLY_A, mode=Mode.DAEMON)], "+0@a1 +0@a2", "+0@a1", "though a2 admits it"),
    (
        [web(ONLY_A, mode=Mode.DAEMON), web(mode=Mode.DAEMON, running={"a1": 1})],
        "+0@a2",
        "+1@a2",
        "more replicas than it wants",
    ),
    ([web(running={"a1": 2})], "-0@a1", "-0@a2", "where it doesn't run"),
    ([web(running={"a1": 2})], "-0@a1", "", "keeps 1 more than the 1"),
    ([web(running={"a1": 1})], "", "-0@a1 +0@a2", "should keep"),
    ([web(ONLY_A, Apart(WEB), replicas=2, running={"b1": 2})], "", "-0@b1", "should keep"),
    ([web(EVEN, replicas=2, running={"a1": 2, "b1": 1})], "-0@a1", "-0@b1", "a skew of 2"),
]


@pytest.mark.parametrize(("workloads", "good", "bad", "message"), CASES, ids=[c[3] for c in CASES])
def test_a_broken_plan_is_rejected_with_the_cause(
    workloads: list[WorkloadInfo], good: str, bad: str, message: str
) -> None:
    verify(*scripted(workloads, good))
    with pytest.raises(VerificationError, match=message):
        verify(*scripted(workloads, bad))


def test_amounts_that_numpy_made_are_summed_like_others() -> None:
    requests = Request(MEMORY, np.int64(1)), Request(CPU, np.int64(2))
    verify(*scripted([web(replicas=2, requests=requests)], "+0@a1"))
    with pytest.raises(VerificationError, match="needs 2 of cpu, and 0 is free"):
        verify(*scripted([web(replicas=2, requests=requests)], "+0@a1 +0@a1"))


def test_a_skew_may_grow_when_no_choice_of_removals_avoids_it() -> None:
    old, new = web(EVEN, replicas=0, running={"a1": 2}), web(EVEN, replicas=2, running={"b1": 2})
    problem, plan = scripted([old, new], "-0@a1 -0@a1")
    verify(problem, plan)
    assert plan.outcomes[0].nodes == {"b1": 2}


@pytest.mark.parametrize(
    ("lie", "message"),
    [
        ({"nodes": {"a1": 2}}, "reports nodes"),
        ({"nodes": {"a1": 1, "a2": 1}}, "reports nodes"),
        ({"nodes": {"a1": 1, "spot": 1, "a2": 0}}, "reports nodes"),
        ({"before": {}}, "reports before"),
        ({"wanted": 3}, "reports wanted = 3, but the replay finds 2"),
        ({"unplaced": 1}, "reports unplaced"),
        ({"cost": 5}, "reports cost = 5, but the replay finds 6"),
        ({"unmet": ()}, "0 unmet rules at a cost of 6"),
        ({"name": "db"}, "not one for each"),
    ],
)
def test_a_false_outcome_is_rejected(lie: dict[str, Any], message: str) -> None:
    problem, plan = scripted(
        [web(replace(ONLY_A, weight=5), replicas=2, running={"a1": 1})], "+0@spot"
    )
    verify(problem, plan)
    with pytest.raises(VerificationError, match=message):
        verify(problem, replace(plan, outcomes=(replace(plan.outcomes[0], **lie),)))


@pytest.mark.parametrize(("mode", "unplaced"), [(Mode.GLOBAL, 0), (Mode.DAEMON, 1)])
def test_only_a_daemon_wants_a_node_that_apart_closes(mode: Mode, unplaced: int) -> None:
    problem, plan = scripted([web(ONLY_A, Apart(DB), mode=mode), db(running={"a1": 1})], "+0@a2")
    verify(problem, plan)
    assert plan.outcomes[0].unplaced == unplaced


@pytest.mark.parametrize("step", [Step(1, [0]), Step(-1, [0]), Step(0, [8]), Step(0, [-1])])
def test_an_index_out_of_range_is_rejected(step: Step) -> None:
    problem, plan = scripted([web()], "+0@a1")
    with pytest.raises(VerificationError, match="doesn't exist"):
        verify(problem, replace(plan, additions=(step,)))


@pytest.mark.parametrize(
    ("rule", "running", "cost"),
    [
        (Apart(WEB, weight=1), {"a1": 2, "a2": 2}, 2),
        (Apart(WEB, weight=1), {"a1": 3, "a2": 1}, 3),
        (Apart(WEB, ZONES, at_most=1, weight=10), {"a1": 3, "a2": 1, "bare": 5}, 30),
        (Near(WEB, weight=1), {"a1": 1}, 0),
        (Near(WEB, weight=1), {"a1": 2, "a2": 1}, 1),
        (Spread(WEB, ZONES, weight=1), {"a1": 5, "bare": 1}, 3),
        (Spread(DB, ZONES, weight=1), {}, 0),
    ],
)
def test_soft_costs(rule: Rule, running: dict[str, int], cost: int) -> None:
    problem = Problem(NODES, (web(rule, running=running), db(running={"b1": 4})))
    assert Replay(problem).soft_cost(0) == cost


def random_plan(naive: Naive, random: Random) -> PlanResult:
    removals = [gone for w in naive.staying for gone in random.choice(naive.ways_to_shrink(w))]
    state, additions = without(naive.start, removals), list[tuple[int, int]]()
    while options := naive.options(state + additions):
        additions.append(random.choice(options))
    return naive.plan(removals, additions)


def mutated(naive: Naive, plan: PlanResult, random: Random) -> PlanResult:
    """With one thing changed. After a changed step the outcomes are true, so can't betray it."""
    if plan.outcomes and random.random() < 0.15:
        outcomes = list(plan.outcomes)
        at = random.randrange(len(outcomes))
        lies: dict[str, object] = {
            "nodes": outcomes[at].before,
            "before": outcomes[at].nodes,
            "unmet": random.choice(((), (RuleReason(NOWHERE, "unmet"),))),
            **{field: random.randrange(4) for field in ("wanted", "unplaced", "cost")},
        }
        field = random.choice(list(lies))
        outcomes[at] = replace(outcomes[at], **{field: lies[field]})
        return replace(plan, outcomes=tuple(outcomes))
    removals, additions = replicas_of(plan.removals), replicas_of(plan.additions)
    steps = removals if random.random() < (0.4 if removals else 0.05) else additions
    workload, node = random.randrange(len(naive.workloads)), random.choice(naive.everywhere)
    change = random.choice(("insert", "drop", "move", "move", "shuffle")) if steps else "insert"
    at = random.randrange(len(steps) or 1)
    if change == "insert":
        steps.insert(at, (workload, node))
    elif change == "drop":
        del steps[at]
    elif change == "move":
        steps[at] = (steps[at][0], node)
    else:
        random.shuffle(steps)
    return naive.plan(removals, additions)


def passes(problem: Problem, plan: PlanResult) -> bool:
    try:
        verify(problem, plan)
    except VerificationError:
        return False
    return True


def test_mutated_plans_are_judged_as_a_naive_checker_judges_them() -> None:
    verdicts: Counter[bool] = Counter()
    for seed in SEEDS:
        problem, random = random_problem(seed, nodes=5, workloads=4, replicas=5), Random(seed)
        naive = Naive(problem)
        plan = random_plan(naive, random)
        for each in (plan, *(mutated(naive, plan, random) for _ in range(6) if problem.nodes)):
            verdict = naive.accepts(each)
            assert passes(problem, each) == verdict, f"seed {seed}"
            verdicts[verdict] += 1
    assert min(verdicts[True], verdicts[False]) > len(SEEDS)


def test_the_replay_keeps_count_as_replicas_come_and_go() -> None:
    for seed in SEEDS:
        problem, random = random_problem(seed, nodes=4, workloads=3), Random(seed)
        naive, replay = Naive(problem), Replay(problem)
        state = list(naive.start)
        for _ in range(12 if problem.nodes else 0):
            if state and random.random() < 0.35:
                replay.remove(*state.pop(random.randrange(len(state))))
            else:
                state.append(
                    (random.randrange(len(problem.workloads)), random.choice(naive.everywhere))
                )
                replay.add(*state[-1])
            w = random.randrange(len(problem.workloads))
            if w in naive.staying:
                assert replay.soft_cost(w) == naive.cost(state, w), f"seed {seed}"
                for n in naive.everywhere:
                    admitted = replay.refusal(w, n) is None
                    assert admitted == naive.admits(state, w, n), f"seed {seed}"
