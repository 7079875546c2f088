"""From a problem to a plan: scale down, construct, and try other orders if that fell short."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

from roost.engine.arrays import Bools
from roost.engine.batches import Batch, batches
from roost.engine.checks import wishes
from roost.engine.checks.on import OnCheck
from roost.engine.construct import Construction
from roost.engine.demand import most_that_fit, unplaced
from roost.engine.entry import Entry
from roost.engine.outcomes import outcomes
from roost.engine.repair import exhaust, is_worth_tidying, repair
from roost.engine.shrink import shrink
from roost.engine.state import State
from roost.model import Plan, Problem, Step, Strategy

# Further passes are rationed by size and not by the clock, so that the same input gives the same
# plan on any machine.
_MOST_PASSES = 8
_BATCHES_IN_ALL_PASSES = 6000


def plan(
    problem: Problem,
    strategy: Strategy = Strategy.SPREAD,
    progress: Callable[[int, int], None] | None = None,
    time_limit: float = 10,
) -> Plan:
    """The first pass always runs to its end; `time_limit` bounds the search for a better one."""
    state = State(problem)
    found = fill(state, strategy, time.monotonic() + time_limit, progress)
    return Plan(
        outcomes=outcomes(state, found.unproven, found.content),
        removals=tuple(found.removals),
        additions=tuple(found.additions),
        timed_out=found.timed_out,
    )


class Filling(NamedTuple):
    removals: list[Step]
    additions: list[Step]
    unproven: set[Entry]
    content: set[Entry]
    timed_out: bool


def fill(
    state: State,
    strategy: Strategy,
    deadline: float,
    progress: Callable[[int, int], None] | None = None,
) -> Filling:
    """Removes surplus replicas and places missing ones, and leaves that booked in the state."""
    found = _with_best_removals(state, strategy, deadline, progress)
    if found.timed_out or time.monotonic() >= deadline:
        return found
    best = exhaust(
        state, strategy, found.removals, found.additions, deadline, is_most=not found.unproven
    )
    if best.additions is found.additions:
        unproven = set() if best.is_most else found.unproven
        return found._replace(unproven=unproven, timed_out=best.timed_out)
    unproven = set() if best.is_most else _below_their_bounds(state, best.removals, best.additions)
    return Filling(best.removals, best.additions, unproven, set(), best.timed_out)


def _below_their_bounds(state: State, removals: list[Step], additions: list[Step]) -> set[Entry]:
    short = [entry for entry in chain(*state.by_name.values()) if unplaced(state, entry)]
    placed = {entry: entry.placed.total for entry in short}
    state.apply(additions, -1)
    bounds = _bounds(state, removals, short)
    below = {entry for entry in short if placed[entry] - entry.placed.total < bounds[entry]}
    state.apply(additions)
    return below


def _with_best_removals(
    state: State, strategy: Strategy, deadline: float, progress: Callable[[int, int], None] | None
) -> Filling:
    found = _attempt(state, strategy, progress, deadline)
    if not found.unproven or not found.removals or found.timed_out:
        return found
    # More room on these nodes might let in what is left out.
    coveted = reduce(or_, [state.open_to(entry.workload) for entry in found.unproven])
    left_out = _left_out(state)
    _book(state, found, -1)
    other = _attempt(state, strategy, None, deadline, coveted)
    if _left_out(state) < left_out:
        return other
    _book(state, other, -1)
    _book(state, found, 1)
    return found


def _book(state: State, found: Filling, sign: int) -> None:
    fewer, more = found.removals, found.additions
    state.apply(more if sign > 0 else fewer)
    state.apply(fewer if sign > 0 else more, -1)


def _left_out(state: State) -> list[int]:
    """By priority, highest first."""
    counts: Counter[int] = Counter()
    for entry in chain.from_iterable(state.by_name.values()):
        counts[entry.workload.priority] += unplaced(state, entry)
    return [counts[priority] for priority in sorted(counts, reverse=True)]


def _attempt(
    state: State,
    strategy: Strategy,
    progress: Callable[[int, int], None] | None,
    deadline: float,
    coveted: Bools | None = None,
) -> Filling:
    removals = shrink(state, strategy, coveted)
    order = batches(state)
    best = _Pass(state, order, Construction(state, strategy).run(order, progress))
    bounds: dict[Entry, int] = {}
    timed_out = False
    if best.left_out or best.dissatisfied:
        state.apply(best.steps, -1)
        bounds = _bounds(state, removals, [entry for batch in order for entry in batch.entries])
        best, timed_out = _search(state, strategy, best, bounds, deadline)
        state.apply(best.steps)
        if best.dissatisfied and best.order is not order:
            best = _restore_wishes(state, strategy, best)
    is_most = False
    entries = [entry for batch in order for entry in batch.entries]
    falls_short = bool(best.unproven(bounds) or best.dissatisfied) and not timed_out
    if falls_short or (time.monotonic() < deadline and is_worth_tidying(state, strategy, entries)):
        bounds = bounds or {entry: best.added[entry] for entry in entries}
        best, is_most, timed_out = _repaired(state, strategy, best, bounds, deadline)
    if best.dissatisfied and not timed_out:
        best, _, timed_out = _repaired(state, strategy, best, bounds, deadline, for_wishes=True)
    # Another plan might scale down on other nodes, which the solver was not asked about.
    unproven = set() if is_most and not removals else best.unproven(bounds)
    return Filling(removals, best.steps, unproven, best.content, timed_out)


class _Pass:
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


def _repaired(
    state: State,
    strategy: Strategy,
    found: _Pass,
    bounds: dict[Entry, int],
    deadline: float,
    *,
    for_wishes: bool = False,
) -> tuple[_Pass, bool, bool]:
    """The better pass, whether none places more, and whether time ran out."""
    steps, is_most, timed_out = repair(
        state, strategy, found.steps, bounds, deadline, for_wishes=for_wishes
    )
    if steps is found.steps:
        return found, is_most, timed_out
    # The changes may have made room for what the repair leaves alone.
    result = _Pass(state, found.order, steps + Construction(state, strategy).run(found.order))
    if result.score >= found.score:
        return result, is_most, timed_out
    state.apply(result.steps, -1)
    state.apply(found.steps)
    return found, is_most and result.score[:-1] == found.score[:-1], timed_out


def _restore_wishes(state: State, strategy: Strategy, found: _Pass) -> _Pass:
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
        before = _Pass(state, [batch], steps[batch])
        state.apply(before.steps, -1)
        after = _Pass(state, [batch], Construction(state, strategy).run([batch]))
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
    result = _Pass(state, found.order, kept + later)
    if result.score > found.score:
        return result
    state.apply(result.steps, -1)
    state.apply(found.steps)
    return found


def _is_relied_on(batch: Batch) -> bool:
    """Whether others may have been admitted because of where this batch is."""
    own = set(batch.entries)
    return any(not group.relying <= own for group in batch.entries[0].groups)


def _bounds(state: State, removals: list[Step], entries: list[Entry]) -> dict[Entry, int]:
    # Another plan might scale down on other nodes, so none of those replicas may stand in the way.
    kept = [state.entries[step.workload] for step in removals]
    lifted = [(entry, dict(entry.placed.by_node)) for entry in kept]
    for entry, held in lifted:
        state.book([entry], [{node: -count for node, count in held.items()}])
    bounds = {entry: most_that_fit(state, entry) for entry in entries}
    for entry, held in lifted:
        state.book([entry], [held])
    return bounds


def _search(
    state: State, strategy: Strategy, first: _Pass, bounds: dict[Entry, int], deadline: float
) -> tuple[_Pass, bool]:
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
        last = _Pass(state, order, Construction(state, tactic[0], wishful=tactic[1]).run(order))
        state.apply(last.steps, -1)
        if last.score > best.score:
            best = last
    return best, False
