"""Single steps that gain at once: the best move for a rule, and placing what is missing."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from roost.engine.arrays import Bools
from roost.engine.demand import wanted_nodes
from roost.engine.rules import Check, admitted, changing_checks
from roost.engine.score import Gain, Tier
from roost.engine.search.planning import LIVE_EFFORT, fill
from roost.engine.search.rebalance.estimates import Estimates
from roost.engine.search.rebalance.history import History
from roost.engine.search.rebalance.safety import Permits, is_safe
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, Strategy

_MOST_SOURCES = 12
_MOST_TARGETS = 6
_MOST_COMPARED = 8


class OutOfTime(Exception):
    pass


class Look(NamedTuple):
    """A workload's best move, if it has one, and where it might gain if it were let in."""

    gain: Gain
    move: Change | None
    sources: list[tuple[Gain, int]]
    wanted: Bools


class Stepper:
    """What it finds depends only on the state: a look is forgotten once it might differ."""

    def __init__(
        self, history: History, permits: Permits, strategy: Strategy, deadline: float
    ) -> None:
        self.history, self.permits, self.state = history, permits, history.state
        self._strategy, self.deadline = strategy, deadline
        self._looks: dict[CompiledWorkload, Look] = {}
        self._shut_out: dict[CompiledWorkload, Bools] = {}
        self._names = {entry.namesakes: entry.workload.name for entry in history.checks}
        self.timed_out = False
        self.lacking = sorted(
            (e for e in history.checks if e.per_node or e.placed.total < e.workload.replicas),
            key=lambda entry: -entry.workload.priority,
        )
        """Those that may have replicas to place, highest priority first."""

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def after_share(self, share: float) -> float:
        """The moment when that share of the time that is left has passed."""
        now = time.monotonic()
        return now + (self.deadline - now) * share

    @contextmanager
    def hurrying(self, share: float) -> Iterator[None]:
        """What is within is cut short after that share of the time, and what follows goes on."""
        deadline, self.deadline = self.deadline, self.after_share(share)
        try:
            yield
        except OutOfTime:
            self.timed_out = True
        finally:
            self.deadline = deadline

    def commit(self, changes: Sequence[Change], *, booked: bool = False) -> None:
        self.history.record(changes, booked=booked)
        self._forget(changes)

    def rewind(self, mark: tuple[int, ...]) -> None:
        changes = self.history.since(mark)
        self.history.rewind(mark)
        self._forget(changes, undone=True)

    def _forget(self, changes: Sequence[Change], *, undone: bool = False) -> None:
        if len(changes) > _MOST_SOURCES:
            self._looks.clear()
            self._shut_out.clear()
            return
        history = self.history
        related: set[CompiledWorkload] = set()
        groups = set()
        for change in changes:
            entry = self.state.entries[change.workload]
            related.update(self.state.by_name[entry.workload.name])
            for term in (*history.checks[entry], *history.watching(entry)):
                related.add(term.entry)
                if term.group is not None:
                    groups.add(term.group)
            for node in (change.source, change.target):
                if node is not None and history.has_overbooked(entry):
                    related.update(history.residents(node))
        related.update(*(group.members for group in groups))
        freed = [n for c in changes if (n := c.target if undone else c.source) is not None]
        fits_on = self.state.capacity.fits_on

        def is_stale(entry: CompiledWorkload, wanted: Bools) -> bool:
            return entry in related or any(
                wanted.item(node) and fits_on(entry.workload.requests, node) for node in freed
            )

        self._looks = {
            entry: look
            for entry, look in self._looks.items()
            if not (look.gain.helps() or is_stale(entry, look.wanted))
        }
        self._shut_out = {e: mask for e, mask in self._shut_out.items() if not is_stale(e, mask)}

    def vacancies(self, entry: CompiledWorkload) -> Bools | None:
        """The nodes that a missing replica might take, or `None` if none is missing."""
        if entry.per_node:
            wanted = wanted_nodes(self.state, entry)
            return wanted if wanted.any() else None
        missing = entry.placed.total < entry.workload.replicas
        return self.state.open_to(entry.workload) if missing else None

    def can_place(self) -> bool:
        for entry in self.lacking:
            wanted = None if entry in self._shut_out else self.vacancies(entry)
            if wanted is not None:
                if admitted(changing_checks(self.state, entry), wanted).any():
                    return True
                self._shut_out[entry] = wanted
        return False

    def fill(self) -> None:
        """Removes and places replicas as `plan` does."""
        found = fill(self.state, self._strategy, self.deadline, effort=LIVE_EFFORT)
        self.timed_out |= found.timed_out
        changes = [
            Change(step.workload, node, None, "surplus replica")
            for step in found.removals
            for node in step.nodes
        ]
        changes += [
            Change(step.workload, None, node, "missing replica")
            for step in found.additions
            for node in step.nodes
        ]
        self.commit(changes, booked=True)

    def suspects(self, tier: Tier) -> Iterator[list[CompiledWorkload]]:
        """For each thing amiss in the tier, worst first, those whose move might help."""
        history, movers = self.history, self.permits.movers
        groups: Iterable[Iterable[CompiledWorkload]]
        if tier is Tier.SHAPE:
            most = {self._names[each]: max(each.by_node.values()) for each in history.stacked}
            names = sorted(most, key=lambda name: (-most[name], name))
            groups = (self.state.by_name[name] for name in names)
        else:
            terms = [t for t in history.missed if (t.weight is None) == (tier is Tier.HARD)]
            groups = map(_concerned, sorted(terms, key=self._urgency.__getitem__) if terms else ())
        seen: set[CompiledWorkload] = set()
        for group in groups:
            found = [e for e in group if e in movers and e.placed.total and e not in seen]
            seen.update(found)
            for start in range(0, len(found), _MOST_COMPARED):
                yield found[start : start + _MOST_COMPARED]

    @cached_property
    def _urgency(self) -> dict[Check, int]:
        """Each term's place in the order of mending."""

        def key(term: Check) -> tuple[float, ...]:
            # The largest leaves an overbooked node first, so that the fewest have to.
            size = term.amount
            return -term.price, size > 0, -size, -term.entry.workload.priority, term.entry.index

        ranked = sorted(chain(*self.history.checks.values()), key=key)
        return {term: place for place, term in enumerate(ranked)}

    def best_move(self, tier: Tier) -> Change | None:
        for entries in self.suspects(tier):
            looks = [look for look in map(self.look, entries) if look.move]
            found = max(looks, key=lambda look: look.gain, default=None)
            if found is not None and found.gain.helps(tier):
                return found.move
        return None

    def look(self, entry: CompiledWorkload) -> Look:
        if entry not in self._looks:
            self.check_time()
            self._looks[entry] = self._look(entry)
        return self._looks[entry]

    def _look(self, entry: CompiledWorkload) -> Look:
        options = Estimates(self.history, self.permits, entry)
        sources, wanted = options.prospects()
        gain, move, awaited = Gain(), None, Gain()
        steady = self.permits.steady
        for bound, source in sources[:_MOST_SOURCES] if options.has_way_in(wanted) else ():
            if bound <= gain:
                break
            gains = options.gains(source)
            helping = gains.helping() & gains.admitted
            for target in gains.ranked(helping & ~steady, self.history, 1):
                awaited = max(awaited, gains.at(target))
            for target in gains.ranked(helping & steady, self.history, _MOST_TARGETS):
                if gains.at(target) <= gain:
                    break
                tried = self.try_move(Change(entry.index, source, target))
                if tried is not None and tried[0] > gain:
                    gain, move = tried
        if awaited > gain and not gain.helps(Tier.HARD):
            return Look(awaited, None, [], wanted)  # A better node will soon be steady.
        return Look(gain, move, sources, wanted)

    def try_move(self, change: Change) -> tuple[Gain, Change] | None:
        """The exact gain and the move with its reason, or `None` if it is not safe."""
        history = self.history
        if not is_safe(history, change):
            return None
        with history.trial() as mark:
            eased, gain = history.record([change]), history.gain_since(mark)
        why = "frees a node" if history.packs else "evens out its replicas over the nodes"
        if eased and gain.helps(Tier.SOFT):
            why = easing(max(eased, key=lambda term: term.price), change.workload)
        return gain, replace(change, why=why)


def _concerned(term: Check) -> Iterable[CompiledWorkload]:
    others = term.group.members if term.group else ()
    return dict.fromkeys([term.entry, *others])


def rule_name(term: Check) -> str:
    return f"`{term.origin.text}`" if term.origin.text else "a rule"


def easing(term: Check, mover: int) -> str:
    owner = "" if term.entry.index == mover else f" of {term.entry.workload.name}"
    return f"{'mends' if term.weight is None else 'meets'} {rule_name(term)}{owner}"
