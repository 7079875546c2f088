"""What holds for every rebalancing, on seeded random problems and in chosen situations."""

import os
from collections import Counter
from functools import cache
from random import Random

import pytest
from msgspec.structs import replace

from roost.engine import plan, rebalance
from roost.engine.verify import VerificationError, verify_rebalancing
from roost.model import (
    CPU,
    NODE,
    Apart,
    Change,
    Mode,
    MovePolicy,
    Near,
    NodeInfo,
    NodeState,
    On,
    Origin,
    Problem,
    RebalanceResult,
    Request,
    Spread,
    Strategy,
    Taint,
    TaintEffect,
    TopologyKey,
    WorkloadInfo,
    equals,
    keys,
)
from tests.engine.naive import Naive, without
from tests.engine.problems import ZONE, random_problem
from tests.engine.test_properties import carried_out

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")) // 4)
MOVES = [MovePolicy.START_FIRST] * 4 + [MovePolicy.STOP_FIRST] * 3 + [MovePolicy.NEVER]

each_strategy = pytest.mark.parametrize("strategy", Strategy)


def after(problem, changes):
    running = [Counter(workload.running) for workload in problem.workloads]
    for change in changes:
        for index, count in ((change.source, -1), (change.target, 1)):
            if index is not None:
                running[change.workload][problem.nodes[index].name] += count
    pairs = zip(problem.workloads, running, strict=True)
    return replace(problem, workloads=tuple(replace(w, running=dict(+r)) for w, r in pairs))


def moves_in(result):
    return [change for change in result.changes if change.is_move]


def with_moves(problem, seed):
    pick = Random(seed).choice
    workloads = tuple(replace(workload, move=pick(MOVES)) for workload in problem.workloads)
    return replace(problem, workloads=workloads)


def scattered(seed, **sizes):
    """Every replica runs, on a live node chosen with no regard for the rules."""
    problem, random = with_moves(random_problem(seed, **sizes), seed), Random(seed)
    live = [node.name for node in problem.nodes if node.state.is_live]
    workloads = tuple(
        replace(w, mode=Mode.REPLICATED, running=dict(Counter(random.choices(live, k=w.replicas))))
        for w in (problem.workloads if live else ())
    )
    return replace(problem, workloads=workloads)


@cache
def solved(seed, strategy):
    problem = scattered(seed) if seed % 2 else with_moves(random_problem(seed), seed)
    return problem, rebalance(problem, strategy)


def all_solved(strategy):
    for seed in SEEDS:
        print("seed", seed)
        yield seed, *solved(seed, strategy)


def moves_one_by_one(problem, strategy):
    """Asks again after each move, as the controller does."""
    for made in range(100):
        changes = rebalance(problem, strategy, first_gain=True).changes
        first = next((i for i, change in enumerate(changes) if change.is_move), None)
        if first is None:
            return made
        problem = after(problem, changes[: first + 1])
    raise AssertionError("the moves don't end")


def hard_misses(naive, state):
    """By workload: replicas that break a hard rule, or pairs or moves where a rule counts those."""
    misses = Counter()
    for w in set(naive.staying) & {w for w, _ in state}:
        spec = naive.workloads[w]
        for rule in naive.hard(w):
            counts = naive.counts(state, w, rule) if isinstance(rule, Spread) else None
            if counts is not None and len(counts) < rule.min_domains:
                misses[w] += sum(max(count - rule.max_skew, 0) for count in counts.values())
                misses[w] += sum(v == w and not naive.domain(n, rule.topology) for v, n in state)
            else:
                misses[w] += naive.misses(state, w, rule)
        for n in [n for v, n in state if v == w]:
            evicting = [t for t in naive.nodes[n].taints if t.effect is TaintEffect.NO_EXECUTE]
            misses[w] += any(not any(e.covers(t) for e in spec.tolerations) for t in evicting)
            others = [naive.workloads[v] for v, m in without(state, [(w, n)]) if m == n]
            for mine in spec.requests:
                booked = [
                    r.amount for o in others for r in o.requests if r.resource == mine.resource
                ]
                misses[w] += sum(booked) + mine.amount > naive.nodes[n].capacity.get(
                    mine.resource, 0
                )
            for a in spec.ports:
                misses[w] += any(
                    (a.number, a.protocol) == (b.number, b.protocol)
                    and (a.address == b.address or "" in (a.address, b.address))
                    for other in others
                    for b in other.ports
                )
    return misses


