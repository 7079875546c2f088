"""A lower bound on the nodes that are in use, wherever some replicas go."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from roost.engine.arrays import Bools, Floats, Ints
from roost.engine.rules import changing_checks
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Step

_MOST_SHAPES = 400
_MOST_A_NODE = 8
_EXACT = 1 - 1e-12  # Sums of floats may be a hair too high.


Held = Mapping[CompiledWorkload, Mapping[int, int]]


def nodes_in_use(state: State) -> int:
    return int(np.count_nonzero(state.capacity.occupants))


def fewest_for_plan(state: State, removals: Iterable[Step], additions: Iterable[Step]) -> int:
    """Another plan might place the new replicas elsewhere, and remove others of those that run."""
    added, removed = _by_entry(state, additions), _by_entry(state, removals)
    return fewest_nodes(state, added | {e: Counter(e.placed.by_node) for e in removed}, removed)


def _by_entry(state: State, steps: Iterable[Step]) -> dict[CompiledWorkload, Counter[int]]:
    counts: dict[CompiledWorkload, Counter[int]] = defaultdict(Counter)
    for step in steps:
        counts[state.entries[step.workload]].update(step.nodes)
    return counts


def fewest_nodes(
    state: State, movable: Held, removed: Mapping[CompiledWorkload, Counter[int]] = {}
) -> int:
    """The state holds the `movable` replicas. All others stay where they are.

    Some of the `removed` might have stayed in their stead, even where that breaks a rule.
    """
    counts = {e: n for e, held in movable.items() if (n := sum(held.values())) and not e.per_node}
    used = nodes_in_use(state)
    if not counts:
        return used
    workloads = [entry.workload for entry in counts]
    with state.trial():
        state.add_all(removed)
        excess = np.maximum(-state.capacity.matrices(workloads)[0], 0)  # It may stay overbooked.
    places = {entry: [*movable[entry], *removed.get(entry, ())] for entry in counts}
    with state.trial():
        state.add_all({entry: movable[entry] for entry in counts}, -1)
        free, needs = state.capacity.matrices(workloads)
        in_use = state.capacity.occupants > 0
        bound, row_of = int(in_use.sum()), {entry: row for row, entry in enumerate(counts)}
        for nodes, entries in _pools(state, places):
            room, is_fixed = (free + excess)[nodes].astype(np.float64), in_use[nodes]
            sizes = needs[[row_of[entry] for entry in entries]].astype(np.float64)
            many = np.array([counts[entry] for entry in entries], np.int64)
            demand = many @ sizes * _EXACT
            by_volume = (_opened(has, is_fixed, n) for has, n in zip(room.T, demand, strict=True))
            apart = max(_by_size(sizes * _EXACT, many, room.max(axis=0)), 1)
            more = max([*by_volume, apart - int(is_fixed.sum()), 0])
            for entry in sorted(entries, key=lambda each: -counts[each]):
                if counts[entry] > more and entry not in removed:
                    more = max(more, _by_rules(state, entry, counts[entry], nodes, in_use))
            bound += more
    return min(bound, used)


def _pools(
    state: State, places: Mapping[CompiledWorkload, list[int]]
) -> list[tuple[Bools, list[CompiledWorkload]]]:
    """Sets of nodes that no workload straddles, each with its workloads."""
    by_mask: dict[int, tuple[Bools, list[CompiledWorkload]]] = {}
    for entry, held in places.items():
        is_open = state.open_to(entry.workload)
        if id(is_open) not in by_mask:
            by_mask[id(is_open)] = is_open.copy(), []
        nodes, entries = by_mask[id(is_open)]
        nodes[held] = True
        entries.append(entry)
    pool_of = np.full(state.table.size, -1)
    pools: dict[int, tuple[Bools, list[CompiledWorkload]]] = {}
    for number, (nodes, entries) in enumerate(by_mask.values()):
        for met in np.unique(pool_of[nodes & (pool_of >= 0)]).tolist():
            theirs, others = pools.pop(met)
            nodes[theirs] = True
            entries.extend(others)
        pools[number], pool_of[nodes] = (nodes, entries), number
    return list(pools.values())


def _opened(room: Floats | Ints, in_use: Bools, demand: float) -> int:
    """How many nodes beside those in use it takes to have that much room."""
    rest = demand - room[in_use].sum()
    return int(np.searchsorted(np.sort(room[~in_use])[::-1].cumsum(), rest)) + 1 if rest > 0 else 0


def _by_rules(
    state: State, entry: CompiledWorkload, count: int, nodes: Bools, in_use: Bools
) -> int:
    room = state.open_to(entry.workload) * np.int64(count)
    for check in changing_checks(state, entry):
        if check.weight is None and not check.is_order_dependent:
            check.limit(room)
    return _opened(room[nodes], in_use[nodes], count) if room.sum() >= count else 0


def _by_size(sizes: Floats, counts: Ints, largest: Floats) -> int:
    """A node takes only so many large replicas, and some sets can't share a node at all."""
    most = [
        -(-int(counts[size * (each + 1) > room].sum()) // each)
        for size, room in zip(sizes.T, largest, strict=True)
        for each in range(1, _MOST_A_NODE + 1)
    ]
    shares = sizes / np.maximum(largest, 1)
    orders = [shares.sum(axis=1), shares.max(axis=1, initial=0)]
    cliques = (
        _clique(shares, counts, np.argsort(-each)[:_MOST_SHAPES].tolist()) for each in orders
    )
    return max([*most, *map(sum, cliques)])


def _clique(shares: Floats, counts: Ints, order: Sequence[int]) -> Iterator[int]:
    members: list[int] = []
    for each in order:
        if (shares[members] + shares[each] > 1).any(axis=1).all():
            members.append(each)
            yield counts.item(each) if (2 * shares[each] > 1).any() else 1
