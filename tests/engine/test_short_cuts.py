"""The first pass's short cuts choose what its walk, one replica at a time, would."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from roost.engine import plan
from roost.engine.search import look_ahead
from roost.engine.search.select_nodes import Round
from roost.model import Apart, Near, Problem, Spread
from tests.engine.test_choices import ZONE, label, node, of, workload
from tests.engine.test_properties import SEEDS as ALL_SEEDS

SEEDS = ALL_SEEDS[::3]


def zoned_problem(random):
    zones = random.choice(("abc", "aaaaaaaabcd"))
    nodes = [
        node(
            f"n{n}",
            random.choice((20, 40, 80)),
            zone=random.choice(zones),
            disk=random.choice("xy"),
        )
        for n in range(random.randint(6, 30))
    ]
    workloads = []
    for name in map(str, range(6)):
        weight, other = random.choice((None, 5)), str(random.randrange(6))
        rules = [
            label("disk", "x", weight),
            Apart(of(name), weight=weight),
            Spread(of(name), ZONE, random.randint(1, 2), weight=weight),
            Near(of(name), (ZONE,), weight=weight),
            Near(of(other), (ZONE,), weight=weight),
        ]
        chosen = random.sample(rules, random.randint(0, 2))
        running = {each.name: 1 for each in random.sample(nodes, random.randint(0, 2))}
        over = random.choice((ZONE, ZONE, None))
        fields = {"size": random.randint(1, 4), "running": running, "spreads_over": over}
        workloads.append(workload(name, random.randint(2, 9), *chosen, **fields))
    return Problem(tuple(nodes), tuple(workloads))


def first_pass(problem):
    steps = plan(problem, time_limit=0).additions
    return [(step.workload, node) for step in steps for node in step.nodes]


def test_an_even_soft_spread_needs_no_walk_to_take_the_best_nodes_first(monkeypatch):
    def problem(seed):
        random = Random(seed)
        nodes = [node(f"n{n}", random.randint(20, 80), zone="abc"[n % 3]) for n in range(18)]
        rule = Spread(of("web"), ZONE, weight=5)
        return Problem(tuple(nodes), (workload("web", random.randint(2, 12), rule),))

    with monkeypatch.context() as patch:
        patch.delattr(Round, "_walk")
        quick = [first_pass(problem(seed)) for seed in SEEDS]
    monkeypatch.setattr(Round, "_one_each_by_zone", lambda _: None)
    assert quick == [first_pass(problem(seed)) for seed in SEEDS]


@pytest.mark.parametrize(
    ("owner", "name", "share"),
    [
        (Round, "_one_each_by_zone", 0.5),
        (Round, "_first_is_last", 0.5),
        (look_ahead, "_has_nodes_in_each", 0.05),
    ],
)
def test_a_short_cut_changes_no_choice(monkeypatch, owner, name, share):
    short_cut, taken = getattr(owner, name), Counter()

    def counted(*arguments):
        answer = short_cut(*arguments)
        taken[bool(answer)] += 1
        return answer

    for seed in SEEDS:
        problem = zoned_problem(Random(seed))
        monkeypatch.setattr(owner, name, counted)
        quick = first_pass(problem)
        monkeypatch.setattr(owner, name, lambda *_: None)
        assert quick == first_pass(problem), seed
    assert taken[True] > len(SEEDS) * share


def test_nodes_are_told_apart_under_loads_too_large_for_their_fractions():
    nodes = [node(f"n{n}", 1, zone="ab"[n % 2]) for n in range(8)]
    hog = workload("hog", 8, size=2**24, running={each.name: 1 for each in nodes})
    light = replace(workload("light", 8, spreads_over=ZONE), requests=())
    assert sorted(first_pass(Problem(tuple(nodes), (hog, light)))) == [(1, n) for n in range(8)]
