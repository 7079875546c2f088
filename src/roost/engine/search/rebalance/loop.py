"""Takes the next gain, tier by tier, until there is none.

What comes next depends only on where the replicas are. So a caller that carries out one move and
asks again is led along the same way, and since each gain is exact, never in a circle.
"""

from collections.abc import Sequence

from roost.engine.rules import all_checks
from roost.engine.score import Tier
from roost.engine.search.rebalance.chains import Openings
from roost.engine.search.rebalance.history import Mark
from roost.engine.search.rebalance.joint import joint_move
from roost.engine.search.rebalance.packing import evacuation, packing
from roost.engine.search.rebalance.script import Script
from roost.engine.search.rebalance.steps import OutOfTime, Stepper, rule_name
from roost.model import Change, Mode

_MOST_FOLLOWING = 6
_SMALL = 2000  # Workloads times nodes, up to which openings are sought anew after every move.


class MoveSearch:
    def __init__(self, stepper: Stepper, most_moves: float) -> None:
        self._stepper, self._history, self._state = stepper, stepper.history, stepper.state
        self._most_moves = most_moves
        self.script = Script(self._history)
        self._accepted = self._history.mark()
        self._exhausted: set[Tier] = set()
        self._packed: Mark | None = None
        """When no more nodes could be freed."""

    def run(self, *, first_gain: bool) -> None:
        state = self._state
        self._free_nodes = evacuation if first_gain else packing
        small = len(state.entries) * state.table.size <= _SMALL
        try:
            self._begin()
            stale = False
            while not (first_gain and self._has_first_gain()):
                skipped = bool(self._exhausted) and stale
                if self._advance():
                    stale = True
                    if small:
                        self._exhausted.clear()
                elif skipped:
                    self._exhausted.clear()
                    stale = False
                elif not self._evict(finally_=True):
                    break
        except OutOfTime:
            self._stepper.rewind(self._accepted)
            self._stepper.timed_out = True
        if self._stepper.can_place():  # The last move of a search that was cut short made room.
            self._stepper.fill()
            self._accept()

    def _has_first_gain(self) -> bool:
        # Later moves may show that a new replica belongs elsewhere, so those are looked at too.
        placing = any(change.source is None for change in self.script.changes)
        return self.script.moves > (_MOST_FOLLOWING if placing else 0)

    def _accept(self) -> bool:
        """Keeps all since the last time or, if that makes too many moves, none of it."""
        if self.script.extend(self._history.since(self._accepted), self._most_moves):
            self._accepted = self._history.mark()
            return True
        self._stepper.rewind(self._accepted)
        return False

    @property
    def _moves_left(self) -> float:
        return self._most_moves - self.script.moves

    def _begin(self) -> None:
        stepper, history = self._stepper, self._history
        self._evict(finally_=False)
        surplus = any(
            not e.per_node and e.placed.total > e.workload.replicas for e in history.checks
        )
        if surplus or stepper.can_place():
            self._fill()
            self._accept()

    def _fill(self) -> None:
        """Removes and places replicas, unless some hard rules had better be mended first."""
        stepper, history = self._stepper, self._history
        start = history.mark()
        stepper.fill()
        filled = history.since(start)
        try:
            if self._moves_left and self._mends_more_first(start, filled):
                return
        except OutOfTime:
            stepper.timed_out = True
        if history.since(start) != filled:
            stepper.rewind(start)
            stepper.commit(filled)

    def _mends_more_first(self, start: tuple[int, ...], filled: Sequence[Change]) -> bool:
        """Whether new replicas took places that a running one needs to mend a hard rule.

        If so, the state is left with the mending done and nothing placed.
        """
        stepper, history = self._stepper, self._history
        if not any(stepper.suspects(Tier.HARD)):
            return False
        self._mend(float("inf"))
        if not any(stepper.suspects(Tier.HARD)):
            return False
        placing_first = history.gain_since(start).hard
        stepper.rewind(start)
        stepper.commit([change for change in filled if change.target is None])
        if not self._mend(self._moves_left):
            return False
        mended = history.mark()
        stepper.fill()
        better = history.gain_since(start).hard > placing_first
        stepper.rewind(mended)
        return better

    def _mend(self, most: float) -> int:
        moves = 0
        while moves < most and (move := self._stepper.best_move(Tier.HARD)):
            self._stepper.commit([move])
            moves += 1
        return moves

    def _advance(self) -> bool:
        stepper = self._stepper
        if stepper.can_place():
            self._fill()
            return self._accept()
        for tier in Tier if self._moves_left else ():
            move = None if tier is Tier.PLACED else stepper.best_move(tier)
            if move is not None:
                stepper.commit([move])
                return self._accept()
            if tier not in self._exhausted and self._moves_left > (tier is not Tier.PLACED):
                if any(self._follow(opening, tier) for opening in Openings(stepper, tier)):
                    return True
                if moves := joint_move(stepper, tier, self._moves_left, self.script.placed):
                    stepper.commit(moves)
                    return self._accept()
                self._exhausted.add(tier)
        may_pack = self._history.packs and self._moves_left and self._accepted != self._packed
        if may_pack and (moves := self._free_nodes(stepper, self._moves_left)):
            stepper.commit(moves)
            self._packed = self._history.mark() if self._free_nodes is packing else None
            return self._accept()
        return False

    def _follow(self, opening: Sequence[Change], tier: Tier) -> bool:
        """Makes the opening, then the steps that the search would take next, until that pays.

        An opening that the next step would merely take back never pays, and so is never made.
        """
        stepper, pending = self._stepper, list(opening)
        stepper.commit([pending.pop(0)])
        for _ in range(len(pending) + _MOST_FOLLOWING):
            if stepper.can_place():
                self._fill()
            elif move := self._next_move(tier):
                last = self._history.changes[-1]
                if (move.workload, move.target) == (last.workload, last.source):
                    break
                stepper.commit([move])
            elif pending:
                stepper.commit([pending.pop(0)])
                continue
            else:
                break
            pending.clear()
            if self._history.gain_since(self._accepted).helps(max(tier, Tier.PLACED)):
                return self._accept()
        stepper.rewind(self._accepted)
        return False

    def _next_move(self, last: Tier) -> Change | None:
        tiers = (tier for tier in Tier if tier <= last and tier is not Tier.PLACED)
        return next(filter(None, map(self._stepper.best_move, tiers)), None)

    def _evict(self, *, finally_: bool) -> bool:
        """Removes per-node replicas from nodes that their hard rules close.

        Where a move or a new replica might yet open the node, that waits until `finally_`.
        """
        stepper, history = self._stepper, self._history
        if all(term.weight is not None for term in history.missed):
            return False
        for entry in stepper.lacking:
            if not entry.per_node or not stepper.permits.may_touch(entry):
                continue
            yields = entry.workload.mode is Mode.GLOBAL
            for check in all_checks(self._state, entry):
                early = yields and not check.needs_peers
                closes = check.is_fixed or (check.between_workloads and (finally_ or early))
                while closes and check.weight is None and entry.placed.total:
                    nodes = entry.placed.nodes()
                    broken = nodes[check.relief(nodes) > 0]
                    if not len(broken):
                        break
                    why = f"{rule_name(check)} closes the node"
                    stepper.commit([Change(entry.index, int(broken.max()), None, why)])
        return bool(history.since(self._accepted)) and self._accept()
