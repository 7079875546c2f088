"""The roster against fresh compilations, after seeded random changes."""

import gc
import os
import re
from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from roost.engine import explain, plan
from roost.engine.roster import Roster
from roost.engine.verify import VerificationError
from roost.engine.verify.register import Register
from roost.model import (
    MEMORY,
    Apart,
    Mode,
    Near,
    Node,
    On,
    Port,
    Problem,
    Regex,
    Request,
    Strategy,
    Toleration,
    Topology,
    Workload,
    equals,
    keys,
)
from tests.engine.naive import Naive
from tests.engine.problems import random_problem

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "60")))
SPREAD = Strategy.SPREAD


def node(name, memory=100):
    return Node(name, {keys.NODE_NAME: name}, {MEMORY: memory})


def container(name, *rules, **fields):
    attributes = {keys.CONTAINERS: (name,), keys.WORKLOAD: name}
    return Workload(name=name, attributes=attributes, rules=rules, **fields)


def roster_of(*names):
    roster = Roster()
    roster.set_nodes([node(name) for name in names])
    return roster


def on(name, weight=1):
    return On(equals(keys.NODE_NAME, name), weight)


def histories(seed):
    """A roster, its nodes and replicas, a newcomer and keys to ignore, after each few changes."""
    random = Random(seed)
    problems = [random_problem(seed * 3 + each) for each in range(3)]
    kinds = [
        replace(each, mode=Mode.REPLICATED, replicas=1, running={}, terminating=False, priority=0)
        for problem in problems
        for each in problem.workloads
    ]
    variants = [each for problem in problems for each in problem.nodes]
    roster, nodes, replicas = Roster(), {}, {}
    for turn in range(20):
        if turn % 3 == 0 and variants:
            nodes |= {each.name: each for each in random.choices(variants, k=4 if turn else 12)}
            nodes.pop(f"n{random.randrange(12)}", None)
            nodes = dict(random.sample(list(nodes.items()), len(nodes))) if turn % 2 else nodes
            roster.set_nodes(list(nodes.values()))
        for _ in range(2):
            key = f"k{random.randrange(10)}"
            if random.random() < 0.35:
                replicas.pop(key, None)
                roster.discard(key)
            else:
                replicas[key] = random.choice(kinds), f"n{random.randrange(7)}"
                roster.add(key, *replicas[key])
        ignoring = {f"k{random.randrange(12)}" for _ in range(random.randrange(3))}
        yield roster, nodes, replicas, random.choice(kinds), ignoring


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
        for roster, nodes, replicas, newcomer, ignoring in histories(seed):
            problem = afresh(nodes, replicas, newcomer, ignoring)
            admitted = next(explain(problem, None, ["new"])).admitted
            naive, register = Naive(problem), Register()
            register.nodes = nodes
            for key, replica in replicas.items():
                register.add(key, *replica)
            # The strongest wish of all shows whether the roster would admit each node.
            for number, name in enumerate(nodes):
                wishing = replace(newcomer, rules=(*newcomer.rules, on(name, 2**40)))
                is_chosen = roster.choose(wishing, SPREAD, ignoring=ignoring).node == name
                assert is_chosen == (name in admitted) == naive.admits(naive.start, 0, number)
                seen[is_chosen] += 1
                if not is_chosen:
                    with pytest.raises(VerificationError):
                        register.verify(newcomer, name, ignoring)
            if not admitted:
                refusal = roster.choose(newcomer, SPREAD, ignoring=ignoring)
                assert refusal.node is None
                assert list(refusal.verdict.refused) == list(nodes)
    assert min(seen[True], seen[False]) > 10 * len(SEEDS)


@pytest.mark.parametrize("strategy", Strategy)
def test_it_chooses_as_a_new_roster_would(strategy):
    for seed in SEEDS[::3]:
        print("seed", seed)
        for roster, nodes, replicas, newcomer, ignoring in histories(seed):
            fresh = roster_of()
            fresh.set_nodes(list(nodes.values()))
            for key in replicas.keys() - ignoring:
                fresh.add(key, *replicas[key])
            chosen = roster.choose(newcomer, strategy, ignoring=ignoring).node
            assert chosen == fresh.choose(newcomer, strategy).node


