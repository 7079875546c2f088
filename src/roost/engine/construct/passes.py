"""What one pass achieved, and further passes in other orders where it fell short."""

import time
from collections import Counter
from collections.abc import Sequence

from roost.engine.checks import wishes
from roost.engine.checks.on import OnCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.construct.batches import Batch
from roost.engine.construct.construction import Construction
from roost.engine.demand import unplaced
from roost.model import Step, Strategy

# Further passes are rationed by size and not by the clock, so that the same input gives the same
# plan on any machine.
_MOST_PASSES = 8
_BATCHES_IN_ALL_PASSES = 6000


class Pass:
    """What one construction achieved. The state must hold its steps when this is made."""

    def __init__(self, state: State, order: Sequence[Batch], steps: list[Step]) -> None:
        self.order, self.steps = order, steps
        self.added: Counter[Entry] = Counter()
        for step in steps:
            self.added[state.entries[step.workload]] += len(step.nodes)
        self.left_out: set[Entry] = set()
        self.dissatisfied: set[Entry] = set()
        self.content: set[Entry] = set()
        placed = dict.fromkeys(
            sorted({batch.workload.priority for batch in order}, reverse=True), 0
        )
        cost = 0.0
        for batch in order:
            for entry in batch.entries:
                missing = unplaced(state, entry)
                placed[entry.workload.priority] -= missing
                if missing:
                    self.left_out.add(entry)
                cost += self._cost(state, entry)
        self.score = (*placed.values(), -cost)

    def _cost(self, state: State, entry: Entry) -> float:
        cost = 0.0
        for wish in wishes(state, entry) if entry.placed.total else ():
            misses = wish.misses()
            cost += misses * wish.price
            if misses and not entry.per_node:
                hopeless = isinstance(wish, OnCheck) and bool(
                    wish.faults()[state.open_to(entry.workload)].all()
                )
                if not hopeless:
                    self.dissatisfied.add(entry)
        if not cost:
            self.content.add(entry)
        return cost

    def unproven(self, bounds: dict[Entry, int]) -> set[Entry]:
        return {entry for entry in self.left_out if self.added[entry] < bounds[entry]}


def try_again(
    state: State, strategy: Strategy, first: Pass, bounds: dict[Entry, int], deadline: float
) -> tuple[Pass, bool]:
    """Lets those who fell short go first. If some still don't fit, packs, then drops wishes."""
    best = last = first
    passes = min(_MOST_PASSES, max(1, _BATCHES_IN_ALL_PASSES // len(first.order)))
    tactics = [(strategy, True), (Strategy.PACK, True), (strategy, False), (Strategy.PACK, False)]
    tried = {(tuple(first.order), tactics[0])}
    for number in range(passes):
        crowded = best.unproven(bounds)
        if not crowded and not best.dissatisfied:
            break
        troubled = last.unproven(bounds) or last.dissatisfied
        order = sorted(last.order, key=lambda batch: troubled.isdisjoint(batch.entries))
        choices = tactics[number // 2 :] if crowded else tactics[:1]
        tactic = next((each for each in choices if (tuple(order), each) not in tried), None)
        if tactic is None:
            break
        if time.monotonic() > deadline:
            return best, True
        tried.add((tuple(order), tactic))
        last = Pass(state, order, Construction(state, tactic[0], wishful=tactic[1]).run(order))
        state.apply(last.steps, -1)
        if last.score > best.score:
            best = last
    return best, False


def restore_wishes(state: State, strategy: Strategy, found: Pass) -> Pass:
    """Places each batch with unmet wishes afresh, now that the others all have their places."""
    steps: dict[Batch, list[Step]] = {batch: [] for batch in found.order}
    batch_of = {entry.index: batch for batch in found.order for entry in batch.entries}
    for step in found.steps:
        steps[batch_of[step.workload]].append(step)
    replaced: set[Batch] = set()
    later: list[Step] = []
    for batch in found.order:
        if found.dissatisfied.isdisjoint(batch.entries) or _is_relied_on(batch):
            continue
        before = Pass(state, [batch], steps[batch])
        state.apply(before.steps, -1)
        after = Pass(state, [batch], Construction(state, strategy).run([batch]))
        if after.score > before.score:
            replaced.add(batch)
            later += after.steps
        else:
            state.apply(after.steps, -1)
            state.apply(before.steps)
    if not replaced:
        return found
    later += Construction(state, strategy).run(found.order)  # The moves may have made room.
    kept = [step for step in found.steps if batch_of[step.workload] not in replaced]
    result = Pass(state, found.order, kept + later)
    if result.score > found.score:
        return result
    state.apply(result.steps, -1)
    state.apply(found.steps)
    return found


def _is_relied_on(batch: Batch) -> bool:
    """Whether others may have been admitted because of where this batch is."""
    own = set(batch.entries)
    return any(not group.relying <= own for group in batch.entries[0].groups)
