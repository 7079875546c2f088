"""Under `pack`: empties nodes onto the others that are in use."""

from collections import Counter
from functools import cache

import numpy as np
from msgspec.structs import replace

from roost.engine.arrays import Bools
from roost.engine.score import Tier
from roost.engine.search.draft import Draft
from roost.engine.search.fewest_nodes import fewest_nodes, nodes_in_use
from roost.engine.search.local import LocalSearch
from roost.engine.search.local.window import NetChanges
from roost.engine.search.rebalance.estimates import Estimates
from roost.engine.search.rebalance.safety import Permits, is_safe
from roost.engine.search.rebalance.steps import Stepper
from roost.engine.search.safe_moves import in_safe_order
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, Step

_MOST_TARGETS = 4
_FREES, _MAKES_ROOM = "frees ", "makes room for another replica"


def repacking(stepper: Stepper, most_moves: float) -> list[Change]:
    """By the local search. Its moves gain only together, so all of them must be made."""
    state, history, permits = stepper.state, stepper.history, stepper.permits
    movable, moves = movable_replicas(permits), list[Change]()
    bound = fewest_nodes(state, movable)
    if nodes_in_use(state) <= bound:
        return []

    def safe(entry: CompiledWorkload, source: int, target: int) -> Change | None:
        move = Change(entry.index, source, target)
        return move if permits.targets(entry)[target] and is_safe(history, move) else None

    def can_be_made(net: NetChanges) -> bool:
        is_freed = state.capacity.occupants == 0
        with state.trial():
            state.add_all(net, -1)
            found = in_safe_order(state, net, permits.steady, safe)
        if found is None or len(moves) + len(found) > most_moves:
            return False
        for move in found:
            assert move.source is not None
            why = f"{_FREES}{state.table.names[move.source]}"
            moves.append(replace(move, why=why if is_freed[move.source] else _MAKES_ROOM))
        return True

    steps = [Step(e.index, list(Counter(held).elements())) for e, held in movable.items()]
    barred = {entry: ~(permits.targets(entry) & permits.steady) for entry in permits.restricted}
    with state.trial(), state.listening() as bookings:
        draft = Draft(state, bookings, steps)
        search = LocalSearch(
            draft, history, stepper.deadline, accepts=can_be_made, are_running=True, barred=barred
        )
        search.free_nodes(bound)
    stepper.timed_out |= search.timed_out
    return moves


def as_it_ends(state: State, change: Change) -> Change:
    """A node that was freed may since have taken a missing replica."""
    is_refilled = change.source is not None and state.capacity.occupants[change.source] > 0
    return (
        replace(change, why=_MAKES_ROOM)
        if is_refilled and change.why.startswith(_FREES)
        else change
    )


def movable_replicas(permits: Permits) -> dict[CompiledWorkload, dict[int, int]]:
    movers = sorted(permits.movers, key=lambda entry: entry.index)
    return {entry: dict(sorted(entry.placed.by_node.items())) for entry in movers}


def evacuation(stepper: Stepper, most_moves: float) -> list[Change]:
    """The moves that free the node with the fewest replicas of those that can be freed.

    After its first move that node has fewer still, so asking again carries on with it.
    """
    history, capacity = stepper.history, stepper.state.capacity
    used = sorted((count, node) for node, count in enumerate(capacity.occupants.tolist()) if count)
    receiving = (capacity.occupants > 0) & stepper.permits.steady

    @cache
    def ways_out(entry: CompiledWorkload) -> list[int]:
        """Two nodes with room for it, since one may be the node to free."""
        fits = receiving & stepper.permits.targets(entry) & capacity.fits(entry.workload.requests)
        nodes: list[int] = fits.nonzero()[0][:2].tolist()
        return nodes if entry in stepper.permits.movers else []

    for count, node in used if len(used) > 1 else ():
        if count > most_moves:
            break
        entries = [entry for entry in history.residents(node) if not entry.per_node]
        if any(ways_out(entry) in ([], [node]) for entry in entries):
            continue
        others = receiving.copy()
        others[node] = False
        if _totals_suffice(stepper, entries, node, others):
            stepper.check_time()
            with history.trial() as mark:
                if _empty(stepper, entries, node, others):
                    return history.since(mark)
    return []


def _totals_suffice(
    stepper: Stepper, entries: list[CompiledWorkload], node: int, others: Bools
) -> bool:
    free, needs = stepper.state.capacity.matrices([entry.workload for entry in entries])
    counts = np.array([entry.placed.by_node[node] for entry in entries], np.float64)
    return bool((np.maximum(free[others], 0).sum(axis=0, dtype=np.float64) >= counts @ needs).all())


def _empty(stepper: Stepper, entries: list[CompiledWorkload], node: int, others: Bools) -> bool:
    history = stepper.history
    capacity = stepper.state.table.nodes[node].capacity

    def hardness(entry: CompiledWorkload) -> tuple[bool, float]:
        """Those tied to others are the likeliest to fail; then the largest, while there is room."""
        shares = [r.amount / (capacity.get(r.resource) or 1) for r in entry.workload.requests]
        return not (entry.peer_rules or entry.groups), -sum(shares)

    ranked = sorted(entries, key=hardness)
    why = f"{_FREES}{stepper.state.table.names[node]}"
    for entry in ranked:
        while node in entry.placed.by_node:
            gains = Estimates(history, stepper.permits, entry).gains(node)
            harmless = gains.admitted & others & (gains.hard >= 0) & (gains.soft >= 0)
            for target in gains.ranked(harmless, history, _MOST_TARGETS):
                move, mark = Change(entry.index, node, target, why), history.mark()
                if is_safe(history, move):
                    history.record([move])
                    if not history.gain_since(mark).harms(Tier.SOFT):
                        break
                    history.rewind(mark)
            else:
                return False
    return True
