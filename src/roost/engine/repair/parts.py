"""Picks a few nodes whose replicas the solver may place afresh."""

from collections.abc import Sequence
from random import Random

import numpy as np

from roost.engine.arrays import Floats
from roost.engine.checks import Check, wishes
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.repair.draft import Draft

_NODES_FOR_A_WISH = 6


def part_with_room(state: State, entry: Entry, size: int, dice: Random) -> list[int]:
    """Mostly nodes with much of what it needs free, and some at random."""
    room = np.ones(state.table.size)
    for request in entry.workload.requests:
        free = np.clip(state.capacity.free(request.resource) / request.amount, 0, 1)
        room += free * (9 / len(entry.workload.requests))
    ranked = np.argsort(_luck(state, dice) / room**3, kind="stable")
    usable = ranked[state.open_to(entry.workload)[ranked]][: (size + 1) // 2].tolist()
    return sorted([*usable, *(n for n in ranked[:size].tolist() if n not in usable)][:size])


def unmet_wishes(draft: Draft) -> list[Check]:
    """Those that a new replica misses, and that some node open to it would meet."""
    state = draft.state
    movable = (e for e, counts in draft.added.items() if counts.total() and not e.per_node)
    return [
        wish
        for entry in movable
        for wish in wishes(state, entry)
        if _missed_on(wish, draft) and _would_meet(wish, state)
    ]


def part_around(unmet: Sequence[Check], draft: Draft, dice: Random) -> list[int]:
    """Nodes that would meet one of them, nodes where it and a few rivals are missed, and others."""
    state, chosen = draft.state, dice.choice(unmet)
    meeting = _would_meet(chosen, state)
    nodes = [*dice.sample(meeting, min(len(meeting), 2)), dice.choice(_missed_on(chosen, draft))]
    rivals = [wish for wish in unmet if nodes[0] in _would_meet(wish, state)]
    nodes += [dice.choice(_missed_on(w, draft)) for w in dice.sample(rivals, min(len(rivals), 4))]
    nodes += np.argsort(_luck(state, dice))[:_NODES_FOR_A_WISH].tolist()
    return sorted(list(dict.fromkeys(nodes))[:_NODES_FOR_A_WISH])


def _missed_on(wish: Check, draft: Draft) -> list[int]:
    nodes = np.array(sorted(+draft.added[wish.entry]), np.intp)
    missed: list[int] = nodes[wish.relief(nodes) > 0].tolist()
    return missed


def _would_meet(wish: Check, state: State) -> list[int]:
    nodes, faults = state.open_to(wish.entry.workload), wish.faults()
    meeting: list[int] = (nodes if faults is None else nodes & (faults <= 0)).nonzero()[0].tolist()
    return meeting


def _luck(state: State, dice: Random) -> Floats:
    return np.random.default_rng(dice.getrandbits(32)).exponential(size=state.table.size)
