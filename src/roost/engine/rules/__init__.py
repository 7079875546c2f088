"""Every rule that bears on a workload, as checks. Each rule has a file, which registers itself."""

from collections.abc import Iterable
from importlib import import_module
from pkgutil import iter_modules

import numpy as np

from roost.engine.arrays import Bools, Floats
from roost.engine.rules.check import OWN_SIDE, PICKED_SIDE, Check as Check
from roost.engine.rules.on import StateCheck, TaintCheck
from roost.engine.rules.resources import OnePerNodeCheck, PortCheck, RequestCheck
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import On, Rule
from roost.model.node import HARD_EFFECTS, SOFT_EFFECTS

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def fixed_checks(state: State, entry: CompiledWorkload) -> list[Check]:
    """The hard rules that `State.open_to` sums up, which no placement changes."""
    checks: list[Check] = [StateCheck(state, entry)]
    for rule, price in entry.priced_rules:
        if isinstance(rule, On) and rule.weight is None:
            checks.append(check_of(state, entry, rule, price))
    tolerated = state.table.tolerated(entry.workload.tolerations, HARD_EFFECTS)
    if tolerated is not None:
        checks.append(TaintCheck(state, entry, tolerated, soft=False))
    return checks


def room_checks(state: State, entry: CompiledWorkload, *, now: bool = False) -> list[Check]:
    """`now` leaves out the requests for which every node has room at this moment."""
    checks: list[Check] = []
    for request in entry.workload.requests:
        if not now or state.capacity.is_scarce(request):
            checks.append(RequestCheck(state, entry, request))
    if entry.per_node:
        checks.append(OnePerNodeCheck(state, entry))
    for port in entry.workload.ports:
        checks.append(PortCheck(state, entry, port))
    return checks


def changing_checks(state: State, entry: CompiledWorkload, *, now: bool = False) -> list[Check]:
    """All but the fixed ones: its other rules, what it needs free, and others' rules on it."""
    return own_rules(state, entry) + room_checks(state, entry, now=now) + others_rules(state, entry)


def all_checks(state: State, entry: CompiledWorkload) -> list[Check]:
    return fixed_checks(state, entry) + changing_checks(state, entry)


def soft_rules(state: State, entry: CompiledWorkload) -> list[Check]:
    """The workload's own soft rules."""
    return own_rules(state, entry, hard=False)


def own_rules(state: State, entry: CompiledWorkload, *, hard: bool = True) -> list[Check]:
    checks: list[Check] = []
    for rule, price in entry.priced_rules:
        if rule.weight is None and (not hard or isinstance(rule, On)):
            continue
        checks.append(check_of(state, entry, rule, price))
    tolerated = state.table.tolerated(entry.workload.tolerations, SOFT_EFFECTS)
    if tolerated is not None:
        checks.append(TaintCheck(state, entry, tolerated, soft=True))
    return checks


def check_of(state: State, entry: CompiledWorkload, rule: Rule, price: float) -> Check:
    return OWN_SIDE[type(rule)](state, entry, rule, price)


def others_rules(state: State, entry: CompiledWorkload) -> list[Check]:
    """Those of placed replicas that pick the workload."""
    checks: list[Check] = []
    for group in entry.groups:
        for peer_rule in group.peer_rules.values():
            if peer_rule.tally.total:
                checks += PICKED_SIDE[type(peer_rule.rule)](state, entry, peer_rule, peer_rule.rule)
    return checks


def order_dependent_checks(state: State, entry: CompiledWorkload) -> list[Check]:
    """The workload's hard rules that hold only if replicas come in the right order."""
    rules = (each for each in entry.priced_rules if each[0].weight is None)
    return [check_of(state, entry, *each) for each in rules if each[0].is_order_dependent]


def node_costs(state: State, checks: Iterable[Check]) -> Floats:
    """What the soft rules that depend on the node alone cost on each."""
    cost = np.zeros(state.table.size)
    for check in checks:
        if check.is_fixed and check.weight is not None and (faults := check.faults()) is not None:
            cost += faults * check.price
    return cost


def admitted(checks: Iterable[Check], among: Bools) -> Bools:
    mask = among.copy()
    for check in checks:
        if check.weight is None:
            check.close(mask)
    return mask


def admitting(state: State, entry: CompiledWorkload) -> Bools:
    """The nodes that would take one more replica now."""
    return admitted(changing_checks(state, entry), state.open_to(entry.workload))
