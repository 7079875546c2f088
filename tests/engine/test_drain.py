"""What holds for every drain, on seeded random problems and in chosen situations."""

import os
from collections import Counter, deque
from random import Random

import pytest
from msgspec.structs import replace

from roost.engine import drain, plan
from roost.engine.verify import VerificationError
from roost.engine.verify.drain import verify_drain
from roost.model import (
    ALWAYS,
    Apart,
    Budget,
    Change,
    Counted,
    Mode,
    MovePolicy,
    Near,
    NodeState,
    Problem,
    Spread,
    Stay,
    TopologyKey,
    keys,
)
from roost.model.drain import DrainRequest, Wave, with_closed
from roost.model.node import CORDON
from tests.engine.naive import Naive, without
from tests.engine.problems import ZONE, random_problem
from tests.engine.test_properties import carried_out
from tests.engine.test_rebalancing import after, hard_misses, named, node, on, service

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))
STOP_FIRST = MovePolicy.STOP_FIRST


def running_problem(seed, **sizes):
    """With all kinds of owner, some budgets, and nodes to take out."""
    problem, random = random_problem(seed, **sizes), Random(seed)
    problem = carried_out(problem, plan(problem, time_limit=0))
    kinds = [{}, {}, {"moves_with_peers": True}, {"move": STOP_FIRST}] * 3
    kinds += [{"move": STOP_FIRST, "may_overlap": True}, {"move": MovePolicy.NEVER}]
    workloads = tuple(
        replace(w, attributes={**w.attributes, keys.NAMESPACE: "n"}, **random.choice(kinds))
        for w in problem.workloads
    )
    budgets = [
        Budget(w.name, "n", named(w.name), random.choice((0, 1, 1, 2)))
        for w in workloads
        if random.random() < 0.25
    ]
    names = [each.name for each in problem.nodes]
    out = random.sample(names, min(random.choice((1, 1, 2)), len(names)))
    return replace(problem, workloads=workloads, budgets=budgets), tuple(out)


@pytest.mark.parametrize("rolling", [False, True])
def test_every_plan_is_replayed_and_the_same_each_time(rolling):
    seen = Counter()
    for seed in (seeds := SEEDS[:: 7 if rolling else 3]):
        print("seed", seed)
        problem, out = running_problem(seed, nodes=9, workloads=6, replicas=5)
        names = tuple(each.name for each in problem.nodes) if rolling else out
        request = DrainRequest(
            nodes=names, rolling=rolling, at_once=1 + seed % 3, allow_downtime=seed % 2 == 0
        )
        found = drain(problem, request, time_limit=600)
        assert seed % 10 or found == drain(problem, request, time_limit=600)
        seen.update(
            moved=bool(found.changes), blocked=bool(found.blocked), down=bool(found.downtime)
        )
    assert min(seen.values()) > len(seeds) / 25


def can_be_emptied(problem, out):
    """By every order of single moves, each judged by the naive judge."""
    naive = Naive(with_closed(problem, out))
    closed = {n for n, each in enumerate(problem.nodes) if each.name in out}

    def covering(w):
        return [each for each in problem.budgets if each.covers(naive.workloads[w])]

    def orders(w, state):
        spec = naive.workloads[w]
        if spec.move is MovePolicy.NEVER or spec.mode is not Mode.REPLICATED or spec.terminating:
            return
        if len(covering(w)) < 2 and (spec.move is not STOP_FIRST or spec.may_overlap):
            yield False
        others = sum(each in naive.namesakes(w) for each, _ in state) > 1
        if (
            spec.move is STOP_FIRST
            and others
            and [b.allowed > 0 for b in covering(w)] in ([], [True])
        ):
            yield True

    def breaches(state):
        """Who is without a peer, and how uneven each spread is."""
        found = set()
        for w, n in set(state):
            for rule in () if naive.workloads[w].terminating else naive.hard(w):
                if isinstance(rule, Near) and not naive.is_near(
                    without(state, [(w, n)]), w, n, rule
                ):
                    found.add((w, n, rule))
                elif isinstance(rule, Spread):
                    found |= {
                        (w, rule, k) for k in range(rule.max_skew, naive.skew(state, w, rule))
                    }
        return found

    def must_go(w, n):
        spec = naive.workloads[w]
        return n in closed and spec.mode is Mode.REPLICATED and not spec.terminating

    states, seen = deque([tuple(naive.start)]), {tuple(naive.start)}
    while states:
        state = states.popleft()
        if not any(must_go(*each) for each in state):
            return True
        for w, source in set(state):
            gone = without(state, [(w, source)])
            for target in set(range(len(problem.nodes))) - closed - {source}:
                end = tuple(sorted((*gone, (w, target))))
                for stops_first in orders(w, state) if end not in seen else ():
                    between = gone if stops_first else tuple(sorted((*state, (w, target))))
                    is_admitted = naive.admits(gone if stops_first else state, w, target)
                    if is_admitted and breaches(between) | breaches(end) <= breaches(state):
                        seen.add(end)
                        states.append(end)
    return False


