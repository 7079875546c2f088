"""Further greedy passes, for where the first fell short."""

import numpy as np

from roost.engine.search.best import BestPlan
from roost.engine.search.fewest_nodes import nodes_in_use
from roost.engine.search.greedy import GreedyPass
from roost.model import Strategy

# Further passes are rationed by size and not by the clock, so that the same input gives the same
# plan on any machine.
_MOST_PASSES = 8
_BATCHES_IN_ALL_PASSES = 6000
_LEAST_SURPLUS = 64  # Nodes above the bound. The local search soon frees so few.
_SHRINKING = 12


def try_other_orders(best: BestPlan) -> None:
    """Lets those who fell short go first. Failing that, swaps strategy, then drops soft rules."""
    own, order, troubled = best.strategy, best.order, None
    other = Strategy.SPREAD if own is Strategy.PACK else Strategy.PACK
    tactics = [(own, True), (other, True), (own, False), (Strategy.PACK, False)]
    tried = {(tuple(order), tactics[0])}
    for number in range(min(_MOST_PASSES, max(1, _BATCHES_IN_ALL_PASSES // (len(order) or 1)))):
        crowded = best.unproven()
        if not (amiss := crowded or best.with_unmet_rules()):
            return
        first = amiss if troubled is None else troubled
        order = sorted(order, key=lambda batch: first.isdisjoint(batch.entries))
        choices = tactics[number // 2 :] if crowded else tactics[:1]
        tactic = next((each for each in choices if (tuple(order), each) not in tried), None)
        if tactic is None or not best.has_time():
            return
        tried.add((tuple(order), tactic))
        with best.attempt():
            best.take_back_additions()
            construction = GreedyPass(best.state, tactic[0], with_soft_rules=tactic[1])
            best.order, best.additions = order, construction.run(order)
            troubled = best.unproven() or best.with_unmet_rules()


def try_fewer_nodes(best: BestPlan) -> None:
    """Under `pack`: spreads all over a few more nodes than the bound, and packs what is left.

    A node that is filled with one size of replica, or one workload, is often left part empty.
    """
    state, capacity = best.state, best.state.capacity
    bound = best.fewest_nodes() if best.scorer.packs else state.table.size
    while (used := nodes_in_use(state)) > bound + _LEAST_SURPLUS:
        if not best.has_time():
            return
        with best.attempt():
            load, is_idle = capacity.load.copy(), capacity.occupants == 0
            best.take_back_additions()
            ranked = np.lexsort([-load, -capacity.size, capacity.occupants == 0, is_idle])
            closed = ranked[bound + (used - bound) // _SHRINKING :]
            steps = GreedyPass(state, Strategy.SPREAD, closed=closed).run(best.order)
            best.additions = steps + GreedyPass(state, Strategy.PACK).run(best.order)
        if nodes_in_use(state) >= used:
            return
