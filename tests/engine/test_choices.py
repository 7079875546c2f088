"""The engine's choices, where more than one plan would keep the hard rules."""

import pytest
from msgspec.structs import replace

from roost.engine import plan
from roost.engine.verify import verify
from roost.model import (
    CPU,
    UNLIMITED,
    Apart,
    Counted,
    Mode,
    Near,
    NodeInfo,
    NodeState,
    On,
    Origin,
    Port,
    Problem,
    Request,
    Spread,
    Strategy,
    TopologyKey,
    WorkloadInfo,
    equals,
    keys,
)

ZONE = TopologyKey("node.labels.zone")
RACK = TopologyKey("node.labels.rack")


def node(name, room=UNLIMITED, state=NodeState.READY, **labels):
    attributes = {keys.NODE_NAME: name} | {keys.NODE_LABEL + k: v for k, v in labels.items()}
    return NodeInfo(name, attributes, {CPU: room}, state=state)


def workload(name, replicas=1, *rules, size=1, **fields):
    return WorkloadInfo(
        name=name,
        attributes={keys.WORKLOAD: name},
        replicas=replicas,
        requests=(Request(CPU, size),),
        rules=rules,
        **fields,
    )


def of(name):
    return equals(keys.WORKLOAD, name)


def label(key, value, weight=None):
    return On(equals(keys.NODE_LABEL + key, value), weight, Origin(f"{key} == {value}"))


def outcomes(nodes, *workloads, strategy=Strategy.SPREAD):
    problem = Problem(tuple(nodes), workloads)
    result = plan(problem, strategy)
    verify(problem, result)
    return {outcome.name: outcome for outcome in result.outcomes}


def placed(nodes, *workloads, **options):
    return {name: each.nodes for name, each in outcomes(nodes, *workloads, **options).items()}


def test_a_tie_goes_to_the_wish_listed_first_however_many_there_are():
    nodes = [node(f"n{i}", id=str(i)) for i in range(20)]
    soft_rules = [label("id", "none", 1)] * 15 + [label("id", str(i), 1) for i in (7, 3, 12)]
    assert placed(nodes, workload("a", 2, *soft_rules)) == {"a": {"n7": 2}}


def test_a_wish_never_costs_a_replica_its_place():
    nodes = [node("fast", 4, disk="ssd"), node("slow", 2), node("other", 1, gpu="yes")]
    small = workload("small", 1, label("disk", "ssd", 100), size=2)
    bystander = workload("bystander", 1, label("gpu", "yes", 1))
    assert placed(nodes, small, workload("big", size=4), bystander) == {
        "small": {"slow": 1},
        "big": {"fast": 1},
        "bystander": {"other": 1},
    }


def test_the_heavier_wish_gets_the_one_good_node():
    nodes = [node("good", 1, disk="ssd"), node("plain", 1)]
    mild, keen = (workload(n, 1, label("disk", "ssd", w)) for n, w in (("mild", 5), ("keen", 9)))
    assert placed(nodes, mild, keen) == {"mild": {"plain": 1}, "keen": {"good": 1}}


def test_higher_priority_is_placed_first():
    found = outcomes([node("n", 4)], workload("low", 4), workload("high", size=3, priority=1))
    assert (found["high"].unplaced, found["low"].unplaced) == (0, 3)


def test_soft_apart_counts_pairs_so_two_and_two_beats_three_and_one():
    nodes = [node("a1", zone="a"), node("a2", zone="a"), node("a3", zone="a"), node("b", zone="b")]
    found = outcomes(nodes, workload("w", 4, Apart(of("w"), ZONE, weight=3)))["w"]
    assert (found.nodes["b"], found.cost) == (2, 6)


def test_a_leader_goes_where_its_follower_can_follow():
    nodes = [node("a", 9), node("b", 2, gpu="yes"), node("c", 5, gpu="yes")]
    app = workload("app", 4, Near(of("db")), label("gpu", "yes"))
    assert placed(nodes, app, workload("db")) == {"app": {"c": 4}, "db": {"c": 1}}


def test_a_leader_heeds_its_followers_wish():
    nodes = [node("a"), node("b", disk="ssd"), node("c")]
    app = workload("app", 1, Near(of("db")), label("disk", "ssd", 1))
    assert placed(nodes, workload("db"), app) == {"app": {"b": 1}, "db": {"b": 1}}


def test_a_leader_covers_the_zones_that_its_follower_spreads_over():
    nodes = [node(f"{zone}{i}", zone=zone) for zone in "abc" for i in range(3)]
    app = workload("app", 6, Near(of("db")), Spread(of("app"), ZONE))
    assert outcomes(nodes, app, workload("db", 3))["app"].unplaced == 0


def test_a_group_that_keeps_together_starts_where_it_all_fits():
    nodes = [node("small", 2), node("large", 5)]
    assert placed(nodes, workload("w", 5, Near(of("w")))) == {"w": {"large": 5}}


def test_a_newcomer_joins_running_replicas_that_wait_for_it():
    app = workload("app", 1, Near(of("db"), weight=1), running={"b": 1})
    assert placed([node("a"), node("b")], app, workload("db"))["db"] == {"b": 1}


def test_outer_domains_rank_before_inner_ones():
    nodes = [node("a", zone="a", rack="1")] + [node(f"b{r}", zone="b", rack=r) for r in "12"]
    nodes.append(node("b1-too", zone="b", rack="1"))
    rules = Spread(of("w"), ZONE, weight=1), Spread(of("w"), RACK, weight=1, within=(ZONE,))
    assert placed(nodes, workload("w", 8, *rules))["w"] == {"a": 4, "b1": 1, "b1-too": 1, "b2": 2}


