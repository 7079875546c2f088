"""The one step of the local search, and the three things that it is set to do.

Each attempt forces a gain into the window, whatever that breaks. Steps then mend what is broken:
the best move or swap by weighted penalty is made or, where none gains, the weight of the fault is
raised. An attempt that runs out of steps is undone.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from random import Random

import numpy as np

from roost.engine.arrays import Floats, Indexes
from roost.engine.search.local.cells import HARD, MOVES, SOFT, CellRule, Miss
from roost.engine.search.local.window import Window

_MOST_LEAVERS = 6
_MOST_PARTNERS = 640
_RAISE = 0.4
_DECAY = 0.999
_LEAST_GAIN = 1e-9
_STEPS_BETWEEN_LOOKS_AT_THE_CLOCK = 16


class Repair:
    def __init__(self, window: Window, dice: Random, deadline: float) -> None:
        self.window, self._dice, self._deadline = window, dice, deadline
        self.steps, self.timed_out = 0, False
        self.shut: Floats = np.zeros(window.outside + 1)
        """Infinity for the nodes that take no replica."""
        self._base = np.repeat(1 / window.unit[:, None], window.outside + 1, axis=1)
        self._weights = self._base.copy()
        """Of an overload, by resource and node."""
        self._everyone = np.arange(len(window.at))
        self._concerned: dict[CellRule, tuple[Indexes, Indexes]] = {}
        """The replicas that each rule ties, and those that it picks."""
        generator = np.random.default_rng(dice.getrandbits(32))
        self._noise = generator.gumbel(size=4 * window.outside + 64)

    def place(self, replicas: Iterable[int], steps: int) -> bool:
        """Lets in some that are left out."""
        self._begin()
        return self._end(all(map(self._put_somewhere, replicas)) and self._mend(steps, HARD))

    def empty(self, node: int, steps: int) -> bool:
        """At no more soft cost. The node then stays shut."""
        window, most = self.window, self.window.costs[SOFT]
        self._begin()
        self.shut[node] = np.inf
        sizes = {each: (window.needs[:, each] / window.unit).sum() for each in window.held[node]}
        largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
        is_empty = all(map(self._put_somewhere, largest_first)) and self._mend(
            steps, SOFT, lambda: window.costs[SOFT] <= most
        )
        self.shut[node] = np.inf if is_empty else 0
        return self._end(is_empty)

    def may_meet(self, miss: Miss) -> bool:
        """No replica goes back to a node that has been emptied."""
        return miss.tier != MOVES or not self.shut[self.window.home_of[miss.place]]

    def meet(self, miss: Miss, steps: int) -> bool:
        """Lowers the cost of the miss's tier, or of one before it."""
        costs, tiers = self.window.costs, slice(miss.tier + 1)
        before = costs[tiers]
        self._begin()
        self.window.cells.fresh[miss] = None
        self.window.raise_weight(miss, 1)
        return self._end(self._mend(steps, miss.tier, lambda: costs[tiers] < before))

    def _begin(self) -> None:
        self.window.journal.clear()
        self.window.cells.fresh.clear()

    def _end(self, is_kept: bool) -> bool:
        if not is_kept:
            self.window.undo()
        self.window.reset_weights()
        self._weights[:] = self._base
        return is_kept

    def _mend(self, steps: int, tier: int, is_good: Callable[[], bool] = lambda: True) -> bool:
        window, dice = self.window, self._dice
        overloaded, broken = window.overloaded, window.missed[HARD]
        for _ in range(steps):
            if not overloaded and not broken and is_good():
                return True
            self.steps += 1
            if not self.steps % _STEPS_BETWEEN_LOOKS_AT_THE_CLOCK:
                self.timed_out = time.monotonic() > self._deadline
            if self.timed_out:
                return False
            if overloaded and dice.random() * (len(overloaded) + len(broken)) < len(overloaded):
                self._relieve(dice.choice(list(overloaded)))
                continue
            misses = list(broken) or [each for each in window.cells.fresh if each.tier <= tier]
            if not misses or not self._ease(dice.choice(misses)):
                return False
        return not overloaded and not broken and is_good()

    def _relieve(self, node: int) -> None:
        window = self.window
        leavers = list({window.kinds[each]: each for each in window.held[node]}.values())
        if len(leavers) > _MOST_LEAVERS:
            leavers = self._dice.sample(leavers, _MOST_LEAVERS)
        if not self._swap(node, leavers):
            weights, base = self._weights, self._base
            weights[:, node] *= 1 + _RAISE * (window.free[:, node] < 0)
            weights -= base
            weights *= _DECAY
            weights += base

    def _ease(self, miss: Miss) -> bool:
        """False if none of the window's replicas has a part in it."""
        window, dice, at = self.window, self._dice, self.window.at
        leaver = miss.place
        if (rule := miss.rule) is not None:
            if rule not in self._concerned:
                masks = [np.isin(window.kind_of, each) for each in (rule.tied, rule.picked)]
                self._concerned[rule] = masks[0].nonzero()[0], masks[1].nonzero()[0]
            tied, picked = self._concerned[rule]
            concerned = tied[rule.domains[window.node_of[tied]] == miss.place]
            if window.cells.wants_more(miss) and (not len(concerned) or dice.random() < 0.5):
                placed = picked[window.node_of[picked] != window.outside]
                concerned = placed if len(placed) else concerned
            if not len(concerned):
                return False
            leaver = concerned.item(dice.randrange(len(concerned)))
        if not self._swap(at[leaver], [leaver]):
            window.raise_weight(miss, 1)
        return True

    def _put_somewhere(self, replica: int) -> bool:
        costs = self._arrival(replica)
        costs[self.window.at[replica]] = costs[-1] = np.inf
        # Of equal places the tightest, which leaves the most room in one piece.
        room = np.minimum(self.window.free / self.window.unit[:, None], 1e3).sum(axis=0)
        target = int((costs + 1e-5 * (room + self._luck())).argmin())
        if costs[target] < np.inf:
            self.window.move(replica, target)
        return bool(costs[target] < np.inf)

    def _luck(self) -> Floats:
        start = self._dice.randrange(len(self._noise) - len(self.shut))
        return self._noise[start : start + len(self.shut)]

    def _arrival(self, replica: int) -> Floats:
        """The penalty that it would add on each node, less what its rules cost where it is."""
        window, nodes = self.window, self._everyone[: len(self.shut)]
        need = window.needs[:, replica, None]
        costs: Floats = (np.clip(need - window.free, 0, need) * self._weights).sum(axis=0)
        costs += self._rules(np.array([replica]), window.at[replica], nodes)
        costs += self.shut
        return costs

    def _rules(self, replicas: Indexes, sources: Indexes | int, targets: Indexes | int) -> Floats:
        """The weighted change in all but overload, for each that went alone. They broadcast."""
        window, rows = self.window, self.window.row_of[replicas]
        change = window.node_costs[rows, targets] - window.node_costs[rows, sources]
        change *= window.cost_weight[replicas]
        if window.has_homes:
            homes = window.home_of[replicas]
            change += window.home_weight[replicas] * ((homes == sources) * 1 - (homes == targets))
        if window.cells.has_rules:
            change += window.cells.deltas(window.kind_of[replicas], sources, targets)
        found: Floats = change
        return found

    def _partners(self, leaver: int) -> Indexes:
        """All, or in a large window those on some of the nodes where the leaver would do best."""
        if len(self._everyone) <= _MOST_PARTNERS:
            return self._everyone
        keys = self._arrival(leaver) + 0.3 * self._luck()
        count = max(len(keys) * _MOST_PARTNERS // len(self._everyone), 2)
        is_chosen = np.zeros(len(keys), np.bool_)
        is_chosen[keys.argpartition(min(count, len(keys) - 1))[:count]] = True
        return is_chosen[self.window.node_of].nonzero()[0]

    def _swap(self, source: int, leavers: Sequence[int]) -> bool:
        """Makes the best swap of one of these with any other, if one gains."""
        window, partners = self.window, self._partners(self._dice.choice(leavers))
        going, targets = np.array(leavers)[:, None], window.node_of[partners]
        change = self._overloads(source, going, partners, targets)
        if window.has_rules:
            change += self._rules(going, source, targets)
            change += self._rules(partners, targets, source)
            kinds, others = window.kind_of[going], window.kind_of[partners]
            for swaps in window.cells.misjudged(kinds, source, others, targets):
                change[swaps] = np.inf
        leaver, partner = divmod(int(change.argmin()), len(partners))
        if not change.item(leaver, partner) < -_LEAST_GAIN:
            return False
        window.move(leavers[leaver], targets.item(partner))
        if partners.item(partner) < window.count:
            window.move(partners.item(partner), source)
        return True

    def _overloads(
        self, source: int, going: Indexes, partners: Indexes, targets: Indexes
    ) -> Floats:
        """By leaver and partner, the weighted change in overload. A shut node costs infinity."""
        window, all_weights = self.window, self._weights
        before = (np.maximum(-window.free, 0) * all_weights).sum(axis=0)
        fixed = self.shut - before - before[source]
        fixed[source] = np.inf
        needs = window.needs if partners is self._everyone else window.needs.take(partners, axis=1)
        gained = window.needs[:, going] - needs[:, None]
        there = gained - window.free.take(targets, axis=1)[:, None]
        np.maximum(there, 0, out=there)
        there *= all_weights.take(targets, axis=1)[:, None]
        gained += window.free[:, source, None, None]
        np.minimum(gained, 0, out=gained)
        gained *= all_weights[:, source, None, None]
        there -= gained
        change: Floats = there.sum(axis=0)
        change += fixed[targets]
        return change
