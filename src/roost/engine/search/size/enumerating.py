"""Lists sets of nodes by price, so that the first which works is the cheapest."""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from roost.engine.search.size.market import Market

_MOST_LOOKED_AT = 40_000


class Sets:
    """`floor` is a price below which it has given every set that may have room."""

    def __init__(self, market: Market, most_new: int) -> None:
        self._market, self._most_new = market, most_new
        self.floor = 0.0

    def up_to(self, price: int) -> Iterator[list[int]]:
        """It stops early where there are too many."""
        market, kept = self._market, sorted(self._market.kept)
        choices = [n for n in range(len(market.offers)) if n not in market.kept]
        shares, prices = market.shares[:, choices], market.prices[choices]
        # Without their limits the rows' worths still give a bound, once no node is worth its price.
        worth = market.worth / max(
            ((market.worth @ shares) / np.maximum(prices, 1e-9)).max(initial=1), 1
        )
        base, looked_at = float(market.price_of(kept)), 0
        heap: list[tuple[float, tuple[int, ...]]] = [(base, ())]
        while heap and looked_at < _MOST_LOOKED_AT:
            self.floor, chosen = heappop(heap)
            offers = [*kept, *(choices[at] for at in chosen)]
            if market.may_do(offers):
                yield offers
            last = chosen[-1] if chosen else 0
            first = last + (bool(chosen) and choices[last] < market.present)
            lack = 1 - market.shares[:, offers].sum(axis=1)[:, None] - shares[:, first:]
            least = (
                market.price_of(offers) + prices[first:] + worth @ np.maximum(lack, 0) * (1 - 1e-9)
            )
            is_open = market.within_limits(offers) & (
                sum(n >= market.present for n in offers) < self._most_new
            )
            is_open[: market.present] = True
            for at in ((least <= price) & is_open[choices[first:]]).nonzero()[0].tolist():
                heappush(heap, (least.item(at), (*chosen, first + at)))
                looked_at += 1
            looked_at += 10
        self.floor = heap[0][0] if heap else price
