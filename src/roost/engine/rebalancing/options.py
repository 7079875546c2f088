"""What moving one replica of a workload would gain, for all target nodes at once.

These are estimates that choose what to try. The ledger has the last word.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Numbers, best
from roost.engine.checks import Check, admitted, others_rules, room_checks
from roost.engine.checks.apart import ApartCheck, AvoidedCheck
from roost.engine.checks.near import AwaitedCheck, NearCheck
from roost.engine.checks.spread import SpreadCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.prices import HARD
from roost.engine.rebalancing.ledger import Gain, Ledger, Tier
from roost.engine.rebalancing.safety import Permits
from roost.model import Move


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

    def ranked(self, among: Bools, ledger: Ledger, count: int) -> list[int]:
        load = ledger.state.capacity.load
        keys = [-self.hard, -self.soft, -self.shape, -load if ledger.packs else load]
        nodes: list[int] = best(among.nonzero()[0], keys, count).tolist()
        return nodes


class Options:
    """Holds for the state in which it was made."""

    def __init__(self, ledger: Ledger, permits: Permits, entry: Entry) -> None:
        self._ledger, self.entry = ledger, entry
        self._targets = permits.targets(entry)
        self._rules = ledger.terms[entry] + others_rules(ledger.state, entry)
        self._spreads = [
            term
            for term in ledger.watching(entry)
            if isinstance(term, SpreadCheck) and term.entry.placed.total
        ]
        self._gains: dict[int, Gains] = {}

    @cached_property
    def checks(self) -> list[Check]:
        return self._rules + room_checks(self._ledger.state, self.entry)

    def prospects(self) -> tuple[list[tuple[Gain, int]], Bools]:
        """Sources worth a closer look, each with a bound, and the nodes where a move might gain.

        It books nothing, and so is hopeful about rules that count the replica itself.
        """
        ledger, entry = self._ledger, self.entry
        nodes = entry.placed.nodes()
        leaving = [np.zeros(len(nodes)), np.zeros(len(nodes))]
        size = len(self._targets)
        arriving = [np.zeros(size), np.zeros(size)]
        possible = self._targets
        kinds: list[Numbers] = []
        for check in self._rules:
            soft = check.price != HARD
            price = check.price if soft else 1
            missed = ledger.missed.get(check, 0)
            if isinstance(check, SpreadCheck):
                if missed:
                    leaving[soft] += ~check.domains.within[nodes] * price
                continue
            if isinstance(check, NearCheck) and check.picks_self:
                leaving[soft] += missed * price
                kinds += [check.relief(nodes), *(each.of[nodes] for each in check.divisions)]
                continue
            faults = check.faults() if soft or isinstance(check, NearCheck | AwaitedCheck) else None
            relief = check.relief(nodes) if missed or not check.own else None
            if _counts_mover_elsewhere(check):
                assert isinstance(check, ApartCheck | AvoidedCheck | AwaitedCheck)
                kinds.append(check.domains.of[nodes])
                faults = None if faults is None else np.minimum(faults, 0)
                relief = None if relief is None else np.maximum(relief, 0)
            if relief is not None:
                leaving[soft] += relief * price
            if faults is not None and check.weight is None:
                possible = possible & ~faults
            elif faults is not None:
                arriving[soft] += faults * price
        for spread in self._spreads:
            if spread in ledger.missed:
                leaving[spread.weight is not None] += spread.price if spread.weight else 1
        crowd = self._crowd()
        here = crowd[nodes] - 1 if not ledger.packs else np.equal(self._occupants[nodes], 1) * 1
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
        first = hope.at(hope.ranked(wanted, ledger, 1)[0])
        columns = [column - column[top] for column in (*leaving, here)]
        return self._sources(nodes, columns, kinds, first), wanted

    def _sources(
        self, nodes: Indexes, columns: list[Numbers], kinds: list[Numbers], first: Gain
    ) -> list[tuple[Gain, int]]:
        """One of each kind, the most promising first. `columns` compare them with the best."""
        crowding = [spread.crowding()[nodes] for spread in self._spreads[:4]]
        kinds += [s.domains.of[nodes] for s in self._spreads[:4] if not s.domains.are_nodes]
        load = self._ledger.state.capacity.load[nodes]
        keys = [*columns, *crowding, -load if self._ledger.packs else load, nodes]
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
        if self.entry.workload.move is Move.STOP_FIRST:
            checks = [check for check in checks if not _counts_mover_elsewhere(check)]
        return bool(admitted(checks, wanted).any())

    def gains(self, source: int) -> Gains:
        if source not in self._gains:
            self._gains[source] = self._estimate(source)
        return self._gains[source]

    def _estimate(self, source: int) -> Gains:
        state, entry = self._ledger.state, self.entry
        node = np.array([source], np.intp)
        mended = sum(
            int(check.relief(node)[0])
            for check in self._rules
            if check.weight is None
            and not isinstance(check, SpreadCheck)
            and (check in self._ledger.missed or not check.own)
        )
        stops_first = entry.workload.move is Move.STOP_FIRST
        allowed = self._targets if stops_first else admitted(self.checks, self._targets)
        state.book([entry], [{source: -1}])
        if stops_first:
            allowed = admitted(self.checks, allowed)
        hard, soft = self._costs()
        crowd = self._crowd()
        here = self._occupants[source] == 1 if self._ledger.packs else crowd[source]
        shape = int(here) - crowd
        state.book([entry], [{source: 1}])
        allowed[source] = False
        return Gains(hard[source] + mended - hard, soft[source] - soft, shape, allowed)

    def _costs(self) -> list[Floats]:
        """The hard misses and the soft cost that an admitted replica adds on each node."""
        costs = [np.zeros(len(self._targets)), np.zeros(len(self._targets))]
        for check in self._rules:
            soft = check.price != HARD
            faults: Numbers | None = None
            if isinstance(check, SpreadCheck):
                faults = ~check.domains.within
            elif check.weight is not None:
                faults = check.faults()
            if faults is not None:
                costs[soft] += faults * (check.price if soft else 1)
        growths: dict[object, Numbers] = {}
        for spread in self._spreads:
            key = (spread.rule, spread.scope)
            if key not in growths:
                growths[key] = spread.growth()
            costs[spread.weight is not None] += growths[key] * (
                spread.price if spread.weight else 1
            )
        return costs

    @cached_property
    def _occupants(self) -> Numbers:
        return np.array(self._ledger.occupants, np.int64)

    def _crowd(self) -> Numbers:
        """What one more replica on each node costs in shape."""
        if self._ledger.packs:
            return np.equal(self._occupants, 0) * 1
        return self.entry.namesakes.per_node()


def _counts_mover_elsewhere(check: Check) -> bool:
    """Whether a replica's leaving one node may change what the check says of another."""
    if isinstance(check, SpreadCheck | NearCheck):
        return check.picks_self
    if isinstance(check, ApartCheck):
        return check.picks_self and not check.domains.are_nodes
    return isinstance(check, AvoidedCheck | AwaitedCheck) and not check.domains.are_nodes
