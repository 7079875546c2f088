"""A part of a cluster as dense arrays, in which replicas may go anywhere, at a penalty.

Nodes and replicas are numbered within the window. One more node, `outside`, holds those left out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes
from roost.engine.rules import changing_checks, own_rules
from roost.engine.rules.penalties import Penalties, Penalty
from roost.engine.score import SOFT_UNIT, ZONE_PAIR
from roost.engine.search.local.cells import MOVES, SHAPE, SOFT, Cells, Miss
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import NODE

_SLIGHT = 0.02  # What a move or a stacked replica weighs at first, where a soft rule weighs 1.


NetChanges: TypeAlias = Mapping[CompiledWorkload, Mapping[int, int]]


class Replica(NamedTuple):
    """Nodes are the state's."""

    entry: CompiledWorkload
    node: int | None
    runs: bool = False
    """Whether it takes a move to end anywhere else."""
    only_on: int | None = None


class Window:
    """The state must hold the replicas that have a node, and is not changed.

    `leaving` is the priority of those that may change places with one that is left out. `barred`
    has the nodes that a workload may not be put on.
    """

    def __init__(
        self,
        state: State,
        nodes: Sequence[int],
        replicas: Sequence[Replica],
        *,
        leaving: int | None = None,
        barred: Mapping[CompiledWorkload, Bools] = {},
        with_shape: bool = False,
    ) -> None:
        self.nodes, self.outside = np.array(nodes, np.intp), len(nodes)
        number: dict[int | None, int] = {node: at for at, node in enumerate(nodes)}
        number[None] = self.outside
        penalties, rows = self._ask_rules(state, replicas, barred)
        self.replicas, node_costs = self._movable(replicas, penalties, rows, number, leaving)
        entries = list(dict.fromkeys(each.entry for each in self.replicas))
        index = {entry: at for at, entry in enumerate(entries)}

        # Each node also holds a blank, so that a move is a swap with that.
        self.count, blanks = len(self.replicas), range(self.outside)
        self.at: list[int] = [*(number[each.node] for each in self.replicas), *blanks]
        self.node_of: Indexes = np.array(self.at, np.intp)
        self.kinds = [index[each.entry] for each in self.replicas] + [len(entries)] * self.outside
        self.kind_of: Indexes = np.array(self.kinds, np.intp)
        self.held: list[dict[int, None]] = [{} for _ in range(self.outside + 1)]
        for replica in range(self.count):
            self.held[self.at[replica]][replica] = None

        free, needs = state.capacity.matrices([entry.workload for entry in entries])
        self.needs: Floats = np.vstack([needs, np.zeros(needs.shape[1])])[self.kind_of].T.copy()
        """By resource and replica."""
        self.free: Floats = np.full((needs.shape[1], self.outside + 1), np.inf)
        self.free[:, :-1] = np.maximum(free[self.nodes], 0).T
        self.unit: Floats = self.needs.sum(axis=1) / np.maximum((self.needs > 0).sum(axis=1), 1)
        """How much of each resource a replica usually asks for."""
        self._needs: list[list[int]] = needs.tolist()
        # Floats can't tell huge amounts apart, so these say what fits.
        self._free: list[list[int]] = np.maximum(free[self.nodes], 0).tolist()
        self.overloaded: dict[int, None] = {}

        distinct = {id(row): row for row in node_costs}
        row_numbers = {key: at for at, key in enumerate(distinct)}
        self.node_costs: Floats = np.array([*distinct.values(), np.zeros(self.outside + 1)])
        """Rows of what the rules about the node alone cost, and infinity where they refuse."""
        self.row_of: Indexes = np.array(
            [row_numbers[id(row)] for row in node_costs] + [len(distinct)] * self.outside, np.intp
        )
        prices = [each.price for each in penalties.found if each.price]
        highest = max([*prices, self.node_costs[self.node_costs < np.inf].max()]) or 1.0
        self.cost_weight: Floats = np.full(len(self.at), 1 / highest)
        homes = [number[each.node] if each.runs else -1 for each in self.replicas]
        self.home_of: Indexes = np.array(homes + [-1] * self.outside, np.intp)
        self.has_homes = max(homes, default=-1) >= 0
        self.home_weight: Floats = np.where(self.home_of >= 0, _SLIGHT, 0.0)
        self._first_weights = self.cost_weight.copy(), self.home_weight.copy()

        self.cells = Cells(self.nodes, index)
        for penalty in penalties.found:
            price = penalty.price
            self.cells.add(
                penalty, SOFT, int((price or 0) / SOFT_UNIT), (price or highest) / highest
            )
        for penalty in _stacking(state, entries) if with_shape else ():
            self.cells.add(penalty, SHAPE, int(penalty.price or 0), _SLIGHT)
        self.cells.compile()
        self.costs, self.missed = self.cells.costs, self.cells.missed
        self._has_node_costs = self.has_homes or bool(
            self.node_costs[self.node_costs < np.inf].any()
        )
        for replica in range(self.count) if self._has_node_costs else ():
            self._pay(replica, self.at[replica], 1)
        is_limited = self.node_costs[:, :-1].any() or bool(self.held[-1])
        self.has_rules = bool(is_limited or self.has_homes or self.cells.has_rules)
        self.journal: list[tuple[int, int]] = []

    def _ask_rules(
        self, state: State, replicas: Iterable[Replica], barred: Mapping[CompiledWorkload, Bools]
    ) -> tuple[Penalties, dict[CompiledWorkload, Floats]]:
        penalties, rows, shared = Penalties(), {}, dict[bytes, Floats]()
        entries = dict.fromkeys(each.entry for each in replicas)
        for entry in entries:
            row = np.where(state.open_to(entry.workload)[self.nodes], 0.0, np.inf)
            if entry in barred:
                row[barred[entry][self.nodes]] = np.inf
            for check in changing_checks(state, entry):
                check.penalise(penalties)
                if (faults := check.lasting_faults()) is not None:
                    row[faults[self.nodes] > 0] += np.inf if check.weight is None else check.price
            rows[entry] = shared.setdefault(row.tobytes(), row)
        # Some rules count a replica without binding it.
        groups = dict.fromkeys(group for entry in entries for group in entry.groups)
        carriers = {each for group in groups for each in (*group.relying, *group.soft_carriers)}
        for carrier in sorted(carriers - entries.keys(), key=lambda each: each.index):
            for check in own_rules(state, carrier) if carrier.placed.total else ():
                if check.group in groups:
                    check.penalise(penalties)
        return penalties, rows

    def _movable(
        self,
        replicas: Iterable[Replica],
        penalties: Penalties,
        rows: Mapping[CompiledWorkload, Floats],
        number: Mapping[int | None, int],
        leaving: int | None,
    ) -> tuple[list[Replica], list[Floats]]:
        """Each with its row of node costs."""
        movable, node_costs, whole = [], [], dict[tuple[int, bool, int | None], Floats]()
        for replica in replicas:
            entry, node, _, only_on = replica
            may_leave = node is None or (entry.workload.priority == leaving and not entry.per_node)
            if (key := (id(rows[entry]), may_leave, only_on)) not in whole:
                whole[key] = np.append(rows[entry], 0.0 if may_leave else np.inf)
                if only_on is not None:
                    whole[key][:-1][self.nodes != only_on] = np.inf
            if entry not in penalties.pinned and whole[key][number[node]] < np.inf:
                movable.append(replica)
                node_costs.append(whole[key])
        return movable, node_costs

    def move(self, replica: int, target: int) -> None:
        self.journal.append((replica, self.at[replica]))
        self._move(replica, target)

    def undo(self) -> None:
        """All that is in the journal."""
        for replica, node in dict(reversed(self.journal)).items():
            if node != self.at[replica]:
                self._move(replica, node)
        self.journal.clear()

    def _move(self, replica: int, target: int) -> None:
        source, kind = self.at[replica], self.kinds[replica]
        self.at[replica] = self.node_of[replica] = target
        del self.held[source][replica]
        self.held[target][replica] = None
        for node, sign in ((source, -1), (target, 1)):
            if self._has_node_costs:
                self._pay(replica, node, sign)
            if node == self.outside:
                continue
            pairs = zip(self._free[node], self._needs[kind], strict=True)
            self.free[:, node] = self._free[node] = free = [
                has - sign * need for has, need in pairs
            ]
            if free and min(free) < 0:
                self.overloaded[node] = None
            else:
                self.overloaded.pop(node, None)
        self.cells.move(kind, source, target)

    def _pay(self, replica: int, node: int, sign: int) -> None:
        cost = int(self.node_costs.item(self.row_of.item(replica), node) / SOFT_UNIT)
        is_away = self.has_homes and self.home_of.item(replica) not in (-1, node)
        for tier, amount in ((SOFT, cost), (MOVES, is_away)):
            if amount:
                self.cells.note(Miss(tier, replica), sign * amount, is_missed=sign > 0)

    def raise_weight(self, miss: Miss, by: float) -> None:
        if miss.rule is not None:
            self.cells.raise_weight(miss, by)
        elif miss.tier == MOVES:
            self.home_weight[miss.place] += by
        else:
            cost = self.node_costs[self.row_of[miss.place], self.at[miss.place]]
            self.cost_weight[miss.place] += by / cost

    def reset_weights(self) -> None:
        self.cost_weight[:], self.home_weight[:] = self._first_weights
        self.cells.reset_weights()

    def changes(self, at: Sequence[int] | None = None) -> NetChanges:
        """What to book so that the state is as the window is, or was when `at` was copied."""
        changes: dict[CompiledWorkload, Counter[int]] = defaultdict(Counter)
        nodes: list[int | None] = [*self.nodes.tolist(), None]
        for replica, place in zip(self.replicas, at or self.at, strict=False):
            if replica.node != nodes[place]:
                for node, count in ((replica.node, -1), (nodes[place], 1)):
                    if node is not None:
                        changes[replica.entry][node] += count
        return {entry: counts for entry, counts in changes.items() if any(counts.values())}


def _stacked(_: int, count: int) -> int:
    return count * (count - 1) // 2


def _stacking(state: State, entries: Iterable[CompiledWorkload]) -> Iterable[Penalty]:
    """The score's shape under `spread`."""
    namesakes = defaultdict(list)
    for entry in entries:
        if entry.namesakes.total > 1 and not entry.per_node:
            namesakes[entry.namesakes].append(entry)
    for tally, alike in namesakes.items():
        zones = state.zones_of(alike[0].workload)
        for domains, price in ((state.table.domains(NODE), 1), (zones, ZONE_PAIR)):
            if domains:
                count = tally.per_domain
                yield Penalty(domains, alike, alike, count, count, _stacked, price)