def test_a_small_problem_is_blocked_only_where_brute_force_finds_no_safe_order():
    seen = Counter()
    for seed in SEEDS:
        problem, out = running_problem(seed, nodes=4, workloads=3, replicas=3)
        found = drain(problem, DrainRequest(nodes=out), time_limit=600)
        if found.blocked:
            assert not can_be_emptied(problem, out), seed
            seen["proven" if any(each.proven for each in found.blocked) else "unproven"] += 1
        elif found.changes and not any(each.with_previous for each in found.changes):
            closed = with_closed(problem, out)
            naive, end = Naive(closed), Naive(after(closed, found.changes))
            assert hard_misses(end, end.start) <= hard_misses(naive, naive.start), seed
            seen["emptied"] += 1
    assert min(seen["proven"], seen["emptied"]) > len(SEEDS) / 20 > seen["unproven"]


def drained(nodes, workloads, out, budgets=(), **request):
    nodes = tuple(node(each) if isinstance(each, str) else each for each in nodes)
    workloads = [replace(w, attributes={**w.attributes, keys.NAMESPACE: "n"}) for w in workloads]
    problem = Problem(nodes, tuple(workloads), budgets=budgets)
    return problem, drain(problem, DrainRequest(nodes=tuple(out), **request), time_limit=600)


def told(problem, found):
    def words(move):
        ends = problem.nodes[move.source].name + problem.nodes[move.target].name
        name = problem.workloads[move.workload].name
        return "+" * move.with_previous + f"{name} {ends}" + "!" * move.stops_first

    return [[words(move) for move in wave.moves] for wave in found.waves]


def whys(hindrances):
    return [each.reason.why for each in hindrances]


def test_nodes_that_stay_out_take_no_replica_from_each_other():
    answer = drained("abc", [service("x", "ab")], "ab")
    assert told(*answer) == [["x ac"], ["x bc"]]
    assert (answer[1].outcomes[0].before, answer[1].outcomes[0].nodes) == (
        {"a": 1, "b": 1},
        {"c": 2},
    )


def test_a_rolling_drain_sends_replicas_to_nodes_that_are_done():
    work = [service(name, at) for name, at in zip("wxyz", "abcd", strict=True)]
    assert sum(map(len, told(*drained("abcd", work, "abcd", rolling=True)))) == 5


def test_others_move_to_make_room():
    nodes = [node("a", 4), node("b", 4), node("c", 4)]
    work = [service("big", "a", cpus=4), service("x", "b", cpus=2), service("y", "c", cpus=2)]
    assert told(*drained(nodes, work, "a")) in ([["x bc", "big ab"]], [["y cb", "big ac"]])


def test_room_is_made_in_a_cluster_too_large_to_try_every_way():
    nodes = [node(f"n{at}", 10) for at in range(60)]
    work = [
        replace(service(f"s{at}", "a", cpus=3), running={f"n{at}": 2}, replicas=2)
        for at in range(1, 60)
    ]
    work.append(replace(service("big", "a", cpus=10), running={"n0": 1}))
    _, found = drained(nodes, work, ["n0"])
    assert (found.blocked, len(found.changes)) == ((), 3)


def test_replicas_that_must_be_together_move_in_one_step_with_the_peer_first():
    work = [service("app", "a", Near(named("db"))), service("db", "a")]
    assert told(*drained("ab", work, "a")) == [["db ab", "+app ab"]]


def test_an_only_replica_stops_first_only_where_that_is_accepted():
    work = [service("x", "a", move=STOP_FIRST), service("y", "ab", move=STOP_FIRST)]
    problem, found = drained("abc", work, "a")
    assert (told(problem, found), [each.workload for each in found.blocked]) == ([["y ac!"]], [0])
    _, found = drained("abc", work, "a", allow_downtime=True)
    assert (found.blocked, whys(found.downtime)) == ((), ["it stops before its replacement starts"])


