"""The exact worth of a placement, kept up as changes are made and taken back."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from roost.engine.checks import Check, fixed_checks, own_rules, room_checks
from roost.engine.checks.apart import ApartCheck
from roost.engine.checks.near import NearCheck
from roost.engine.checks.spread import SpreadCheck
from roost.engine.compile.entries import Entry, Group
from roost.engine.compile.state import State
from roost.model import Change, Strategy

Relation = ApartCheck | NearCheck | SpreadCheck
_WHOLE = 2.0**40  # Makes every price a whole number, so that sums are exact.


class Tier(IntEnum):
    HARD = 0
    PLACED = 1
    SOFT = 2
    SHAPE = 3
    """Each workload even over nodes or, under `pack`, the fewest nodes."""


class Gain(NamedTuple):
    """Higher is better, and the fields rank in the order of `Tier`."""

    hard: float = 0
    placed: float = 0
    soft: float = 0
    shape: float = 0

    def plus(self, other: "Gain") -> "Gain":
        return Gain(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def helps(self, tier: Tier = Tier.SHAPE) -> bool:
        """Whether it is a gain even if the tiers after this one are left aside."""
        return self[: tier + 1] > (0,) * (tier + 1)

    def harms(self, tier: Tier) -> bool:
        return self[: tier + 1] < (0,) * (tier + 1)


class Ledger:
    """Every change goes through here. A *term* is one rule of one workload, as a check."""

    def __init__(self, state: State, strategy: Strategy) -> None:
        self.state = state
        self.packs = strategy is Strategy.PACK
        self.history: list[Change] = []
        self.terms: dict[Entry, list[Check]] = {}
        self.watchers: dict[Group, list[Relation]] = defaultdict(list)
        self.missed: dict[Check, int] = {}
        """The terms that have misses, and how many."""
        self.stacked: dict[str, int] = {}
        """By name, the most replicas on one node, where that is more than one."""
        self._overbooked: dict[Entry, list[Check]] = {}
        self._residents: list[set[Entry]] | None = None
        self._hard = self._placed = self._soft = self._shape = 0
        self._pairs: dict[str, int] = {}
        self._occupants = [0] * state.table.size
        self._short: dict[str, bool] = {}
        for namesakes in state.by_name.values():
            for entry in namesakes:
                self._open(entry)
            self._measure_shape(namesakes)

    def _open(self, entry: Entry) -> None:
        state, workload = self.state, entry.workload
        terms = self.terms[entry] = own_rules(state, entry)
        for term in terms:
            if isinstance(term, Relation):
                self.watchers[term.group].append(term)
        # No change breaks a rule about the node or its room, so only broken ones need following.
        is_open = state.open_to(workload).item
        if not all(map(is_open, entry.placed.by_node)):
            terms += [check for check in fixed_checks(state, entry) if check.misses()]
        if workload.ports or any(self._is_short(each.resource) for each in workload.requests):
            broken = [check for check in room_checks(state, entry) if check.misses()]
            if broken:
                self._overbooked[entry] = broken
                terms += broken
        self._judge(terms)
        if self.packs:
            self._occupy(entry, entry.placed.by_node.items())

    def _is_short(self, resource: str) -> bool:
        if resource not in self._short:
            self._short[resource] = bool((self.state.capacity.free(resource) < 0).any())
        return self._short[resource]

    def mark(self) -> tuple[int, ...]:
        """The present moment, for `gain_since` and `rewind`."""
        return self._hard, self._placed, self._soft, self._shape, len(self.history)

    def gain_since(self, mark: tuple[int, ...]) -> Gain:
        hard, placed, soft, shape, _ = mark
        return Gain(
            hard - self._hard,
            self._placed - placed,
            (soft - self._soft) / _WHOLE,
            shape - self._shape,
        )

    def since(self, mark: tuple[int, ...]) -> list[Change]:
        return self.history[mark[-1] :]

    def residents(self, node: int) -> list[Entry]:
        if self._residents is None:
            self._residents = [set() for _ in range(self.state.table.size)]
            for entry in self.terms:
                for held in entry.placed.by_node:
                    self._residents[held].add(entry)
        return sorted(self._residents[node], key=lambda entry: entry.index)

    @property
    def occupants(self) -> Sequence[int]:
        """Under `pack`, the replicas that keep each node in use. Per-node ones don't."""
        return self._occupants

    def has_overbooked(self, entry: Entry) -> bool:
        """Whether it started on a node that is short of a resource or port that it needs."""
        return entry in self._overbooked

    def watching(self, entry: Entry) -> list[Relation]:
        """The terms, its own included, whose selector picks the workload."""
        return [term for group in entry.groups for term in self.watchers.get(group, ())]

    def record(self, changes: Sequence[Change], *, booked: bool = False) -> list[Check]:
        """Returns the terms that now have fewer misses. With `booked`, the state has them."""
        self.history += changes
        return self._shift(changes, 1, booked)

    def rewind(self, mark: tuple[int, ...]) -> None:
        changes = self.since(mark)
        del self.history[mark[-1] :]
        self._shift(changes, -1, booked=False)

    def _shift(self, changes: Sequence[Change], sign: int, booked: bool) -> list[Check]:
        touched: dict[Check, None] = {}
        for entry, counts in net_counts(self.state, changes, sign).items():
            if not booked:
                self.state.book([entry], [counts])
            self._placed += sum(counts.values())
            if self.packs:
                self._occupy(entry, counts.items())
            self._measure_shape(self.state.by_name[entry.workload.name])
            touched |= dict.fromkeys([*self.terms[entry], *self.watching(entry)])
            for node, count in counts.items():
                if self._residents is not None:
                    here = self._residents[node]
                    (here.add if node in entry.placed.by_node else here.discard)(entry)
                if entry in self._overbooked and (booked or self._may_tip(entry, node, count)):
                    for other in self.residents(node):
                        touched |= dict.fromkeys(self._overbooked.get(other, ()))
        return self._judge(touched)

    def _may_tip(self, entry: Entry, node: int, count: int) -> bool:
        """Whether the booking just made may have ended or begun a shortage on the node."""
        for request in entry.workload.requests:
            free = self.state.capacity.free(request.resource).item(node)
            if (free < 0) != (free + count * request.amount < 0):
                return True
        return bool(entry.workload.ports)

    def _judge(self, terms: Iterable[Check]) -> list[Check]:
        eased = []
        for term in terms:
            misses = term.misses() if term.entry.placed.total else 0
            change = misses - self.missed.pop(term, 0)
            if misses:
                self.missed[term] = misses
            if term.weight is None:
                self._hard += change
            elif change:
                self._soft += change * int(term.price * _WHOLE)
            if change < 0:
                eased.append(term)
        return eased

    def _occupy(self, entry: Entry, counts: Iterable[tuple[int, int]]) -> None:
        for node, count in () if entry.per_node else counts:
            self._shape -= self._occupants[node] > 0
            self._occupants[node] += count
            self._shape += self._occupants[node] > 0

    def _measure_shape(self, namesakes: Sequence[Entry]) -> None:
        entry = next((each for each in namesakes if not each.per_node), None)
        if self.packs or entry is None:
            return
        name, tally = entry.workload.name, entry.namesakes
        self._shape -= self._pairs.pop(name, 0)
        self.stacked.pop(name, None)
        if tally.total > len(tally.by_node):
            self._pairs[name] = sum([n * (n - 1) // 2 for n in tally.by_node.values()])
            self._shape += self._pairs[name]
            self.stacked[name] = max(tally.by_node.values())


def net_counts(
    state: State, changes: Iterable[Change], sign: int = 1
) -> dict[Entry, dict[int, int]]:
    """What the changes add up to, by workload and node, with no zeros."""
    net: dict[int, Counter[int]] = defaultdict(Counter)
    for change in changes:
        if change.source is not None:
            net[change.workload][change.source] -= sign
        if change.target is not None:
            net[change.workload][change.target] += sign
    return {
        state.entries[index]: {node: count for node, count in counts.items() if count}
        for index, counts in net.items()
    }
