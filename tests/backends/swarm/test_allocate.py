"""Allow-lists, against an orchestrator that does as it likes within them."""

import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from roost.backends.swarm.fences.allocate import allocate, entangled, limits_per_node
from roost.engine import plan
from roost.model import (
    NODE,
    Apart,
    Mode,
    Near,
    NodeInfo,
    NodeState,
    Not,
    On,
    Problem,
    Taint,
    TopologyKey,
    WorkloadInfo,
    equals,
    holds,
    keys,
)

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")) * 2 // 5)
ZONE = TopologyKey("node.labels.zone", pooled=True)


def node(name, zone="z", **fields):
    return NodeInfo(name, {keys.NODE_NAME: name, ZONE.key: zone}, **fields)


def workload(name, *rules, **fields):
    return WorkloadInfo(name=name, attributes={keys.WORKLOAD: name}, rules=rules, **fields)


def of(name):
    return equals(keys.WORKLOAD, name)


def problem_of(nodes, *workloads):
    return Problem(tuple(node(n) if isinstance(n, str) else n for n in nodes), workloads)


def settled(problem, granted=None, **options):
    """The lists once they no longer change, each as its sorted one-letter node names."""
    granted = {w.name: set((granted or {}).get(w.name, ())) for w in problem.workloads}
    for _ in range(10):
        before, granted = granted, allocate(problem, granted, **options).allowed
        if granted == before:
            return {name: "".join(sorted(nodes)) for name, nodes in granted.items()}
    raise AssertionError("the lists keep changing")


A_APART_FROM_B = workload("a", Apart(of("b")), running={"1": 1})


def test_only_a_carriers_hard_rules_entangle_others():
    problem = problem_of(
        "1",
        workload("a", Apart(of("b")), Near(of("c")), Apart(of("d"), weight=5)),
        workload("b", Apart(of("e"))),
        *map(workload, "cde"),
    )
    assert entangled(problem, {"a"}) == {"a", "b", "c"}


@pytest.mark.parametrize("granted", [{}, {"a": "13456", "b": "2"}])
def test_spare_nodes_are_shared_out_evenly(granted):
    lists = settled(problem_of("123456", A_APART_FROM_B, workload("b", running={"2": 1})), granted)
    assert sorted(lists["a"] + lists["b"]) == list("123456")
    assert (len(lists["a"]), "1" in lists["a"], "2" in lists["b"]) == (3, True, True)


def test_a_handover_revokes_then_waits_then_grants():
    problem = problem_of("12", A_APART_FROM_B, workload("b"))
    options = {"incoming": [("b", "2")]}
    first = allocate(problem, {"a": "12", "b": ""}, **options)
    assert first.allowed == {"a": {"1"}, "b": set()}
    second = allocate(problem, first.allowed, lingering={"a": "2"}, **options)
    assert (second.allowed, second.waiting) == (first.allowed, True)
    third = allocate(problem, first.allowed, **options)
    assert (third.allowed, third.waiting) == ({"a": {"1"}, "b": {"2"}}, False)


def test_a_zone_is_not_handed_over_while_its_owner_may_run_on_a_lost_node():
    nodes = [node("1", "x", state=NodeState.DOWN), node("2", "x")]
    problem = problem_of(nodes, workload("a", Apart(of("b"), ZONE)), workload("b"))
    lands = allocate(problem, {"a": "", "b": ""}, lingering={"a": "1"}, incoming=[("b", "2")])
    assert (lands.allowed["b"], lands.refused, lands.waiting) == (set(), (("b", "2"),), False)


def test_a_replica_that_breaks_a_rule_keeps_its_node_until_evicted():
    problem = problem_of("12", A_APART_FROM_B, workload("b", running={"1": 1}))
    assert all("1" in nodes for nodes in settled(problem).values())
    assert "1" not in settled(problem, {"a": "1", "b": "1"}, evictions=[("b", "1")])["b"]


def test_a_fixed_list_loses_nothing_and_is_respected():
    problem = problem_of("123", A_APART_FROM_B, workload("b"))
    lists = settled(problem, {"a": "12"}, fixed={"a"}, incoming=[("b", "2")])
    assert lists == {"a": "12", "b": "3"}


def test_nothing_is_granted_while_a_rival_is_about_to_be_held_to_its_list():
    problem = problem_of("12", A_APART_FROM_B, workload("b"))
    assert settled(problem, loose={"a"}, incoming=[("b", "2")]) == {"a": "1", "b": ""}


