"""Every rule that bears on a workload, as checks."""

from collections.abc import Iterable

from roost.engine.arrays import Bools
from roost.engine.checks.apart import ApartCheck, AvoidedCheck
from roost.engine.checks.base import Check
from roost.engine.checks.near import AwaitedCheck, NearCheck
from roost.engine.checks.on import OnCheck, StateCheck, TaintCheck
from roost.engine.checks.room import OnePerNodeCheck, PortCheck, RequestCheck
from roost.engine.checks.spread import HardSpreadCheck, SoftSpreadCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.model import Apart, Near, On, Rule
from roost.model.node import HARD_EFFECTS, SOFT_EFFECTS

__all__ = [
    "Check",
    "admitted",
    "admitting",
    "all_checks",
    "changing_checks",
    "check_of",
    "fixed_checks",
    "others_rules",
    "own_rules",
    "room_checks",
    "wishes",
]


def fixed_checks(state: State, entry: Entry) -> list[Check]:
    """The hard rules that `State.open_to` sums up, which no placement changes."""
    checks: list[Check] = [StateCheck(state, entry)]
    for rule, price in entry.priced_rules:
        if isinstance(rule, On) and rule.weight is None:
            checks.append(OnCheck(state, entry, rule, price))
    tolerated = state.table.tolerated(entry.workload.tolerations, HARD_EFFECTS)
    if tolerated is not None:
        checks.append(TaintCheck(state, entry, tolerated, soft=False))
    return checks


def room_checks(state: State, entry: Entry) -> list[Check]:
    checks: list[Check] = [RequestCheck(state, entry, each) for each in entry.workload.requests]
    if entry.per_node:
        checks.append(OnePerNodeCheck(state, entry))
    return checks + [PortCheck(state, entry, port) for port in entry.workload.ports]


def changing_checks(state: State, entry: Entry) -> list[Check]:
    """All but the fixed ones: its other rules, what it needs free, and others' rules on it."""
    return own_rules(state, entry) + room_checks(state, entry) + others_rules(state, entry)


def all_checks(state: State, entry: Entry) -> list[Check]:
    return fixed_checks(state, entry) + changing_checks(state, entry)


def wishes(state: State, entry: Entry) -> list[Check]:
    """The workload's own soft rules."""
    return own_rules(state, entry, hard=False)


def own_rules(state: State, entry: Entry, *, hard: bool = True) -> list[Check]:
    checks: list[Check] = []
    for rule, price in entry.priced_rules:
        if rule.weight is None and (not hard or isinstance(rule, On)):
            continue
        checks.append(check_of(state, entry, rule, price))
    tolerated = state.table.tolerated(entry.workload.tolerations, SOFT_EFFECTS)
    if tolerated is not None:
        checks.append(TaintCheck(state, entry, tolerated, soft=True))
    return checks


def check_of(state: State, entry: Entry, rule: Rule, price: float) -> Check:
    if isinstance(rule, On):
        return OnCheck(state, entry, rule, price)
    if isinstance(rule, Near):
        return NearCheck(state, entry, rule, price)
    if isinstance(rule, Apart):
        return ApartCheck(state, entry, rule, price)
    kind = HardSpreadCheck if rule.weight is None else SoftSpreadCheck
    return kind(state, entry, rule, price)


def others_rules(state: State, entry: Entry) -> list[Check]:
    checks: list[Check] = []
    for group in entry.groups:
        for claim in group.claims.values():
            rule = claim.rule
            if not claim.tally.total:
                continue
            if isinstance(rule, Near):
                divisions = [state.table.domains(topology) for topology in rule.topologies]
                checks += [AwaitedCheck(state, entry, claim, each) for each in divisions]
            # A hard rule that the workload carries itself already says the same.
            elif entry not in claim.owners or (rule.weight and len(claim.owners) > 1):
                checks.append(AvoidedCheck(state, entry, claim, rule))
    return checks


def admitted(checks: Iterable[Check], among: Bools) -> Bools:
    mask = among.copy()
    for check in checks:
        if check.weight is None:
            check.close(mask)
    return mask


def admitting(state: State, entry: Entry) -> Bools:
    """The nodes that would take one more replica now."""
    return admitted(changing_checks(state, entry), state.open_to(entry.workload))