def test_a_budget_allows_a_start_first_move_unless_it_is_short_or_one_of_two():
    work = [service("x", "ab", move=STOP_FIRST, may_overlap=True)]
    budget = Budget("b", "n", ALWAYS, 0)
    assert told(*drained("abc", work, "a", [budget])) == [["x ac"]]
    for budgets in ([replace(budget, shortfall=1)], [replace(budget, allowed=1)] * 2):
        _, found = drained("abc", work, "a", budgets, allow_downtime=True)
        assert "budget" in whys(found.blocked)[0]


def test_those_that_wait_use_up_a_budget_together():
    work = [service("x", "aa", on("a"), move=MovePolicy.NEVER)]
    for allowed, is_blocked in ((1, True), (2, False)):
        budgets = [Budget("b", "n", ALWAYS, allowed)]
        _, found = drained("ab", work, "a", budgets, rolling=True, allow_downtime=True)
        assert bool(found.blocked) == is_blocked


def test_local_data_waits_only_where_it_would_not_start_elsewhere():
    def answer(*rules):
        work = [service("db", "a", *rules, move=MovePolicy.NEVER, stay=Stay.LOCAL_DATA)]
        return drained("ab", work, "a", allow_downtime=True)[1]

    assert "would start on b" in whys(answer().blocked)[0]
    assert answer(on("a")).waves == (Wave((0,), (), (Change(0, 0, None),)),)


@pytest.mark.parametrize(
    ("other", "out"),
    [
        ({"state": NodeState.DRAIN}, "a"),
        ({"state": NodeState.DOWN}, "a"),
        ({"state": NodeState.PAUSE, "taints": (CORDON,)}, "a"),
        ({}, "ab"),
    ],
)
def test_local_data_would_also_be_left_for_a_node_that_comes_back_first(other, out):
    work = [service("db", "a", move=MovePolicy.NEVER, stay=Stay.LOCAL_DATA)]
    _, found = drained(["a", node("b", **other)], work, out, allow_downtime=True)
    assert "would start on b when that is open" in whys(found.blocked)[0]


@pytest.mark.parametrize("stay", [Stay.UNOWNED, Stay.MARKED, Stay.SCRATCH_DATA])
def test_some_replicas_are_never_stopped(stay):
    work = [service("x", "a", on("a"), move=MovePolicy.NEVER, stay=stay, why_stays="why")]
    assert whys(drained("ab", work, "a", allow_downtime=True)[1].blocked) == ["why"]


@pytest.mark.parametrize("rolling", [False, True])
def test_a_spread_counts_a_closed_node_only_if_its_orchestrator_does(rolling):
    def blocked(counted):
        nodes = [node(name, zone=name) for name in "abc"]
        work = [service("x", "abc", Spread(named("x"), TopologyKey(ZONE), counted=counted))]
        return drained(nodes, work, "a", rolling=rolling)[1].blocked

    assert blocked(Counted.ALL)
    assert not blocked(Counted.TOLERATED)
    assert not blocked(Counted.USABLE)


def test_a_wave_shrinks_before_it_is_blocked_and_never_costs_the_quorum():
    work = [service("x", "abc", Apart(named("x")))]
    _, found = drained("abcd", work, "abcd", rolling=True, at_once=4)
    assert (found.blocked, max(len(wave.nodes) for wave in found.waves)) == ((), 1)
    voters = frozenset("abc")
    _, found = drained("abcde", [], "abcde", rolling=True, at_once=3, voters=voters)
    assert [wave.nodes for wave in found.waves] == [(0, 3, 4), (1,), (2,)]
    nodes = ["a", "b", node("c", state=NodeState.DOWN)]
    assert "quorum" in whys(drained(nodes, [], "a", voters=voters)[1].blocked)[0]
    assert not drained(nodes, [], "c", voters=voters)[1].blocked


@pytest.mark.parametrize(
    ("wave", "complaint"),
    [
        (Wave((0,)), "left on a"),
        (Wave((0,), (Change(0, 0, 1, stops_first=True),)), "a budget forbids"),
        (Wave((0,), (Change(0, 0, 2),)), "not admitted"),
        (Wave((0,), (), (Change(0, 0, None),)), "a budget forbids"),
        (Wave((1,)), "each of the nodes"),
    ],
)
def test_the_verifier_refuses_a_false_plan(wave, complaint):
    nodes = [node("a"), node("b"), node("c", 0)]
    problem, found = drained(nodes, [service("x", "a")], "a", [Budget("b", "n", ALWAYS, 0)])
    with pytest.raises(VerificationError, match=complaint):
        verify_drain(problem, DrainRequest(nodes=("a",)), replace(found, waves=(wave,)))
