"""Further greedy passes, for where the first fell short."""

from roost.engine.search.best import BestPlan
from roost.engine.search.greedy import GreedyPass
from roost.model import Strategy

# Further passes are rationed by size and not by the clock, so that the same input gives the same
# plan on any machine.
_MOST_PASSES = 8
_BATCHES_IN_ALL_PASSES = 6000


def try_other_orders(best: BestPlan) -> None:
    """Lets those who fell short go first. If some still don't fit, packs, then drops soft rules."""
    own, order, troubled = best.strategy, best.order, None
    tactics = [(own, True), (Strategy.PACK, True), (own, False), (Strategy.PACK, False)]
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
