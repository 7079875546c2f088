"""What moving one replica of a workload would gain, for all target nodes at once.

These are estimates that choose what to try. The score has the last word.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Numbers, best
from roost.engine.rules import Check, admitted, others_rules, room_checks
from roost.engine.rules.check import SharedCheck
from roost.engine.score import Gain, Tier
from roost.engine.search.rebalance.history import History
from roost.engine.search.rebalance.safety import Permits
from roost.engine.state.workloads import HARD, CompiledWorkload
from roost.model import MovePolicy


class Gains(NamedTuple):
    """By target node, for a replica that leaves one source."""

    hard: Numbers
    soft: Numbers
    shape: Numbers
    admitted: Bools

    def at(self, node: int) -> Gain:
        return Gain(self.hard.item(node), 0, self.soft.item(node), self.shape.item(node))

    def helping(self, tier: Tier = Tier.SHAPE) -> Bools:
        helping: Bools = self.hard > 0
        if tier >= Tier.SOFT:
            lower = self.soft > 0
            if tier is Tier.SHAPE:
                lower |= (self.soft == 0) & (self.shape > 0)
            helping |= (self.hard == 0) & lower
        return helping

    def ranked(self, among: Bools, history: History, count: int) -> list[int]:
        load = history.state.capacity.load
        keys = [-self.hard, -self.soft, -self.shape, -load if history.packs else load]
        nodes: list[int] = best(among.nonzero()[0], keys, count).tolist()
        return nodes


class Estimates:
    """Holds for the state in which it was made."""

    def __init__(self, history: History, permits: Permits, entry: CompiledWorkload) -> None:
        self._history, self.entry = history, entry
        self._targets = permits.targets(entry)
        self._rules = history.checks[entry] + others_rules(history.state, entry)
        self._spreads: list[SharedCheck[Any]] = [
            term
            for term in history.watching(entry)
            if isinstance(term, SharedCheck) and term.entry.placed.total
        ]
        self._gains: dict[int, Gains] = {}
        self._occupants = history.state.capacity.occupants.copy() if history.packs else np.zeros(0)

    @cached_property
    def checks(self) -> list[Check]:
        return self._rules + room_checks(self._history.state, self.entry)

    def prospects(self) -> tuple[list[tuple[Gain, int]], Bools]:
        """Sources worth a closer look, each with a bound, and the nodes where a move might gain.

        It books nothing, and so is hopeful about rules that count the replica itself.
        """
        history, entry = self._history, self.entry
        nodes = entry.placed.nodes()
        leaving = [np.zeros(len(nodes)), np.zeros(len(nodes))]
        size = len(self._targets)
        arriving = [np.zeros(size), np.zeros(size)]
        possible = self._targets
        kinds: list[Numbers] = []
        for check in self._rules:
            soft = check.price != HARD
            price = check.price if soft else 1
            relief, faults, alike = check.outlook(nodes, history.missed.get(check, 0))
            kinds += alike
            if relief is not None:
                leaving[soft] += relief * price
            if faults is not None and check.weight is None:
                possible = possible & (faults <= 0)
            elif faults is not None:
                arriving[soft] += faults * price
        for spread in self._spreads:
            if spread in history.missed:
                leaving[spread.weight is not None] += spread.price if spread.weight else 1
        crowd = self._crowd()
        here = crowd[nodes] - 1 if not history.packs else np.equal(self._occupants[nodes], 1) * 1
        top = np.lexsort((here, leaving[1], leaving[0]))[-1]
        hope = Gains(
            leaving[0][top] - arriving[0],
            leaving[1][top] - arriving[1],
            here[top] - crowd,
            possible,
        )
        wanted = hope.helping() & possible
        if not wanted.any():
            return [], wanted
        first = hope.at(hope.ranked(wanted, history, 1)[0])
        columns = [column - column[top] for column in (*leaving, here)]
        return self._sources(nodes, columns, kinds, first), wanted

    def _sources(
        self, nodes: Indexes, columns: list[Numbers], kinds: list[Numbers], first: Gain
    ) -> list[tuple[Gain, int]]:
        """One of each kind, the most promising first. `columns` compare them with the best."""
        crowding = [spread.crowding()[nodes] for spread in self._spreads[:4]]
        kinds += [d.of[nodes] for s in self._spreads[:4] for d in s.divisions if not d.are_nodes]
        load = self._history.state.capacity.load[nodes]
        keys = [*columns, *crowding, -load if self._history.packs else load, nodes]
        order = np.lexsort(keys[::-1])[::-1]
        rows = zip(*(each[order].tolist() for each in (*columns, *crowding, *kinds)), strict=True)
        found: dict[tuple[float, ...], tuple[Gain, int]] = {}
        for row, node in zip(rows, nodes[order].tolist(), strict=True):
            if row not in found:
                bound = first.plus(Gain(row[0], 0, row[1], row[2]))
                if not bound.helps():
                    break
                found[row] = bound, node
        return list(found.values())

    def has_way_in(self, wanted: Bools) -> bool:
        """False only if no replica would be admitted to any of these nodes."""
        checks = self.checks
        if self.entry.workload.move is MovePolicy.STOP_FIRST:
            checks = [check for check in checks if not check.counts_mover_elsewhere]
        return bool(admitted(checks, wanted).any())

    def in_domains_of(self, source: int) -> Bools:
        """The nodes to which a replica can go from there and stay in its zone, rack and so on."""
        nodes = np.ones(len(self._targets), np.bool_)
        for domains in (d for s in self._spreads if s.weight is None for d in s.divisions):
            if not domains.are_nodes:
                nodes &= domains.of == domains.of[source]
        return nodes

    def gains(self, source: int) -> Gains:
        if source not in self._gains:
            self._gains[source] = self._estimate(source)
        return self._gains[source]

    def _estimate(self, source: int) -> Gains:
        state, entry = self._history.state, self.entry
        node = np.array([source], np.intp)
        mended = sum(
            int(check.relief(node)[0])
            for check in self._rules
            if check.weight is None
            and not isinstance(check, SharedCheck)
            and (check in self._history.missed or not check.own)
        )
        stops_first = entry.workload.move is MovePolicy.STOP_FIRST
        allowed = self._targets if stops_first else admitted(self.checks, self._targets)
        with state.trial():
            state.add(entry, source, -1)
            if stops_first:
                allowed = admitted(self.checks, allowed)
            hard, soft = self._costs()
            crowd = self._crowd()
            here = self._occupants[source] == 1 if self._history.packs else crowd[source]
            shape = int(here) - crowd
        allowed[source] = False
        return Gains(hard[source] + mended - hard, soft[source] - soft, shape, allowed)

    def _costs(self) -> list[Floats]:
        """The hard misses and the soft cost that an admitted replica adds on each node."""
        costs = [np.zeros(len(self._targets)), np.zeros(len(self._targets))]
        for check in self._rules:
            soft = check.price != HARD
            if (faults := check.movers_faults()) is not None:
                costs[soft] += faults * (check.price if soft else 1)
        growths: dict[object, Numbers] = {}
        for spread in self._spreads:
            key = spread.identity
            if key not in growths:
                growths[key] = spread.growth()
            costs[spread.weight is not None] += growths[key] * (
                spread.price if spread.weight else 1
            )
        return costs

    def _crowd(self) -> Numbers:
        """What one more replica on each node costs in shape."""
        if self._history.packs:
            return np.equal(self._occupants, 0) * 1
        return self.entry.namesakes.per_node()
