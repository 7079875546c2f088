"""Openings: moves that gain nothing themselves, but may let a later step gain."""

from collections.abc import Iterator, Sequence

import numpy as np

from roost.engine.arrays import Floats, best
from roost.engine.checks import Check, changing_checks
from roost.engine.checks.apart import ApartCheck, AvoidedCheck
from roost.engine.checks.on import OnCheck
from roost.engine.checks.room import PortCheck, RequestCheck
from roost.engine.compile.entries import Entry
from roost.engine.rebalancing.ledger import Gain, Relation, Tier
from roost.engine.rebalancing.options import Options
from roost.engine.rebalancing.safety import is_safe, refusing
from roost.engine.rebalancing.steps import Stepper
from roost.model import Change, Move

_MOST_CLEARED = 6
_MOST_NODES = 8
_FEW_NODES = 12  # Up to here, any move of those concerned is worth trying as an opening.


class Openings:
    """One search in one state, which must be the same whenever the next opening is asked for.

    Its effort is rationed by count and not by the clock, so that it finds the same anywhere.
    """

    def __init__(self, stepper: Stepper, tier: Tier) -> None:
        self._stepper, self._tier = stepper, tier
        self._ledger, self._state, self._permits = stepper.ledger, stepper.state, stepper.permits
        self._effort = max(30, 300 - len(self._state.entries))
        self._anchors: dict[Entry, tuple[Floats, float]] = {}
        self._options: dict[Entry, Options] = {}

    def __iter__(self) -> Iterator[list[Change]]:
        """The shortest first. All moves of one but its last do no harm in this tier."""
        longer: list[list[Change]] = []
        for entry, source, target, gain in self._aims():
            for opening in self._clear(entry, source, target, gain):
                if len(opening) == 1:
                    self._effort -= 3
                    yield opening
                else:
                    longer.append(opening)
        if self._state.table.size <= _FEW_NODES and self._tier is not Tier.SHAPE:
            yield from self._sidesteps()
        yield from sorted(longer, key=len)[:_MOST_NODES]

    def _spend(self) -> bool:
        self._stepper.check_time()
        self._effort -= 1
        return self._effort >= 0

    def _troubled(self) -> list[Entry]:
        stepper = self._stepper
        if self._tier is Tier.PLACED:
            return [entry for entry in stepper.lacking if stepper.vacancies(entry) is not None]
        return [entry for entries in stepper.suspects(self._tier) for entry in entries]

    def _aims(self) -> Iterator[tuple[Entry, int | None, int, Gain]]:
        """A replica, where it is, a node that refuses it, and what it would gain there."""
        stepper, ledger = self._stepper, self._ledger
        for entry in self._troubled():
            if self._effort <= 0:
                return
            if self._tier is Tier.PLACED:
                nodes = stepper.vacancies(entry)
                assert nodes is not None
                checks = changing_checks(self._state, entry)
                hard = [c.faults() for c in checks if c.weight is None]
                refusals = sum((f > 0 for f in hard if f is not None), np.zeros(len(nodes)))
                keys = [refusals, self._state.capacity.load]
                for node in best(nodes.nonzero()[0], keys, _MOST_NODES).tolist():
                    yield entry, None, node, Gain(placed=1)
                continue
            look = stepper.look(entry)
            for bound, source in look.sources[:2]:
                if not bound.helps(self._tier) or not self._spend():
                    break
                gains = self._options_of(entry).gains(source)
                wanted = gains.helping(self._tier) & look.wanted & self._permits.steady
                wanted &= ~gains.admitted
                wanted[source] = False
                for node in gains.ranked(wanted, ledger, _MOST_NODES):
                    yield entry, source, node, gains.at(node)

    def _options_of(self, entry: Entry) -> Options:
        if entry not in self._options:
            self._options[entry] = Options(self._ledger, self._permits, entry)
        return self._options[entry]

    def _clear(
        self, entry: Entry, source: int | None, target: int, gain: Gain
    ) -> Iterator[list[Change]]:
        """Ways to make the node admit the replica: single moves, or else one run of several."""
        if not self._spend():
            return
        ledger = self._ledger
        start = ledger.mark()
        found: list[list[Change]] = []
        try:
            for _ in range(_MOST_CLEARED):
                partial = None
                for move, loss in self._evictions(entry, source, target, gain):
                    mark = ledger.mark()
                    ledger.record([move])
                    if not self._obstacles(entry, source, target):
                        found.append(ledger.since(start))
                    elif partial is None and not loss.harms(self._tier):
                        partial = move
                    ledger.rewind(mark)
                    if len(found) > 1:
                        break
                if found or partial is None:
                    break
                ledger.record([partial])
        finally:
            ledger.rewind(start)
        yield from found

    def _obstacles(self, entry: Entry, source: int | None, target: int) -> list[Check]:
        state = self._state
        if source is None or entry.workload.move is not Move.STOP_FIRST:
            return refusing(changing_checks(state, entry), target)
        state.book([entry], [{source: -1}])
        found = refusing(changing_checks(state, entry), target)
        state.book([entry], [{source: 1}])
        return found

    def _evictions(
        self, entry: Entry, source: int | None, target: int, gain: Gain
    ) -> Iterator[tuple[Change, Gain]]:
        obstacles = self._obstacles(entry, source, target)
        blockers = [self._blockers(check, target) for check in obstacles]
        if not blockers or not all(blockers):
            return
        why = f"makes room for {entry.workload.name}"
        for other, node in min(blockers, key=len):
            if other is entry and source is not None and node in (source, target):
                continue
            if self._is_anchored(other, node, source, gain):
                continue
            if not self._spend():
                return
            gains = Options(self._ledger, self._permits, other).gains(node)
            allowed = gains.admitted & self._permits.steady
            allowed[target] = False
            for place in gains.ranked(allowed, self._ledger, 2):
                loss = gains.at(place)
                # It may only wait there, until it can have the place that the other gives up.
                at_best = loss if source is None else max(loss, gains.at(source))
                move = Change(other.index, node, place, why)
                if gain.plus(at_best).helps(self._tier) and is_safe(self._ledger, move):
                    yield move, loss
                    break

    def _is_anchored(self, entry: Entry, node: int, vacated: int | None, gain: Gain) -> bool:
        """A cheap test of whether its node preferences would lose more than the other gains."""
        if self._tier < Tier.SOFT:
            return False
        if entry not in self._anchors:
            self._anchors[entry] = self._anchor(entry)
        cost, least = self._anchors[entry]
        if vacated is not None:
            least = min(least, cost.item(vacated))
        loss: float = least - cost.item(node)
        return loss > gain.soft or (loss == gain.soft and self._tier is Tier.SOFT)

    def _anchor(self, entry: Entry) -> tuple[Floats, float]:
        """What its node preferences cost on each node, and the least on one with room."""
        cost = np.zeros(self._state.table.size)
        for term in self._ledger.terms[entry]:
            if isinstance(term, OnCheck) and term.weight is not None:
                cost += term.faults() * term.price
        room = self._permits.targets(entry)
        for request in entry.workload.requests:
            room = room & (self._state.capacity.free(request.resource) >= request.amount)
        return cost, float(cost[room].min(initial=np.inf))

    def _blockers(self, check: Check, target: int) -> list[tuple[Entry, int]]:
        """The replicas whose leaving would help the check to admit one to the target."""
        movers = self._permits.movers
        if isinstance(check, ApartCheck | AvoidedCheck):
            rivals = check.claim.owners if isinstance(check, AvoidedCheck) else check.group.members
            of = check.domains.of
            return [
                (rival, node)
                for rival in rivals
                if rival in movers
                for node in sorted(rival.placed.by_node)
                if of[node] == of[target]
            ]
        here = [entry for entry in self._ledger.residents(target) if entry in movers]
        if isinstance(check, PortCheck):
            number = check.port.number
            return [(e, target) for e in here if any(p.number == number for p in e.workload.ports)]
        if not isinstance(check, RequestCheck):
            return []
        resource, short = check.request.resource, check.request.amount - int(check.free[target])
        amounts = {e: r.amount for e in here for r in e.workload.requests if r.resource == resource}
        if sum(amount * e.placed.by_node[target] for e, amount in amounts.items()) < short:
            return []
        # The smallest that is enough by itself, or else the largest.
        ranked = sorted(amounts, key=lambda e: (amounts[e] < short, abs(amounts[e] - short)))
        return [(entry, target) for entry in ranked]

    def _sidesteps(self) -> Iterator[list[Change]]:
        """Any safe move of those in trouble or of their peers, for others to follow."""
        for entry, beneficiary in self._with_peers(self._troubled()).items():
            why = f"opens the way for {beneficiary.workload.name}"
            for source in sorted(entry.placed.by_node):
                if not self._spend():
                    return
                gains = self._options_of(entry).gains(source)
                allowed = gains.admitted & self._permits.steady
                for target in gains.ranked(allowed, self._ledger, 3):
                    move = Change(entry.index, source, target, why)
                    self._effort -= 5
                    if self._effort > 0 and is_safe(self._ledger, move):
                        yield [move]

    def _with_peers(self, entries: Sequence[Entry]) -> dict[Entry, Entry]:
        """Those that a rule ties to others, each with the one in trouble that it may help."""
        found: dict[Entry, Entry] = {}
        for entry in entries:
            for term in (*self._ledger.terms[entry], *self._ledger.watching(entry)):
                if isinstance(term, Relation):
                    for peer in (entry, term.entry, *term.group.members):
                        if peer in self._permits.movers:
                            found.setdefault(peer, entry)
        return found