def score(naive, state, strategy):
    """Lower is better. It leaves out tie-breaks and nested spreads."""
    replicas = [(naive.workloads[w].name, n) for w, n in state if w in naive.staying]
    shape = sum(count * (count - 1) // 2 for count in Counter(replicas).values())
    if strategy is Strategy.PACK:
        shape = len({n for _, n in replicas})
    cost = sum(naive.cost(state, w) for w in naive.staying)
    return hard_misses(naive, state).total(), cost, shape


def unnested(problem):
    workloads = tuple(
        replace(w, rules=tuple(rule for rule in w.rules if not getattr(rule, "within", ())))
        for w in problem.workloads
    )
    return replace(problem, workloads=workloads)


@each_strategy
def test_every_result_is_verified_and_a_second_run_changes_nothing(strategy):
    moved = 0
    for _, problem, result in all_solved(strategy):
        verify_rebalancing(problem, result)
        assert all(change.why for change in result.changes)
        assert rebalance(after(problem, result.changes), strategy).changes == ()
        moved += bool(moves_in(result))
    assert moved > len(SEEDS) / 5


def test_the_same_input_gives_the_same_moves():
    for seed in SEEDS[1::4]:
        assert rebalance(scattered(seed)) == solved(seed, Strategy.SPREAD)[1]


@each_strategy
def test_one_move_at_a_time_ends_and_takes_no_more_moves(strategy):
    for _, problem, result in all_solved(strategy):
        if moves := moves_in(result):
            made = moves_one_by_one(problem, strategy)
            # A replica that has started can't be placed elsewhere for nothing any more.
            assert made <= len(moves) or any(change.source is None for change in result.changes)


def test_moves_never_make_it_worse_wherever_they_are_cut():
    cut = 0
    for seed in SEEDS[::2]:
        problem = unnested(scattered(seed, workloads=4))
        naive = Naive(problem)
        before = score(naive, naive.start, Strategy.SPREAD)
        for most in (1, 3):
            result = rebalance(problem, max_moves=most)
            assert len(result.changes) <= most
            end = Naive(after(problem, result.changes)).start
            assert score(naive, end, Strategy.SPREAD)[:2] <= before[:2], f"seed {seed}"
            assert not hard_misses(naive, end) - hard_misses(naive, naive.start), f"seed {seed}"
            cut += len(result.changes) == most
    assert cut > len(SEEDS) / 10


def test_with_no_moves_allowed_it_places_what_a_plan_places():
    for seed in SEEDS[::2]:
        problem = random_problem(seed)
        if all(w.mode is Mode.REPLICATED for w in problem.workloads):
            planned = carried_out(problem, plan(problem))
            assert after(problem, rebalance(problem, max_moves=0).changes) == planned


def best_reachable(problem, strategy):
    """The best score that safe moves can reach, and the fewest that reach it."""
    naive = Naive(problem)
    distance = {tuple(sorted(naive.start)): 0}
    queue = [(problem, tuple(sorted(naive.start)))]
    for here, state in queue:
        for w, source in set(state):
            for target in naive.everywhere:
                end = tuple(sorted([*without(state, [(w, source)]), (w, target)]))
                change = Change(w, source, target)
                if end not in distance and refusal(here, change) is None:
                    distance[end] = distance[state] + 1
                    queue.append((after(here, [change]), end))
    return min((score(naive, list(state), strategy), moves) for state, moves in distance.items())


def refusal(problem, *changes):
    """What the verifier has against the changes themselves."""
    try:
        verify_rebalancing(problem, RebalanceResult(outcomes=(), changes=changes))
    except VerificationError as error:
        return None if "the outcomes" in str(error) else str(error)
    return None


@each_strategy
def test_tiny_problems_nearly_always_get_the_best_end_in_the_fewest_moves(strategy):
    improvable = optimal = 0
    for seed in range(max(len(SEEDS) * 2, 150)):  # A share says little of fewer.
        problem = unnested(scattered(seed, nodes=3, workloads=3, replicas=3))
        best, fewest = best_reachable(problem, strategy)
        changes = rebalance(problem, strategy).changes
        found = score(Naive(problem), Naive(after(problem, changes)).start, strategy), len(changes)
        assert found >= (best, fewest), f"seed {seed}"
        improvable += fewest > 0
        optimal += fewest > 0 and found == (best, fewest)
    print(f"{strategy.value}: optimal in {optimal} of {improvable} problems that need a move")
    assert optimal >= 0.85 * improvable > 10


def node(name, cpus=100, zone="a", **fields):
    return NodeInfo(name, {keys.NODE_NAME: name, ZONE: zone}, {CPU: cpus}, **fields)


def service(name, nodes, *rules, cpus=1, **fields):
    """Each letter of `nodes` is a replica on the node of that name."""
    return WorkloadInfo(
        **{"replicas": len(nodes), **fields},
        name=name,
        attributes={keys.WORKLOAD: name},
        running=dict(Counter(nodes)),
        requests=(Request(CPU, cpus),),
        rules=rules,
    )


def on(name, weight=None):
    return On(equals(keys.NODE_NAME, name), weight, Origin(f"on {name}"))


def named(name):
    return equals(keys.WORKLOAD, name)


def changes_for(nodes, *workloads, **options):
    problem = Problem(tuple(node(n) if isinstance(n, str) else n for n in nodes), workloads)
    result = rebalance(problem, **options)
    verify_rebalancing(problem, result)
    if not options:
        assert moves_one_by_one(problem, Strategy.SPREAD) == len(moves_in(result))
    names = {None: "-", **{index: each.name for index, each in enumerate(problem.nodes)}}
    return [
        f"{workloads[c.workload].name} {names[c.source]}{names[c.target]}" for c in result.changes
    ]


def test_uneven_load_alone_moves_nothing():
    assert changes_for("ab", service("x", "a"), service("y", "a"), service("z", "a")) == []


def test_a_swap_goes_through_a_third_node_and_is_never_left_half_done():
    nodes = [node(name, 1) for name in "abc"]
    pair = service("x", "a", on("b", 5)), service("y", "b", on("a", 5))
    assert changes_for(nodes, *pair) == ["y bc", "x ab", "y ca"]
    assert changes_for(nodes, *pair, max_moves=1) == []
    assert changes_for(nodes, *pair, first_gain=True) == ["y bc", "x ab"]


def test_a_light_wish_yields_its_node_to_a_heavy_one_but_not_to_its_equal():
    nodes = [node("a", 1), node("b")]
    light = service("x", "a", on("a", 1))
    assert changes_for(nodes, light, service("y", "b", on("a", 9))) == ["x ab", "y ba"]
    assert changes_for(nodes, light, service("y", "b", on("a", 1))) == []


def test_several_replicas_make_room_for_one_that_is_left_out():
    nodes = [node("a", 3), node("b", 10)]
    big = service("big", "", on("a"), cpus=3, replicas=1)
    assert changes_for(nodes, service("x", "aabb"), big) == ["x ab", "x ab", "big -a"]
    assert changes_for(nodes, service("x", "aabb"), big, max_moves=1) == []


def test_a_missing_replica_is_placed_and_nothing_moved():
    spread = Spread(named("x"), NODE)
    assert changes_for("abc", service("x", "aab", spread, replicas=4)) == ["x -c"]


def test_mending_gets_the_last_place_before_a_missing_replica_does():
    nodes = [node("a", 1), node("b", 1)]
    new = service("new", "", on("a", 1), replicas=1, move=MovePolicy.NEVER)
    assert changes_for(nodes, service("x", "b", on("a")), new) == ["x ba", "new -b"]


def test_start_first_counts_the_old_replica_and_stop_first_does_not():
    rules = Apart(named("x"), TopologyKey(ZONE)), on("b", 1)
    assert changes_for("ab", service("x", "a", *rules)) == []
    assert changes_for("ab", service("x", "a", *rules, move=MovePolicy.STOP_FIRST)) == ["x ab"]


def test_the_last_peer_of_a_hard_near_is_not_taken_away_even_for_a_moment():
    app = service("app", "a", Near(named("db"), (TopologyKey(ZONE),)))
    assert changes_for("ab", app, service("db", "a", on("b", 9))) == ["db ab"]
    assert changes_for("ab", app, service("db", "a", on("b", 9), move=MovePolicy.STOP_FIRST)) == []


def test_one_peer_moves_sooner_than_all_who_need_it():
    app = service("app", "aaa", Near(named("db")))
    assert changes_for("ab", app, service("db", "b")) == ["db ba"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"taints": (Taint("t"),)}, []),
        ({"state": NodeState.PAUSE}, []),
        ({"taints": (Taint("t", "", TaintEffect.NO_EXECUTE),)}, ["x ab"]),
    ],
)
def test_only_no_execute_drives_a_running_replica_off(fields, expected):
    assert changes_for([node("a", **fields), "b"], service("x", "a")) == expected


