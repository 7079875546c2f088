"""By which nodes a cluster would have to grow to let some workloads in."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost import engine
from roost.analysis.end_state import without_surplus
from roost.analysis.offers import Shop, zone_of
from roost.model import NodeInfo, Problem
from roost.model.sizing import NodeType
from roost.model.wording import count_of, some_of


class NewNodes(NamedTuple):
    fixed: frozenset[str] = frozenset()
    """The workloads for which these nodes are enough."""
    nodes: Sequence[NodeInfo] = ()
    models: Sequence[str] = ()
    """For each, the name of its type's node."""

    def __str__(self) -> str:
        counts = Counter(self.models)
        return some_of(
            [f"{count_of(count, 'node')} like {name}" for name, count in counts.items()], 5
        )


def growth(
    problem: Problem, short: Collection[str], kinds: Sequence[NodeType], seconds: float
) -> NewNodes:
    """The cheapest of these kinds, within the limits of the problem's pools. Nothing moves."""
    problem = replace(problem, workloads=tuple(without_surplus(problem)))
    shop = Shop(problem)
    zones = list(
        dict.fromkeys(zone for each in kinds for zone in each.zones or [zone_of(each.node)])
    )
    request = replace(shop.request(shop.offers(kinds, zones, are_priced=False), None), keep=True)
    if not request.offers:
        return NewNodes()
    found, first = engine.size(problem, request, time_limit=seconds), len(problem.nodes)
    fixed = frozenset(
        each.name for each in found.plan.outcomes if each.name in short and not each.unplaced
    )
    models = [offer.node.name for offer in found.offers[first:]]
    return NewNodes(fixed, found.start.nodes[first:], models) if fixed and models else NewNodes()


def only_for(problem: Problem, names: Collection[str]) -> Problem:
    """The others want no more than they have."""
    live = {node.name for node in problem.nodes if node.state.is_live}
    workloads = (
        w
        if w.name in names
        else replace(w, replicas=sum(k for n, k in w.running.items() if n in live))
        for w in problem.workloads
    )
    return replace(problem, workloads=tuple(workloads))
