"""Repair against brute force, and on clusters with no room to spare."""

import os
from collections import Counter

import pytest
from msgspec.structs import replace

from benchmarks.tight_clusters import TightCluster
from roost.engine import plan
from roost.engine.repair import search
from roost.engine.repair.draft import Draft
from roost.engine.repair.shares import share_out
from roost.engine.state import State
from roost.engine.verify import Replay, verify
from roost.model import (
    CPU,
    MEMORY,
    Mode,
    Near,
    Node,
    Port,
    Problem,
    Request,
    Strategy,
    Workload,
    equals,
    keys,
)
from tests.engine.brute_force import end_states
from tests.engine.naive import Naive
from tests.engine.problems import tiny_problem

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))


def score(problem, replicas, strategy):
    """Replicas by priority, the soft cost, and then the strategy's first aim."""
    empty = [replace(w, running={}) for w in problem.workloads]
    replay = Replay(Problem(problem.nodes, tuple(empty)))
    for workload, node in replicas:
        replay.add(workload, node)
    placed = Counter(problem.workloads[workload].priority for workload, _ in replicas)
    priorities = sorted({w.priority for w in problem.workloads}, reverse=True)
    staying = (i for i, w in enumerate(problem.workloads) if not w.terminating)
    named = [(problem.workloads[w], node) for w, node in replicas]
    together = Counter((w.name, node) for w, node in named if not w.terminating).values()
    pairs, used = sum(n * (n - 1) // 2 for n in together), len({node for _, node in replicas})
    cost = sum(map(replay.soft_cost, staying))
    untidiness = used if strategy is Strategy.PACK else pairs
    return *(placed[priority] for priority in priorities), -cost, -untidiness


@pytest.mark.parametrize("strategy", Strategy)
def test_replicated_workloads_get_what_brute_force_finds(strategy):
    compared, worse = 0, []
    for seed in SEEDS:
        problem = tiny_problem(seed)
        result = plan(problem, strategy)
        if result.removals or any(w.mode is not Mode.REPLICATED for w in problem.workloads):
            continue
        naive, compared = Naive(problem), compared + 1
        best = max(score(problem, state, strategy) for state in end_states(naive))
        if (found := score(problem, naive.end_of(result), strategy)) != best:
            worse.append((seed, found, best))
    assert compared > len(SEEDS) / 4
    assert not worse


def left_out(problem, **options):
    result = plan(problem, **options)
    verify(problem, result)
    return sum(outcome.unplaced for outcome in result.outcomes)


def test_a_full_cluster_is_filled():
    problem = TightCluster(12, 1, seed=1).problem()
    assert left_out(problem, time_limit=0)
    assert not left_out(problem, time_limit=600)


def sized(name, cpus):
    return Workload(name=name, requests=(Request(CPU, cpus),))


def nodes(*cpus):
    return tuple(Node(f"n{i}", {keys.NODE_NAME: f"n{i}"}, {CPU: n}) for i, n in enumerate(cpus))


def test_the_solver_proves_what_no_bound_shows():
    work = tuple(sized(f"w{i}", cpus) for i, cpus in enumerate((6, 6, 5)))
    (short,) = (o for o in plan(Problem(nodes(10, 10), work)).outcomes if o.unplaced)
    assert short.proven


@pytest.mark.parametrize("seed", [2, 3])
def test_without_the_solver_more_is_still_placed(monkeypatch, seed):
    monkeypatch.setattr(search, "has_solver", lambda: False)
    problem = TightCluster(30, 1, seed).problem()
    assert left_out(problem, time_limit=600) < left_out(problem, time_limit=0)


def test_each_kind_of_node_goes_to_the_work_that_can_best_afford_it():
    """Too large for the solver to take whole, so the linear programme shares it out."""
    kinds = [(f"a{n}", 10, 10) for n in range(200)] + [(f"b{n}", 10, 4) for n in range(200)]
    machines = tuple(Node(n, {keys.NODE_NAME: n}, {CPU: c, MEMORY: m}) for n, c, m in kinds)
    work = tuple(
        Workload(name=name, replicas=count, requests=(Request(CPU, cpu), Request(MEMORY, memory)))
        for name, count, cpu, memory in (("lean", 400, 5, 2), ("fat", 1000, 2, 2))
    )
    state = State(Problem(machines, work))
    assert share_out(Draft(state, []), state.entries, float("inf"))
    assert [entry.placed.total for entry in state.entries] == [400, 1000]


def test_neither_a_daemon_nor_a_hard_near_rule_stands_in_the_way_of_a_proof():
    web = Workload(name="web", attributes={keys.WORKLOAD: "web"}, ports=(Port(80),))
    beside = Near(equals(keys.WORKLOAD, "web"), may_start=False)
    clashing = Workload(name="clashing", ports=(Port(80),), rules=(beside,))
    daemon = Workload(name="daemon", mode=Mode.DAEMON)
    outcomes = plan(Problem(nodes(1, 1, 1), (web, clashing, daemon))).outcomes
    assert [(each.unplaced, each.proven) for each in outcomes] == [(0, True), (1, True), (0, True)]
