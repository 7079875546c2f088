"""Single steps that gain at once: the best move for a rule, and placing what is missing."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from roost.engine.arrays import Bools
from roost.engine.checks import Check, admitted, changing_checks
from roost.engine.checks.room import RequestCheck
from roost.engine.compile.entries import Entry
from roost.engine.demand import wanted_nodes
from roost.engine.planning import fill
from roost.engine.rebalancing.ledger import Gain, Ledger, Relation, Tier
from roost.engine.rebalancing.options import Options
from roost.engine.rebalancing.safety import Permits, is_safe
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
        self, ledger: Ledger, permits: Permits, strategy: Strategy, deadline: float
    ) -> None:
        self.ledger, self.permits, self.state = ledger, permits, ledger.state
        self._strategy, self._deadline = strategy, deadline
        self._looks: dict[Entry, Look] = {}
        self._shut_out: dict[Entry, Bools] = {}
        self.timed_out = False
        self.lacking = sorted(
            (e for e in ledger.terms if e.per_node or e.placed.total < e.workload.replicas),
            key=lambda entry: -entry.workload.priority,
        )
        """Those that may have replicas to place, highest priority first."""

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def commit(self, changes: Sequence[Change], *, booked: bool = False) -> None:
        self.ledger.record(changes, booked=booked)
        self._forget(changes)

    def rewind(self, mark: tuple[int, ...]) -> None:
        changes = self.ledger.since(mark)
        self.ledger.rewind(mark)
        self._forget(changes, undone=True)

    def _forget(self, changes: Sequence[Change], *, undone: bool = False) -> None:
        if len(changes) > _MOST_SOURCES:
            self._looks.clear()
            self._shut_out.clear()
            return
        ledger = self.ledger
        related: set[Entry] = set()
        groups = set()
        for change in changes:
            entry = self.state.entries[change.workload]
            related.update(self.state.by_name[entry.workload.name])
            for term in (*ledger.terms[entry], *ledger.watching(entry)):
                related.add(term.entry)
                if isinstance(term, Relation):
                    groups.add(term.group)
            for node in (change.source, change.target):
                if node is not None and ledger.has_overbooked(entry):
                    related.update(ledger.residents(node))
        related.update(*(group.members for group in groups))
        freed = [n for c in changes if (n := c.target if undone else c.source) is not None]
        free = self.state.capacity.free

        def is_stale(entry: Entry, wanted: Bools) -> bool:
            return entry in related or any(
                wanted.item(node)
                and all(free(r.resource).item(node) >= r.amount for r in entry.workload.requests)
                for node in freed
            )

        self._looks = {
            entry: look
            for entry, look in self._looks.items()
            if not (look.gain.helps() or is_stale(entry, look.wanted))
        }
        self._shut_out = {e: mask for e, mask in self._shut_out.items() if not is_stale(e, mask)}

    def vacancies(self, entry: Entry) -> Bools | None:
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
        found = fill(self.state, self._strategy, self._deadline)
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

    def suspects(self, tier: Tier) -> Iterator[list[Entry]]:
        """For each thing amiss in the tier, worst first, those whose move might help."""
        ledger, movers = self.ledger, self.permits.movers
        groups: Iterable[Iterable[Entry]]
        if tier is Tier.SHAPE:
            names = sorted(ledger.stacked, key=lambda name: (-ledger.stacked[name], name))
            groups = (self.state.by_name[name] for name in names)
        else:
            terms = [t for t in ledger.missed if (t.weight is None) == (tier is Tier.HARD)]
            groups = map(_concerned, sorted(terms, key=self._urgency.__getitem__) if terms else ())
        seen: set[Entry] = set()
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
            size = term.request.amount if isinstance(term, RequestCheck) else 0
            return -term.price, size > 0, -size, -term.entry.workload.priority, term.entry.index

        ranked = sorted(chain(*self.ledger.terms.values()), key=key)
        return {term: place for place, term in enumerate(ranked)}

    def best_move(self, tier: Tier) -> Change | None:
        for entries in self.suspects(tier):
            looks = [look for look in map(self.look, entries) if look.move]
            found = max(looks, key=lambda look: look.gain, default=None)
            if found is not None and found.gain.helps(tier):
                return found.move
        return None

    def look(self, entry: Entry) -> Look:
        if entry not in self._looks:
            self.check_time()
            self._looks[entry] = self._look(entry)
        return self._looks[entry]

    def _look(self, entry: Entry) -> Look:
        options = Options(self.ledger, self.permits, entry)
        sources, wanted = options.prospects()
        gain, move, awaited = Gain(), None, Gain()
        steady = self.permits.steady
        for bound, source in sources[:_MOST_SOURCES] if options.has_way_in(wanted) else ():
            if bound <= gain:
                break
            gains = options.gains(source)
            helping = gains.helping() & gains.admitted
            for target in gains.ranked(helping & ~steady, self.ledger, 1):
                awaited = max(awaited, gains.at(target))
            for target in gains.ranked(helping & steady, self.ledger, _MOST_TARGETS):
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
        ledger = self.ledger
        if not is_safe(ledger, change):
            return None
        mark = ledger.mark()
        eased = ledger.record([change])
        gain = ledger.gain_since(mark)
        ledger.rewind(mark)
        why = "frees a node" if ledger.packs else "evens out its replicas over the nodes"
        if eased and gain.helps(Tier.SOFT):
            why = easing(max(eased, key=lambda term: term.price), change.workload)
        return gain, replace(change, why=why)


def _concerned(term: Check) -> Iterable[Entry]:
    others = term.group.members if isinstance(term, Relation) else ()
    return dict.fromkeys([term.entry, *others])


def rule_name(term: Check) -> str:
    return f"`{term.origin.text}`" if term.origin.text else "a rule"


def easing(term: Check, mover: int) -> str:
    owner = "" if term.entry.index == mover else f" of {term.entry.workload.name}"
    return f"{'mends' if term.weight is None else 'meets'} {rule_name(term)}{owner}"
