"""One replica's node in a live state, against fresh compilations after random changes."""

import gc
import os
import re
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from roost.engine import explain, plan
from roost.engine.search.one_replica import choose_node
from roost.engine.state.live import LiveState
from roost.engine.verify import VerificationError
from roost.model import (
    MEMORY,
    Apart,
    Mode,
    Near,
    NodeInfo,
    On,
    Port,
    Problem,
    Regex,
    Request,
    Strategy,
    Toleration,
    TopologyKey,
    WorkloadInfo,
    equals,
    keys,
)
from roost.model.patterns import has_re2
from tests.engine.naive import Naive
from tests.engine.problems import random_problem

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "60")))
SPREAD = Strategy.SPREAD


def node(name, memory=100):
    return NodeInfo(name, {keys.NODE_NAME: name}, {MEMORY: memory})


def container(name, *rules, **fields):
    attributes = {keys.CONTAINERS: (name,), keys.WORKLOAD: name}
    return WorkloadInfo(name=name, attributes=attributes, rules=rules, **fields)


def state_of(*names):
    state = LiveState()
    state.set_nodes([node(name) for name in names])
    return state


def put(state, key, workload, node_name):
    state.forget(key)
    state.define(key, workload, {node_name: 1})


def on(name, weight=1):
    return On(equals(keys.NODE_NAME, name), weight)


def histories(seed):
    """A state, its nodes and replicas, a newcomer and keys to ignore, after each few changes."""
    random = Random(seed)
    problems = [random_problem(seed * 3 + each) for each in range(3)]
    kinds = [
        replace(each, mode=Mode.REPLICATED, replicas=1, running={}, terminating=False, priority=0)
        for problem in problems
        for each in problem.workloads
    ]
    variants = [each for problem in problems for each in problem.nodes]
    state, nodes, replicas = LiveState(), {}, {}
    for turn in range(20):
        if turn % 3 == 0 and variants:
            nodes |= {each.name: each for each in random.choices(variants, k=4 if turn else 12)}
            nodes.pop(f"n{random.randrange(12)}", None)
            nodes = dict(random.sample(list(nodes.items()), len(nodes))) if turn % 2 else nodes
            state.set_nodes(list(nodes.values()))
        for _ in range(2):
            key = f"k{random.randrange(10)}"
            if random.random() < 0.35:
                replicas.pop(key, None)
                state.forget(key)
            else:
                replicas[key] = random.choice(kinds), f"n{random.randrange(7)}"
                put(state, key, *replicas[key])
        ignoring = {f"k{random.randrange(12)}" for _ in range(random.randrange(3))}
        yield state, nodes, replicas, random.choice(kinds), ignoring


def afresh(nodes, replicas, newcomer, ignoring=()):
    running = [
        replace(workload, running={name: 1})
        for key, (workload, name) in replicas.items()
        if key not in ignoring and name in nodes and nodes[name].state.is_live
    ]
    return Problem(tuple(nodes.values()), (replace(newcomer, name="new"), *running))


def test_it_admits_what_explain_and_the_naive_checker_admit():
    seen = Counter()
    for seed in SEEDS:
        print("seed", seed)
        for state, nodes, replicas, newcomer, ignoring in histories(seed):
            problem = afresh(nodes, replicas, newcomer, ignoring)
            admitted = next(explain(problem, None, ["new"])).admitted
            naive = Naive(problem)
            # The strongest wish of all shows whether the state would admit each node.
            for number, name in enumerate(nodes):
                wishing = replace(newcomer, rules=(*newcomer.rules, on(name, 2**40)))
                is_chosen = choose_node(state, wishing, SPREAD, ignoring=ignoring).node == name
                assert is_chosen == (name in admitted) == naive.admits(naive.start, 0, number)
                seen[is_chosen] += 1
                if not is_chosen:
                    with pytest.raises(VerificationError):
                        state.occupancy.verify(newcomer, name, ignoring)
            if not admitted:
                refusal = choose_node(state, newcomer, SPREAD, ignoring=ignoring)
                assert refusal.node is None
                assert list(refusal.refused) == list(nodes)
    assert min(seen[True], seen[False]) > 10 * len(SEEDS)


@pytest.mark.parametrize("strategy", Strategy)
def test_it_chooses_as_a_new_state_would(strategy):
    for seed in SEEDS[::3]:
        print("seed", seed)
        for state, nodes, replicas, newcomer, ignoring in histories(seed):
            fresh = state_of()
            fresh.set_nodes(list(nodes.values()))
            for key in replicas.keys() - ignoring:
                put(fresh, key, *replicas[key])
            chosen = choose_node(state, newcomer, strategy, ignoring=ignoring).node
            assert chosen == choose_node(fresh, newcomer, strategy).node


