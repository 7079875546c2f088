"""How many replicas a workload still wants, and the most that it could ever get."""

import numpy as np

from roost.engine.arrays import PLENTY, Bools
from roost.engine.checks import admitted, changing_checks
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.model import Mode, Near, Spread


def wanted_nodes(state: State, entry: Entry) -> Bools:
    """The nodes that a global service or DaemonSet wants and doesn't have."""
    wanted = state.open_to(entry.workload).copy()
    wanted[entry.namesakes.nodes()] = False
    if entry is not next(each for each in state.by_name[entry.workload.name] if each.per_node):
        wanted[:] = False
    return welcome_nodes(state, entry, wanted) if entry.workload.mode is Mode.GLOBAL else wanted


def welcome_nodes(state: State, entry: Entry, among: Bools) -> Bools:
    """Those that no Near or Apart rule closes to it."""
    checks = changing_checks(state, entry) if among.any() else []
    return admitted((check for check in checks if check.between_workloads), among)


def unplaced(state: State, entry: Entry) -> int:
    if entry.per_node:
        return int(np.count_nonzero(wanted_nodes(state, entry)))
    return max(entry.workload.replicas - entry.placed.total, 0)


def most_that_fit(state: State, entry: Entry) -> int:
    """A bound on how many replicas can be added, whatever else is added."""
    room = state.open_to(entry.workload) * np.int64(PLENTY)
    checks = [check for check in changing_checks(state, entry) if check.weight is None]
    for check in checks:
        check.limit(room)
    return min((check.most(room) for check in checks), default=int(room.sum()))


def lacking(entry: Entry) -> int:
    return 0 if entry.workload.terminating else max(entry.workload.replicas - entry.placed.total, 0)


def waits_its_turn(entry: Entry) -> bool:
    """Whether placing other replicas can open a node that is closed to it now."""
    rules = entry.workload.rules
    return any(isinstance(rule, Near | Spread) and rule.weight is None for rule in rules)
