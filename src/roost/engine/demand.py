"""How many replicas a workload still wants, and the most that it could ever get."""

import numpy as np

from roost.engine.arrays import PLENTY, Bools
from roost.engine.rules import admitted, changing_checks
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Mode


def wanted_nodes(state: State, entry: CompiledWorkload) -> Bools:
    """The nodes that a global service or DaemonSet wants and doesn't have."""
    wanted = state.open_to(entry.workload).copy()
    wanted[entry.namesakes.nodes()] = False
    if entry is not next(each for each in state.by_name[entry.workload.name] if each.per_node):
        wanted[:] = False
    return welcome_nodes(state, entry, wanted) if entry.workload.mode is Mode.GLOBAL else wanted


def welcome_nodes(state: State, entry: CompiledWorkload, among: Bools) -> Bools:
    """Those that no Near or Apart rule closes to it."""
    checks = changing_checks(state, entry) if among.any() else []
    return admitted((check for check in checks if check.between_workloads), among)


def unplaced(state: State, entry: CompiledWorkload) -> int:
    if entry.per_node:
        return int(np.count_nonzero(wanted_nodes(state, entry)))
    short = entry.workload.replicas - entry.placed.total
    return short if short > 0 else 0


def most_that_fit(state: State, entry: CompiledWorkload) -> int:
    """A bound on how many replicas can be added, whatever else is added."""
    room = state.open_to(entry.workload) * np.int64(PLENTY)
    checks = [check for check in changing_checks(state, entry) if check.weight is None]
    for check in checks:
        check.limit(room)
    return min((check.most(room) for check in checks), default=int(room.sum()))


def lacking(entry: CompiledWorkload) -> int:
    short = entry.workload.replicas - entry.placed.total
    return short if short > 0 and not entry.workload.terminating else 0


def waits_its_turn(entry: CompiledWorkload) -> bool:
    """Whether placing other replicas can open a node that is closed to it now."""
    return bool(entry.workload.order_dependent_rules)


def open_nodes(state: State, entry: CompiledWorkload) -> Bools:
    """Those that may ever take another replica, as far as the nodes themselves go."""
    nodes = state.open_to(entry.workload)
    return nodes & (entry.namesakes.per_node() == 0) if entry.per_node else nodes
