"""The changes as they are reported: a replica that is placed and then moved is placed right."""

from collections.abc import Sequence

from roost.engine.search.rebalance.history import History, net_counts
from roost.engine.search.rebalance.safety import is_safe
from roost.model import Change

_MOST_REPLAYED = 1000


class Script:
    """Leads to the same state as the ledger's history."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.changes: list[Change] = []
        self.moves = 0
        self.placed: set[tuple[int, int | None]] = set()
        """Pairs of a workload and a node where the script has placed a missing replica."""

    def extend(self, changes: Sequence[Change], most_moves: float) -> bool:
        """Takes all the changes, which the state must hold, or none if they make too many moves."""
        placed = {(each.workload, each.target) for each in changes if each.source is None}
        kept = len(self.changes)
        script = self.changes
        script += changes
        moves = self.moves
        for position, change in enumerate(changes):
            if not change.is_move:
                continue
            replica = (change.workload, change.source)
            shorter = None
            if replica in self.placed or replica in placed:
                shorter = self._fold(script, len(script) - len(changes) + position)
            if shorter is None:
                moves += 1
            else:
                script = shorter
                placed.add((change.workload, change.target))
        if moves > most_moves:
            del self.changes[kept:]
            return False
        self.changes, self.moves = script, moves
        self.placed |= placed
        return True

    def _fold(self, script: list[Change], at: int) -> list[Change] | None:
        move = script[at]
        placing = (move.workload, None, move.source)
        for first in reversed(range(at)):
            earlier = script[first]
            if (earlier.workload, earlier.source, earlier.target) == placing:
                break
        else:
            return None
        direct = Change(move.workload, None, move.target, earlier.why)
        between, rest = script[first + 1 : at], script[at + 1 :]
        late = [*between, direct, *rest]
        entry = self._history.state.entries[move.workload]
        if not any(group.relying for group in entry.groups) and not self._is_taken(move, between):
            return script[:first] + late
        for ending in (late, [direct, *between, *rest]) if len(late) < _MOST_REPLAYED else ():
            if self._can_replace(script[first:], ending):
                return script[:first] + ending
        return None

    @staticmethod
    def _is_taken(move: Change, between: Sequence[Change]) -> bool:
        return any((c.workload, c.source) == (move.workload, move.source) for c in between)

    def _can_replace(self, old: Sequence[Change], new: Sequence[Change]) -> bool:
        """Both lead to the present state."""
        state = self._history.state
        with state.trial():
            state.add_all(net_counts(state, old), -1)
            for change in new:
                held = state.entries[change.workload].placed.by_node
                is_there = change.source is None or change.source in held
                if not is_there or not is_safe(self._history, change):
                    return False
                state.add_all(net_counts(state, [change]))
        return True