@pytest.mark.parametrize("fields", [{"move": MovePolicy.NEVER}, {"is_job": True}])
def test_some_workloads_never_move(fields):
    assert changes_for("ab", service("x", "a", on("b"), **fields)) == []


def test_a_per_node_replica_leaves_a_node_that_its_rules_close():
    agent = service("agent", "ab", on("a"), mode=Mode.GLOBAL)
    assert changes_for("ab", agent) == ["agent b-"]
    assert changes_for("ab", agent, movable=set()) == []


def test_closed_and_barred_nodes_take_no_moved_replica():
    x = service("x", "c", on("a", 2), on("b", 1))
    assert changes_for("abc", x) == ["x ca"]
    assert changes_for("abc", x, barred={("x", "a")}) == ["x cb"]
    assert changes_for("abc", x, closed={"a"}) == []  # The move to b would soon be pointless.
    assert changes_for("abc", x, closed={"b"}) == ["x ca"]
    assert changes_for("abc", replace(x, running={}), closed={"a"}) == ["x -a"]


def test_pack_frees_whole_nodes_or_none():
    workloads = service("x", "aaab"), service("y", "b")
    assert changes_for("ab", *workloads, strategy=Strategy.PACK) == ["x ba", "y ba"]
    assert changes_for("ab", *workloads, strategy=Strategy.PACK, max_moves=1) == []
    assert changes_for([node("a", 4), node("b", 4)], *workloads, strategy=Strategy.PACK) == []


