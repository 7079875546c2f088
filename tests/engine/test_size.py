"""What holds for every choice of nodes, on seeded random problems and in chosen situations."""

import os
from collections import Counter
from itertools import combinations_with_replacement
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from roost.analysis.size import posed, sized
from roost.engine import plan
from roost.engine.program import has_solver
from roost.engine.search.size.needs import cheapest_mix
from roost.model import (
    ALWAYS,
    CPU,
    MEMORY,
    Apart,
    Budget,
    Mode,
    MovePolicy,
    Near,
    NodeInfo,
    NodeState,
    On,
    Problem,
    Request,
    Spread,
    Stay,
    TopologyKey,
    WorkloadInfo,
    equals,
    keys,
)
from roost.model.sizing import NodeType
from tests.engine.brute_force import end_states
from tests.engine.naive import Naive
from tests.engine.problems import random_problem
from tests.engine.test_properties import carried_out
from tests.engine.test_rebalancing import named

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))
TYPE = keys.NODE_LABEL + "node.kubernetes.io/instance-type"
ZONE = TopologyKey(keys.NODE_LABEL + "zone")
SSD = keys.NODE_LABEL + "ssd"


def kind(name, price, cpus, memory=100, most=None, zones=(), **labels):
    attributes = {keys.NODE_NAME: name, TYPE: name} | {
        keys.NODE_LABEL + k: v for k, v in labels.items()
    }
    return NodeType(NodeInfo(name, attributes, {CPU: cpus, MEMORY: memory}), price, zones, most)


def work(name, replicas, cpus, *rules, memory=1, **fields):
    attributes = {keys.WORKLOAD: name, keys.NAMESPACE: "n"}
    requests = Request(CPU, cpus), Request(MEMORY, memory)
    return WorkloadInfo(
        name=name,
        attributes=attributes,
        replicas=replicas,
        requests=requests,
        rules=rules,
        **fields,
    )


def answer(types, workloads, nodes=(), zones=(), survive=(), keep=False, budgets=()):
    problem = Problem(tuple(nodes), tuple(workloads), budgets=budgets)
    return sized(*posed(problem, types, zones, survive, keep=keep), time_limit=600)


def bought(found):
    return dict(Counter(offer.type for offer in found.offers[found.present :]))


def small_market(seed):
    random = Random(seed)
    types = [
        kind(
            f"t{n}",
            random.randint(2, 9),
            random.randint(2, 8),
            random.randint(2, 8),
            random.choice((None, None, None, 1)),
            **random.choice(({}, {"ssd": "y"})),
        )
        for n in range(random.randint(1, 3))
    ]
    workloads = []
    for n, replicas in enumerate(random.choice(((3,), (2, 2), (3, 1), (2, 1, 1), (1, 1, 1)))):
        own, other = named(f"w{n}"), named("w0")
        rules = [
            (),
            (),
            (Apart(own),),
            (Spread(own, ZONE),),
            (On(equals(SSD, "y")),),
            (Apart(other),),
        ]
        rules += [(Near(other),), (Apart(own, ZONE),)] * bool(n)
        workloads.append(
            work(
                f"w{n}",
                replicas,
                random.randint(1, 4),
                *random.choice(rules),
                memory=random.randint(1, 4),
            )
        )
    workloads += [work("agent", 1, 1, mode=Mode.DAEMON)] * (random.random() < 0.3)
    return types, workloads, random.choice((["a"], ["a", "b"]))


def least_price(problem, request):
    """Of all sets of up to four nodes, by every order of placing on them."""
    sets = (each for n in range(1, 5) for each in combinations_with_replacement(request.offers, n))
    for offers in sorted(sets, key=lambda each: sum(offer.price for offer in each)):
        used = sum((Counter(offer.uses) for offer in offers), Counter())
        if all(used[at] <= limit for at, limit in enumerate(request.limits)):
            nodes = tuple(offer.node.fresh_copy(f"n{at}") for at, offer in enumerate(offers))
            there = replace(problem, nodes=nodes)
            found = plan(there, time_limit=0)
            if any(o.unplaced and o.proven for o in found.outcomes) and len(problem.workloads) == 1:
                continue
            naive = Naive(there)
            if any(
                not any(naive.missing(end, w) for w in naive.staying) for end in end_states(naive)
            ):
                return sum(offer.price for offer in offers)
    return None


def test_a_small_answer_has_the_price_of_brute_force_and_a_bound_that_is_not_above_it():
    seen = Counter()
    for seed in SEEDS[::5]:
        types, workloads, zones = small_market(seed)
        problem, request = posed(Problem((), tuple(workloads)), types, zones, (), keep=False)
        found = sized(problem, request, 600)
        if found.is_complete or len(request.offers) < 3:
            assert (found.price if found.is_complete else None) == least_price(problem, request), (
                seed
            )
        seen.update(
            complete=found.is_complete, proven=found.is_complete and found.bound == found.price
        )
    assert seen["complete"] >= seen["proven"] > 0.7 * seen["complete"] > len(SEEDS) / 15


