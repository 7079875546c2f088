"""Picks a few nodes whose replicas the solver may place afresh."""

from collections.abc import Sequence
from random import Random

import numpy as np

from roost.engine.arrays import Floats
from roost.engine.rules import Check, soft_rules
from roost.engine.search.draft import Draft
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload

_NODES_FOR_A_SOFT_RULE = 6


def part_with_room(state: State, entry: CompiledWorkload, size: int, dice: Random) -> list[int]:
    """Mostly nodes with much of what it needs free, and some at random."""
    room = 1 + 9 * state.capacity.coverage(entry.workload.requests)
    ranked = np.argsort(_luck(state, dice) / room**3, kind="stable")
    usable = ranked[state.open_to(entry.workload)[ranked]][: (size + 1) // 2].tolist()
    return sorted([*usable, *(n for n in ranked[:size].tolist() if n not in usable)][:size])


def unmet_soft_rules(draft: Draft) -> list[Check]:
    """Those that a new replica misses, and that some node open to it would meet."""
    state = draft.state
    movable = (e for e, counts in draft.added.items() if counts.total() and not e.per_node)
    return [
        soft_rule
        for entry in movable
        for soft_rule in soft_rules(state, entry)
        if _missed_on(soft_rule, draft) and _would_meet(soft_rule, state)
    ]


def part_around(unmet: Sequence[Check], draft: Draft, dice: Random) -> list[int]:
    """Nodes that would meet one of them, nodes where it and a few rivals are missed, and others."""
    state, chosen = draft.state, dice.choice(unmet)
    meeting = _would_meet(chosen, state)
    nodes = [*dice.sample(meeting, min(len(meeting), 2)), dice.choice(_missed_on(chosen, draft))]
    rivals = [soft_rule for soft_rule in unmet if nodes[0] in _would_meet(soft_rule, state)]
    nodes += [dice.choice(_missed_on(w, draft)) for w in dice.sample(rivals, min(len(rivals), 4))]
    nodes += np.argsort(_luck(state, dice))[:_NODES_FOR_A_SOFT_RULE].tolist()
    return sorted(list(dict.fromkeys(nodes))[:_NODES_FOR_A_SOFT_RULE])


def _missed_on(soft_rule: Check, draft: Draft) -> list[int]:
    nodes = np.array(sorted(+draft.added[soft_rule.entry]), np.intp)
    missed: list[int] = nodes[soft_rule.relief(nodes) > 0].tolist()
    return missed


def _would_meet(soft_rule: Check, state: State) -> list[int]:
    nodes, faults = state.open_to(soft_rule.entry.workload), soft_rule.faults()
    meeting: list[int] = (nodes if faults is None else nodes & (faults <= 0)).nonzero()[0].tolist()
    return meeting


def _luck(state: State, dice: Random) -> Floats:
    return np.random.default_rng(dice.getrandbits(32)).exponential(size=state.table.size)
