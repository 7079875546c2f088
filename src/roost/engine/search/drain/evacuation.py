"""Empties some closed nodes: greedily, then by making room, and in small clusters by every way."""

import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from roost.engine.rules import Check, changing_checks
from roost.engine.score import Scorer
from roost.engine.search.draft import Draft
from roost.engine.search.drain.mover import Mover, Resident
from roost.engine.search.local import LocalSearch
from roost.engine.search.safe_moves import in_safe_order
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, Step

_EFFORT = 0.25
_MOST_PAIRS, _MOST_MOVES_JUDGED = 240, 4000  # For trying every way: places times nodes, and work.


class Evacuation:
    """`stuck` has the leavers that are still on their nodes."""

    def __init__(self, mover: Mover, leavers: Sequence[Resident]) -> None:
        self._mover, self._state = mover, mover.state
        self._leavers = sorted(leavers, key=self._hardest_first)
        self.stuck = list(self._leavers)
        self.objections: dict[Resident, Check] = {}
        """For some that are stuck, the rule that their leaving would break."""
        self.is_exhausted = False
        """Whether no order of safe moves takes them all away."""
        self.has_searched = self.timed_out = False

    def _hardest_first(self, leaver: Resident) -> tuple[bool, int, float]:
        entry = leaver[0]
        size = sum(self._state.capacity.shares(entry.workload.requests))
        return not self._mover.is_tied(entry), int(self._mover.open_to(entry).sum()), -size

    def move_directly(self) -> bool:
        """Each goes straight to a node that has room. It stops first only where it must."""
        for orders in (slice(1), slice(None)):
            while self.stuck and self._one_pass(orders):
                pass
        return not self.stuck

    def _one_pass(self, orders: slice) -> bool:
        mover, made, failed = self._mover, len(self._mover.moves), set[Resident]()
        waiting, self.stuck = self.stuck, []
        for leaver in waiting:
            for stops_first in () if leaver in failed else mover.orders(*leaver)[orders]:
                if (answer := mover.move_away(*leaver, stops_first)) is True:
                    break
                if answer:
                    self.objections[leaver] = answer
            else:
                failed.add(leaver)
                self.stuck.append(leaver)
        for leaver in dict.fromkeys(self.stuck) if len(mover.moves) == made else ():
            if leaver in self.stuck and mover.is_tied(leaver[0]):
                for moved in mover.move_together(leaver, self.stuck):
                    self.stuck.remove(moved)
        return len(mover.moves) > made

    def move_all(self, deadline: float) -> None:
        """Books as many as it can. Other replicas may move too."""
        mover, made = self._mover, len(self._mover.moves)
        tied = [each for each in self._leavers if mover.is_tied(each[0])]
        with mover.trial() as trial:
            if self.move_directly():
                trial.keep()
                return
        self.has_searched = True
        with mover.trial() as trial:
            self.stuck = tied
            self.move_directly()
            self.stuck += [each for each in self._leavers if not mover.is_tied(each[0])]
            self._make_room(deadline)
            if self.move_directly():
                trial.keep()
                return
            moves, stuck = mover.moves[made:], self.stuck
        self.is_exhausted = any(map(self.is_hopeless, {entry for entry, _ in stuck}))
        if not self.is_exhausted and (found := self._try_every_way(deadline)):
            moves, stuck = found, []
        mover.book(moves)
        self.stuck = stuck

    @cached_property
    def _movers(self) -> dict[CompiledWorkload, dict[int, int]]:
        """Where the replicas are that may move, beside the leavers."""
        mover, found = self._mover, {}
        for entry in self._state.entries:
            held = {n: count for n, count in entry.placed.by_node.items() if not mover.closed[n]}
            if held and mover.orders(entry, next(iter(held))):
                found[entry] = held
        return found

    def is_hopeless(self, entry: CompiledWorkload) -> bool:
        """Whether its leavers lack room even with all else that may move out of the way."""
        state, mover = self._state, self._mover
        count = sum(each is entry for each, _ in self._leavers)
        others = {
            e: dict(e.placed.by_node) for e in {*self._movers, *dict(self._leavers)} - {entry}
        }
        with state.trial():
            state.add_all(others, -1)
            for each, node in self._leavers:
                if each is entry and entry.placed.by_node.get(node):
                    state.add(entry, node, -1)
                else:
                    count -= each is entry
            room = mover.open_to(entry) * np.int64(count)
            checks = changing_checks(state, entry)
            checks = [c for c in checks if c.weight is None and not c.is_order_dependent]
            for check in checks:
                check.limit(room)
            most = min((check.most(room) for check in checks), default=int(room.sum()))
        return most < count or self._lacks_volume()

    def _lacks_volume(self) -> bool:
        leavers = Counter(self._leavers)
        left = {each: min(n, each[0].placed.by_node.get(each[1], 0)) for each, n in leavers.items()}
        free, needs = self._state.capacity.matrices([entry.workload for entry, _ in left])
        room = np.maximum(free[self._state.table.live & ~self._mover.closed], 0)
        wanted = np.array(list(left.values()), np.float64) @ needs
        return bool((wanted * (1 - 1e-12) > room.sum(axis=0, dtype=np.float64)).any())

    def _make_room(self, deadline: float) -> None:
        """The local search finds an end, and its moves are booked if they have a safe order."""
        state, mover, before = self._state, self._mover, list(self.stuck)
        with mover.trial(), state.listening() as bookings:
            self.move_directly()
            stuck, self.stuck = self.stuck, before
            if not stuck:
                return
            totals = {entry: entry.placed.total for entry, _ in stuck}
            for entry, node in stuck:
                state.add(entry, node, -1)
            self._search(totals, deadline)
            for entry, node in stuck:
                if entry.placed.total < totals[entry]:
                    state.add(entry, node)
            net = bookings.drain()
        # Those that must be together follow once there is room.
        tied = {entry for entry, _ in stuck if mover.is_tied(entry)}
        for kept in (net, {entry: net[entry] for entry in net if entry not in tied}):
            if moves := in_safe_order(state, kept, ~mover.closed, mover.safe):
                mover.book(moves)
                gone = [
                    (state.entries[m.workload], m.source) for m in moves if m.source is not None
                ]
                self.stuck = list((Counter(before) - Counter(gone)).elements())
                return

    def _search(self, totals: Mapping[CompiledWorkload, int], deadline: float) -> None:
        state, mover = self._state, self._mover
        entries = dict.fromkeys([*self._movers, *(entry for entry, _ in self._leavers)])
        steps = [
            Step(
                entry.index,
                [n for n in Counter(entry.placed.by_node).elements() if not mover.closed[n]],
            )
            for entry in entries
            if entry in self._movers or mover.orders(entry, int(mover.closed.argmin()))
        ]
        with state.listening() as bookings, state.listening() as unheard:
            search = LocalSearch(
                Draft(state, bookings, steps),
                Scorer(state, unheard, mover.strategy, ()),
                deadline,
                _EFFORT,
                accepts=lambda _: True,
                are_running=True,
                barred=dict.fromkeys(entries, mover.closed),
            )
            search.place(
                list(totals),
                may_exchange=False,
                lacks=lambda entry: totals[entry] - entry.placed.total,
            )
        self.timed_out |= search.timed_out

    def _try_every_way(self, deadline: float) -> list[Change] | None:
        """Breadth first, so that it finds the fewest moves."""
        state, mover = self._state, self._mover
        entries = list(dict.fromkeys([*(entry for entry, _ in self._leavers), *self._movers]))
        if sum(len(entry.placed.by_node) for entry in entries) * state.table.size > _MOST_PAIRS:
            return None
        sources = {node for _, node in self._leavers}
        paths, seen, judged = deque([list[Change]()]), {_places(entries)}, 0
        while paths and judged < _MOST_MOVES_JUDGED:
            if time.monotonic() > deadline:
                self.timed_out = True
                return None
            with mover.trial():
                mover.book(path := paths.popleft())
                for move in self._next_moves(entries, sources):
                    judged += 1
                    if move is None:
                        continue
                    with mover.trial():
                        mover.book([move])
                        places = _places(entries)
                        is_done = not any(n in e.placed.by_node for e, n in self._leavers)
                    if is_done:
                        return [*path, move]
                    if places not in seen:
                        seen.add(places)
                        paths.append([*path, move])
        self.is_exhausted = not paths and not any(map(mover.is_tied, entries))
        return None

    def _next_moves(
        self, entries: Sequence[CompiledWorkload], leaving: Collection[int]
    ) -> Iterator[Change | None]:
        mover = self._mover
        for entry in entries:
            targets = mover.open_to(entry).nonzero()[0].tolist()
            for source in sorted(entry.placed.by_node):
                if source in leaving or not mover.closed[source]:
                    yield from (mover.safe(entry, source, to) for to in targets if to != source)


def _places(entries: Sequence[CompiledWorkload]) -> tuple[frozenset[tuple[int, int]], ...]:
    return tuple(frozenset(entry.placed.by_node.items()) for entry in entries)
