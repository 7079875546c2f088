"""Poses the question of the cheapest nodes, and tries the losses that they are to survive."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import inf

from msgspec.structs import replace

from roost import engine
from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.failing import FailingCluster
from roost.analysis.end_state import without_surplus
from roost.analysis.offers import TYPE_LABEL, ZONE_LABELS, Shop, own_kinds, with_data_kept, zone_of
from roost.engine.search.size.buying import Loss
from roost.inputs.assembly import unknown_topologies
from roost.inputs.check_options import topologies_to_lose
from roost.model import (
    CPU,
    MEMORY,
    UNLIMITED,
    InputError,
    NodeInfo,
    On,
    Origin,
    Problem,
    Rule,
    RuleReason,
    Spread,
    Strategy,
    TopologyKey,
    WorkloadInfo,
    holds,
    keys,
)
from roost.model.findings import MATCHES_NOTHING
from roost.model.predicates import tests_in
from roost.model.sizing import NodeType, SizeRequest, SizeResult
from roost.model.volumes import at_home, held_to_data, tied_after_a_loss
from roost.model.wording import some_of

_MOST_SEARCHES = 4  # More might not fit in the time that `check` has.


def posed(
    problem: Problem,
    types: Sequence[NodeType] | None,
    zones: Sequence[str],
    survive: Sequence[str],
    *,
    keep: bool,
) -> tuple[Problem, SizeRequest]:
    """With no `types`, they are the cluster's own kinds. With no `zones`, so are those."""
    problem = replace(problem, nodes=with_data_kept(problem.nodes))
    shop, kinds = Shop(problem), types or own_kinds(problem.nodes, stay_in_their_zones=False)
    known = [*filter(None, map(zone_of, problem.nodes))] or [
        z for each in kinds for z in each.zones
    ]
    zones = list(dict.fromkeys(zones or sorted(known))) or [""]
    offers = shop.offers(kinds, zones, are_priced=types is not None)
    if types and not offers and not problem.nodes:
        where = f"in {some_of(zones)}" if not problem.pools else "that a NodePool allows"
        raise InputError(kinds[0].node.origin, f"No type is for sale {where}.")
    nodes = (*problem.nodes, *(offer.node for offer in offers))
    topologies = topologies_to_lose(survive, Problem(nodes, ()), "--survive")
    request = replace(
        shop.request(offers, types),
        survive=tuple(dict.fromkeys(_as_labelled(each, problem.nodes) for each in topologies)),
        keep=keep,
        written_rules=tuple(each.rules for each in problem.workloads),
    )
    # The readers saw only the nodes that there are.
    old = {(w.origin.text, w.why) for w in unknown_topologies(problem.workloads, problem.nodes)}
    warnings = [
        w
        for w in problem.warnings
        if w.code != MATCHES_NOTHING or (w.origin.text, w.why) not in old
    ]
    warnings += [
        replace(each, why=f"{each.why} Name the zones with --zones.")
        if "zone`" in each.why
        else each
        for each in unknown_topologies(problem.workloads, nodes)
    ]
    warnings += _unpriced(request, types or ())
    warnings += _boundless(problem, types or ())
    warnings += _wanting_managers(problem, nodes)
    models = {
        zone: [shop.in_zone(each.node, zone) for each in kinds] for zone in filter(None, zones)
    }
    workloads = tuple(map(_CountingZones(models).of, without_surplus(problem)))
    return replace(problem, workloads=workloads, warnings=tuple(warnings)), request


def _as_labelled(topology: TopologyKey, present: Sequence[NodeInfo]) -> TopologyKey:
    """New nodes have both zone labels. A present one that lacked the label would never be lost."""
    if topology.key not in ZONE_LABELS:
        return topology
    labels = (topology.key, *ZONE_LABELS)
    return TopologyKey(max(labels, key=lambda key: sum(key in n.attributes for n in present)))


