"""Chooses a node for one replica with the checks that `plan` uses, without compiling again."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct

from roost.engine.arrays import Floats
from roost.engine.checks import all_checks, changing_checks, check_of
from roost.engine.checks.base import Tracker
from roost.engine.compile.entries import Entry
from roost.engine.compile.nodes import Domains
from roost.engine.construct.choosing import Round
from roost.engine.explanations.verdicts import reasons_by_node
from roost.engine.roster.state import LiveState, unsteady
from roost.engine.verify.register import Register
from roost.model import NODE, Node, Predicate, Reason, Rule, Strategy, Verdict, Workload


class Choice(Struct, frozen=True):
    node: str | None
    verdict: Verdict
    """Says why each node refuses, if all do. Otherwise it is empty."""
    missed_leanings: tuple[Rule, ...] = ()


class Roster:
    """Replicas go by keys of the caller's. Each is one replica of a replicated workload.

    One whose node is not listed, or not live, is kept and counts for nothing until it is.
    """

    def __init__(self) -> None:
        self._state = LiveState()
        self._entries: dict[str, Entry] = {}
        self._register = Register()

    def set_nodes(self, nodes: Sequence[Node]) -> None:
        state, register = self._state, self._register
        after = {node.name: node for node in nodes}
        changed = unsteady(register.nodes, after)
        moved = [(self._entries[key], name) for name in changed for key in register.keys_on(name)]
        for entry, _ in moved:
            state.lift(entry)
        state.change_nodes(tuple(nodes))
        register.nodes = after
        for entry, name in moved:
            state.seat(entry, {name: 1})

    def add(self, key: str, workload: Workload, node_name: str) -> None:
        """Takes the place of any replica with that key."""
        self.discard(key)
        entry = self._entries[key] = self._state.enter(workload)
        self._state.seat(entry, {node_name: 1})
        self._register.add(key, workload, node_name)

    def discard(self, key: str) -> None:
        if key in self._entries:
            self._state.leave(self._entries.pop(key))
            self._register.remove(key)
            self._state.trim()

    def count(self, selector: Predicate) -> int:
        total = self._state.selectors.group(selector).tally.total
        self._state.trim()
        return total

    def choose(
        self,
        workload: Workload,
        strategy: Strategy,
        *,
        ignoring: Collection[str] = (),
        leanings: Sequence[Rule] = (),
    ) -> Choice:
        """The best node for one more replica. Nothing is booked.

        The replicas in `ignoring` count for nothing. `leanings` are soft rules that rank in their
        order, after the workload's own soft rules and before the strategy.
        """
        state = self._state
        ignored = {key: self._entries[key] for key in ignoring if key in self._entries}
        entry = state.enter(workload)
        for each in ignored.values():
            state.lift(each)
        try:
            choice = self._choice(entry, strategy, leanings)
        finally:
            for key, each in ignored.items():
                state.seat(each, {self._register.node_of(key): 1})
            state.leave(entry)
            state.trim()
        if choice.node is not None:
            self._register.verify(workload, choice.node, ignored.keys())
        return choice

    def _choice(self, entry: Entry, strategy: Strategy, leanings: Sequence[Rule]) -> Choice:
        state = self._state
        misses = [check_of(state, entry, rule, 1.0).faults() for rule in leanings]
        lures = [
            _Leaning(state.table.domains(NODE), np.append(faults, 0).astype(np.float64))
            for faults in misses
            if faults is not None
        ]
        chosen = Round(
            state, entry, changing_checks(state, entry), 1, strategy, lures=lures
        ).choose()
        if not chosen:
            return Choice(None, self._refusal(entry))
        missed = tuple(
            rule
            for rule, faults in zip(leanings, misses, strict=True)
            if faults is not None and faults[chosen[0]] > 0
        )
        return Choice(state.table.names[chosen[0]], _verdict_on(entry, {}), missed)

    def _refusal(self, entry: Entry) -> Verdict:
        names = self._state.table.names
        hard = [check for check in all_checks(self._state, entry) if check.weight is None]
        refused = reasons_by_node(hard)
        return _verdict_on(entry, {names[node]: tuple(refused[node]) for node in sorted(refused)})


class _Leaning(Tracker):
    """Ranks nodes that are otherwise as cheap."""

    breaks_ties = True

    def __init__(self, domains: Domains, costs: Floats) -> None:
        self.domains, self._costs = domains, costs

    def costs(self) -> Floats:
        return self._costs

    def cost(self, domain: int) -> float:
        return float(self._costs[domain])

    def add(self, domain: int) -> bool:
        return False


def _verdict_on(entry: Entry, refused: dict[str, tuple[Reason, ...]]) -> Verdict:
    name = entry.workload.name
    return Verdict(name=name, given=True, admitted=(), refused=refused, drawbacks={}, placed={})