def test_a_soft_spread_leaves_its_slack_to_other_wishes():
    nodes = [node("a", zone="a"), node("b", zone="b")]
    rules = Spread(of("w"), ZONE, max_skew=4, weight=50), label("zone", "a", 1)
    assert placed(nodes, workload("w", 10, *rules))["w"] == {"a": 7, "b": 3}


def test_workloads_that_share_a_spread_take_turns():
    nodes = [node("a", zone="a", disk="ssd"), node("b", zone="b", disk="hdd")]
    rule = Spread(equals("team", "x"), ZONE, counted=Counted.ALL)
    pair = [
        replace(workload(disk, 4, rule, label("disk", disk)), attributes={"team": "x"})
        for disk in ("ssd", "hdd")
    ]
    assert placed(nodes, *pair) == {"ssd": {"a": 4}, "hdd": {"b": 4}}


def test_pack_uses_the_fewest_nodes():
    nodes = [node("s1", 2), node("s2", 2), node("large", 8)]
    found = placed(nodes, workload("a", 4), workload("b", 2, size=2), strategy=Strategy.PACK)
    assert found == {"a": {"large": 4}, "b": {"large": 2}}


@pytest.mark.parametrize(("mode", "unplaced"), [(Mode.GLOBAL, 0), (Mode.DAEMON, 1)])
def test_a_per_node_workload_yields_on_apart(mode, unplaced):
    agent = workload("agent", mode=mode)
    found = outcomes([node("a"), node("b")], agent, workload("db", 1, Apart(of("agent"))))
    assert (found["db"].nodes, found["agent"].nodes) == ({"a": 1}, {"b": 1})
    assert found["agent"].unplaced == unplaced


def test_a_per_node_workload_books_its_port_first():
    agent = workload("agent", 1, Apart(of("db")), mode=Mode.GLOBAL, ports=(Port(80),))
    web = workload("web", 2, ports=(Port(80),))
    found = outcomes([node("a"), node("b")], web, agent, workload("db"))
    assert found["web"].nodes == found["db"].nodes
    assert len(found["agent"].nodes) == 1


def test_scaling_down_keeps_the_peer_that_others_need():
    db = workload("db", 1, running={"a": 1, "b": 1})
    app = workload("app", 1, Near(of("db")), running={"b": 1})
    assert placed([node("a"), node("b")], db, app)["db"] == {"b": 1}


def test_scaling_down_removes_those_that_miss_a_wish():
    nodes = [node("good", disk="ssd"), node("plain")]
    w = workload("w", 2, label("disk", "ssd", 1), running={"good": 2, "plain": 1})
    assert placed(nodes, w)["w"] == {"good": 2}


def test_a_running_replica_stays_and_its_broken_rule_is_named():
    w = workload("w", 1, label("disk", "ssd"), running={"plain": 1})
    found = outcomes([node("good", disk="ssd"), node("plain")], w)["w"]
    assert found.nodes == {"plain": 1}
    assert [(r.origin.text, r.why) for r in found.broken] == [
        ("disk == ssd", "on plain, label disk is not set")
    ]


def test_an_unmet_wish_says_what_keeps_the_good_nodes_closed():
    nodes = [node("a", state=NodeState.DOWN, disk="ssd"), node("plain")]
    (unmet,) = outcomes(nodes, workload("w", 2, label("disk", "ssd", 1)))["w"].unmet
    assert (unmet.why, unmet.replicas) == ("a: the node is down", 2)


def test_a_shortfall_is_proven_from_each_nodes_room_and_not_the_total():
    found = outcomes([node(f"n{i}", 6) for i in range(10)], workload("w", 12, size=4))["w"]
    assert (found.unplaced, found.proven) == (2, True)


def test_a_long_chain_of_near_rules_needs_no_deep_stack():
    chain = [workload(f"w{i}", 1, Near(of(f"w{i + 1}"))) for i in range(1200)]
    found = outcomes([node("a"), node("b")], *chain, workload("w1200"))
    assert not any(each.unplaced for each in found.values())


def test_scaling_down_frees_the_node_that_a_newcomer_needs():
    nodes = [node("a", 2), node("b", 1, disk="ssd")]
    shrinking = workload("x", 2, running={"a": 2, "b": 1})
    found = placed(nodes, shrinking, workload("y", 1, label("disk", "ssd")))
    assert found == {"x": {"a": 2}, "y": {"b": 1}}


def test_an_unmet_wish_names_the_hard_rule_that_stands_in_its_way():
    nodes = [node("a", disk="ssd"), node("b", disk="hdd")]
    (unmet,) = outcomes(nodes, workload("w", 1, label("disk", "ssd"), label("disk", "hdd", 1)))[
        "w"
    ].unmet
    assert unmet.why == "b: label disk is hdd, against `disk == ssd`"


def test_two_that_wait_for_each_other_are_told_so():
    found = outcomes([node("n")], workload("a", 1, Near(of("b"))), workload("b", 1, Near(of("a"))))
    assert "b and this wait for each other" in found["a"].conflict[0].why


def test_packing_a_leader_leaves_room_for_those_that_must_share_its_node():
    nodes = tuple(node(f"n{number}", room=10) for number in range(20))
    problem = Problem(nodes, (workload("db", 10), workload("app", 6, Near(of("db")))))
    first_pass = plan(problem, Strategy.PACK, time_limit=0)
    verify(problem, first_pass)
    assert [outcome.unplaced for outcome in first_pass.outcomes] == [0, 0]
    assert len({name for outcome in first_pass.outcomes for name in outcome.nodes}) == 2
