"""The best plan so far, which the improvers try to beat."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from roost.engine.demand import most_that_fit, unplaced
from roost.engine.score import Scorer
from roost.engine.search.fewest_nodes import fewest_for_plan
from roost.engine.search.greedy import Batch
from roost.engine.state.compiled import Bookings, State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Step, Strategy


class BestPlan:
    """The state holds `removals` and `additions`. An improver replaces them in an `attempt`."""

    def __init__(
        self,
        state: State,
        bookings: Bookings,
        strategy: Strategy,
        deadline: float,
        effort: float,
        removals: list[Step],
        batches: Sequence[Batch],
        additions: list[Step],
    ) -> None:
        self.state, self.strategy, self.deadline = state, strategy, deadline
        self.effort = effort
        """From 0 to 1, how long the local search goes on without a gain."""
        self.removals, self.additions = removals, additions
        self.first = additions
        self.batches = self.order = batches
        """As the first pass took them, and as the best did."""
        self.growing = [entry for batch in batches for entry in batch.entries]
        self.shrinking = [state.entries[step.workload] for step in removals]
        self.scorer = Scorer(state, bookings, strategy, self.growing + self.shrinking)
        self.is_most = False
        """Whether a search has shown that no plan places more, from the highest priority down."""
        self.timed_out = False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """All that is done within is undone, unless it sets new `additions` that score better."""
        score, kept = self.scorer.score(), (self.removals, self.additions, self.order)
        with self.state.trial() as trial:
            yield
            if self.additions is not kept[1] and self.scorer.score() < score:
                trial.keep()
            else:
                self.removals, self.additions, self.order = kept

    def take_back_additions(self) -> None:
        self.state.apply(self.additions, -1)
        self.additions = []

    def has_time(self) -> bool:
        """Ask only with work in hand, since a plan says whether the clock cut its search short."""
        self.timed_out = time.monotonic() >= self.deadline
        return not self.timed_out

    def unproven(self) -> set[CompiledWorkload]:
        """Those that lack replicas which no bound keeps out."""
        short = () if self.is_most else (e for e in self.growing if unplaced(self.state, e))
        return {entry for entry in short if entry.placed.total < self.bounds[entry]}

    def with_unmet_rules(self) -> set[CompiledWorkload]:
        """Those with new replicas that miss a soft rule which some node open to them might meet."""
        found = set()
        for check in self.scorer.missed:
            entry, faults = check.entry, check.faults() if check.is_fixed else None
            is_hopeless = faults is not None and faults[self.state.open_to(entry.workload)].all()
            if not is_hopeless and not entry.per_node:
                found.add(entry)
        return found and found.intersection(self.growing)

    def fewest_nodes(self) -> int:
        """No plan with the same replicas has fewer nodes in use."""
        return fewest_for_plan(self.state, self.removals, self.additions)

    @cached_property
    def bounds(self) -> dict[CompiledWorkload, int]:
        """The most replicas that each can have in any plan."""
        state = self.state
        with state.trial():
            state.apply(self.additions, -1)
            state.lift(self.shrinking)  # Another plan might scale down on other nodes.
            return {e: e.placed.total + most_that_fit(state, e) for e in self.growing}
