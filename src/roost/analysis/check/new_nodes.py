"""By how many nodes a cluster would have to grow to let some workloads in."""

from collections.abc import Collection, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from msgspec.structs import replace

from roost.analysis.check.deadline import CheckDeadline
from roost.engine.demand import unplaced
from roost.engine.search.planning import fill
from roost.engine.state.compiled import State
from roost.model import NodeInfo, NodeState, Problem, Strategy, keys
from roost.model.wording import count_of, some_of

_MOST_NEW_NODES = 5000
WITH_NEW_NODES = "workloads on nodes that the autoscaler might add"


class NewNodes(NamedTuple):
    fixed: frozenset[str]
    """The workloads for which more nodes are enough."""
    nodes: str
    """Such as `2 nodes like rack-1`. They serve all those workloads together."""
    added: int = 0


def growth(
    problem: Problem, short: Collection[str], models: Sequence[NodeInfo], deadline: CheckDeadline
) -> NewNodes:
    """Plans again with copies of some of `models`, for the fewest that let the `short` in.

    Once some number is known to be enough, it stands if there is no time to find a lower one.
    """
    deadline.require_time()
    templates = _templates(problem, short, models)
    state = State(problem)
    missing = sum(unplaced(state, entry) for name in short for entry in state.by_name[name])
    low, high = 0, min(missing * len(templates), _MOST_NEW_NODES)
    fixed, used = _grown(problem, short, templates, high) if high else (frozenset[str](), [])
    while fixed and high - low > 1 and deadline.has_time():
        middle = (low + high) // 2
        also_fixed, fewer = _grown(problem, short, templates, middle)
        if also_fixed >= fixed:
            high, used = middle, fewer
        else:
            low = middle
    if not used:
        return NewNodes(frozenset(), "")
    like = some_of(list(dict.fromkeys(used)))
    return NewNodes(fixed, f"{count_of(len(used), 'node')} like {like}", len(used))


def _templates(
    problem: Problem, short: Collection[str], models: Sequence[NodeInfo]
) -> list[NodeInfo]:
    """For each workload, the largest node that suits it in each domain of its hard rules."""
    workers = [node for node in models if node.attributes.get(keys.NODE_ROLE) != "manager"]
    ready = [node for node in workers if node.state is NodeState.READY]
    state = State(Problem(tuple(renamed(node, n) for n, node in enumerate(ready)), ()))
    largest_first = sorted(range(len(ready)), key=lambda node: -state.capacity.size[node])
    found: dict[str, NodeInfo] = {}
    for workload in (each for each in problem.workloads if each.name in short):
        suits = state.open_to(workload) & state.capacity.fits(workload.requests)
        divisions = [
            topology.key
            for rule in workload.rules
            if rule.weight is None
            for topology in rule.divisions
            if topology.key not in keys.NODE_IDENTITIES
        ]
        by_domain: dict[object, NodeInfo] = {}
        for node in (ready[number] for number in largest_first if suits[number]):
            by_domain.setdefault(tuple(map(node.attributes.get, divisions)), node)
        found.update({node.name: node for node in by_domain.values()})
    return list(found.values())


def renamed(node: NodeInfo, number: int) -> NodeInfo:
    return node.fresh_copy(f"new node {number}")  # No real node has a space in its name.


def _grown(
    problem: Problem, short: Collection[str], templates: Sequence[NodeInfo], count: int
) -> tuple[frozenset[str], list[str]]:
    """Who is whole with this many more nodes, and the template of each that they use."""
    sources = list(islice(cycle(templates), count))
    new = [renamed(node, number) for number, node in enumerate(sources)]
    state = State(replace(problem, nodes=(*problem.nodes, *new)))
    fill(state, Strategy.PACK, deadline=0, effort=0)
    fixed = frozenset(
        name for name in short if not any(unplaced(state, each) for each in state.by_name[name])
    )
    first = len(problem.nodes)
    used = {
        node - first
        for name in fixed
        for entry in state.by_name[name]
        for node in entry.placed.by_node
        if node >= first and not entry.per_node
    }
    return fixed, [sources[number].name for number in sorted(used)]
