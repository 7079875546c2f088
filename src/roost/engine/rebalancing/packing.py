"""Under `pack`: empties a node onto the others that are in use."""

from functools import cache

import numpy as np

from roost.engine.arrays import Bools
from roost.engine.compile.entries import Entry
from roost.engine.rebalancing.ledger import Tier
from roost.engine.rebalancing.options import Options
from roost.engine.rebalancing.safety import is_safe
from roost.engine.rebalancing.steps import Stepper
from roost.model import Change

_MOST_TARGETS = 4


def evacuation(stepper: Stepper, most_moves: float) -> list[Change]:
    """The moves that free the node with the fewest replicas of those that can be freed.

    After its first move that node has fewer still, so asking again carries on with it.
    """
    ledger = stepper.ledger
    used = sorted((count, node) for node, count in enumerate(ledger.occupants) if count)
    receiving = np.array(ledger.occupants, np.bool_) & stepper.permits.steady
    capacity = stepper.state.capacity

    @cache
    def ways_out(entry: Entry) -> list[int]:
        """Two nodes with room for it, since one may be the node to free."""
        fits = receiving & stepper.permits.targets(entry)
        for request in entry.workload.requests:
            fits &= capacity.free(request.resource) >= request.amount
        nodes: list[int] = fits.nonzero()[0][:2].tolist()
        return nodes if entry in stepper.permits.movers else []

    for count, node in used if len(used) > 1 else ():
        if count > most_moves:
            break
        entries = [entry for entry in ledger.residents(node) if not entry.per_node]
        if any(ways_out(entry) in ([], [node]) for entry in entries):
            continue
        others = receiving.copy()
        others[node] = False
        if _totals_suffice(stepper, entries, node, others):
            stepper.check_time()
            mark = ledger.mark()
            emptied = _empty(stepper, entries, node, others)
            moves = ledger.since(mark)
            ledger.rewind(mark)
            if emptied:
                return moves
    return []


def _totals_suffice(stepper: Stepper, entries: list[Entry], node: int, others: Bools) -> bool:
    needs: dict[str, int] = {}
    for entry in entries:
        for request in entry.workload.requests:
            amount = request.amount * entry.placed.by_node[node]
            needs[request.resource] = needs.get(request.resource, 0) + amount
    free = stepper.state.capacity.free
    return all(
        np.maximum(free(resource)[others], 0).sum(dtype=np.float64) >= float(amount)
        for resource, amount in needs.items()
    )


def _empty(stepper: Stepper, entries: list[Entry], node: int, others: Bools) -> bool:
    ledger = stepper.ledger
    capacity = stepper.state.table.nodes[node].capacity

    def hardness(entry: Entry) -> tuple[bool, float]:
        """Those tied to others are the likeliest to fail; then the largest, while there is room."""
        shares = [r.amount / (capacity.get(r.resource) or 1) for r in entry.workload.requests]
        return not (entry.claims or entry.groups), -sum(shares)

    ranked = sorted(entries, key=hardness)
    why = f"frees {stepper.state.table.names[node]}"
    for entry in ranked:
        while node in entry.placed.by_node:
            gains = Options(ledger, stepper.permits, entry).gains(node)
            harmless = gains.admitted & others & (gains.hard >= 0) & (gains.soft >= 0)
            for target in gains.ranked(harmless, ledger, _MOST_TARGETS):
                move, mark = Change(entry.index, node, target, why), ledger.mark()
                if is_safe(ledger, move):
                    ledger.record([move])
                    if not ledger.gain_since(mark).harms(Tier.SOFT):
                        break
                    ledger.rewind(mark)
            else:
                return False
    return True
