"""Rules about the node alone: On, taints, and the node's state."""

import numpy as np

from roost.engine.arrays import Bools, Indexes
from roost.engine.rules.check import Check, RuleCheck, Wording, checks
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import NodeState, On, Origin, TaintEffect, Value, keys
from roost.model.node import HARD_EFFECTS, SOFT_EFFECTS, untolerated
from roost.model.predicates import tests_in

_NAMES = {keys.NODE_NAME, keys.NODE_HOSTNAME, keys.NODE_ID}
_STATES = {
    NodeState.PAUSE: "the node is paused or cordoned",
    NodeState.DRAIN: "the node is drained",
    NodeState.DOWN: "the node is down",
}


@checks(On)
class OnCheck(RuleCheck[On]):
    is_fixed, speaks_for_itself = True, False

    def faults(self) -> Bools:
        return ~self.state.table.mask(self.rule.predicate)

    def relief(self, nodes: Indexes) -> Bools:
        return ~self.state.table.mask(self.rule.predicate)[nodes]

    def misses(self) -> int:
        placed = self.entry.placed
        is_met = self.state.table.mask(self.rule.predicate).take(placed.nodes())
        return 0 if np.count_nonzero(is_met) == len(is_met) else super().misses()

    def wording(self) -> Wording:
        tested = list(dict.fromkeys(test.key for test in tests_in(self.rule.predicate)))
        said = self.rule.why
        if not said and tested and set(tested) <= _NAMES and self.faults().all():
            said = "the cluster has no such node"

        def why(node: int) -> str:
            attributes = self.state.table.nodes[node].attributes
            facts = dict.fromkeys(_fact(key, attributes.get(key)) for key in tested)
            return said or ", ".join(facts) or "no node can satisfy it"

        return why

    def why_hopeless(self) -> str:
        return self.rule.why or "no node satisfies it"


def _fact(key: str, value: Value | None) -> str:
    if isinstance(value, tuple):
        return f"{key} doesn't satisfy it"
    if key in _NAMES:
        return "the node's name doesn't match the rule"
    name = key.replace(keys.NODE_LABEL, "label ", 1) if key.startswith(keys.NODE_LABEL) else key
    return f"{name} is {'not set' if value is None else value or 'empty'}"


class TaintCheck(Check):
    """Exists only where some node has an untolerated taint of the kind, hard or soft."""

    is_fixed = True

    def __init__(
        self, state: State, entry: CompiledWorkload, tolerated: Bools, *, soft: bool
    ) -> None:
        super().__init__(state, entry)
        self.tolerated = tolerated
        self.effects = SOFT_EFFECTS if soft else HARD_EFFECTS
        text = "avoid PreferNoSchedule taints" if soft else "taints must be tolerated"
        self.origin = entry.workload.origin.saying(text)
        if soft:
            self.weight, self.price = 1, 1.0

    def faults(self) -> Bools:
        return ~self.tolerated

    def relief(self, nodes: Indexes) -> Bools:
        if self.weight is not None:
            return ~self.tolerated[nodes]
        # NoSchedule keeps newcomers out, but has nothing against those already there.
        stays = self.state.table.tolerated(
            self.entry.workload.tolerations, (TaintEffect.NO_EXECUTE,)
        )
        return nodes < 0 if stays is None else ~stays[nodes]

    def wording(self) -> Wording:
        def why(node: int) -> str:
            taints = self.state.table.nodes[node].taints
            found = untolerated(taints, self.entry.workload.tolerations, self.effects)
            return f"the node is tainted {', '.join(map(str, found))}"

        return why


class StateCheck(Check):
    origin = Origin("the node must be available")
    is_fixed = True

    def faults(self) -> Bools:
        table = self.state.table
        return ~(table.live if self.entry.workload.ignores_pause else table.ready)

    def relief(self, nodes: Indexes) -> Bools:
        return ~self.state.table.live[nodes]

    def wording(self) -> Wording:
        return lambda node: _STATES[self.state.table.nodes[node].state]
