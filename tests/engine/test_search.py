"""The searches against brute force, and on clusters with no room to spare."""

import os
import sys
import time
from collections import Counter
from math import floor

import pytest
from msgspec.structs import replace

from benchmarks.soft_rules import hidden_wishes
from benchmarks.tight_clusters import TightCluster
from roost.engine import plan, rebalance, still_gaining
from roost.engine.program import has_solver
from roost.engine.search import draft, improve, planning, small
from roost.engine.search.draft import Draft
from roost.engine.search.lp import share_out
from roost.engine.search.rebalance import packing
from roost.engine.state.compiled import State
from roost.engine.state.workloads import priced
from roost.engine.verify import verify
from roost.model import (
    CPU,
    MEMORY,
    NEVER,
    UNLIMITED,
    Apart,
    Mode,
    MovePolicy,
    Near,
    NodeInfo,
    On,
    Port,
    Problem,
    Request,
    Spread,
    Step,
    Strategy,
    TopologyKey,
    WorkloadInfo,
    equals,
    keys,
)
from tests.engine.brute_force import end_states
from tests.engine.naive import Naive
from tests.engine.problems import random_problem, tiny_problem
from tests.engine.test_properties import carried_out
from tests.engine.test_rebalancing import after, hard_misses

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))

needs_solver = pytest.mark.skipif(not has_solver(), reason="32-bit boards have no HiGHS")


