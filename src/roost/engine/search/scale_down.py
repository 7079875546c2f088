"""Scaling down: removes the replicas whose loss best keeps the rules."""

from itertools import chain

import numpy as np

from roost.engine.arrays import Bools, Numbers
from roost.engine.rules import all_checks
from roost.engine.state.compiled import State
from roost.engine.state.workloads import HARD, CompiledWorkload
from roost.model import Step, Strategy


def scale_down(state: State, strategy: Strategy, wanted: Bools | None = None) -> list[Step]:
    """`wanted` nodes lose replicas first, as far as hard rules allow: others need the room."""
    steps = []
    for entry in sorted(chain(*state.by_name.values()), key=lambda entry: entry.index):
        surplus = entry.placed.total - entry.workload.replicas
        if surplus > 0 and not entry.per_node:
            if entry.workload.replicas:
                steps.append(Step(entry.index, _remove(state, entry, surplus, strategy, wanted)))
            else:
                held = sorted(entry.placed.by_node.items())
                steps.append(Step(entry.index, [node for node, n in held for _ in range(n)]))
                state.apply(steps[-1:], -1)
    return steps


def _remove(
    state: State,
    entry: CompiledWorkload,
    surplus: int,
    strategy: Strategy,
    wanted: Bools | None,
) -> list[int]:
    checks = all_checks(state, entry)
    removed = []
    for _ in range(surplus):
        nodes, _ = entry.placed.held()
        relief = np.zeros(len(nodes)) if wanted is None else wanted[nodes] * (HARD / 4)
        for check in checks:
            relief += check.relief(nodes) * check.price
        load = state.capacity.load[nodes]
        keys: list[Numbers] = [relief, -load, nodes]
        if strategy is Strategy.SPREAD:
            keys = [relief, entry.namesakes.per_node()[nodes], load, nodes]
            if zones := state.zones_of(entry.workload):
                keys.insert(1, entry.namesakes.per_domain(zones)[zones.of[nodes]])
        best = np.ones(len(nodes), np.bool_)
        for key in keys:
            best &= key == key[best].max()
        removed.append(int(nodes[best][0]))
        state.add(entry, removed[-1], -1)
    return removed
