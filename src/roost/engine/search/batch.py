"""Plans a batch of new replicas for a live cluster. A gang comes whole or not at all."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Generic

from msgspec import Struct

from roost.engine.demand import lacking
from roost.engine.explanations.reasons import conflict
from roost.engine.search.planning import LIVE_EFFORT, fill
from roost.engine.state.live import LiveState
from roost.engine.verify.occupancy import Key
from roost.model import RuleReason, Strategy


class Gang(Struct, Generic[Key], frozen=True):
    """No replica of these is placed unless `quorum` of them are."""

    members: Collection[Key]
    quorum: int


class BatchPlan(Struct, Generic[Key]):
    order: list[tuple[Key, str]] = []
    """Replicas and their nodes, each admitted when its turn comes."""
    conflicts: dict[Key, list[RuleReason]] = {}
    """For each that lacks replicas, the rules that keep them, or the rest of their gang, out."""


def plan_batch(
    state: LiveState[Key],
    wanted: Mapping[Key, int],
    gangs: Sequence[Gang[Key]],
    strategy: Strategy,
    time_limit: float,
) -> BatchPlan[Key]:
    """Books nothing. Where not all gangs fit, those listed first go first within a priority.

    The cluster moves on meanwhile, so verify with `Occupancy.refusals` at the moment of acting.
    """
    deadline, planner = time.monotonic() + time_limit, _Planner(state, strategy)
    state.flush()
    with state.trial():
        if not planner.add(wanted, gangs, deadline - time_limit / 2 * bool(gangs)):
            planner.batch.conflicts.clear()
            planner.add_in_turns(wanted, gangs, deadline)
    return planner.batch


class _Planner(Generic[Key]):
    def __init__(self, state: LiveState[Key], strategy: Strategy) -> None:
        self._state, self._strategy = state, strategy
        self.batch = BatchPlan[Key]()

    def add(self, wanted: Mapping[Key, int], gangs: Sequence[Gang[Key]], deadline: float) -> bool:
        """Keeps the replicas that fit, unless that would leave a gang short."""
        with self._state.trial() as trial:
            if is_whole := self._fill(wanted, gangs, deadline):
                trial.keep()
        return is_whole

    def _fill(self, wanted: Mapping[Key, int], gangs: Sequence[Gang[Key]], deadline: float) -> bool:
        state = self._state
        entries = {key: state.by_key[key] for key in wanted}
        with state.wanting(wanted):
            steps = fill(state, self._strategy, deadline, effort=LIVE_EFFORT).additions
            short = {key: conflict(state, each) for key, each in entries.items() if lacking(each)}
        self.batch.conflicts |= short
        key_of, names = {entry.index: key for key, entry in entries.items()}, state.table.names
        order = [(key_of[step.workload], names[node]) for step in steps for node in step.nodes]
        placed = Counter(key for key, _ in order)
        for gang in gangs:
            if sum(placed[key] for key in gang.members) < gang.quorum:
                blame = next(short[key] for key in gang.members if key in short)
                self.batch.conflicts |= {key: short.get(key, blame) for key in gang.members}
                return False
        self.batch.order += order
        return True

    def add_in_turns(
        self, wanted: Mapping[Key, int], gangs: Sequence[Gang[Key]], deadline: float
    ) -> None:
        def priority(key: Key) -> int:
            return self._state.by_key[key].workload.priority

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
