"""The arithmetic of a spread's counts, and the trackers that follow them within a round."""

from collections.abc import Collection

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints
from roost.engine.rules.check import CLOSED, Tracker
from roost.engine.state.nodes import Domains

MOST_FLOORS = 8


def floors(total: int, domains: int, max_skew: int) -> range:
    """The values that the lowest count may be held to when all counts are within the skew."""
    return range(max(0, -(-total // domains) - max_skew), total // domains + 1)


def over_and_under(counts: Ints, floor: int, max_skew: int) -> tuple[int, int]:
    over = np.maximum(counts - (floor + max_skew), 0).sum()
    return int(over), int(np.maximum(floor - counts, 0).sum()) if floor else 0


def moves_to_even(counts: Ints, max_skew: int) -> int:
    """The fewest replicas that must change domain to bring the counts within the skew."""
    if len(counts) < 2 or counts.max() - counts.min() <= max_skew:
        return 0
    choices = floors(int(counts.sum()), len(counts), max_skew)
    low, high = choices.start, choices.stop - 1
    while high - low > 1:  # A higher floor leaves fewer over and more under; find where they cross.
        middle = (low + high) // 2
        over, under = over_and_under(counts, middle, max_skew)
        low, high = (middle, high) if over > under else (low, middle)
    return min(max(over_and_under(counts, floor, max_skew)) for floor in {low, high})


class _Threshold(Tracker):
    """A domain is free below some count, and costs `price` from there on."""

    def __init__(self, domains: Domains, counts: Ints, counted: Bools, price: float) -> None:
        self.domains = domains
        self.counts = counts
        self.counted = counted
        self.price = price
        self.free_below = 0

    def costs(self) -> Floats:
        costs = np.where(self.counts < self.free_below, 0.0, self.price)
        costs[-1] = self.price
        return costs

    def cost(self, domain: int) -> float:
        free = self.counts.item(domain) < self.free_below and domain != self.domains.count
        return 0.0 if free else self.price

    def levels(self, domains: Collection[int]) -> list[int] | None:
        counted = self.counted.nonzero()[0]
        return self.counts[counted].tolist() if counted.tolist() == list(domains) else None


class SkewLimit(_Threshold):
    """A hard spread. With `anchored`, the least count is held at zero."""

    def __init__(
        self, domains: Domains, counts: Ints, counted: Bools, max_skew: int, *, anchored: bool
    ) -> None:
        super().__init__(domains, counts, counted, CLOSED)
        self._max_skew = max_skew
        self.free_below = max_skew
        self._at_least = -1
        if not anchored:
            self._find_least()
        self.fills_emptiest = max_skew == 1

    def levels(self, domains: Collection[int]) -> list[int] | None:
        return super().levels(domains) if self._at_least > 0 else None

    def _find_least(self) -> None:
        counts = self.counts[self.counted]
        least = counts.item(counts.argmin())
        self._at_least = int(np.count_nonzero(counts == least))
        self.free_below = least + self._max_skew

    def add(self, domain: int) -> bool:
        count = self.counts.item(domain)
        self.counts[domain] = count + 1
        if count == self.free_below - self._max_skew and self.counted[domain]:
            self._at_least -= 1
            if self._at_least == 0:
                self._find_least()
                return True
        return False


class Evening(_Threshold):
    """A soft spread. A domain is free while the replicas still to come can even things out."""

    def __init__(
        self,
        domains: Domains,
        counts: Ints,
        counted: Bools,
        max_skew: int,
        price: float,
        pending: int,
    ) -> None:
        super().__init__(domains, counts, counted, price)
        self._max_skew = max_skew
        present = counts[counted]
        total, self._least = int(present.sum()), present.item(present.argmin())
        self.only_ends_level = max_skew == 1 and total == self._least * len(present)
        choices = list(floors(total + pending, len(present), max_skew)[-MOST_FLOORS:])
        # For each floor: replicas above its ceiling, and gaps that those to come won't fill.
        self._accounts = []
        for floor in choices:
            over, under = over_and_under(present, floor, max_skew)
            self._accounts.append([floor, over, under - pending])
        self.free_below = self._threshold()

    def _threshold(self) -> int:
        moves = min(max(over, short) for _, over, short in self._accounts)
        return max(
            floor if short == moves else floor + self._max_skew
            for floor, over, short in self._accounts
            if max(over, short) == moves
        )

    def add(self, domain: int) -> bool:
        count = self.counts.item(domain)
        self.counts[domain] = count + 1
        changed = False
        for account in self._accounts:
            if count >= account[0]:
                account[1] += count >= account[0] + self._max_skew
                account[2] += 1
                changed = True
        if not changed:
            return False
        before, self.free_below = self.free_below, self._threshold()
        return before != self.free_below

    def independent(self, domains: Indexes | list[int]) -> bool:
        return bool(self.counts[domains].max() <= self._least)


class Levelling(Tracker):
    """A nested spread: of nodes that cost the same, those in the emptiest domain come first."""

    breaks_ties = fills_emptiest = True

    def __init__(self, domains: Domains, counts: list[int]) -> None:
        self.domains = domains
        self._counts = counts
        counts[-1] = 2**40

    def costs(self) -> Floats | None:
        is_level = self.domains.cover_all and not any(self._counts[:-1])
        return None if is_level else np.array(self._counts, np.float64)

    def cost(self, domain: int) -> float:
        return self._counts[domain]

    def levels(self, domains: Collection[int]) -> list[int]:
        return list(map(self._counts.__getitem__, domains))

    def add(self, domain: int) -> bool:
        self._counts[domain] += 1
        return False
