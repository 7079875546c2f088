"""One pass over all the batches, booking each decision before the next is made."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby

from roost.engine.checks import changing_checks, room_checks
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.construct.batches import Batch, Sequencer
from roost.engine.construct.choosing import Round
from roost.engine.construct.look_ahead import keep_room, lures
from roost.engine.demand import lacking, waits_its_turn
from roost.model import Apart, Step, Strategy, Workload


class Construction:
    """`wishful=False` leaves soft rules aside, for when they would cost a replica its place."""

    def __init__(self, state: State, strategy: Strategy, *, wishful: bool = True) -> None:
        self._state = state
        self._strategy = strategy
        self._wishful = wishful
        self._held: dict[Batch, dict[int, int]] = {}
        self.steps: list[Step] = []

    def run(
        self, batches: Sequence[Batch], progress: Callable[[int, int], None] | None = None
    ) -> list[Step]:
        """Keeps the given order within each priority, as far as Near rules allow."""
        sequencer = Sequencer(batches)
        ranked = sorted(batches, key=lambda batch: -batch.workload.priority)
        waiting: list[Batch] = []
        done = 0
        for _, same_priority in groupby(ranked, key=lambda batch: batch.workload.priority):
            level = list(same_priority)
            everywhere = [batch for batch in level if batch.entries[0].per_node]
            for batch in everywhere:
                if _meets_others(batch.entries[0]):
                    self._hold(batch)
                else:
                    self._place(batch)
            held_back = bool(self._held)
            others = [batch for batch in level if not batch.entries[0].per_node]
            for batch in sequencer.order(others + everywhere):
                self._release(batch)
                self._place(batch)
                if self._pending(batch) and (held_back or waits_its_turn(batch.entries[0])):
                    waiting.append(batch)
                done += 1
                if progress is not None:
                    progress(done, len(batches))
            for batch in everywhere:
                self._release(batch)
            waiting = self._try_again(waiting)
        return self.steps

    def _try_again(self, waiting: list[Batch]) -> list[Batch]:
        while True:
            placed = len(self.steps)
            for batch in waiting:
                self._place(batch)
            waiting = [
                each for each in waiting if self._pending(each) and waits_its_turn(each.entries[0])
            ]
            if len(self.steps) == placed:
                return waiting

    def _hold(self, batch: Batch) -> None:
        """Books a global service's resources and ports, while its rules yield to the others'."""
        state, entry = self._state, batch.entries[0]
        round_ = Round(state, entry, room_checks(state, entry), state.table.size, self._strategy)
        self._held[batch] = dict.fromkeys(round_.choose(), 1)
        state.capacity.book(batch.workload, self._held[batch])

    def _release(self, batch: Batch) -> None:
        if batch in self._held:
            self._state.capacity.book(batch.workload, dict.fromkeys(self._held.pop(batch), -1))

    def _pending(self, batch: Batch) -> int:
        first = batch.entries[0]
        if first.per_node:
            return self._state.table.size - len(first.namesakes.by_node)
        return sum(map(lacking, batch.entries))

    def _place(self, batch: Batch) -> None:
        state = self._state
        pending = self._pending(batch)
        entries = [entry for entry in batch.entries if entry.per_node or lacking(entry)]
        luring = True
        kept: list[tuple[Workload, dict[int, int]]] = []
        while pending:
            entry = entries[0]
            checks = changing_checks(state, entry)
            pulls = lures(state, entry, pending) if luring else []
            nodes = Round(
                state,
                entry,
                checks if self._wishful else [each for each in checks if each.weight is None],
                pending,
                self._strategy,
                lures=pulls,
                one_workload=len(batch.entries) == 1,
            ).choose()
            if not nodes and not kept:
                return
            if not nodes:  # Its own replicas come before those of its followers.
                self._give_back(kept)
                continue
            pending -= len(nodes)
            luring = any(lure.lacks_room for lure in pulls)
            if len(batch.entries) == 1:
                state.book(entries, [Counter(nodes)])
                self.steps.append(Step(entry.index, nodes))
            else:
                served, entries = entries[: len(nodes)], entries[len(nodes) :]
                state.book(served, [{node: 1} for node in nodes])
                self.steps += [Step(e.index, [n]) for e, n in zip(served, nodes, strict=True)]
            if pulls and pending and not luring and self._strategy is Strategy.PACK:
                kept = keep_room(state, entry)
        self._give_back(kept)

    def _give_back(self, kept: list[tuple[Workload, dict[int, int]]]) -> None:
        while kept:
            workload, counts = kept.pop()
            self._state.capacity.book(workload, {node: -count for node, count in counts.items()})


def _meets_others(entry: Entry) -> bool:
    """Whether a Near or Apart rule ties it to another workload, so that it may have to yield."""
    if any(member is not entry for claim in entry.claims for member in claim.group.members):
        return True
    return any(
        isinstance(claim.rule, Apart) and claim.rule.weight is None and entry not in claim.owners
        for group in entry.groups
        for claim in group.claims.values()
    )
