"""Keeps up what the rules between replicas cost in a window, and what any move would change.

A cell is one rule in one domain. Workloads go by their number in the window, which is their kind.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes
from roost.engine.rules.penalties import Penalty
from roost.engine.state.workloads import CompiledWorkload

HARD, SOFT, SHAPE, MOVES = range(4)
_ROLES = ((1, 0), (0, 1), (1, 1))  # Whether a workload is an owner, and whether it is picked.

_Effects: TypeAlias = tuple[int, ...]
"""A cell's misses, then their change as a replica of each role comes, and then as one goes."""


@lru_cache(maxsize=2**14)
def _effects(misses: Callable[[int, int], int], owners: int, picked: int, old: int) -> _Effects:
    """`old` are the misses that were there before the search, which a hard rule puts up with."""
    steps = [(sign * owns, sign * is_picked) for sign in (1, -1) for owns, is_picked in _ROLES]
    now = max(misses(owners, picked) - old, 0)
    after = (misses(max(owners + a, 0), max(picked + b, 0)) for a, b in steps)
    return now, *(max(each - old, 0) - now for each in after)


class _Division(NamedTuple):
    number: int
    in_state: Indexes
    """The state's number for each domain."""
    of: Indexes
    """Each node's domain. One that is in none has the number of the `outside`."""
    as_list: list[int]


class CellRule:
    __slots__ = (
        "cells",
        "domain_of",
        "domains",
        "misses",
        "picked",
        "price",
        "roles",
        "sensitive",
        "tied",
        "tier",
        "weight",
    )

    def __init__(self, penalty: Penalty, division: _Division, tier: int, price: int) -> None:
        self.misses, self.domains, self.domain_of = penalty.misses, division.of, division.as_list
        self.tier, self.price = (HARD, 1) if penalty.price is None else (tier, price)
        self.weight = 1.0
        self.tied: list[int] = []
        self.picked: list[int] = []
        self.roles: list[tuple[int, int | Indexes]] = []
        """Each with the rows of the workloads that have it."""
        self.cells: dict[int, _Cell] = {}
        self.sensitive: Indexes | None = None


class _Cell:
    __slots__ = ("effects", "is_sensitive", "old", "owners", "picked", "weight")

    def __init__(self, rule: CellRule) -> None:
        self.owners = self.picked = self.old = self.is_sensitive = 0
        self.weight, self.effects = rule.weight, _effects(rule.misses, 0, 0, 0)


class Miss(NamedTuple):
    tier: int
    place: int
    """A domain of the rule. With no rule, a replica on a node that it had better not be on."""
    rule: CellRule | None = None