@pytest.mark.parametrize("strategy", Strategy)
def test_it_ranks_by_load_as_plan_does(strategy):
    nodes = [node("a", 100), node("b", 40), node("c", 70)]
    state, running, random = LiveState(), [], Random(1)
    state.set_nodes(nodes)
    for number in range(20):
        new = container(f"c{number}", requests=(Request(MEMORY, random.randint(1, 9)),))
        (step,) = plan(Problem(tuple(nodes), (*running, new)), strategy).additions
        chosen = choose_node(state, new, strategy).node
        assert chosen == nodes[step.nodes[0]].name
        put(state, new.name, new, chosen)
        running.append(replace(new, running={chosen: 1}))


def test_tie_breaks_rank_in_order_after_wishes_and_before_load():
    state = state_of("a", "b", "c")
    put(state, "db", container("db"), "c")
    beside_db = Near(equals(keys.WORKLOAD, "db"), weight=100, may_start=False)
    assert choose_node(state, container("x"), SPREAD).node == "a"
    assert choose_node(state, container("x"), SPREAD, tie_breaks=[beside_db]).node == "c"
    choice = choose_node(state, container("x"), SPREAD, tie_breaks=[on("b"), beside_db])
    assert (choice.node, choice.missed_tie_breaks) == ("b", (beside_db,))
    choice = choose_node(
        state, container("x", on("a")), SPREAD, tie_breaks=[on("b", 100), beside_db]
    )
    assert (choice.node, len(choice.missed_tie_breaks)) == ("a", 2)


def test_a_refusal_names_the_holder_of_the_rule():
    state = state_of("a")
    put(state, "1", container("db", Apart(Regex(keys.CONTAINERS, "^web.*$"))), "a")
    (reason,) = choose_node(state, container("web1"), SPREAD).refused["a"]
    assert reason.why == "the node holds db, whose rule keeps this away"


@pytest.mark.skipif(not has_re2(), reason="32-bit boards have no RE2")
def test_indexes_never_hide_a_match():
    random = Random(7)
    atoms = (
        "a",
        "b",
        "1",
        "_",
        "ab",
        ".",
        "[a_]",
        "[^]a]",
        "(a|_)",
        "(?:b1)",
        r"\d",
        r"\.",
        r"\x61",
    )
    names = {"".join(random.choices("ab1_.", k=random.randint(1, 6))) for _ in range(200)}
    early, late, patterns = state_of("n"), state_of("n"), set()
    while len(patterns) < 300:
        marks = ("", "", "", "", "*", "?", "+", "{0,2}", "|")
        body = "".join(random.choice(atoms) + random.choice(marks) for _ in range(4))
        patterns.add(random.choice(("", "^", "(?i)A")) + body + random.choice(("", "$")))
    for pattern in patterns:
        rule = Apart(Regex(keys.CONTAINERS, pattern), weight=1)
        put(early, f"rule {pattern}", WorkloadInfo(name="holder", rules=(rule,)), "unlisted")
    for name in names:
        for each in (early, late):
            put(each, name, container(name), "n")
    for pattern in patterns:
        selector, matches = Regex(keys.CONTAINERS, pattern), re.compile(pattern).search
        count = sum(matches(name) is not None for name in names)
        for state in (early, late):
            state.flush()
            assert state.selectors.group(selector).tally.total == count, pattern
        if count:
            with pytest.raises(VerificationError):
                late.occupancy.verify(container("", Apart(selector, at_most=count - 1)), "n")


def test_memory_does_not_grow_with_churn():
    state = state_of("a", "b", "c")

    def objects_after(numbers):
        for n in numbers:
            workload = container(
                f"c{n}",
                Apart(Regex(keys.CONTAINERS, f"^c{n}_.*$"), TopologyKey(f"rack{n}")),
                Near(equals(f"label{n}", "x"), weight=1),
                On(equals(f"disk{n}", "ssd"), weight=1),
                ports=(Port(n),),
                tolerations=(Toleration(f"taint{n}"),),
            )
            leaning = Near(equals("networks", f"net{n}"), weight=1)
            put(
                state,
                str(n),
                workload,
                choose_node(state, workload, SPREAD, tie_breaks=[leaning]).node,
            )
            state.forget(str(n - 5))
        seen, queue = {id(state)}, [state]
        while queue:
            for each in gc.get_referents(queue.pop()):
                if id(each) not in seen and not callable(each):
                    seen.add(id(each))
                    queue.append(each)
        return len(seen)

    # Caches are emptied when they fill, so compare the highest marks.
    sizes = [objects_after(range(start, start + 10)) for start in range(0, 600, 10)]
    assert max(sizes[30:]) < max(sizes[:30]) + 200
