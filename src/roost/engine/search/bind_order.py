"""Finds which of a plan's replicas may be started at the same time.

Room, ports and Apart hold for any part of a plan. A hard Near or Spread holds only in order.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import TypeAlias

from roost.engine.arrays import Bools
from roost.engine.rules import Check, admitted, order_dependent_checks
from roost.engine.state.compiled import State
from roost.engine.state.live import LiveState
from roost.engine.state.workloads import CompiledWorkload
from roost.engine.verify.occupancy import Key

Lane: TypeAlias = list[list[int]]
"""Stages, each of positions in the order. A stage may start once those before it are complete."""


def lanes_of(state: LiveState[Key], order: Sequence[tuple[Key, str]]) -> list[Lane]:
    """Lanes don't depend on each other, and whatever part of a stage starts, no rule is broken."""
    state.flush()
    replicas = [(state.by_key[key], state.table.index[node]) for key, node in order]
    reliances = {e: order_dependent_checks(state, e) for e in {entry for entry, _ in replicas}}
    family = {entry: {entry} for entry in reliances}
    for entry, checks in reliances.items():
        for peer in (each for check in checks for each in _counted(check) if each in family):
            if family[peer] is not family[entry]:
                small, large = sorted((family[peer], family[entry]), key=len)
                large |= small
                family |= dict.fromkeys(small, large)
    positions: dict[int, list[int]] = defaultdict(list)
    for position, (entry, _) in enumerate(replicas):
        positions[id(family[entry])].append(position)
    lanes = []
    for lane in positions.values():
        checks = [check for entry in family[replicas[lane[0]][0]] for check in reliances[entry]]
        with state.trial():
            lanes.append(_Stages(state, checks).cut(lane, replicas) if checks else [lane])
    return lanes


def _counted(check: Check) -> Collection[CompiledWorkload]:
    return check.group.members if check.group else ()


class _Stages:
    """A replica joins a stage if it is admitted before it, and no other in it can change that."""

    def __init__(self, state: State, checks: Sequence[Check]) -> None:
        self._state = state
        self._own: dict[CompiledWorkload, list[Check]] = defaultdict(list)
        for check in checks:
            self._own[check.entry].append(check)
        self._distinct = list({check.count_read(0): check for check in checks}.values())
        self._admitted: dict[CompiledWorkload, Bools] = {}
        self._read: set[Hashable] = set()
        self._written: set[Hashable] = set()

    def cut(self, positions: list[int], replicas: Sequence[tuple[CompiledWorkload, int]]) -> Lane:
        stages: Lane = [[]]
        for position in positions:
            if not self._join(*replicas[position]) and stages[-1]:
                self._book([replicas[each] for each in stages[-1]])
                stages.append([])
                self._admitted, self._read, self._written = {}, set(), set()
                self._join(*replicas[position])
            stages[-1].append(position)
        return stages

    def _join(self, entry: CompiledWorkload, node: int) -> bool:
        own = self._own[entry]
        if entry not in self._admitted:
            self._admitted[entry] = admitted(own, self._state.table.live)
        read = {check.count_read(node) for check in own if check.can_be_closed()}
        written = {c.count_read(node) for c in self._distinct if entry in _counted(c)}
        is_free = read.isdisjoint(self._written) and written.isdisjoint(self._read)
        self._read |= read
        self._written |= written
        return is_free and bool(self._admitted[entry][node])

    def _book(self, replicas: Sequence[tuple[CompiledWorkload, int]]) -> None:
        changes: dict[CompiledWorkload, Counter[int]] = defaultdict(Counter)
        for entry, node in replicas:
            changes[entry][node] += 1
        self._state.add_all(changes)
