"""Conflicts against brute force, and fixes against planning again."""

import os

import pytest
from msgspec.structs import replace

from roost import engine
from roost.analysis.fixes import with_fixes
from roost.analysis.fixes.conflict import Conflict
from roost.analysis.fixes.edits import Fixes
from roost.analysis.fixes.replanning import Replanner, least
from roost.engine.demand import unplaced
from roost.engine.state.compiled import State
from roost.engine.verify import verify
from roost.model import Mode, NodeState, Problem, Strategy
from tests.engine.brute_force import end_states
from tests.engine.naive import Naive
from tests.engine.problems import random_problem, tiny_problem

FOREVER = float("inf")


def end_of(problem, plan):
    state = State(problem)
    state.apply(plan.removals, -1)
    state.apply(plan.additions)
    return state


def plain(seed):
    """Named rules, and nothing that makes "one more replica" mean several things."""
    problem = tiny_problem(seed)
    workloads = tuple(
        replace(w, name=f"w{i}", mode=Mode.REPLICATED, priority=0, terminating=False, running={})
        for i, w in enumerate(problem.workloads)
    )
    return replace(problem, workloads=tuple(replace(w, given=True) for w in workloads))


def all_fit(problem, counts, rules):
    """By brute force, with only the rules of these texts in force."""
    words = {word for rule in rules for word in rule.split()[:1]}
    nodes = tuple(
        replace(
            node,
            taints=node.taints if "taints" in words else (),
            state=node.state if "the node must be available" in rules else NodeState.READY,
        )
        for node in problem.nodes
    )
    workloads = tuple(
        replace(
            w,
            replicas=counts[w.name],
            rules=tuple(r for r in w.rules if r.weight is None and r.origin.text in rules),
            requests=tuple(r for r in w.requests if r.resource in words),
            ports=tuple(p for p in w.ports if f"host port {p.number}/{p.protocol}" in rules),
        )
        for w in problem.workloads
    )
    states = end_states(Naive(Problem(nodes, workloads)))
    return any(len(state) == sum(counts.values()) for state in states)


def test_a_conflict_keeps_the_replica_out_and_needs_each_of_its_rules():
    judged, seeds = 0, int(os.environ.get("ROOST_TEST_SEEDS", "250"))
    for seed in range(seeds):
        problem = plain(seed)
        plan = with_fixes(problem, engine.plan(problem))
        for outcome in plan.outcomes:
            if not outcome.unplaced or not problem.nodes:
                continue
            counts = {o.name: o.wanted - o.unplaced + (o is outcome) for o in plan.outcomes}
            rules = {reason.origin.text for reason in outcome.conflict}
            assert not all_fit(problem, counts, rules), (seed, rules)
            for rule in rules:
                assert all_fit(problem, counts, rules - {rule}), (seed, rules, rule)
            judged += 1
    assert judged > 0.4 * seeds


def test_each_fix_places_the_replicas_at_no_cost_to_others():
    verbs = set()
    for seed in range(200):
        problem = tiny_problem(seed)
        plan = engine.plan(problem)
        state = end_of(problem, plan)
        for outcome in (each for each in plan.outcomes if each.unplaced):
            trials = Replanner(problem, Strategy.SPREAD, FOREVER)
            entry = next(each for each in state.by_name[outcome.name] if unplaced(state, each))
            conflict = Conflict(problem, plan, state, entry)
            conflict.refine(trials)
            for fix in Fixes(problem, plan, state, outcome.name, trials).find(conflict.obstacles):
                again = engine.plan(fix.problem)
                verify(fix.problem, again)
                for old, new in zip(plan.outcomes, again.outcomes, strict=True):
                    assert sum(new.nodes.values()) >= sum(old.nodes.values()), (seed, fix.text)
                    assert not (old is outcome and new.unplaced), (seed, fix.text)
                verbs.add(fix.text.split()[0])
    assert verbs == {"add", "make", "lower", "drop", "tolerate"}


def test_fixes_are_repeatable_and_change_only_the_advice():
    for seed in range(25):
        problem = random_problem(seed, nodes=4, workloads=4, replicas=4)
        plan = engine.plan(problem)
        cured = with_fixes(problem, plan)
        verify(problem, cured)
        assert cured.timed_out or repr(cured) == repr(with_fixes(problem, plan)), seed
        for old, new in zip(plan.outcomes, cured.outcomes, strict=True):
            assert replace(new, conflict=old.conflict, fixes=()) == old
            assert bool(new.conflict) == bool(new.unplaced)
            assert len(new.fixes) <= (3 if new.given and new.unplaced else 0)
        if not any(each.unplaced for each in plan.outcomes):
            assert cured is plan


@pytest.mark.parametrize("most", [0, 1, 2, 7, 100])
def test_least_finds_the_threshold(most):
    for threshold in range(1, most + 2):
        assert least(threshold.__le__, most) == (threshold if threshold <= most else None)
