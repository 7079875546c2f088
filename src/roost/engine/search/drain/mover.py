"""Moves one replica, or a few that must be together, off a closed node to the best safe place."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from roost.engine.arrays import Bools, Numbers, best
from roost.engine.rules import Check, admitted, changing_checks, order_dependent_checks
from roost.engine.search.safe_moves import is_safe_step, objection
from roost.engine.state.compiled import State, Trial
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, Strategy
from roost.model.drain import Disruptions

Resident = tuple[CompiledWorkload, int]
"""A replica, by its workload and node."""

_MOST_TARGETS = 12
_MOST_TOGETHER = 16


class Mover:
    """`moves` has all that it has booked. The caller keeps the masks up."""

    def __init__(
        self, state: State, allowed: Disruptions, strategy: Strategy, allow_downtime: bool
    ) -> None:
        self.state, self.allowed, self.strategy = state, allowed, strategy
        self.allow_downtime = allow_downtime
        self.closed: Bools = np.zeros(state.table.size, np.bool_)
        self.due: Bools = np.zeros(state.table.size, np.bool_)
        """The nodes that a later wave will empty."""
        self.moves: list[Change] = []
        self._guards: dict[CompiledWorkload, list[Check]] = {}

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        made = len(self.moves)
        with self.state.trial() as trial:
            yield trial
            if not trial.is_kept:
                del self.moves[made:]

    def book(self, moves: Iterable[Change]) -> None:
        for move in moves:
            assert move.source is not None
            assert move.target is not None
            self.state.book(
                [self.state.entries[move.workload]], [{move.source: -1, move.target: 1}]
            )
            self.moves.append(move)

    def orders(self, entry: CompiledWorkload, source: int) -> list[bool]:
        """The values of `stops_first` that it may be moved with, the gentler first."""
        allowed, index = self.allowed, entry.index
        if allowed.stay(index):
            return []
        stops = self._may_stop(index, source, ())
        return [False] * allowed.may_start_first(index) + [True] * stops

    def _may_stop(self, index: int, source: int, beside: Sequence[int]) -> bool:
        """No downtime is accepted only to make room."""
        is_accepted = self.allow_downtime and bool(self.closed[source])
        return self.allowed.may_stop(index, beside) and (
            is_accepted or not self.allowed.is_downtime(index, beside)
        )

    def open_to(self, entry: CompiledWorkload) -> Bools:
        return self.state.open_to(entry.workload) & ~self.closed

    def guards(self, entry: CompiledWorkload) -> list[Check]:
        """Thousands may carry one spread, and one of them speaks for all."""
        if entry not in self._guards:
            found: dict[object, Check] = {}
            carriers = {entry, *(each for group in entry.groups for each in group.relying)}
            for carrier in sorted(carriers, key=lambda each: each.index):
                if not carrier.placed.total or carrier.workload.terminating:
                    continue
                for check in order_dependent_checks(self.state, carrier):
                    if carrier is entry or check.group in entry.groups:
                        found.setdefault(getattr(check, "identity", check), check)
            self._guards[entry] = list(found.values())
        return self._guards[entry]

    def is_tied(self, entry: CompiledWorkload) -> bool:
        return any(guard.needs_peers for guard in self.guards(entry))

    def safe(self, entry: CompiledWorkload, source: int, target: int) -> Change | None:
        for stops_first in self.orders(entry, source) if self.open_to(entry)[target] else ():
            move = Change(entry.index, source, target, stops_first=stops_first)
            if objection(self.state, self.guards(entry), move) is None:
                return move
        return None

    def move_away(self, entry: CompiledWorkload, source: int, stops_first: bool) -> Check | bool:
        """True once it is booked. Where nodes admit it, but a guard objects, that guard."""
        state, guards = self.state, self.guards(entry)
        checks = changing_checks(state, entry)
        nodes = self.open_to(entry) if stops_first else admitted(checks, self.open_to(entry))
        with state.trial():
            state.add(entry, source, -1)
            nodes = admitted(checks, nodes) if stops_first else nodes
            keys = self._ranking(entry, checks)
        broken: Check | None = None
        for _ in range(_MOST_TARGETS):
            if not nodes.any():
                break
            target = best(nodes.nonzero()[0], keys, 1).item()
            move = Change(entry.index, source, target, stops_first=stops_first)
            if not guards or (broken := objection(state, guards, move)) is None:
                self.book([move])
                return True
            nodes &= ~_beside(broken, target)
            nodes[target] = False
        return broken or False

    def _ranking(self, entry: CompiledWorkload, checks: Iterable[Check]) -> list[Numbers]:
        """By soft cost, and then by the strategy. Where that costs little, it moves only once."""
        state, capacity = self.state, self.state.capacity
        cost = np.zeros(state.table.size)
        for check in checks:
            if check.weight is not None and (faults := check.faults()) is not None:
                cost += faults * check.price
        if self.strategy is Strategy.PACK:
            return [cost, self.due, capacity.occupants == 0, -capacity.load]
        beside = entry.namesakes.per_node().copy()
        if (zones := state.zones_of(entry.workload)) is None:
            return [cost, beside > 0, self.due, beside, capacity.load.copy()]
        in_zone = entry.namesakes.per_domain(zones)[zones.of]
        return [cost, in_zone > 0, beside > 0, self.due, in_zone, beside, capacity.load.copy()]

    def move_together(self, leaver: Resident, waiting: Collection[Resident]) -> list[Resident]:
        """Moves it in one step with those of the others that it is tied to, and returns them."""
        group = self._tied_to(leaver, waiting)
        if not 1 < len(group) <= _MOST_TOGETHER:
            return []
        # Peers come before those that need them.
        group.sort(
            key=lambda each: sum(g.needs_peers and g.entry is each[0] for g in self.guards(each[0]))
        )
        guards = list(dict.fromkeys(guard for entry, _ in group for guard in self.guards(entry)))
        for target in self._places_for(group):
            with self.state.trial():
                moves = self._follow(group, target, [each for each in guards if each.needs_peers])
            if moves and is_safe_step(self.state, guards, moves):
                self.book(moves)
                return group
        return []

    def _tied_to(self, leaver: Resident, waiting: Collection[Resident]) -> list[Resident]:
        places = [leaver]
        for entry, node in places:
            for tie in (guard for guard in self.guards(entry) if guard.needs_peers):
                beside, members = _beside(tie, node), tie.group.members if tie.group else ()
                places += [
                    (other, at)
                    for other, at in dict.fromkeys(waiting)
                    if beside[at] and (other is tie.entry or other in members)
                    if (other, at) not in places
                ]
        return [each for each in waiting if each in places]

    def _places_for(self, group: Sequence[Resident]) -> list[int]:
        """For its first, starting with the nodes that would hold them all."""
        state, first = self.state, group[0][0]
        free, needs = state.capacity.matrices([entry.workload for entry, _ in group])
        holds_all = (free >= needs.sum(axis=0, dtype=np.float64)).all(axis=1)
        for entry, _ in group:
            holds_all &= self._admitting(entry, alone=True)
        keys = [~holds_all, *self._ranking(first, changing_checks(state, first))]
        candidates = self._admitting(first, alone=True).nonzero()[0]
        found: list[int] = best(candidates, keys, _MOST_TARGETS).tolist()
        return found

    def _admitting(self, entry: CompiledWorkload, *, alone: bool) -> Bools:
        checks = changing_checks(self.state, entry)
        return admitted((c for c in checks if not (alone and c.needs_peers)), self.open_to(entry))

    def _follow(
        self, group: Sequence[Resident], target: int, ties: Sequence[Check]
    ) -> list[Change]:
        """Sends the first to the target, and each other as near to it as it may be. It books."""
        state, moves = self.state, list[Change]()
        nearness = np.sum([~_beside(tie, target) for tie in ties], axis=0)
        for entry, source in group:
            stopped = [move.workload for move in moves if move.stops_first]
            if stops_first := not self.allowed.may_start_first(entry.index):
                if not self._may_stop(entry.index, source, stopped):
                    return []
                state.add(entry, source, -1)
            # Some orchestrators hold a replica to its peers only once all have started.
            nodes = self._admitting(entry, alone=entry.workload.moves_with_peers).nonzero()[0]
            nodes = nodes if moves else nodes[nodes == target]
            if not len(nodes):
                return []
            node = best(nodes, [nearness, state.capacity.load], 1).item()
            state.add(entry, node)
            moves.append(Change(entry.index, source, node, "", bool(moves), stops_first))
        return moves


def _beside(check: Check, node: int) -> Bools:
    """The nodes that are in all of its domains. With no domains, there is only the node."""
    domains = [each.of for each in check.divisions] or [np.arange(check.state.table.size)]
    beside: Bools = np.all([each == each[node] for each in domains], axis=0)
    return beside
