"""Lets a replica in by moving another out of its way. It needs no solver."""

import numpy as np

from roost.engine.checks import admitting
from roost.engine.compile.entries import Entry
from roost.engine.repair.draft import Draft, is_delicate
from roost.model import Spread

_MOST_TRIES = 200


def swap_in(draft: Draft, entry: Entry) -> bool:
    """Places one more replica of the workload, if moving one other makes room."""
    if is_delicate(entry):
        return False
    state, tries = draft.state, 0
    nodes = state.open_to(entry.workload).nonzero()[0]
    for node in nodes[np.argsort(state.capacity.load[nodes], kind="stable")].tolist():
        for other in list(draft.on_node[node]):
            if other is entry or is_delicate(other) or not _frees_enough(draft, other, entry, node):
                continue
            if (tries := tries + 1) > _MOST_TRIES:
                return False
            if _try_swap(draft, entry, other, node):
                return True
    return False


def _frees_enough(draft: Draft, leaving: Entry, coming: Entry, node: int) -> bool:
    freed = {request.resource: request.amount for request in leaving.workload.requests}
    return all(
        draft.state.capacity.free(r.resource).item(node) + freed.get(r.resource, 0) >= r.amount
        for r in coming.workload.requests
    )


def _try_swap(draft: Draft, coming: Entry, leaving: Entry, node: int) -> bool:
    state = draft.state
    draft.book({leaving: {node: 1}}, -1)
    if admitting(state, coming)[node]:
        draft.book({coming: {node: 1}})
        homes = admitting(state, leaving)
        for rule in leaving.workload.rules:
            if isinstance(rule, Spread) and rule.weight is None:  # Its spread stays as it was.
                domains = state.table.domains(rule.topology)
                homes &= domains.of == domains.of[node]
        if homes.any():
            fullest = int(np.argmax(np.where(homes, state.capacity.load, -1)))
            draft.book({leaving: {fullest: 1}})
            return True
        draft.book({coming: {node: 1}}, -1)
    draft.book({leaving: {node: 1}})
    return False
