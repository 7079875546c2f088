"""Under `pack`: empties nodes onto the others that are in use."""

from collections import Counter
from functools import cache
from itertools import chain

import numpy as np
from msgspec.structs import replace

from roost.engine.arrays import Bools
from roost.engine.score import Tier
from roost.engine.search.draft import Draft
from roost.engine.search.fewest_nodes import fewest_nodes, nodes_in_use
from roost.engine.search.local import LocalSearch
from roost.engine.search.local.window import NetChanges
from roost.engine.search.rebalance.estimates import Estimates
from roost.engine.search.rebalance.history import net_counts
from roost.engine.search.rebalance.safety import Permits, is_safe
from roost.engine.search.rebalance.steps import Stepper
from roost.engine.search.safe_moves import in_safe_order
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, Step

_MOST_TARGETS = 4
_SHARE_TO_SEARCH = 0.8  # Of the time that is left. What it finds must still be put in order.
_FREES, _MAKES_ROOM = "frees ", "makes room for another replica"


def packing(stepper: Stepper, most_moves: float) -> list[Change]:
    """Frees all the nodes that it can, the cheaply freed first. Some moves gain only together."""
    history, moves = stepper.history, list[Change]()
    with history.trial():
        with stepper.hurrying(_SHARE_TO_SEARCH):
            while (left := most_moves - len(moves)) and not stepper.timed_out:
                if not (found := evacuation(stepper, left) or _repacking(stepper, left)):
                    break
                history.record(found)
                moves += found
        # A replica may have gone to a node that was freed later, and each move is a restart.
        net = net_counts(stepper.state, moves)
        if sum((+counts).total() for counts in net.values()) < len(moves):
            with stepper.hurrying(1):
                moves = min(moves, _in_order(stepper, net, set()) or moves, key=len)
    return moves


def _repacking(stepper: Stepper, most_moves: float) -> list[Change]:
    """By the local search, which sees only end states.

    A hard spread may refuse a move between zones that a later one would even out. So where there
    is no safe order, it tries again and leaves the workloads that were stuck where they are.
    """
    state, permits = stepper.state, stepper.permits
    movable, moves, stuck = movable_replicas(permits), list[Change](), set[CompiledWorkload]()
    barred = {entry: ~(permits.targets(entry) & permits.steady) for entry in permits.restricted}

    def can_be_made(net: NetChanges) -> bool:
        found = _in_order(stepper, net, stuck)
        if found is None or len(moves) + len(found) > most_moves:
            return False
        moves.extend(found)
        return True

    while nodes_in_use(state) > (bound := fewest_nodes(state, movable)):
        steps = [Step(e.index, list(Counter(held).elements())) for e, held in movable.items()]
        deadline = stepper.after_share(_SHARE_TO_SEARCH)
        with stepper.hurrying(1), state.trial(), state.listening() as bookings:
            search = LocalSearch(
                Draft(state, bookings, steps),
                stepper.history,
                deadline,
                accepts=can_be_made,
                are_running=True,
                barred=barred,
            )
            search.free_nodes(bound)
            stepper.timed_out |= search.timed_out
        if moves or stepper.timed_out or stuck.isdisjoint(movable):
            break
        movable = {entry: held for entry, held in movable.items() if entry not in stuck}
    return moves


def _in_order(
    stepper: Stepper, net: NetChanges, stuck: set[CompiledWorkload]
) -> list[Change] | None:
    """Safe moves that add up to these changes, which the state holds.

    If there are none, `stuck` gains the workloads that a rule kept from a node with room.
    """
    state, permits = stepper.state, stepper.permits
    is_freed, is_refused = state.capacity.occupants == 0, dict[CompiledWorkload, bool]()

    def safe(entry: CompiledWorkload, source: int, target: int) -> Change | None:
        stepper.check_time()
        why = f"{_FREES}{state.table.names[source]}" if is_freed[source] else _MAKES_ROOM
        move = Change(entry.index, source, target, why)
        is_refused[entry] = not (permits.targets(entry)[target] and is_safe(stepper.history, move))
        return None if is_refused[entry] else move

    with state.trial():
        state.add_all(net, -1)
        moves = in_safe_order(state, net, permits.steady, safe)
    stuck.update(entry for entry in is_refused if moves is None and is_refused[entry])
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
            estimates = Estimates(history, stepper.permits, entry)
            gains = estimates.gains(node)
            harmless = gains.admitted & others & (gains.hard >= 0) & (gains.soft >= 0)
            # A spread at the edge of its skew refuses later moves, even within a domain.
            near = estimates.in_domains_of(node)
            ranked_in = (gains.ranked(harmless & n, history, _MOST_TARGETS) for n in (near, ~near))
            for target in chain.from_iterable(ranked_in):
                move, mark = Change(entry.index, node, target, why), history.mark()
                if is_safe(history, move):
                    history.record([move])
                    if not history.gain_since(mark).harms(Tier.SOFT):
                        break
                    history.rewind(mark)
            else:
                return False
    return True
