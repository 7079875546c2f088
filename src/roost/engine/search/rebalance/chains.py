"""Openings: moves that gain nothing themselves, but may let a later step gain."""

from collections.abc import Iterator, Sequence

import numpy as np

from roost.engine.arrays import Floats, best
from roost.engine.rules import Check, changing_checks, node_costs
from roost.engine.score import Gain, Tier
from roost.engine.search.rebalance.estimates import Estimates
from roost.engine.search.rebalance.safety import is_safe
from roost.engine.search.rebalance.steps import Stepper
from roost.engine.search.safe_moves import refusing
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, MovePolicy

_MOST_CLEARED = 6
_MOST_NODES = 8
_FEW_NODES = 12  # Up to here, any move of those concerned is worth trying as an opening.


class Openings:
    """One search in one state, which must be the same whenever the next opening is asked for.

    Its effort is rationed by count and not by the clock, so that it finds the same anywhere.
    """

    def __init__(self, stepper: Stepper, tier: Tier) -> None:
        self._stepper, self._tier = stepper, tier
        self._history, self._state, self._permits = stepper.history, stepper.state, stepper.permits
        self._effort = max(30, 300 - len(self._state.entries))
        self._anchors: dict[CompiledWorkload, tuple[Floats, float]] = {}
        self._options: dict[CompiledWorkload, Estimates] = {}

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

    def _troubled(self) -> list[CompiledWorkload]:
        stepper = self._stepper
        if self._tier is Tier.PLACED:
            return [entry for entry in stepper.lacking if stepper.vacancies(entry) is not None]
        return [entry for entries in stepper.suspects(self._tier) for entry in entries]

    def _aims(self) -> Iterator[tuple[CompiledWorkload, int | None, int, Gain]]:
        """A replica, where it is, a node that refuses it, and what it would gain there."""
        stepper, history = self._stepper, self._history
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
                for node in gains.ranked(wanted, history, _MOST_NODES):
                    yield entry, source, node, gains.at(node)

    def _options_of(self, entry: CompiledWorkload) -> Estimates:
        if entry not in self._options:
            self._options[entry] = Estimates(self._history, self._permits, entry)
        return self._options[entry]

    def _clear(
        self, entry: CompiledWorkload, source: int | None, target: int, gain: Gain
    ) -> Iterator[list[Change]]:
        """Ways to make the node admit the replica: single moves, or else one run of several."""
        if not self._spend():
            return
        history = self._history
        found: list[list[Change]] = []
        with history.trial() as start:
            for _ in range(_MOST_CLEARED):
                partial = None
                for move, loss in self._evictions(entry, source, target, gain):
                    with history.trial():
                        history.record([move])
                        if not self._obstacles(entry, source, target):
                            found.append(history.since(start))
                        elif partial is None and not loss.harms(self._tier):
                            partial = move
                    if len(found) > 1:
                        break
                if found or partial is None:
                    break
                history.record([partial])
        yield from found

    def _obstacles(self, entry: CompiledWorkload, source: int | None, target: int) -> list[Check]:
        with self._state.trial():
            if source is not None and entry.workload.move is MovePolicy.STOP_FIRST:
                self._state.add(entry, source, -1)
            return refusing(changing_checks(self._state, entry), target)

    def _evictions(
        self, entry: CompiledWorkload, source: int | None, target: int, gain: Gain
    ) -> Iterator[tuple[Change, Gain]]:
        obstacles = self._obstacles(entry, source, target)
        movers = self._permits.movers
        here = [each for each in self._history.residents(target) if each in movers]
        blockers = [[b for b in c.blockers(target, here) if b[0] in movers] for c in obstacles]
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
            gains = Estimates(self._history, self._permits, other).gains(node)
            allowed = gains.admitted & self._permits.steady
            allowed[target] = False
            for place in gains.ranked(allowed, self._history, 2):
                loss = gains.at(place)
                # It may only wait there, until it can have the place that the other gives up.
                at_best = loss if source is None else max(loss, gains.at(source))
                move = Change(other.index, node, place, why)
                if gain.plus(at_best).helps(self._tier) and is_safe(self._history, move):
                    yield move, loss
                    break

    def _is_anchored(
        self, entry: CompiledWorkload, node: int, vacated: int | None, gain: Gain
    ) -> bool:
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

    def _anchor(self, entry: CompiledWorkload) -> tuple[Floats, float]:
        """What its node preferences cost on each node, and the least on one with room."""
        cost = node_costs(self._state, self._history.checks[entry])
        room = self._permits.targets(entry) & self._state.capacity.fits(entry.workload.requests)
        return cost, float(cost[room].min(initial=np.inf))

    def _sidesteps(self) -> Iterator[list[Change]]:
        """Any safe move of those in trouble or of their peers, for others to follow."""
        for entry, beneficiary in self._with_peers(self._troubled()).items():
            why = f"opens the way for {beneficiary.workload.name}"
            for source in sorted(entry.placed.by_node):
                if not self._spend():
                    return
                gains = self._options_of(entry).gains(source)
                allowed = gains.admitted & self._permits.steady
                for target in gains.ranked(allowed, self._history, 3):
                    move = Change(entry.index, source, target, why)
                    self._effort -= 5
                    if self._effort > 0 and is_safe(self._history, move):
                        yield [move]

    def _with_peers(
        self, entries: Sequence[CompiledWorkload]
    ) -> dict[CompiledWorkload, CompiledWorkload]:
        """Those that a rule ties to others, each with the one in trouble that it may help."""
        found: dict[CompiledWorkload, CompiledWorkload] = {}
        for entry in entries:
            for term in (*self._history.checks[entry], *self._history.watching(entry)):
                if term.group is not None:
                    for peer in (entry, term.entry, *term.group.members):
                        if peer in self._permits.movers:
                            found.setdefault(peer, entry)
        return found
