"""The live cluster that the Kubernetes scheduler plans in, against the naive model."""

import os
from collections import Counter, defaultdict
from itertools import combinations, permutations
from random import Random

from msgspec.structs import replace

from roost.engine import plan
from roost.engine.search.batch import Gang, plan_batch
from roost.engine.search.bind_order import lanes_of
from roost.engine.search.preempt import Budgets, Preemption
from roost.engine.state.live import LiveState
from roost.model import CPU, Budget, Mode, NodeInfo, OneOf, Request, Strategy, WorkloadInfo, keys
from tests.engine.naive import Naive, without
from tests.engine.problems import random_problem

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))


def growing(seed, **sizes):
    problem = random_problem(seed, **sizes)
    workloads = (
        replace(w, mode=Mode.REPLICATED, replicas=max(w.replicas, sum(w.running.values())))
        for w in problem.workloads
    )
    return replace(problem, workloads=tuple(workloads))


def after_churn(problem, seed):
    """Reaches the problem's state by way of other nodes, other definitions and other bookings."""
    dice, other, live = Random(seed), growing(seed + 1), LiveState()
    live.set_nodes(other.nodes)
    for key, workload in enumerate(problem.workloads):
        live.define(key, dice.choice(other.workloads))
        live.assign(key, "n0", 2)
        for node, count in workload.running.items():
            live.assign(key, node, count)
        if dice.random() < 0.5:
            live.flush()
    live.define("passing", dice.choice(other.workloads))
    live.set_nodes(problem.nodes[::-1])
    live.set_nodes(problem.nodes)
    for key, workload in enumerate(problem.workloads):
        live.define(key, workload)
        live.assign(key, "n0", -2)
    live.forget("passing")
    return live


def planned(seed, **sizes):
    problem = growing(seed, **sizes)
    live, naive = after_churn(problem, seed), Naive(problem)
    wanted = {w: n for w in naive.staying if (n := naive.missing(naive.start, w))}
    batch = plan_batch(live, wanted, (), Strategy.SPREAD, 600)
    return problem, live, naive, batch, [(w, int(node[1:])) for w, node in batch.order]


def test_a_batch_is_admitted_in_its_order_and_places_as_many_as_a_fresh_plan():
    for seed in SEEDS:
        problem, live, naive, batch, order = planned(seed, nodes=3, workloads=3, replicas=3)
        state = list(naive.start)
        for replica in order:
            assert naive.admits(state, *replica), seed
            state.append(replica)
        assert len(order) == sum(len(step.nodes) for step in plan(problem).additions), seed
        assert set(batch.conflicts) == {w for w in naive.staying if naive.missing(state, w)}, seed
        assert not any(live.occupancy.refusals(batch.order)), seed


def test_the_verifier_refuses_just_what_the_naive_model_does():
    verdicts = Counter()
    for seed in SEEDS:
        problem = growing(seed)
        live, naive = after_churn(problem, seed), Naive(problem)
        for w in naive.staying:
            for n, node in enumerate(problem.nodes):
                is_admitted = live.occupancy.refusals([(w, node.name)]) == [None]
                assert is_admitted == naive.admits(naive.start, w, n), (seed, w, n)
                verdicts[is_admitted] += 1
    assert min(verdicts[True], verdicts[False]) > len(SEEDS)


def test_whatever_part_of_the_lanes_has_started_each_replica_was_admitted():
    staged = 0
    for seed in SEEDS:
        _, live, naive, batch, order = planned(seed, nodes=4, workloads=4, replicas=5)
        lanes, dice = lanes_of(live, batch.order), Random(seed)
        assert sorted(p for lane in lanes for stage in lane for p in stage) == [*range(len(order))]
        staged += any(len(lane) > 1 and max(map(len, lane)) > 1 for lane in lanes)
        for _ in range(10):
            queues = [
                [p for stage in lane for p in dice.sample(stage, len(stage))] for lane in lanes
            ]
            state = list(naive.start)
            while queues := [queue for queue in queues if queue]:
                replica = order[dice.choice(queues).pop(0)]
                assert naive.admits(state, *replica), seed
                state.append(replica)
    assert staged > len(SEEDS) / 50


def test_the_victims_are_as_lowly_and_as_few_as_brute_force_finds():
    compared = 0
    for seed in range(len(SEEDS) * 4):
        problem = growing(seed, nodes=3, workloads=5, replicas=3)
        first = replace(problem.workloads[0], priority=20, running={}, terminating=False)
        numbered = (
            replace(w, attributes={**w.attributes, keys.NAMESPACE: "shop", "number": str(number)})
            for number, w in enumerate((first, *problem.workloads[1:]))
        )
        problem = replace(problem, workloads=tuple(numbered))
        live, naive = after_churn(problem, seed), Naive(problem)
        if any(naive.admits(naive.start, 0, n) for n in naive.everywhere):
            continue
        budgets = Budgets([Budget("odd", "shop", OneOf("number", frozenset("135")), seed % 3)])
        residents = defaultdict(dict, live.occupancy.residents)

        def harm(victims, problem=problem):
            return max(problem.workloads[w].priority for w, _ in victims), len(victims)

        ways = [
            victims
            for n in naive.everywhere
            for here in [[replica for replica in naive.start if replica[1] == n]]
            for size in range(1, len(here) + 1)
            for victims in set(combinations(here, size))
            if sum(w % 2 for w, _ in victims) <= seed % 3
            and naive.admits(without(naive.start, victims), 0, n)
        ]
        live.flush()
        search = Preemption(live, live.by_key.__getitem__, 0, residents.__getitem__, budgets)
        found = search.find(float("inf"))
        assert bool(found) == bool(ways), seed
        if found:
            victims = tuple((w, int(found[0][1:])) for w in sorted(found[1].elements()))
            assert victims in ways, seed
            assert harm(victims) == min(map(harm, ways)), seed
            compared += 1
    assert compared > len(SEEDS) / 10


def test_gangs_that_do_not_all_fit_go_in_whole_by_priority():
    for priorities in permutations(range(3)):
        live = LiveState()
        live.set_nodes([NodeInfo(n, {keys.NODE_NAME: n}, {CPU: 4}) for n in "ab"])
        for key, priority in enumerate(priorities):
            live.define(
                key, WorkloadInfo(name=str(key), requests=(Request(CPU, 1),), priority=priority)
            )
        gangs = [Gang([key], 3) for key in range(3)]
        batch = plan_batch(live, dict.fromkeys(range(3), 3), gangs, Strategy.SPREAD, 600)
        loser = priorities.index(0)
        assert Counter(key for key, _ in batch.order) == {k: 3 for k in range(3) if k != loser}
        assert list(batch.conflicts) == [loser]