def test_a_global_workload_takes_the_spares_and_yields_to_a_replica():
    running = dict.fromkeys("23", 1)
    problem = problem_of("1234", A_APART_FROM_B, workload("b", mode=Mode.GLOBAL, running=running))
    lists = settled(problem)
    assert lists == {"a": "1", "b": "234"}
    lists = settled(problem, lists, incoming=[("a", "2")])
    assert lists == {"a": "1", "b": "34"}
    gone = problem_of("1234", A_APART_FROM_B, workload("b", mode=Mode.GLOBAL, running={"3": 1}))
    assert settled(gone, lists, incoming=[("a", "2")]) == {"a": "12", "b": "34"}


def test_a_tied_pair_waits_for_its_node_or_goes_to_a_new_one_together():
    pair = workload("a", Near(of("b")), running={"1": 1}), workload("b", running={"1": 1})
    lists = settled(problem_of("123", *pair))
    assert lists == {"a": "1", "b": "1"}
    lost = problem_of([node("1", state=NodeState.DOWN), "2", "3"], *pair)
    assert settled(lost, lists) == lists
    assert settled(lost, lists, incoming=[("a", "3"), ("b", "3")]) == {"a": "3", "b": "3"}


def test_a_follower_gets_a_node_no_sooner_than_its_peer():
    problem = problem_of(
        "1", workload("a", Near(of("b"))), workload("b", Apart(of("c"))), workload("c", replicas=0)
    )
    lands = allocate(problem, {"a": "", "b": "", "c": "1"}, incoming=[("a", "1"), ("b", "1")])
    assert not any(lands.allowed.values())


@pytest.mark.parametrize(
    ("batch", "is_shared"),
    [
        (workload("b", replicas=2), True),
        (workload("b", replicas=3), False),
        (workload("b", Apart(of("b"), at_most=1), replicas=9), True),
    ],
)
def test_a_node_is_shared_only_where_at_most_cannot_be_passed(batch, is_shared):
    problem = problem_of("1", workload("a", Apart(of("b"), at_most=2), running={"1": 1}), batch)
    assert settled(problem, incoming=[("b", "1")])["b"] == ("1" if is_shared else "")


def test_one_in_a_zone_moves_on_within_the_zone_when_its_node_dies():
    nodes = [node("1", "x", state=NodeState.DOWN), node("2", "x"), node("3", "y"), node("4", "y")]
    problem = problem_of(nodes, workload("a", Apart(of("a"), ZONE), replicas=2, running={"4": 1}))
    assert limits_per_node(problem, {"a"}) == {"a": 1}
    lists = settled(problem, {"a": "14"}, lingering={"a": "1"}, incoming=[("a", "2")])
    assert lists == {"a": "24"}


