"""Under `pack`: empties a node onto the others that are in use."""

import numpy as np

from roost.engine.entry import Entry
from roost.engine.moves.ledger import Tier
from roost.engine.moves.options import Options
from roost.engine.moves.safety import is_safe
from roost.engine.moves.steps import Stepper
from roost.model import Change

_MOST_TARGETS = 4


def evacuation(stepper: Stepper, most_moves: float) -> list[Change]:
    """The moves that free the node with the fewest replicas of those that can be freed.

    After its first move that node has fewer still, so asking again carries on with it.
    """
    ledger = stepper.ledger
    used = sorted((count, node) for node, count in enumerate(ledger.occupants) if count)
    for count, node in used if len(used) > 1 else ():
        if count > most_moves:
            break
        entries = [entry for entry in ledger.residents(node) if not entry.per_node]
        if stepper.permits.movers.issuperset(entries) and _has_room(stepper, entries, node):
            stepper.check_time()
            mark = ledger.mark()
            emptied = _empty(stepper, entries, node)
            moves = ledger.since(mark)
            ledger.rewind(mark)
            if emptied:
                return moves
    return []


def _has_room(stepper: Stepper, entries: list[Entry], node: int) -> bool:
    """A quick bound: each fits somewhere by itself, and all do by the totals."""
    others = np.array(stepper.ledger.occupants, np.bool_) & stepper.permits.steady
    others[node] = False
    capacity = stepper.state.capacity
    needs: dict[str, int] = {}
    for entry in entries:
        fits = others & stepper.permits.targets(entry)
        for request in entry.workload.requests:
            fits &= capacity.free(request.resource) >= request.amount
            amount = request.amount * entry.placed.by_node[node]
            needs[request.resource] = needs.get(request.resource, 0) + amount
        if not fits.any():
            return False
    return all(
        np.maximum(capacity.free(resource)[others], 0).sum(dtype=np.float64) >= float(amount)
        for resource, amount in needs.items()
    )


def _empty(stepper: Stepper, entries: list[Entry], node: int) -> bool:
    ledger = stepper.ledger
    nodes = np.array([node], np.intp)
    size = stepper.state.capacity.load_of
    # Those with rules are the likeliest to fail; then the largest, while there is room.
    ranked = sorted(entries, key=lambda e: (not e.claims, -size(e.workload, nodes).item()))
    why = f"frees {stepper.state.table.names[node]}"
    others = np.array(ledger.occupants, np.bool_) & stepper.permits.steady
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