def test_a_search_with_no_time_says_so_and_still_places():
    problem = Problem((node("a"), node("b")), (service("x", "aaaa", replicas=5),))
    result = rebalance(problem, time_limit=0)
    verify_rebalancing(problem, result)
    assert result.timed_out
    assert result.outcomes[0].nodes == {"a": 4, "b": 1}


@pytest.mark.parametrize(
    ("workloads", "change", "complaint"),
    [
        ([service("x", "a", on("a"))], (0, 1), "not admitted"),
        ([service("x", "a", cpus=101)], (0, 1), "not admitted"),
        ([service("x", "a", Apart(named("x"), TopologyKey(ZONE)))], (0, 1), "not admitted"),
        ([service("x", "a"), service("y", "b", Apart(named("x")))], (0, 1), "not admitted"),
        ([service("x", "a"), service("y", "a", Near(named("x")))], (0, 1), "breaks the hard Near"),
        (
            [service("x", "a"), service("y", "b", Spread(named("x"), NODE, 0))],
            (1, 0),
            "doesn't run",
        ),
        ([service("x", "ab"), service("y", "b", Spread(named("x"), NODE))], (0, 1), "hard Spread"),
        ([service("x", "a", move=MovePolicy.NEVER)], (0, 1), "may not be moved"),
        ([service("x", "a", is_job=True)], (0, 1), "may not be moved"),
        ([service("x", "a", mode=Mode.GLOBAL)], (0, 1), "may not be moved"),
        ([service("x", "a", mode=Mode.GLOBAL)], (0, None), "open to it"),
        ([service("x", "a", terminating=True)], (0, 1), "terminating"),
        ([service("x", "a")], (0, None), "should keep"),
        ([service("x", "a")], (None, 1), "more replicas than"),
        ([service("x", "aa", replicas=1)], (0, 1), "keeps 1 more"),
        ([service("x", "a")], (0, 0), "leads nowhere"),
        ([service("x", "a")], (0, 7), "doesn't exist"),
    ],
)
def test_the_verifier_rejects(workloads, change, complaint):
    problem = Problem((node("a"), node("b")), tuple(workloads))
    assert complaint in refusal(problem, Change(0, *change))


def test_the_verifier_rejects_outcomes_that_the_changes_do_not_lead_to():
    problem = Problem((node("a"), node("b")), (service("x", "aaaa"),))
    result = rebalance(problem)
    assert len(result.changes) == 2
    for kept in (0, 1):
        with pytest.raises(VerificationError, match=r"^x "):
            verify_rebalancing(problem, replace(result, changes=result.changes[:kept]))
