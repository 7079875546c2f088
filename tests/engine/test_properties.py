"""What holds for every plan, on seeded random problems. `ROOST_TEST_SEEDS` says how many."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cache

import pytest
from msgspec.structs import replace

from roost.engine import explain, plan
from roost.engine.verify import Replay, verify
from roost.model import PlanResult, Problem, Strategy
from tests.engine.brute_force import wrongly_proven
from tests.engine.problems import random_problem, tiny_problem

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))
AMPLE_SECONDS = 600  # Plans repeat only while no search is cut short, however busy the machine.

each_strategy = pytest.mark.parametrize("strategy", Strategy)


@cache
def solved(seed: int, strategy: Strategy) -> tuple[Problem, PlanResult]:
    problem = random_problem(seed)
    return problem, plan(problem, strategy, time_limit=AMPLE_SECONDS)


def all_solved(strategy: Strategy) -> Iterator[tuple[int, Problem, PlanResult]]:
    for seed in SEEDS:
        print("seed", seed)  # The last line of a failing test's output names the seed.
        yield seed, *solved(seed, strategy)


def carried_out(problem: Problem, result: PlanResult) -> Problem:
    running = [Counter(workload.running) for workload in problem.workloads]
    for steps, change in ((result.removals, -1), (result.additions, 1)):
        for step in steps:
            for node in step.nodes:
                running[step.workload][problem.nodes[node].name] += change
    workloads = tuple(
        replace(workload, running=dict(+counts))
        for workload, counts in zip(problem.workloads, running, strict=True)
    )
    return replace(problem, workloads=workloads)


def admitted_nodes(replay: Replay, workload: int) -> tuple[str, ...]:
    nodes = enumerate(replay.problem.nodes)
    return tuple(node.name for index, node in nodes if replay.refusal(workload, index) is None)


@each_strategy
def test_every_plan_passes_the_verifier(strategy: Strategy) -> None:
    placing = 0
    for _, problem, result in all_solved(strategy):
        verify(problem, result)
        placing += bool(result.additions)
    assert placing > len(SEEDS) / 2


@each_strategy
def test_larger_plans_pass_the_verifier(strategy: Strategy) -> None:
    placed = 0
    for seed in sorted({*SEEDS[::5], 195}):  # That one has a spread with nodes that don't count.
        print("seed", seed)
        problem = random_problem(seed, nodes=40, workloads=12, replicas=50)
        result = plan(problem, strategy)
        verify(problem, result)
        placed += sum(len(step.nodes) for step in result.additions)
    assert placed > len(SEEDS)


@each_strategy
def test_the_same_input_gives_the_same_plan(strategy: Strategy) -> None:
    for seed, _, result in all_solved(strategy):
        assert plan(random_problem(seed), strategy, time_limit=AMPLE_SECONDS) == result


@each_strategy
def test_planning_again_from_the_end_changes_nothing(strategy: Strategy) -> None:
    for _, problem, result in all_solved(strategy):
        again = plan(carried_out(problem, result), strategy)
        assert (again.removals, again.additions) == ((), ())
        assert [(o.nodes, o.wanted, o.cost) for o in again.outcomes] == [
            (o.nodes, o.wanted, o.cost) for o in result.outcomes
        ]


@each_strategy
def test_a_conflict_is_given_exactly_when_replicas_are_left_out(strategy: Strategy) -> None:
    for _, _, result in all_solved(strategy):
        for outcome in result.outcomes:
            assert bool(outcome.conflict) == bool(outcome.unplaced), outcome.name


def test_explain_admits_the_nodes_that_the_verifier_admits() -> None:
    for seed in SEEDS:
        problem = random_problem(seed)
        replay = Replay(problem)
        staying = [(i, w.name) for i, w in enumerate(problem.workloads) if not w.terminating]
        names = Counter(name for _, name in staying)
        verdicts = {verdict.name: verdict for verdict in explain(problem, None, list(names))}
        assert verdicts.keys() == names.keys(), f"seed {seed}"
        for name, verdict in verdicts.items():
            # Of several workloads with one name, a verdict is about one.
            admissions = [admitted_nodes(replay, i) for i, its_name in staying if its_name == name]
            assert verdict.admitted in admissions, f"seed {seed}, {name}"
            refused = {node.name for node in problem.nodes} - set(verdict.admitted)
            assert verdict.refused.keys() == refused, f"seed {seed}, {name}"
            assert all(verdict.refused.values()), f"seed {seed}, {name}"


@each_strategy
def test_proven_is_never_wrong(strategy: Strategy) -> None:
    claims = 0
    for seed in SEEDS:
        problem = tiny_problem(seed)
        result = plan(problem, strategy)
        claims += sum(outcome.proven and outcome.unplaced > 0 for outcome in result.outcomes)
        assert not wrongly_proven(problem, result), f"seed {seed}"
    assert claims > len(SEEDS) / 20
