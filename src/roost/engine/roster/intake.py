"""Plans a batch of new replicas for a live cluster. A gang comes whole or not at all."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Generic

from msgspec import Struct

from roost.engine.demand import lacking
from roost.engine.explanations.reasons import conflict
from roost.engine.planning import fill
from roost.engine.roster.cohorts import Cohorts
from roost.engine.verify.arrivals import Key
from roost.model import Reason, Step, Strategy


class Gang(Struct, Generic[Key], frozen=True):
    """No replica of these is placed unless `quorum` of them are."""

    members: Collection[Key]
    quorum: int


class Intake(Struct, Generic[Key]):
    order: list[tuple[Key, str]] = []
    """Replicas and their nodes, each admitted when its turn comes."""
    conflicts: dict[Key, list[Reason]] = {}
    """For each that lacks replicas, the rules that keep them, or the rest of their gang, out."""


def take_in(
    cohorts: Cohorts[Key],
    wanted: Mapping[Key, int],
    gangs: Sequence[Gang[Key]],
    strategy: Strategy,
    time_limit: float,
) -> Intake[Key]:
    """Books nothing. Where not all gangs fit, those listed first go first within a priority."""
    deadline = time.monotonic() + time_limit
    trial = _Trial(cohorts, strategy)
    try:
        if not trial.add(wanted, gangs, deadline - time_limit / 2 * bool(gangs)):
            trial.intake.conflicts.clear()
            trial.add_in_turns(wanted, gangs, deadline)
    finally:
        cohorts.compiled().apply(trial.steps, -1)
    return trial.intake


class _Trial(Generic[Key]):
    def __init__(self, cohorts: Cohorts[Key], strategy: Strategy) -> None:
        self._cohorts, self._strategy = cohorts, strategy
        self.steps: list[Step] = []
        self.intake = Intake[Key]()
        cohorts.compiled()

    def add(self, wanted: Mapping[Key, int], gangs: Sequence[Gang[Key]], deadline: float) -> bool:
        """Keeps the replicas that fit, unless that would leave a gang short."""
        entries = {key: self._cohorts.entries[key] for key in wanted}
        with self._cohorts.wanting(wanted) as state:
            steps = fill(state, self._strategy, deadline).additions
            short = {key: conflict(state, each) for key, each in entries.items() if lacking(each)}
        self.intake.conflicts |= short
        key_of, names = {entry.index: key for key, entry in entries.items()}, state.table.names
        order = [(key_of[step.workload], names[node]) for step in steps for node in step.nodes]
        placed = Counter(key for key, _ in order)
        for gang in gangs:
            if sum(placed[key] for key in gang.members) < gang.quorum:
                state.apply(steps, -1)
                blame = next(short[key] for key in gang.members if key in short)
                self.intake.conflicts |= {key: short.get(key, blame) for key in gang.members}
                return False
        self.steps += steps
        self.intake.order += order
        return True

    def add_in_turns(
        self, wanted: Mapping[Key, int], gangs: Sequence[Gang[Key]], deadline: float
    ) -> None:
        def priority(key: Key) -> int:
            return self._cohorts.entries[key].workload.priority

        turns = [
            (max(map(priority, g.members)), {k: wanted[k] for k in g.members}, [g]) for g in gangs
        ]
        in_gangs = {key for gang in gangs for key in gang.members}
        loose: dict[int, dict[Key, int]] = {}
        for key in (key for key in wanted if key not in in_gangs):
            loose.setdefault(priority(key), {})[key] = wanted[key]
        turns += [(level, counts, []) for level, counts in loose.items()]
        for done, (_, counts, gang) in enumerate(sorted(turns, key=lambda turn: -turn[0])):
            now = time.monotonic()
            self.add(counts, gang, now + (deadline - now) / (len(turns) - done))
