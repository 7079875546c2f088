"""What "better" means: the one order of objectives, kept up as replicas are booked."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from roost.engine.demand import lacking, open_nodes, welcome_nodes
from roost.engine.rules import Check, fixed_checks, own_rules, room_checks
from roost.engine.state.compiled import Bookings, Changes, State
from roost.engine.state.counts import Tally
from roost.engine.state.workloads import CompiledWorkload, Group
from roost.model import Mode, Strategy

SOFT_UNIT = 2.0**-40  # Every price is a whole number of these, so that sums are exact.
ZONE_PAIR = 256  # What two replicas in one zone add to the shape, where two on one node add 1.
MOST_NODES_TO_EVEN_OUT = 12


class LeftOut(NamedTuple):
    """What one priority lacks."""

    without_room: int
    """The nodes that a per-node workload lacks, though no rule makes it yield them."""
    replicas: int
    daemons: int
    """All the nodes that workloads in `Mode.DAEMON` lack."""


class Score(NamedTuple):
    """Lower is better, and each field counts only where those before it are equal."""

    broken: int
    """The misses of hard rules. No search adds one, but running replicas may have some."""
    left_out: tuple[LeftOut, ...]
    """From the highest priority down."""
    soft: int
    """The price of the soft rules' misses, in `SOFT_UNIT`s."""
    shape: int
    """Under `spread`, a workload's pairs in one zone and on one node. Under `pack`, used nodes."""
    loads: tuple[float, ...]
    """Under `spread`, in a cluster small enough to even out exactly: from the highest."""


class Tier(IntEnum):
    """The fields of `Score` that are worth moving a running replica for."""

    HARD = 0
    PLACED = 1
    SOFT = 2
    SHAPE = 3


class Gain(NamedTuple):
    """By tier, how far some changes lower the score. Moves evict nothing, so one count will do."""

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


