"""What nodes must have to hold some replicas, and the cheapest fractions that have it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from roost.engine.arrays import Bools, Floats, Ints
from roost.engine.rules import changing_checks
from roost.engine.state.compiled import State
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Spread

_MOST_POOLS, _MOST_COUNTS = 10, 8
_MOST_PIVOTS = 500
_MOST_IN_PROPORTION, _QUANTILES = 3, np.linspace(0.1, 0.9, 7)
_TINY = 1e-9
_SNUGNESS = 2


class NodeShares(NamedTuple):
    """Each row is a condition: the nodes' shares in it must add up to 1."""

    shares: Floats
    """By row and node."""
    usable: Bools
    """The nodes that would take some replica."""
    waste: Floats
    """A guess at the share of each node that stays empty, since replicas come whole."""


class Survival(NamedTuple):
    """After each loss, the nodes that are left must hold these workloads."""

    entries: Collection[CompiledWorkload] = ()
    divisions: Sequence[Domains] = ()
    """Any one domain of each may be lost."""
    of_any_node: bool = False


_NO_LOSS = Survival()


def needs_of(
    state: State,
    counts: Mapping[CompiledWorkload, int],
    within: Mapping[CompiledWorkload, Bools] = {},
    survival: Survival = _NO_LOSS,
    running: Mapping[int, Mapping[int, int]] = {},
) -> NodeShares:
    """A workload may be held `within` some nodes. One that no node would take is left aside.

    By workload and node, replicas may stay where they are `running`, though no more would get in.
    """
    rooms = _Rooms(state, counts, within, running, survival.entries)
    if not rooms.entries:
        nothing = np.zeros(state.table.size)
        return NodeShares(np.zeros((0, len(nothing))), nothing > 0, nothing)
    free, needs = state.capacity.matrices([entry.workload for entry in rooms.entries])
    demand: Floats = np.array([[counts[entry]] for entry in rooms.entries], np.float64) * needs
    taken = np.zeros_like(free)
    for entry, need in zip(rooms.entries, needs, strict=True):
        for node, count in running.get(entry.index, {}).items():
            taken[node] += count * need
    free = np.maximum(free, taken)
    masks, mask_of = np.array(rooms.masks), np.array(rooms.mask_of)
    usable: Bools = masks.sum(axis=0) > 0
    weights = np.bincount(mask_of, (demand / np.maximum(demand.sum(axis=0), 1)).sum(axis=1))
    scarcest = np.argsort(-weights / masks.mean(axis=1), kind="stable")[:_MOST_POOLS]
    pools = [
        (pool, ((masks & ~pool).sum(axis=1) == 0)[mask_of]) for pool in (usable, *masks[scarcest])
    ]

    def rows_of(members: Bools) -> list[Floats]:
        return [
            has * pool / wanted
            for pool, held in pools
            for has, wanted in zip(free.T, demand[held & members].sum(axis=0), strict=True)
            if wanted
        ]

    everyone = np.ones(len(demand), np.bool_)
    lasts = np.array([entry in survival.entries for entry in rooms.entries])
    lasting = np.minimum([*rows_of(lasts), *rooms.lasting.rows()], 1)
    rows = [*_in_proportion(free * usable[:, None], demand)]
    if not lasts.all():  # Else those below say as much, and more.
        rows += [*rows_of(everyone), *rooms.all.rows()]
    for domains in survival.divisions:
        rows += [row * ~lost for lost in domains.masks for row in lasting]
        in_each = {
            entry: least
            for entry, mask in zip(rooms.entries, mask_of, strict=True)
            if entry in survival.entries and entry.index not in running
            if (least := _least_in_each(state, entry, masks[mask], domains)) > 0
        }
        even = needs_of(state, in_each, within).shares
        rows += [row * domain for domain in domains.masks for row in even]
    if survival.of_any_node:
        # If the shares add up to 1 without the greatest, then so do these with it.
        rows += [row / (1 + row) for row in lasting]
    else:
        rows += list(lasting)
    shares = np.minimum(np.array(rows), 1)
    # Most of the demand is that of the large replicas.
    usual = (demand * needs).sum(axis=0) / np.maximum(demand.sum(axis=0), 1)
    waste = (usual / np.maximum(free, np.maximum(usual / 2, 1))).max(
        axis=1, initial=0
    ) ** 2 / _SNUGNESS
    return NodeShares(np.unique(shares[shares.any(axis=1)], axis=0), usable, waste)


