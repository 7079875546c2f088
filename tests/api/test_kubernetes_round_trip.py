"""What the verbs mean is what their manifests mean, once those are read back."""

from collections import Counter
from itertools import product

import pytest
from msgspec.structs import replace

import roost
from roost import Topology, engine, model
from roost.api import terms
from roost.api.as_model import with_intent
from roost.api.kubernetes.writing import bare_manifest
from roost.api.labels import NAME
from tests.api.random_intents import NODE_LABELS, random_cluster, random_workload, some_nodes
from tests.api.small_clusters import admitted, node, pod, problem_of
from tests.oracle.dice import Dice

pytestmark = pytest.mark.filterwarnings("ignore::roost.Approximated")


def both_ways(workload, cluster):
    """The workload comes first in each problem."""
    written = problem_of(roost.to_kubernetes([workload]), cluster)
    bare = problem_of([bare_manifest(workload, None)], cluster)
    meant = with_intent(bare.workloads[0], workload, "default")
    return replace(bare, workloads=(meant, *bare.workloads[1:])), written


def cost_with(problem, placed):
    """What its soft rules cost if it runs just there. Kubernetes has no weight for a spread."""
    first, *others = problem.workloads
    rules = tuple(
        replace(rule, weight=1) if isinstance(rule, model.Spread) else rule
        for rule in first.rules
        if rule.weight
    )
    count, mode = sum(placed.values()), model.Mode.REPLICATED
    first = replace(first, rules=rules, running=placed, replicas=count, mode=mode)
    return engine.plan(replace(problem, workloads=(first, *others))).outcomes[0].cost


def test_the_same_nodes_are_admitted_and_preferred():
    seen = Counter()
    for seed in range(250):
        dice = Dice(seed)
        workload, cluster = random_workload(dice), random_cluster(dice)
        try:
            problems = both_ways(workload, cluster)
        except roost.CannotExpress:
            seen["refused"] += 1
            continue
        story = f"seed {seed}: {workload!r} {', '.join(map(str, workload.rules))}"
        meant, written = map(admitted, problems)
        assert meant == written, story
        seen["telling"] += 0 < len(meant) < 8

        # Kubernetes holds one soft spread for each topology, where the verbs may have two.
        soft_spreads = [r.topology for r in workload.rules if r.verb == "spread" and r.weight]
        if len(set(soft_spreads)) < len(soft_spreads) or not any(r.weight for r in workload.rules):
            continue
        names = [each.name for each in problems[0].nodes]
        placements = [Counter(dice.choices(names, k=3)) for _ in range(4)]
        meant, written = ([cost_with(each, p) for p in placements] for each in problems)
        # A choice is written as terms that exclude each other, so every node misses all but one.
        assert len({a - b for a, b in zip(meant, written, strict=True)}) == 1, story
        seen["ranked"] += len(set(meant)) > 1
    assert seen["telling"] > 120, seen
    assert seen["ranked"] > 60, seen
    assert seen["refused"] < 40, seen


def test_a_group_starts_in_all_of_its_topologies_or_in_none():
    web = roost.Workload("web", image="app")
    web.colocate(web, topology=Topology.ZONE).colocate(web, topology=Topology.custom("rack"))
    zone = {Topology.ZONE.key: "a"}
    peer = pod("p", "no-rack", labels={"roost/workload": "web"})
    cluster = [node("no-rack", zone), node("racked", {**zone, "rack": "r1"}), peer]
    assert [admitted(each) for each in both_ways(web, cluster)] == [set(), set()]


def fits(term, labels):
    def passes(test):
        value = labels.get(test.key)
        if test.operator in ("Gt", "Lt"):
            sign = 1 if test.operator == "Gt" else -1
            return value is not None and sign * (int(value) - int(test.values[0])) > 0
        return {
            "In": value in test.values,
            "NotIn": value not in test.values,
            "Exists": value is not None,
            "DoesNotExist": value is None,
        }[test.operator]

    return all(map(passes, term))


def test_terms_against_truth_tables():
    columns = {key: (*values, None) for key, values in NODE_LABELS.items()} | {NAME: ("n0", "n1")}
    table = [dict(zip(columns, row, strict=True)) for row in product(*columns.values())]
    for seed in range(200):
        dice = Dice(seed)
        one, other = some_nodes(dice).terms, some_nodes(dice).terms
        negated, disjoint, both = terms.negated(one), terms.disjoint(one), terms.both(one, other)
        for labels in table:
            is_one, is_other = (any(fits(term, labels) for term in each) for each in (one, other))
            assert sum(fits(term, labels) for term in negated) == (not is_one), (one, labels)
            assert sum(fits(term, labels) for term in disjoint) == is_one, (one, labels)
            assert any(fits(term, labels) for term in both) == (is_one and is_other)


def test_a_rule_with_too_many_terms_can_be_planned_but_not_written():
    pairs = (roost.Node.labeled({f"a{n}": "1", f"b{n}": "1"}) for n in range(9))
    web = roost.Workload("web", image="app").avoid(roost.Node.either(*pairs))
    with pytest.raises(roost.CannotExpress, match="more than 256"):
        roost.to_kubernetes([web])
    cluster = [node("one", {"a3": "1"}), node("both", {"a3": "1", "b3": "1"})]
    bare = problem_of([bare_manifest(web, None)], cluster)
    meant = with_intent(bare.workloads[0], web, "default")
    assert admitted(replace(bare, workloads=(meant,))) == {"one"}
