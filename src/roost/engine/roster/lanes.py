"""Finds which of a plan's replicas may be started at the same time.

Room, ports and Apart hold for any part of a plan. A hard Near or Spread holds only in order.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from roost.engine.arrays import Bools
from roost.engine.checks import admitted, own_rules
from roost.engine.checks.near import NearCheck
from roost.engine.checks.spread import SpreadCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.roster.cohorts import Cohorts
from roost.engine.verify.arrivals import Key

Lane: TypeAlias = list[list[int]]
"""Stages, each of positions in the order. A stage may start once those before it are complete."""
_Reliance: TypeAlias = NearCheck | SpreadCheck


def lanes_of(cohorts: Cohorts[Key], order: Sequence[tuple[Key, str]]) -> list[Lane]:
    """Lanes don't depend on each other, and whatever part of a stage starts, no rule is broken."""
    state = cohorts.compiled()
    replicas = [(cohorts.entries[key], state.table.index[node]) for key, node in order]
    reliances = {entry: _reliances(state, entry) for entry in {entry for entry, _ in replicas}}
    family = {entry: {entry} for entry in reliances}
    for entry, checks in reliances.items():
        for peer in (each for check in checks for each in check.group.members if each in family):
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
        lanes.append(_Stages(state, checks).cut(lane, replicas) if checks else [lane])
    return lanes


def _reliances(state: State, entry: Entry) -> list[_Reliance]:
    hard = (check for check in own_rules(state, entry) if check.weight is None)
    return [check for check in hard if isinstance(check, NearCheck | SpreadCheck)]


class _Stages:
    """A replica joins a stage if it is admitted before it, and no other in it can change that."""

    def __init__(self, state: State, checks: Sequence[_Reliance]) -> None:
        self._state = state
        self._own: dict[Entry, list[_Reliance]] = defaultdict(list)
        for check in checks:
            self._own[check.entry].append(check)
        self._distinct = list({self._mark(check, 0): check for check in checks}.values())
        self._admitted: dict[Entry, Bools] = {}
        self._read: set[Hashable] = set()
        self._written: set[Hashable] = set()

    def cut(self, positions: list[int], replicas: Sequence[tuple[Entry, int]]) -> Lane:
        stages: Lane = [[]]
        for position in positions:
            if not self._join(*replicas[position]) and stages[-1]:
                self._book([replicas[each] for each in stages[-1]], 1)
                stages.append([])
                self._admitted, self._read, self._written = {}, set(), set()
                self._join(*replicas[position])
            stages[-1].append(position)
        self._book([replicas[each] for stage in stages[:-1] for each in stage], -1)
        return stages

    def _join(self, entry: Entry, node: int) -> bool:
        own = self._own[entry]
        if entry not in self._admitted:
            self._admitted[entry] = admitted(own, self._state.table.live)
        read = {self._mark(check, node) for check in own if _can_be_closed(check)}
        written = {self._mark(c, node) for c in self._distinct if entry in c.group.members}
        is_free = read.isdisjoint(self._written) and written.isdisjoint(self._read)
        self._read |= read
        self._written |= written
        return is_free and bool(self._admitted[entry][node])

    @staticmethod
    def _mark(check: _Reliance, node: int) -> Hashable:
        """The count that the rule reads for a replica on that node."""
        if isinstance(check, NearCheck):
            return check.group
        return check.group, check.domains, check.domains.of.item(node)

    def _book(self, replicas: Sequence[tuple[Entry, int]], sign: int) -> None:
        changes: dict[Entry, Counter[int]] = defaultdict(Counter)
        for entry, node in replicas:
            changes[entry][node] += sign
        for entry, counts in changes.items():
            self._state.book([entry], [counts])


def _can_be_closed(check: _Reliance) -> bool:
    """Another replica only opens nodes to Near, unless this one was to found the group."""
    if isinstance(check, SpreadCheck):
        return True
    tally = check.group.tally
    return check.picks_self and not any(tally.per_domain(each).any() for each in check.divisions)