def _least_in_each(state: State, entry: CompiledWorkload, nodes: Bools, domains: Domains) -> int:
    """The replicas that a hard spread puts in each of the domains, once another is lost."""
    table, workload, left = state.table, entry.workload, domains.count - 1
    skews = [
        rule.max_skew
        for rule in workload.rules
        if isinstance(rule, Spread) and rule.weight is None and rule.min_domains >= domains.count
        if np.array_equal(table.domains(rule.topology).of, domains.of)
        if not (nodes & ~table.mask(rule.among)).any()
        if any(g.selector == rule.selector and [*g.members] == [entry] for g in entry.groups)
    ]
    # With so few, a domain may have none to begin with, and then need not be counted.
    if not skews or entry.placed.total or workload.replicas <= left * min(skews):
        return 0
    return -(((left - 1) * min(skews) - workload.replicas) // left)


def _in_proportion(free: Ints, demand: Floats) -> Iterator[Floats]:
    """A node's CPUs are of no use to replicas that need more memory for each than it has.

    For any ratio, the lesser of one resource and so much of another is at least as great for a
    node as it is summed over the node's replicas.
    """
    totals = demand.sum(axis=0)
    scarce = np.argsort(np.minimum(free / np.maximum(totals, 1), 1).mean(axis=0) + (totals == 0))
    for one, other in combinations(scarce[:_MOST_IN_PROPORTION].tolist(), 2):
        both = demand[(demand[:, one] > 0) & (demand[:, other] > 0)]
        ratios = np.sort(both[:, one] / both[:, other])
        for ratio in (
            np.unique(ratios[(_QUANTILES * len(ratios)).astype(np.intp)]) if len(both) else ()
        ):
            wanted = np.minimum(both[:, one], ratio * both[:, other]).sum()
            yield np.minimum(free[:, one], ratio * free[:, other]) / wanted


class _Rooms:
    """How many replicas of each workload each node might take, as far as rules on one node go."""

    def __init__(
        self,
        state: State,
        counts: Mapping[CompiledWorkload, int],
        within: Mapping[CompiledWorkload, Bools],
        running: Mapping[int, Mapping[int, int]],
        lasting: Collection[CompiledWorkload],
    ) -> None:
        self.entries: list[CompiledWorkload] = []
        self.masks: list[Bools] = []
        self.mask_of: list[int] = []
        self.all, self.lasting = _Scarcest(), _Scarcest()
        numbers: dict[bytes, int] = {}
        for entry, count in counts.items():
            room = within.get(entry, state.open_to(entry.workload)) * np.int64(count)
            for check in changing_checks(state, entry):
                if check.weight is None and not check.is_order_dependent:
                    check.limit(room)
            for node, held in running.get(entry.index, {}).items():
                room[node] = max(room[node], held)
            if (mask := room > 0).any():
                if (number := numbers.setdefault(mask.tobytes(), len(numbers))) == len(self.masks):
                    self.masks.append(mask)
                self.entries.append(entry)
                self.mask_of.append(number)
                self.all.note(room / count)
                if entry in lasting:
                    self.lasting.note(room / count)


class _Scarcest:
    """Of the rows that count one workload's replicas, the few that ask the most."""

    def __init__(self) -> None:
        self._shares: dict[bytes, Floats] = {}

    def note(self, shares: Floats) -> None:
        self._shares[shares.tobytes()] = shares
        if len(self._shares) > 8 * _MOST_COUNTS:
            self._shares = {each.tobytes(): each for each in self.rows()}

    def rows(self) -> list[Floats]:
        return sorted(self._shares.values(), key=np.mean)[:_MOST_COUNTS]


class Mix(NamedTuple):
    counts: Floats
    """Fractions of nodes."""
    worth: Floats
    """Of each row. No node is worth more by these than it costs, so they give a bound."""


def cheapest_mix(rows: Floats, wanted: Floats, prices: Floats) -> Mix | None:
    """The least `prices @ x` with `rows @ x >= wanted` and `x >= 0`, or `None` if there is no x.

    It is the simplex method on the dual, which starts feasible, and so needs no solver.
    """
    height, width = len(prices), len(wanted)
    scale = prices.max(initial=0) or 1
    table = np.zeros((height + 1, width + 1))
    table[:-1, :-1], table[:-1, -1], table[-1, :-1] = rows.T, prices / scale, -wanted
    basic, free = np.arange(width, width + height), np.arange(width)
    for _ in range(_MOST_PIVOTS if width else 0):
        column = int(table[-1, :-1].argmin())
        if table[-1, column] > -_TINY:
            break
        if not len(bounding := (table[:-1, column] > _TINY).nonzero()[0]):
            return None
        row = bounding[(table[bounding, -1] / table[bounding, column]).argmin()]
        others, pivot = table[:, column].copy(), table[row, column]
        table[:, column], table[row, column] = 0, 1
        table[row] /= pivot
        others[row] = 0
        table -= np.outer(others, table[row])
        basic[row], free[column] = free[column], basic[row]
    counts, worth = np.zeros(height), np.zeros(width)
    counts[free[free >= width] - width] = table[-1, :-1][free >= width]
    worth[basic[basic < width]] = table[:-1, -1][basic < width] * scale
    return Mix(np.maximum(counts, 0), np.maximum(worth, 0))