class Cells:
    """`add` each penalty, and then `compile`."""

    def __init__(self, nodes: Indexes, kinds: Mapping[CompiledWorkload, int]) -> None:
        self._nodes, self._kinds, self._nowhere = nodes, kinds, len(nodes)
        self.costs = [0, 0, 0, 0]
        """By tier."""
        self.missed: list[dict[Miss, None]] = [{}, {}, {}, {}]
        self.fresh: dict[Miss, None] = {}
        """Those that have grown since the caller last cleared this."""
        self._attracted: dict[int, tuple[Bools, Indexes]] = {}
        """By division, the pairs of workloads that some rule draws together, and for each domain
        the number of such cells in which one replica makes a difference."""
        self._rules_of: list[list[tuple[CellRule, int, int]]] = [[] for _ in kinds]
        self._divisions: dict[object, _Division] = {}
        self._rows: dict[tuple[int, int], int] = {}
        """By workload and division. Row 0 is for no rule."""
        self._starts: list[tuple[CellRule, list[tuple[int, int, int]]]] = []
        self._raised: dict[Miss, None] = {}

    def add(self, penalty: Penalty, tier: int, price: int, weight: float) -> None:
        owners, picked = self._among(penalty.owners), self._among(penalty.picked)
        if not owners and not picked:
            return
        division = self._division(penalty)
        owner_counts = penalty.count_owners(penalty.domains)[division.in_state]
        picked_counts = penalty.count_picked(penalty.domains)[division.in_state]
        is_idle = not picked and not penalty.attracts and not picked_counts.any()
        if is_idle or not (owners or owner_counts.any()):
            return
        rule = CellRule(penalty, division, tier, price)
        rule.weight, rule.tied, rule.picked = weight, sorted(owners | picked), sorted(picked)
        rows = defaultdict(list)
        for kind in rule.tied:
            role = int(kind in owners), int(kind in picked)
            self._rules_of[kind].append((rule, *role))
            rows[role].append(self._rows.setdefault((kind, division.number), len(self._rows) + 1))
        for role, each in rows.items():
            rule.roles.append((_ROLES.index(role) + 1, np.array(each) if each[1:] else each[0]))
        if penalty.attracts:
            if division.number not in self._attracted:
                pairs = np.zeros((len(self._kinds) + 1,) * 2, np.bool_)
                self._attracted[division.number] = pairs, np.zeros(self._nowhere + 1, np.intp)
            pairs, rule.sensitive = self._attracted[division.number]
            pairs[np.ix_(rule.tied, rule.tied)] = True
        used = (owner_counts + picked_counts + rule.misses(0, 0)).nonzero()[0]
        counts = used.tolist(), owner_counts[used].tolist(), picked_counts[used].tolist()
        self._starts.append((rule, list(zip(*counts, strict=True))))

    def _among(self, entries: Collection[CompiledWorkload]) -> set[int]:
        kinds = self._kinds
        if len(entries) < len(kinds):
            return {kinds[entry] for entry in entries if entry in kinds}
        return {kind for entry, kind in kinds.items() if entry in entries}

    def _division(self, penalty: Penalty) -> _Division:
        counted = penalty.domains.within if penalty.counted is None else penalty.counted
        key = penalty.domains, None if penalty.counted is None else counted[self._nodes].tobytes()
        if key not in self._divisions:
            inside = counted[self._nodes].nonzero()[0]
            domains, of = np.unique(penalty.domains.of[self._nodes[inside]], return_inverse=True)
            domain_of = np.full(self._nowhere + 1, self._nowhere, np.intp)
            domain_of[inside] = of
            self._divisions[key] = _Division(
                len(self._divisions), domains, domain_of, domain_of.tolist()
            )
        return self._divisions[key]

    def compile(self) -> None:
        self.has_rules = bool(self._rows)
        by_kind: list[list[int]] = [[] for _ in range(len(self._kinds) + 1)]
        for (kind, _), row in self._rows.items():
            by_kind[kind].append(row)
        most = max(map(len, by_kind))
        self._rows_of = np.array([each + [0] * (most - len(each)) for each in by_kind], np.intp).T
        self._division_of = np.array([0, *(division for _, division in self._rows)], np.intp)
        self._domain_of = np.array([each.of for each in self._divisions.values()], np.intp)
        self._coming, self._going = np.zeros((2, len(self._rows) + 1, self._nowhere + 1))
        for rule, counts in self._starts:
            empty = _effects(rule.misses, 0, 0, 0)
            for role, rows in rule.roles:
                if empty[role]:
                    self._coming[rows, :-1] += empty[role] * rule.weight
            for domain, owners, picked in counts:
                cell = rule.cells[domain] = _Cell(rule)
                cell.effects = (0, *empty[1:])
                cell.old = rule.misses(owners, picked) if rule.tier == HARD else 0
                self._set(rule, domain, cell, owners, picked, rule.weight)
        self._starts.clear()

    def deltas(self, kinds: Indexes, sources: Indexes | int, targets: Indexes | int) -> Floats:
        """The weighted change if each went alone from its source to its target. They broadcast."""
        rows = self._rows_of[:, kinds]
        division = self._division_of[rows]
        here, there = self._domain_of[division, sources], self._domain_of[division, targets]
        change = (self._coming[rows, there] + self._going[rows, here]) * (here != there)
        total: Floats = change.sum(axis=0) if len(change) > 1 else change[0]
        return total

    def misjudged(
        self, kinds: Indexes, source: int, others: Indexes, targets: Indexes
    ) -> Iterator[Bools]:
        """The swaps that `deltas` judges too kindly, since each counts on the other to stay."""
        for division, (pairs, sensitive) in self._attracted.items():
            here, there = self._domain_of[division, source], self._domain_of[division, targets]
            yield pairs[kinds, others] & (here != there) & (sensitive[here] + sensitive[there] > 0)

    def move(self, kind: int, source: int, target: int) -> None:
        for rule, owns, is_picked in self._rules_of[kind]:
            here, there = rule.domain_of[source], rule.domain_of[target]
            for domain, sign in ((here, -1), (there, 1)) if here != there else ():
                if domain == self._nowhere:
                    continue
                if (cell := rule.cells.get(domain)) is None:
                    cell = rule.cells[domain] = _Cell(rule)
                owners, picked = cell.owners + sign * owns, cell.picked + sign * is_picked
                self._set(rule, domain, cell, owners, picked, cell.weight)

    def _set(
        self, rule: CellRule, domain: int, cell: _Cell, owners: int, picked: int, weight: float
    ) -> None:
        old, old_weight = cell.effects, cell.weight
        new = cell.effects = _effects(rule.misses, owners, picked, cell.old)
        cell.owners, cell.picked, cell.weight = owners, picked, weight
        if rule.sensitive is not None:
            rule.sensitive[domain] += any(new) - cell.is_sensitive
            cell.is_sensitive = any(new)
        for role, rows in rule.roles:
            if change := new[role] * weight - old[role] * old_weight:
                self._coming[rows, domain] += change
            if change := new[role + 3] * weight - old[role + 3] * old_weight:
                self._going[rows, domain] += change
        if new[0] != old[0]:
            miss = Miss(rule.tier, domain, rule)
            self.note(miss, (new[0] - old[0]) * rule.price, is_missed=new[0] > 0)

    def note(self, miss: Miss, cost: int, *, is_missed: bool) -> None:
        self.costs[miss.tier] += cost
        if is_missed:
            self.missed[miss.tier][miss] = None
        else:
            del self.missed[miss.tier][miss]
            self.fresh.pop(miss, None)
        if cost > 0:
            self.fresh[miss] = None

    def wants_more(self, miss: Miss) -> bool:
        """Whether another picked replica in the domain would help."""
        return miss.rule is not None and min(miss.rule.cells[miss.place].effects[2:4]) < 0

    def raise_weight(self, miss: Miss, by: float) -> None:
        assert miss.rule is not None
        cell = miss.rule.cells[miss.place]
        self._set(miss.rule, miss.place, cell, cell.owners, cell.picked, cell.weight + by)
        self._raised[miss] = None

    def reset_weights(self) -> None:
        for _, domain, rule in self._raised:
            assert rule is not None
            cell = rule.cells[domain]
            self._set(rule, domain, cell, cell.owners, cell.picked, rule.weight)
        self._raised.clear()