class Scorer:
    """Follows a state in which only `entries` change, and judges again only what a change touches.

    It leaves out what they can't change, so only scores of one scorer can be compared. `bookings`
    are from `State.listening`. Hard rules are judged only `with_hard`, since placing mends few.
    """

    def __init__(
        self,
        state: State,
        bookings: Bookings,
        strategy: Strategy,
        entries: Collection[CompiledWorkload],
        *,
        with_hard: bool = False,
    ) -> None:
        self.state, self.packs = state, strategy is Strategy.PACK
        self.priorities = sorted({entry.workload.priority for entry in entries}, reverse=True)
        self.checks: dict[CompiledWorkload, list[Check]] = {}
        """Each workload's own rules that are followed."""
        self._bookings, self._watchers = bookings, defaultdict[Group, list[Check]](list)
        self._missed: dict[Check, int] = {}
        self._overbooked: dict[CompiledWorkload, list[Check]] = {}
        self._per_node = [entry for entry in entries if entry.per_node]
        self._lacking: dict[CompiledWorkload, int] = {}
        self._lacking_by_priority = dict.fromkeys(self.priorities, 0)
        self._pairs: dict[Tally, int] = {}
        self._zone_pairs: dict[Tally, int] = {}
        self._unsummed: dict[Tally, CompiledWorkload] = {}
        """Those whose pairs in zones are counted only when the shape is asked for."""
        self._broken = self._placed = self._soft = self._all_pairs = 0
        bookings.clear()
        self._with_hard = with_hard
        self._groups = dict.fromkeys(group for entry in entries for group in entry.groups)
        """Those whose soft rules' carriers are not followed yet."""
        for entry in entries:
            self._follow(entry)
        if with_hard:
            self._follow_carriers()
        for entry in entries:
            self._count(entry)

    def _follow_carriers(self) -> None:
        """Put off until a score is wanted, since thousands may count one newcomer."""
        self.update()
        groups, self._groups = self._groups, {}
        for group in groups:
            for entry in group.soft_carriers:
                self._follow(entry)

    def score(self) -> Score:
        self._follow_carriers()
        state, levels = self.state, {p: [0, n, 0] for p, n in self._lacking_by_priority.items()}
        for entry in self._per_node:
            nodes, level = open_nodes(state, entry), levels[entry.workload.priority]
            level[0] += int(np.count_nonzero(welcome_nodes(state, entry, nodes)))
            level[2] += int(np.count_nonzero(nodes)) * (entry.workload.mode is Mode.DAEMON)
        is_evened = not self.packs and state.table.size <= MOST_NODES_TO_EVEN_OUT
        loads = sorted(state.capacity.load.tolist(), reverse=True) if is_evened else ()
        left_out = tuple(map(LeftOut._make, levels.values()))
        return Score(self._broken, left_out, self._soft, self._shape(), tuple(loads))

    def totals(self) -> tuple[int, int, int, int]:
        """The present moment, for `gain_over`."""
        self._follow_carriers()
        return self._broken, -self._placed, self._soft, self._shape()

    def gain_over(self, totals: tuple[int, ...]) -> Gain:
        hard, placed, soft, shape = (a - b for a, b in zip(totals, self.totals(), strict=True))
        return Gain(hard, placed, soft * SOFT_UNIT, shape)

    @property
    def missed(self) -> Mapping[Check, int]:
        """The checks that have misses, and how many."""
        self.update()
        return self._missed

    @property
    def stacked(self) -> Collection[Tally]:
        """Under `spread`, the namesakes that have several replicas on some node."""
        self.update()
        return self._pairs.keys()

    def watching(self, entry: CompiledWorkload) -> list[Check]:
        """The checks, its own included, whose selector picks the workload."""
        return [check for group in entry.groups for check in self._watchers.get(group, ())]

    def has_overbooked(self, entry: CompiledWorkload) -> bool:
        """Whether it started on a node that is short of a resource or port that it needs."""
        return entry in self._overbooked

    def update(self) -> list[Check]:
        """Takes in what was booked since last time. Returns the checks that have fewer misses."""
        return self._take_in(self._bookings.drain()) if self._bookings else []

    def _take_in(self, changes: Changes) -> list[Check]:
        touched: dict[Check, None] = {}
        for entry, counts in changes.items():
            self._placed += sum(counts.values())
            self._count(entry)
            touched |= dict.fromkeys(self.checks.get(entry, ()))
            for node, count in counts.items() if entry in self._overbooked else ():
                requests, is_alone = entry.workload.requests, len(changes) == 1
                has_tipped = self.state.capacity.has_tipped(requests, node, count)
                if has_tipped or entry.workload.ports or not is_alone:
                    for other, checks in self._overbooked.items():
                        touched |= dict.fromkeys(checks if node in other.placed.by_node else ())
        for group in dict.fromkeys(group for entry in changes for group in entry.groups):
            touched |= dict.fromkeys(self._watchers.get(group, ()))
        return self._judge(touched)

    def _follow(self, entry: CompiledWorkload) -> None:
        state, with_hard = self.state, self._with_hard
        if entry.workload.terminating or entry in self.checks:
            return
        checks = self.checks[entry] = own_rules(state, entry, hard=with_hard)
        for check in checks:
            if check.group is not None:
                self._watchers[check.group].append(check)
        # No change breaks a rule about the node or its room, so only broken ones need following.
        if with_hard and (nodes := entry.placed.by_node):
            if not all(map(state.open_to(entry.workload).item, nodes)):
                checks += [check for check in fixed_checks(state, entry) if check.misses()]
            requests = entry.workload.requests
            if entry.workload.ports or any(
                state.capacity.is_overbooked(requests, n) for n in nodes
            ):
                broken = [check for check in room_checks(state, entry) if check.misses()]
                self._overbooked |= {entry: broken} if broken else {}
                checks += broken
        self._judge(checks)

    def _judge(self, checks: Iterable[Check]) -> list[Check]:
        eased = []
        for check in checks:
            misses = check.misses() if check.entry.placed.total else 0
            change = misses - self._missed.pop(check, 0)
            if misses:
                self._missed[check] = misses
            if check.weight is None:
                self._broken += change
            elif change:
                self._soft += change * int(check.price / SOFT_UNIT)
            if change < 0:
                eased.append(check)
        return eased

    def _count(self, entry: CompiledWorkload) -> None:
        """What it lacks, and how its namesakes are stacked."""
        if entry.per_node or entry.workload.priority not in self._lacking_by_priority:
            return
        missing = lacking(entry)
        self._lacking_by_priority[entry.workload.priority] += missing - self._lacking.pop(entry, 0)
        if missing:
            self._lacking[entry] = missing
        tally = entry.namesakes
        self._all_pairs -= self._pairs.pop(tally, 0)
        if not self.packs and tally.total > len(tally.by_node):
            self._pairs[tally] = sum([n * (n - 1) // 2 for n in tally.by_node.values()])
            self._all_pairs += self._pairs[tally]
        if entry.workload.spreads_over is not None and not self.packs:
            self._unsummed[tally] = entry

    def _shape(self) -> int:
        while self._unsummed:
            tally, entry = self._unsummed.popitem()
            zones = self.state.zones_of(entry.workload)
            counts = tally.per_domain(zones).tolist() if zones else ()
            pairs = ZONE_PAIR * sum([n * (n - 1) // 2 for n in counts])
            self._all_pairs += pairs - self._zone_pairs.get(tally, 0)
            self._zone_pairs[tally] = pairs
        occupants = self.state.capacity.occupants
        return int(np.count_nonzero(occupants)) if self.packs else self._all_pairs