def _unpriced(request: SizeRequest, types: Sequence[NodeType]) -> list[RuleReason]:
    priced = {each.node.name for each in types}
    nodes = [each.node for each in request.present if types and each.type not in priced]
    if not nodes:
        return []
    why = (
        f"On {some_of([each.name for each in nodes])}, this label names no listed type. "
        "A node with no price stays, and counts as free."
    )
    origin = nodes[0].origin
    return [RuleReason(Origin(TYPE_LABEL.partition("labels.")[2], origin.file, origin.line), why)]


def _boundless(problem: Problem, types: Sequence[NodeType]) -> Iterator[RuleReason]:
    """As in a cluster file, an amount that is not stated has no limit."""
    requested = {each.resource for w in problem.workloads for each in w.requests if each.amount}
    for resource, key in ((CPU, "cpus"), (MEMORY, "memory")):
        nodes = [t.node for t in types if t.node.capacity.get(resource, 0) >= UNLIMITED]
        if nodes and resource in requested:
            names = some_of([each.name for each in nodes])
            why = f"It is not stated for {names}, so one such node holds any amount."
            yield RuleReason(nodes[0].origin.saying(key), why)


def _wanting_managers(problem: Problem, nodes: Sequence[NodeInfo]) -> list[RuleReason]:
    if any(node.attributes.get(keys.NODE_ROLE) == "manager" for node in nodes):
        return []
    why = "New nodes are workers. To buy managers, list a type with `role` set to `manager`."
    return [
        RuleReason(rule.origin, why)
        for workload in problem.workloads
        for rule in workload.rules
        if isinstance(rule, On) and rule.weight is None
        if {test.key for test in tests_in(rule.predicate)} == {keys.NODE_ROLE}
        if not holds(rule.predicate, {keys.NODE_ROLE: "worker"})
    ][:1]


class _CountingZones:
    """A spread counts only zones with nodes, so the cheapest answer would leave some without."""

    def __init__(self, models: dict[str, list[NodeInfo]]) -> None:
        self._models, self._counts = models, dict[object, int]()

    def of(self, workload: WorkloadInfo) -> WorkloadInfo:
        rules = tuple(map(self._rule, workload.rules))
        return workload if rules == workload.rules else replace(workload, rules=rules)

    def _rule(self, rule: Rule) -> Rule:
        if not isinstance(rule, Spread) or rule.weight or rule.topology.key not in ZONE_LABELS:
            return rule
        if rule.among not in self._counts:
            suits = (
                any(holds(rule.among, n.attributes) for n in each) for each in self._models.values()
            )
            self._counts[rule.among] = sum(suits)
        return replace(rule, min_domains=max(rule.min_domains, self._counts[rule.among]))


def sized(
    problem: Problem,
    request: SizeRequest,
    time_limit: float,
    on_verify: Callable[[], None] = lambda: None,
) -> SizeResult:
    losses = partial(_losses, request)
    return engine.size(problem, request, losses, time_limit=time_limit, on_verify=on_verify)


def _losses(
    request: SizeRequest, end: Problem, excused: Collection[str], deadline: float
) -> Iterator[Loss]:
    """By `check`'s own means, so that `check` finds none that this doesn't."""
    workloads = [
        at_home(
            replace(
                w,
                rules=rules,
                replicas=sum(w.running.values()),
                given=w.given and w.name not in excused,
            )
        )
        for w, rules in zip(end.workloads, request.written_rules, strict=True)
        if not w.terminating
    ]
    held = tied_after_a_loss(end.nodes, held_to_data(end.nodes, workloads))
    cluster = FailingCluster(Problem(end.nodes, held))
    doubtful: list[Loss] = []
    for topology in request.survive:
        for nodes in (each.tolist() for each in cluster.table.domains(topology).members):
            quick = cluster.recover(nodes, Strategy.SPREAD, CheckDeadline(inf))
            loss: Loss = topology, nodes, {name: h.stranded for name, h in quick.harms.items()}
            if quick.is_doubtful and len(doubtful) < _MOST_SEARCHES and deadline:
                doubtful.append(loss)
            elif quick.harms:
                yield loss
    for loss in doubtful:
        seconds = min(deadline - time.monotonic(), 1)
        if seconds <= 0 or cluster.search(loss[1], Strategy.SPREAD, seconds).harms:
            yield loss