@pytest.mark.parametrize("strategy", Strategy)
def test_it_ranks_by_load_as_plan_does(strategy):
    nodes = [node("a", 100), node("b", 40), node("c", 70)]
    roster, running, random = Roster(), [], Random(1)
    roster.set_nodes(nodes)
    for number in range(20):
        new = container(f"c{number}", requests=(Request(MEMORY, random.randint(1, 9)),))
        (step,) = plan(Problem(tuple(nodes), (*running, new)), strategy).additions
        chosen = roster.choose(new, strategy).node
        assert chosen == nodes[step.nodes[0]].name
        roster.add(new.name, new, chosen)
        running.append(replace(new, running={chosen: 1}))


def test_leanings_rank_in_order_after_wishes_and_before_load():
    roster = roster_of("a", "b", "c")
    roster.add("db", container("db"), "c")
    beside_db = Near(equals(keys.WORKLOAD, "db"), weight=100, may_start=False)
    assert roster.choose(container("x"), SPREAD).node == "a"
    assert roster.choose(container("x"), SPREAD, leanings=[beside_db]).node == "c"
    choice = roster.choose(container("x"), SPREAD, leanings=[on("b"), beside_db])
    assert (choice.node, choice.missed_leanings) == ("b", (beside_db,))
    choice = roster.choose(container("x", on("a")), SPREAD, leanings=[on("b", 100), beside_db])
    assert (choice.node, len(choice.missed_leanings)) == ("a", 2)


def test_a_refusal_names_the_holder_of_the_rule():
    roster = roster_of("a")
    roster.add("1", container("db", Apart(Regex(keys.CONTAINERS, "^web.*$"))), "a")
    (reason,) = roster.choose(container("web1"), SPREAD).verdict.refused["a"]
    assert reason.why == "the node holds db, whose rule keeps this away"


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
    early, late, patterns = roster_of("n"), roster_of("n"), set()
    while len(patterns) < 300:
        marks = ("", "", "", "", "*", "?", "+", "{0,2}", "|")
        body = "".join(random.choice(atoms) + random.choice(marks) for _ in range(4))
        patterns.add(random.choice(("", "^", "(?i)A")) + body + random.choice(("", "$")))
    register = Register()
    register.nodes = {"n": node("n")}
    for pattern in patterns:
        rule = Apart(Regex(keys.CONTAINERS, pattern), weight=1)
        early.add(f"rule {pattern}", Workload(name="holder", rules=(rule,)), "unlisted")
    for name in names:
        for each in (early, late, register):
            each.add(name, container(name), "n")
    for pattern in patterns:
        selector, matches = Regex(keys.CONTAINERS, pattern), re.compile(pattern).search
        count = sum(matches(name) is not None for name in names)
        assert early.count(selector) == late.count(selector) == count, pattern
        if count:
            with pytest.raises(VerificationError):
                register.verify(container("", Apart(selector, at_most=count - 1)), "n")


def test_memory_does_not_grow_with_churn():
    roster = roster_of("a", "b", "c")

    def objects_after(numbers):
        for n in numbers:
            workload = container(
                f"c{n}",
                Apart(Regex(keys.CONTAINERS, f"^c{n}_.*$"), Topology(f"rack{n}")),
                Near(equals(f"label{n}", "x"), weight=1),
                On(equals(f"disk{n}", "ssd"), weight=1),
                ports=(Port(n),),
                tolerations=(Toleration(f"taint{n}"),),
            )
            leaning = Near(equals("networks", f"net{n}"), weight=1)
            roster.add(str(n), workload, roster.choose(workload, SPREAD, leanings=[leaning]).node)
            roster.discard(str(n - 5))
        seen, queue = {id(roster)}, [roster]
        while queue:
            for each in gc.get_referents(queue.pop()):
                if id(each) not in seen and not callable(each):
                    seen.add(id(each))
                    queue.append(each)
        return len(seen)

    # Caches are emptied when they fill, so compare the highest marks.
    sizes = [objects_after(range(start, start + 10)) for start in range(0, 600, 10)]
    assert max(sizes[30:]) < max(sizes[:30]) + 200
