"""Chooses a node for one replica in a live cluster, with the checks that `plan` uses."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct

from roost.engine.arrays import Floats
from roost.engine.explanations.results import reasons_by_node
from roost.engine.rules import all_checks, changing_checks, check_of
from roost.engine.rules.check import Tracker
from roost.engine.search.select_nodes import Round
from roost.engine.state.live import LiveState
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import CompiledWorkload
from roost.engine.verify.occupancy import Key
from roost.model import NODE, Rule, RuleReason, Strategy, WorkloadInfo


class Choice(Struct, frozen=True):
    node: str | None
    refused: dict[str, list[RuleReason]] = {}
    """Why each node refuses, if all do."""
    missed_tie_breaks: tuple[Rule, ...] = ()


def choose_node(
    state: LiveState[Key],
    workload: WorkloadInfo,
    strategy: Strategy,
    *,
    ignoring: Collection[Key] = (),
    tie_breaks: Sequence[Rule] = (),
) -> Choice:
    """The best node for one more replica, which the verifier has passed. Nothing is booked.

    The replicas in `ignoring` count for nothing. `tie_breaks` are soft rules that rank in their
    order, after the workload's own soft rules and before the strategy.
    """
    with state.considering(workload) as entry, state.trial():
        state.lift(state.by_key[key] for key in ignoring if key in state.by_key)
        choice = _choose(state, entry, strategy, tie_breaks)
    if choice.node is not None:
        state.occupancy.verify(workload, choice.node, ignoring)
    return choice


def _choose(
    state: LiveState[Key], entry: CompiledWorkload, strategy: Strategy, tie_breaks: Sequence[Rule]
) -> Choice:
    faults = ((rule, check_of(state, entry, rule, 1.0).faults()) for rule in tie_breaks)
    misses = [(rule, each) for rule, each in faults if each is not None]
    by_node, names = state.table.domains(NODE), state.table.names
    ranks = (
        [
            _TieBreak(by_node, np.concatenate([each, [0.0]]))
            for _, each in misses
            if each[each.argmin()] != each[each.argmax()]
        ]
        if names
        else []
    )
    for node in Round(
        state, entry, changing_checks(state, entry), 1, strategy, look_ahead_costs=ranks
    ).choose():
        return Choice(names[node], {}, tuple(rule for rule, each in misses if each[node] > 0))
    refused = reasons_by_node([each for each in all_checks(state, entry) if each.weight is None])
    return Choice(None, {names[node]: refused[node] for node in sorted(refused)})


class _TieBreak(Tracker):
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