def test_from_any_cluster_the_steps_are_verified_and_cost_no_more_than_before():
    seen = Counter()
    for seed in range(0, max(len(SEEDS), 120), 10):  # With fewer, none may need a move.
        print("seed", seed)
        problem = random_problem(seed, nodes=8, workloads=5, replicas=4)
        first = plan(problem, time_limit=0)
        found = sized(*posed(carried_out(problem, first), None, (), (), keep=seed % 50 == 0), 600)
        was_whole = not any(each.unplaced for each in first.outcomes)
        assert found.bound <= found.price <= (found.present_price if was_whole else found.price)
        assert seed % 50 or not (found.moves or found.remove)
        seen.update(moved=bool(found.moves), grew=len(found.offers) > found.present)
    assert min(seen.values()) > len(SEEDS) / 100


@pytest.mark.skipif(not has_solver(), reason="HiGHS is not installed")
def test_the_simplex_method_agrees_with_highs():
    import highspy

    for seed in SEEDS[:40]:
        random = np.random.default_rng(seed)
        rows, prices = random.integers(0, 4, (4, 9)) / 7, random.integers(0, 9, 9) * 1.0
        rows, wanted = (
            np.vstack([rows, -np.ones(9)]),
            np.array([1, 1, 1, 1, -random.integers(2, 6)]),
        )
        solver = highspy.Highs()
        solver.silent()
        counts = [solver.addVariable(obj=price) for price in prices]
        for row, least in zip(rows, wanted, strict=True):
            solver.addConstr(
                sum(float(a) * x for a, x in zip(row, counts, strict=True)) >= float(least)
            )
        solver.run()
        mix = cheapest_mix(rows, wanted, prices)
        assert (mix is not None) == (solver.getModelStatus() == highspy.HighsModelStatus.kOptimal)
        if mix:
            least = pytest.approx(solver.getObjectiveValue(), abs=1e-6)
            assert (mix.counts @ prices, mix.worth @ wanted) == (least, least)
            assert (rows @ mix.counts >= wanted - 1e-6).all()


def test_a_large_answer_mixes_types_to_within_a_little_of_its_bound():
    random = Random(1)
    types = [kind("cpu", 100, 64, 64), kind("memory", 110, 32, 256), kind("tiny", 20, 6, 6)]
    rules = [lambda _: (), lambda own: (Apart(own),), lambda own: (Spread(own, ZONE),)]
    workloads = [
        work(
            f"w{n}",
            random.randint(1, 12),
            random.randint(1, 8),
            *rules[n % 3](named(f"w{n}")),
            memory=random.randint(1, 24),
        )
        for n in range(60)
    ]
    found = answer(types, workloads, zones="abc")
    assert found.is_complete
    assert {"cpu", "memory"} <= bought(found).keys()
    assert found.bound < found.price < 1.04 * found.bound


def test_every_zone_that_is_named_counts_for_a_spread():
    found = answer(
        [kind("big", 3, 100), kind("small", 2, 2)],
        [work("x", 6, 1, Spread(named("x"), ZONE))],
        zones="abc",
    )
    assert (sorted(offer.zone for offer in found.offers), bought(found)) == (
        list("abc"),
        {"small": 3},
    )


def test_daemons_limits_and_peers_all_count():
    daemon = work("agent", 1, 2, mode=Mode.DAEMON)
    assert bought(answer([kind("s", 1, 3), kind("l", 3, 8)], [daemon, work("x", 6, 1)])) == {"l": 1}
    assert bought(answer([kind("s", 1, 2, most=2), kind("l", 9, 4)], [work("x", 4, 2)])) == {
        "s": 2,
        "l": 1,
    }
    pairs = [
        w
        for n in range(30)
        for w in (work(f"a{n}", 1, 3), work(f"b{n}", 1, 3, Near(named(f"a{n}"))))
    ]
    found = answer([kind("s", 1, 3), kind("l", 3, 6)], pairs)
    assert (found.is_complete, bought(found)) == (True, {"l": 30})


def test_what_no_type_takes_is_left_out_with_the_reason_and_buys_nothing():
    found = answer([kind("s", 1, 2)], [work("x", 1, 1), work("huge", 2, 3)])
    (_, huge) = found.plan.outcomes
    assert (found.price, found.bound, huge.unplaced, found.is_complete) == (1, 1, 2, False)
    assert "new s" in huge.conflict[0].why