class World:
    """Replicas start on any listed node, and take some rounds to stop."""

    def __init__(self, seed, *, at_most):
        self.dice = dice = random.Random(seed)
        self.nodes = {
            name: node(name, dice.choice("wxyz"), taints=(Taint("t"),) * (dice.random() < 0.1))
            for name in "12345678"[: dice.randint(3, 8)]
        }
        names = "abcd"[: dice.randint(2, 4)]
        self.workloads = {name: self._workload(name, names, at_most) for name in names}
        self.granted = dict.fromkeys(names, frozenset())
        self.running = {name: Counter() for name in names}
        self.stopping = {name: {} for name in names}

    def _workload(self, name, names, at_most):
        dice, rules = self.dice, []
        is_global = dice.random() < 0.12
        for _ in range(dice.randint(0, 2)):
            topology = dice.choice([NODE, NODE, ZONE])
            rules.append(Apart(of(dice.choice(names)), topology, dice.choice(at_most)))
        if dice.random() < 0.3:
            rules.append(On(Not(equals(keys.NODE_NAME, dice.choice(list(self.nodes))))))
        if name != "a" and dice.random() < 0.15:
            rules.append(Near(of("a"), (dice.choice([NODE, ZONE]),)))
        mode = Mode.GLOBAL if is_global else Mode.REPLICATED
        return workload(name, *rules, replicas=dice.randint(1, 3), mode=mode)

    @property
    def problem(self):
        workloads = (replace(w, running=dict(self.running[n])) for n, w in self.workloads.items())
        return Problem(tuple(self.nodes.values()), tuple(workloads))

    def is_up(self, name):
        return self.nodes[name].state.is_live

    def round(self, **options):
        lands = allocate(self.problem, self.granted, lingering=self.stopping, **options)
        for name, allowed in lands.allowed.items():
            for place in sorted(self.running[name].keys() - allowed):
                is_global = self.workloads[name].mode is Mode.GLOBAL
                assert is_global or (name, place) in options.get("evictions", ())
                self.stop(name, place)
        self.granted = lands.allowed
        self.check_separations()
        return lands

    def stop(self, name, place):
        del self.running[name][place]
        self.stopping[name][place] = self.dice.randint(1, 3)

    def pass_time(self):
        for name, rounds in self.stopping.items():
            left = {place: n - self.is_up(place) for place, n in rounds.items()}
            self.stopping[name] = {place: n for place, n in left.items() if n}

    def start_replicas(self):
        limits = limits_per_node(self.problem, self.workloads)
        for name, each in self.workloads.items():
            is_global, running = each.mode is Mode.GLOBAL, self.running[name]
            limit = 1 if is_global else limits.get(name, 99)
            while is_global or running.total() < each.replicas:
                places = [p for p in self.granted[name] if self.is_up(p) and running[p] < limit]
                if not places:
                    break
                running[self.dice.choice(sorted(places))] += 1

    def upset(self):
        place = self.dice.choice(list(self.nodes))
        state = NodeState.DOWN if self.is_up(place) else NodeState.READY
        self.nodes[place] = replace(self.nodes[place], state=state)
        for name, running in self.running.items():
            if place in running:
                self.stop(name, place)

    def wanted(self):
        problem = self.problem
        return [
            (problem.workloads[step.workload].name, problem.nodes[number].name)
            for step in plan(problem).additions
            for number in step.nodes
        ]

    def reach(self, name, topology):
        places = {*self.granted[name], *self.running[name], *self.stopping[name]}
        return {self.nodes[place].attributes[topology.key] for place in places}

    def check_separations(self):
        for name, each in self.workloads.items():
            for place in self.granted[name]:
                assert not self.nodes[place].taints
                rules = (rule for rule in each.rules if isinstance(rule, On))
                assert all(holds(rule.predicate, self.nodes[place].attributes) for rule in rules)
            for rule in (rule for rule in each.rules if isinstance(rule, Apart)):
                (other,) = rule.selector.values
                if other != name and not rule.at_most:
                    assert not self.reach(name, rule.topology) & self.reach(other, rule.topology)
                own, picked = (self.by_domain(n, rule.topology) for n in (name, other))
                assert all(picked[d] - (other == name) <= rule.at_most for d in own)

    def by_domain(self, name, topology):
        return Counter(
            self.nodes[place].attributes[topology.key] for place in self.running[name].elements()
        )

    def settle(self, **options):
        for _ in range(15):
            before = self.granted
            lands = self.round(**options)
            if self.granted == before and not lands.waiting:
                return lands
            self.pass_time()
        raise AssertionError("the lists keep changing")


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_happens_within_the_lists_no_separation_breaks(seed):
    world = World(seed, at_most=[0, 0, 1, 2])
    dice = world.dice
    for _ in range(25):
        pairs = [(name, place) for name in world.workloads for place in world.nodes]
        world.round(
            incoming=dice.sample(pairs, dice.randint(0, 3)),
            evictions=dice.sample(pairs, dice.randint(0, 1)),
            fixed=dice.sample(list(world.workloads), dice.randint(0, 1)),
        )
        for event in (world.start_replicas, world.pass_time, world.upset):
            if dice.random() < 0.5:
                event()
                world.check_separations()
    for _ in range(2):
        world.settle()
        for _ in range(3):
            world.pass_time()
    lists = world.settle().allowed
    for _ in range(4):
        world.pass_time()
        assert world.round().allowed == lists


@pytest.mark.parametrize("seed", SEEDS)
def test_where_the_plan_sends_a_replica_is_granted_in_the_end(seed):
    world = World(seed, at_most=[0])
    for _ in range(5):
        incoming = [p for p in world.wanted() if world.workloads[p[0]].mode is not Mode.GLOBAL]
        lands = world.settle(incoming=incoming)
        assert all(p[1] in world.granted[p[0]] or p in lands.refused for p in incoming)
        is_out_of_reach = any(not world.is_up(p) for s in world.stopping.values() for p in s)
        follows_global = world.workloads["a"].mode is Mode.GLOBAL
        assert not lands.refused or is_out_of_reach or follows_global
        world.start_replicas()
        world.check_separations()
        world.upset()