def load_of(naive, state, n):
    """As the engine rounds it: shares of CPU and memory, and a hundredth for each replica."""
    full, capacity = 2**32, naive.nodes[n].capacity

    def of_one(workload):
        counted = (r for r in workload.requests if r.resource in (CPU, MEMORY))
        limited = (r for r in counted if 0 < capacity.get(r.resource, 0) < UNLIMITED)
        return floor(sum((full / capacity[r.resource] * r.amount for r in limited), full // 100))

    return sum(of_one(naive.workloads[w]) for w, m in state if m == n)


def left_out_by_priority(naive, state):
    """Nodes with no room for a per-node workload, then replicas, then all that DaemonSets lack."""
    counts = {spec.priority: [0, 0, 0] for spec in naive.workloads}
    for w in naive.staying:
        spec = naive.workloads[w]
        if spec.mode is Mode.REPLICATED:
            counts[spec.priority][1] += naive.missing(state, w)
        elif naive.namesakes(w)[0] == w:
            wanted = (n for n in naive.everywhere if not naive.has_its_one(state, w, n))
            counts[spec.priority][0] += sum(
                naive.is_open(w, n) and naive.neighbours_allow(state, w, n) for n in wanted
            )
            counts[spec.priority][2] += naive.missing(state, w) * (spec.mode is Mode.DAEMON)
    return [counts[priority] for priority in sorted(counts, reverse=True)]


def score(naive, state, strategy):
    """Every objective in its order. Lower is better."""
    kept = list((Counter(state) & Counter(naive.start)).elements())
    cost = sum(w in naive.staying and naive.tainted(w, n, soft=True) for w, n in state) + sum(
        price * naive.misses(state, w, rule)
        for w in set(naive.staying) & {w for w, _ in state}
        for rule, price in priced(naive.workloads[w].rules)
        if rule.weight is not None
    )
    replicated = [w for w in naive.staying if naive.workloads[w].mode is Mode.REPLICATED]
    together = Counter((naive.workloads[w].name, n) for w, n in state if w in replicated)
    pairs = sum(count * (count - 1) // 2 for count in together.values())
    loads = sorted((load_of(naive, state, n) for n in naive.everywhere), reverse=True)
    tidiness = (len({n for _, n in together}),) if strategy is Strategy.PACK else (pairs, loads)
    return hard_misses(naive, kept).total(), left_out_by_priority(naive, state), cost, *tidiness


def shortfalls(strategy, seeds, objectives):
    for seed in seeds:
        problem = tiny_problem(seed)
        result, naive = plan(problem, strategy), Naive(problem)
        verify(problem, result)
        best = min(score(naive, state, strategy) for state in end_states(naive))[:objectives]
        if (found := score(naive, naive.end_of(result), strategy)[:objectives]) != best:
            yield seed, found, best


@pytest.mark.parametrize("strategy", Strategy)
def test_a_plan_equals_brute_force_on_every_objective(strategy):
    assert not list(shortfalls(strategy, SEEDS, None))


@pytest.mark.parametrize("strategy", Strategy)
@needs_solver
def test_the_solver_alone_equals_brute_force_on_all_that_it_models(monkeypatch, strategy):
    def is_modelled(seed):
        naive = Naive(tiny_problem(seed))
        grow = all(naive.missing(naive.start, w) >= 0 for w in naive.staying)
        return grow and all(spec.mode is Mode.REPLICATED for spec in naive.workloads)

    monkeypatch.setattr(planning, "try_every_plan", lambda best: None)
    seeds = list(filter(is_modelled, SEEDS))
    assert len(seeds) > len(SEEDS) / 4
    assert not list(shortfalls(strategy, seeds, 4))


def left_out(problem, **options):
    result = plan(problem, **options)
    verify(problem, result)
    return sum(outcome.unplaced for outcome in result.outcomes)


def test_a_full_cluster_is_filled():
    problem = TightCluster(12, 1, seed=1).problem()
    assert left_out(problem, time_limit=0)
    assert not left_out(problem, time_limit=600)


def sized(name, cpus):
    return WorkloadInfo(name=name, requests=(Request(CPU, cpus),))


def nodes(*cpus):
    return tuple(NodeInfo(f"n{i}", {keys.NODE_NAME: f"n{i}"}, {CPU: n}) for i, n in enumerate(cpus))


def test_the_solver_proves_what_no_bound_shows():
    work = tuple(sized(f"w{i}", cpus) for i, cpus in enumerate((6, 6, 5)))
    (short,) = (o for o in plan(Problem(nodes(10, 10), work)).outcomes if o.unplaced)
    assert short.proven


def test_more_workloads_than_an_array_has_axes_are_searched():
    work = [sized(f"w{i}", 6) for i in range(3)]
    work += [WorkloadInfo(name=f"lost{i}", rules=(On(NEVER),)) for i in range(70)]
    outcomes = plan(Problem(nodes(10, 10), tuple(work)), time_limit=600).outcomes
    assert sum(each.unplaced for each in outcomes) == 71
    assert all(each.proven for each in outcomes)


@pytest.mark.parametrize("seed", [2, 3])
def test_without_the_solver_more_is_still_placed(monkeypatch, seed):
    for module in (improve, small):
        monkeypatch.setattr(module, "has_solver", lambda: False)
    monkeypatch.setitem(sys.modules, "highspy", None)  # Any other way to the solver fails.
    problem = TightCluster(30, 1, seed).problem()
    assert left_out(problem, time_limit=600) <= 1 < left_out(problem, time_limit=0)


@needs_solver
def test_each_kind_of_node_goes_to_the_work_that_can_best_afford_it():
    """Too large for the solver to take whole, so the linear programme shares it out."""
    kinds = [(f"a{n}", 10, 10) for n in range(200)] + [(f"b{n}", 10, 4) for n in range(200)]
    machines = tuple(NodeInfo(n, {keys.NODE_NAME: n}, {CPU: c, MEMORY: m}) for n, c, m in kinds)
    work = tuple(
        WorkloadInfo(
            name=name, replicas=count, requests=(Request(CPU, cpu), Request(MEMORY, memory))
        )
        for name, count, cpu, memory in (("lean", 400, 5, 2), ("fat", 1000, 2, 2))
    )
    state = State(Problem(machines, work))
    with state.listening() as bookings:
        assert share_out(Draft(state, bookings, []), state.entries, float("inf"))
    assert [entry.placed.total for entry in state.entries] == [400, 1000]


@needs_solver
def test_neither_a_daemon_nor_a_hard_near_rule_stands_in_the_way_of_a_proof():
    web = WorkloadInfo(name="web", attributes={keys.WORKLOAD: "web"}, ports=(Port(80),))
    beside = Near(equals(keys.WORKLOAD, "web"), may_start=False)
    clashing = WorkloadInfo(name="clashing", ports=(Port(80),), rules=(beside,))
    daemon = WorkloadInfo(name="daemon", mode=Mode.DAEMON)
    outcomes = plan(Problem(nodes(1, 1, 1), (web, clashing, daemon))).outcomes
    assert [(each.unplaced, each.proven) for each in outcomes] == [(0, True), (1, True), (0, True)]


def test_wishes_are_repaired_where_the_solver_cannot_take_the_whole_problem(monkeypatch):
    def cost_with(*improvers):
        monkeypatch.setattr(planning, "IMPROVERS", improvers)
        result = plan(problem, time_limit=600)
        verify(problem, result)
        assert not any(outcome.unplaced for outcome in result.outcomes)
        return sum(outcome.cost for outcome in result.outcomes)

    # On the favourite node, the heaviest wish is worth less than two others that fit together.
    def wishing(name, cpus, weight):
        return replace(sized(name, cpus), rules=(On(equals(keys.NODE_NAME, "n0"), weight),))

    small = [wishing(f"s{i}", cpus, 4) for i, cpus in enumerate((2, 3, 5))]
    work = (wishing("large", 9, 10), wishing("middle", 8, 9), *small)
    problem = Problem(nodes(*[10] * 200), work)
    assert (cost_with(), cost_with(improve.meet_soft_rules)) == (21, 18)


def named(name, cpus, replicas, *rules, **more):
    base = replace(sized(name, cpus), attributes={keys.WORKLOAD: name})
    return replace(base, replicas=replicas, rules=rules, **more)


def itself(name):
    return equals(keys.WORKLOAD, name)


def test_pack_reaches_the_fewest_nodes_where_replicas_must_be_apart():
    work = [named(f"a{n}", 1, 3, Apart(itself(f"a{n}"))) for n in range(100)]
    result = plan(Problem(nodes(*[8] * 100), (*work, named("big", 6, 50))), Strategy.PACK)
    assert (result.nodes_used.count, result.nodes_used.bound, result.timed_out) == (75, 75, False)


def test_a_node_with_only_per_node_work_is_free():
    daemon = replace(sized("daemon", 1), mode=Mode.DAEMON)
    result = plan(Problem(nodes(*[9] * 20), (daemon, named("web", 4, 6))), Strategy.PACK)
    assert (result.nodes_used.count, result.nodes_used.bound) == (3, 3)


def test_per_node_work_does_not_make_the_first_pass_take_small_nodes_for_full():
    daemon = replace(sized("daemon", 1), mode=Mode.DAEMON)
    problem = Problem(nodes(*[41] * 40, *[321] * 10), (daemon, named("web", 10, 100)))
    assert plan(problem, Strategy.PACK, time_limit=0).nodes_used.count == 4


def kinds_of_node(**kinds):
    """Each is a count, CPUs and memory."""
    return tuple(
        NodeInfo(f"{kind}{n}", {keys.NODE_NAME: f"{kind}{n}", "kind": kind}, {CPU: c, MEMORY: m})
        for kind, (count, c, m) in kinds.items()
        for n in range(count)
    )


def needing(name, replicas, cpus, memory, *rules):
    requests = (Request(CPU, cpus), Request(MEMORY, memory))
    return replace(named(name, cpus, replicas, *rules), requests=requests)


@pytest.mark.parametrize(
    ("work", "fewest"),
    [
        ([needing("cache", 640, 1, 16)], 80),
        ([needing("cache", 640, 1, 16), needing("worker", 160, 8, 4)], 100),
        ([needing("cache", 640, 1, 16), needing("db", 20, 1, 16, On(equals("kind", "cpu")))], 90),
    ],
    ids=["one kind suits", "each suits some", "some have no choice"],
)
def test_pack_leaves_the_largest_nodes_for_those_that_suit_the_work(work, fewest):
    problem = Problem(kinds_of_node(cpu=(400, 64, 32), memory=(100, 16, 128)), tuple(work))
    first = plan(problem, Strategy.PACK, time_limit=0)
    assert first.nodes_used.count > 2 * fewest
    assert plan(problem, Strategy.PACK, time_limit=600).nodes_used.count <= fewest
    result = rebalance(carried_out(problem, first), Strategy.PACK, time_limit=600)
    assert result.nodes_used.count <= fewest


def test_rebalancing_moves_no_replica_twice_where_there_is_room():
    work = tuple(named(f"w{size}", size, 12) for size in (1, 2, 3, 5))
    problem = Problem(nodes(*[8, 12, 24] * 12), work)
    result = rebalance(carried_out(problem, plan(problem)), Strategy.PACK, time_limit=600)
    arrivals = sum((Counter(o.nodes) - Counter(o.before)).total() for o in result.outcomes)
    assert (result.nodes_used.count, len(result.changes)) == (6, arrivals)


def in_zones(**cpus):
    """A node's zone is the first letter of its name."""
    return tuple(
        NodeInfo(name, {keys.NODE_NAME: name, "zone": name[0]}, {CPU: count})
        for name, count in cpus.items()
    )


def test_a_node_is_freed_within_its_zone_so_that_the_spread_allows_the_next_move():
    web = named("web", 1, 7, Spread(itself("web"), TopologyKey("zone")))
    running = {"a1": 2, "b1": 2, "c1": 1, "c2": 1, "c3": 1}
    web = replace(web, running=running, move=MovePolicy.STOP_FIRST)
    db = replace(named("db", 10, 1), running={"b1": 1})
    problem = Problem(in_zones(a1=16, b1=16, c1=2, c2=16, c3=2), (web, db))
    assert rebalance(problem, Strategy.PACK).nodes_used.count == 3


def test_the_replicas_of_a_hard_spread_are_put_in_order_with_no_look_at_every_node(monkeypatch):
    web = named("web", 1, 30, Spread(itself("web"), TopologyKey("zone")))
    problem = Problem(in_zones(a1=16, b1=16, c1=2, c2=16), (web,))
    state, steps = State(problem), [Step(0, [0] * 10 + [1] * 10 + [2, 2] + [3] * 8)]
    state.apply(steps)
    monkeypatch.setattr(draft, "admitting", None)
    with state.listening() as bookings:
        (step,) = Draft(state, bookings, steps).in_order()
    assert sorted(step.nodes) == steps[0].nodes
    zones = "".join("abcc"[node] for node in step.nodes)
    assert all(sorted(zones[at : at + 3]) == list("abc") for at in range(0, 30, 3))


@pytest.mark.parametrize("slow", ["in_safe_order", "LocalSearch"])
def test_a_repacking_that_runs_out_of_time_stops_and_keeps_the_cheap_gains(monkeypatch, slow):
    problem = triplets(12)
    problem = carried_out(problem, plan(problem, Strategy.PACK, time_limit=0))
    stray = replace(named("stray", 1, 1), running={"n23": 1})
    problem = replace(problem, workloads=(*problem.workloads, stray))
    now, real = [0.0], getattr(packing, slow)

    def late(*words, **options):
        now[0] += 100
        return real(*words, **options)

    monkeypatch.setattr(packing, slow, late)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    result = rebalance(problem, Strategy.PACK, time_limit=10)
    assert (result.timed_out, now, [each.source for each in result.changes]) == (True, [100], [23])


@pytest.mark.parametrize("seed", [1, 3])
def test_every_soft_rule_is_met_in_a_nearly_full_cluster(monkeypatch, seed):
    monkeypatch.setattr(planning, "IMPROVERS", (improve.place_more, improve.meet_soft_rules))
    problem = hidden_wishes(100, seed)
    assert any(each.unmet for each in plan(problem, time_limit=0).outcomes)
    assert not any(each.unmet or each.unplaced for each in plan(problem, time_limit=600).outcomes)


def test_the_search_ends_by_itself_when_rules_that_point_at_each_other_are_met():
    pair = [named(a, 1, 300, Apart(itself(b), weight=50)) for a, b in ("ab", "ba")]
    result = plan(Problem(nodes(*[4] * 300), tuple(pair)), time_limit=60)
    assert not result.timed_out
    assert not any(each.unmet for each in result.outcomes)


def triplets(count, *rules_of):
    """Three sizes that fill a node together, where the largest first wastes room."""
    zoned = tuple(
        replace(node, attributes={**node.attributes, "zone": f"z{at % 3}"})
        for at, node in enumerate(nodes(*[100] * 2 * count))
    )
    sizes = {"a": 40, "b": 33, "c": 27}
    work = (named(n, size, count, *(r(n) for r in rules_of)) for n, size in sizes.items())
    return Problem(zoned, tuple(work))


@pytest.mark.parametrize(
    "rules_of",
    [
        (),
        (lambda name: Spread(itself(name), TopologyKey("zone"), max_skew=8),),
        (lambda name: Apart(itself(name), at_most=1),),
        (lambda name: Near(itself("a"), (TopologyKey("zone"),), weight=3),),
    ],
)
def test_pack_mixes_sizes_under_each_rule(rules_of):
    problem = triplets(150, *rules_of)
    first, last = (plan(problem, Strategy.PACK, time_limit=each) for each in (0, 600))
    assert last.nodes_used.count == last.nodes_used.bound == 150 < first.nodes_used.count


def test_rebalancing_frees_nodes_that_no_single_evacuation_can_and_then_rests():
    problem = triplets(12)
    problem = carried_out(problem, plan(problem, Strategy.PACK, time_limit=0))
    assert not rebalance(problem, Strategy.PACK, first_gain=True).changes
    result = rebalance(problem, Strategy.PACK, time_limit=600)
    assert (result.nodes_used.count, result.nodes_used.bound) == (12, 12)
    assert len(rebalance(problem, Strategy.PACK, max_moves=2, time_limit=600).changes) <= 2
    after = tuple(
        replace(w, running=o.nodes) for w, o in zip(problem.workloads, result.outcomes, strict=True)
    )
    assert not rebalance(replace(problem, workloads=after), Strategy.PACK).changes


def test_the_bound_on_nodes_is_never_above_a_placement_of_the_same_replicas():
    tight = 0
    for seed in SEEDS:
        problem, naive = tiny_problem(seed), Naive(tiny_problem(seed))
        result = plan(problem, Strategy.PACK, time_limit=0)
        end = naive.end_of(result)
        per_node = {w for w, spec in enumerate(naive.workloads) if spec.mode is not Mode.REPLICATED}

        def replicas(state, per_node=per_node):
            return Counter((w, n) if w in per_node else w for w, n in state)

        used = [
            score(naive, e, Strategy.PACK)[-1]
            for e in end_states(naive)
            if replicas(e) == replicas(end)
        ]
        assert result.nodes_used.count == score(naive, end, Strategy.PACK)[-1], seed
        assert result.nodes_used.bound <= min(used), seed
        tight += result.nodes_used.bound == min(used) > 1
    assert tight >= len(SEEDS) / 10


@pytest.mark.parametrize("strategy", Strategy)
def test_the_local_search_alone_keeps_every_hard_rule_and_often_gains(monkeypatch, strategy):
    local = (improve.place_more, improve.meet_soft_rules, improve.free_nodes, improve.unstack)
    monkeypatch.setattr(planning, "IMPROVERS", local)
    monkeypatch.setattr(planning, "try_every_plan", lambda best: None)
    problems = (random_problem(seed, nodes=10, workloads=8, replicas=8) for seed in SEEDS)
    gains = sum(
        plan(each, strategy).additions != plan(each, strategy, time_limit=0).additions
        for each in problems
    )
    assert gains > len(SEEDS) / 20


def test_moves_that_gain_only_together_are_confirmed_after_each_of_them():
    problem = triplets(12)
    problem = carried_out(problem, plan(problem, Strategy.PACK, time_limit=0))
    changes = rebalance(problem, Strategy.PACK, time_limit=600).changes
    moves = [(problem.workloads[c.workload].name, f"n{c.source}", f"n{c.target}") for c in changes]
    assert len(moves) > 3
    for done in range(len(moves)):
        now = after(problem, changes[:done])
        assert len(still_gaining(now, moves[done:], Strategy.PACK)) == len(moves) - done
    assert not still_gaining(after(problem, changes), moves, Strategy.PACK)
    assert not still_gaining(problem, moves[:1], Strategy.PACK)