def test_of_equally_cheap_nodes_it_takes_those_that_soft_rules_favour():
    for replicas in (2, 200):
        found = answer(
            [kind("hdd", 1, 2), kind("ssd", 1, 2, ssd="y")],
            [work("x", replicas, 1, On(equals(SSD, "y"), 1))],
        )
        assert bought(found) == {"ssd": replicas // 2}


@pytest.mark.parametrize(("survive", "nodes"), [("node", 7), ("zone", 9)])
def test_a_loss_to_survive_adds_headroom(survive, nodes):
    found = answer([kind("s", 1, 10)], [work("x", 60, 1)], zones="abc", survive=[survive])
    assert (found.price, found.is_complete) == (nodes, True)


def test_a_loss_that_no_node_would_help_is_told():
    found = answer(
        [kind("s", 1, 10)], [work("x", 2, 1, Apart(named("x"), ZONE))], zones="ab", survive=["zone"]
    )
    assert (found.at_risk, found.is_complete) == (("x",), False)


def test_the_bound_counts_the_node_that_may_be_lost():
    found = answer([kind("s", 1, 10)], [work("x", 60, 1)], survive=["node"])
    assert (found.price, found.bound) == (7, 7)


def test_the_bound_has_no_room_for_those_that_cannot_survive():
    types = [kind("ssd", 1, 10, zones=("a",), ssd="y"), kind("s", 1, 10)]
    tied = work("tied", 10, 1, On(equals(SSD, "y")))
    found = answer(types, [tied, work("x", 10, 1)], zones="ab", survive=["zone"])
    assert (found.at_risk, found.bound, found.price) == (("tied",), 2, 3)


def test_a_dearer_type_is_bought_where_it_is_in_another_domain_to_lose():
    types = [kind("a", 1, 4, rack="1"), kind("b", 2, 4, rack="2")]
    found = answer(types, [work("x", 2, 1)], survive=["rack"])
    assert (found.is_complete, bought(found)) == (True, {"a": 1, "b": 1})


def test_room_for_a_loss_is_bought_though_smaller_replicas_take_the_first_of_it():
    types, workloads, _ = small_market(61)
    found = answer(types, workloads, zones="ab", survive=["zone", "node"])
    assert found.is_complete


def test_one_large_replica_does_not_make_all_the_nodes_large():
    types = [kind("s", 10, 2, 2), kind("l", 120, 16, 200)]
    found = answer(types, [work("x", 100, 1), work("cache", 1, 1, memory=100)])
    assert found.price <= 550


def cluster(of, count):
    return [of.node.fresh_copy(f"n{at}") for at in range(count)]


SMALL, LARGE = kind("small", 3, 4), kind("large", 10, 16)


def test_several_nodes_are_replaced_by_several_and_one_is_split():
    held = {f"n{at}": 4 for at in range(8)}
    found = answer([SMALL, LARGE], [work("x", 32, 1, running=held)], cluster(SMALL, 8))
    assert (found.price, bought(found), len(found.remove), len(found.moves)) == (
        20,
        {"large": 2},
        8,
        32,
    )
    found = answer([SMALL, LARGE], [work("x", 7, 1, running={"n0": 7})], cluster(LARGE, 1))
    assert (found.price, found.bound, bought(found)) == (6, 6, {"small": 2})


def test_of_equally_cheap_answers_it_takes_the_fewest_moves():
    running = {"n0": 1, "n1": 3, "n2": 2}
    found = answer([SMALL], [work("x", 6, 1, running=running)], cluster(SMALL, 3))
    assert (found.remove, bought(found), len(found.moves)) == ((0,), {}, 1)


@pytest.mark.parametrize("replicas", [3, 60])
def test_replicas_may_stay_where_no_more_would_be_let_in(replicas):
    big = kind("big", 1, 100)
    first, *others = cluster(big, 3)
    nodes = [replace(first, state=NodeState.PAUSE), *others]
    drifted = work("drifted", 1, 1, On(equals(SSD, "y")), running={"n0": 1})
    workloads = [drifted, work("x", replicas, 1, running={"n0": replicas})]
    found = answer([big], workloads, nodes)
    assert (found.price, found.bound, found.remove, found.moves) == (1, 1, (1, 2), ())


def test_a_large_cluster_loses_its_spare_nodes():
    workloads = [
        work(f"w{n}", 4, 1, running={f"n{(n + k) % 100}": 1 for k in range(4)}) for n in range(100)
    ]
    found = answer([LARGE], workloads, cluster(LARGE, 100))
    assert (found.price, found.bound, bought(found), len(found.moves)) == (250, 250, {}, 300)


@pytest.mark.parametrize(
    ("fields", "budgets", "is_kept"),
    [
        ({"move": MovePolicy.NEVER, "stay": Stay.LOCAL_DATA}, (), False),
        ({"move": MovePolicy.STOP_FIRST}, [Budget("b", "n", ALWAYS, 0)], False),
        ({}, (), True),
    ],
)
def test_local_data_budgets_and_opt_outs_hold(fields, budgets, is_kept):
    nodes = [replace(each, is_kept=is_kept) for each in cluster(LARGE, 2)]
    workloads = [work("x", 2, 1, running={"n0": 1, "n1": 1}, **fields)]
    found = answer([SMALL, LARGE], workloads, nodes, budgets=budgets)
    assert (found.remove, found.moves, found.bound) == ((), (), 20)
