"""Makes a set of nodes cheaper: it drops some, or trades a few for others, while all still fits."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from random import Random

import numpy as np

from roost.engine.arrays import Floats
from roost.engine.search.size.market import Market
from roost.engine.search.size.packing import Layout, Packer, Site, offers_in

_TRIES_BY_PATIENCE, _MOST_LOOKED_AT = 2.5, 3000
_MOST_SOLD, _MOST_BOUGHT, _MOST_PAIRED = 120, 400, 36

_NEAR_ENOUGH, _TRIMS_BY_PATIENCE = 1.001, 3

_Trade = tuple[tuple[int, ...], tuple[int, ...]]
"""The offers of the nodes that go, and of those that come."""


class Trader:
    """`patience` is how many trades may fail in a row. `is_safe` has the last word on a layout."""

    def __init__(
        self,
        packer: Packer,
        is_safe: Callable[[Layout], bool],
        patience: int,
        effort: float,
        deadline: float,
    ) -> None:
        self._packer, self._market, self._is_safe = packer, packer.market, is_safe
        self._patience, self._effort, self._deadline = patience, effort, deadline
        self._dice, self.timed_out = Random(0), False

    def cheaper_than(self, layout: Layout) -> Iterator[Layout]:
        """Each costs less than the last."""
        latest = layout
        for latest in self._without_spares(layout):
            yield latest
        tried: set[Hashable] = set()
        margin, failures = 0.0, 0
        for _ in range(int(_TRIES_BY_PATIENCE * self._patience)):
            if failures >= self._patience or not self._has_time(latest):
                return
            trades = self._trades(latest)
            while (best := trades.best(margin, tried)) is None and margin:
                margin = margin / 2 * (margin > 1e-3)
            if best is None:
                return
            (sold, bought), slack = best
            if found := self._try(latest, self._lightest(latest, sold), bought):
                yield (latest := found)
                margin, failures = margin / 2, 0
            else:
                tried.add(trades.key(sold, bought))
                # Aim a third of the way from what failed to what works.
                margin = slack + max(trades.slack - slack, 0) / 3
                failures += 1

    def trimmed(self, layout: Layout) -> Iterator[Layout]:
        """Drops or shrinks one node at a time. Room for a loss is too subtle for bolder trades."""
        failures = 0
        failed: list[tuple[Site, list[int]]] = []
        while failures < _TRIMS_BY_PATIENCE * self._patience and self._has_time(layout):
            if (trim := next(self._trims(layout, failed), None)) is None:
                return
            if found := self._try(layout, trim[:1], trim[1]):
                yield (layout := found)
            else:
                failed.append(trim)
                failures += 1

    def _trims(
        self, layout: Layout, failed: Sequence[tuple[Site, list[int]]]
    ) -> Iterator[tuple[Site, list[int]]]:
        """First for the kinds of node that have failed least, each for the cheapest that may do."""
        market, slack = self._market, self._slack(layout)
        failures = Counter(site[0] for site, _ in failed)
        for site in sorted(self._for_sale(layout), key=lambda each: failures[each[0]]):
            offer, rest = site[0], offers_in(each for each in layout if each != site)
            lack = market.shares[:, offer] - slack - 1e-9
            tried = [bought for each, bought in failed if each == site]
            if not tried and (lack <= 0).all():
                yield site, []
            is_worthy = market.within_limits(rest) & (market.prices < market.prices[offer])
            is_worthy &= (market.shares >= lack[:, None]).all(axis=0)
            is_worthy &= [each.zone == market.offers[offer].zone for each in market.offers]
            for other in (
                each for bought in tried for each in bought
            ):  # Nor would a lesser one do.
                is_worthy &= (market.shares > market.shares[:, other, None]).any(axis=0)
            if is_worthy.any():
                yield site, [int(np.where(is_worthy, market.prices, np.inf).argmin())]

    def _has_time(self, layout: Layout) -> bool:
        if self._market.price_of(offers_in(layout)) <= self._market.bound * _NEAR_ENOUGH:
            return False
        self.timed_out |= time.monotonic() > self._deadline
        return not self.timed_out

    def _try(self, layout: Layout, sold: Sequence[Site], bought: Sequence[int]) -> Layout | None:
        gone = set(sold)
        sites = [*(site for site in layout if site not in gone), *self._packer.new_sites(bought)]
        packed = self._packer.pack(sites, layout, self._effort)
        return (
            packed.layout if packed and not packed.short and self._is_safe(packed.layout) else None
        )

    def _for_sale(self, layout: Layout) -> list[Site]:
        """Those with the fewest replicas for their price come first."""
        market = self._market
        sites = (s for s in layout if s[0] not in market.kept and market.prices[s[0]])

        def rank(site: Site) -> tuple[float, float]:
            staying, price = self._packer.staying(site, layout), market.prices[site[0]]
            return staying / price, sum(layout[site].values()) / price

        return sorted(sites, key=rank)

    def _lightest(self, layout: Layout, offers: Sequence[int]) -> list[Site]:
        wanted, found = Counter(offers), []
        for site in self._for_sale(layout):
            if wanted[site[0]] > 0:
                wanted[site[0]] -= 1
                found.append(site)
        return found

    def _slack(self, layout: Layout) -> Floats:
        shares = self._market.shares[:, offers_in(layout)]
        slack: Floats = shares.sum(axis=1) - 1
        return slack

    def _without_spares(self, layout: Layout) -> Iterator[Layout]:
        """Many at a time, as long as that works."""
        share = 1.0
        while self._has_time(layout):
            slack, spare = self._slack(layout), []
            for site in self._for_sale(layout):
                if (slack >= (shares := self._market.shares[:, site[0]])).all():
                    slack -= shares
                    spare.append(site)
            if len(spare := spare[: int(len(spare) * share)]) < 2:
                return
            if found := self._try(layout, spare, ()):
                yield (layout := found)
            else:
                share /= 2

    def _trades(self, layout: Layout) -> "_Trades":
        return _Trades(self._market, offers_in(layout), self._selling(layout), self._buying(layout))

    def _selling(self, layout: Layout) -> list[tuple[int, ...]]:
        counts = Counter(offers_in(self._for_sale(layout)))
        singles = [(offer,) for offer in counts]
        some = [o for o in list(counts)[:_MOST_PAIRED] for _ in range(min(counts[o], 3))]
        pairs = list(dict.fromkeys(combinations(some, 2)))
        triples = list(dict.fromkeys(combinations(some[:24], 3)))
        sample = self._dice.sample
        return [
            each
            for sets in (singles, pairs, triples)
            for each in sample(sets, min(len(sets), _MOST_SOLD // 2))
        ]

    def _buying(self, layout: Layout) -> list[tuple[int, ...]]:
        """Present nodes that were given up may be taken back."""
        market = self._market
        allowed = market.usable.copy()
        allowed[[offer for offer in offers_in(layout) if offer < market.present]] = False
        worth = (market.worth @ market.shares + 1e-9) / (market.prices + 1)
        best = [offer for offer in np.argsort(-worth, kind="stable").tolist() if allowed[offer]]
        paired = [offer for offer in best[: 3 * _MOST_PAIRED] if offer >= market.present]
        pairs = list(combinations_with_replacement(paired, 2))
        return [
            (),
            *((offer,) for offer in best[:_MOST_BOUGHT]),
            *self._dice.sample(pairs, min(len(pairs), 2 * _MOST_BOUGHT)),
        ]


class _Trades:
    """All that save something, and would leave room by the market's conditions."""

    def __init__(
        self,
        market: Market,
        offers: list[int],
        selling: Sequence[tuple[int, ...]],
        buying: Sequence[tuple[int, ...]],
    ) -> None:
        self._market, self._offers, self._selling, self._buying = market, offers, selling, buying
        out, into = (
            np.array([(*e, -1, -1, -1)[:3] for e in each], np.intp).reshape(-1, 3)
            for each in (selling, buying)
        )

        def change(by_offer: Floats) -> Floats:
            padded = np.append(by_offer, 0)
            found: Floats = padded[into].sum(axis=1) - padded[out].sum(axis=1)[:, None]
            return found

        self._savings, self.slack = -change(market.prices), 1.0
        self._slacks = np.ones_like(self._savings)
        for row in market.shares:
            spare = row[offers].sum() - 1
            after = spare + change(row)
            if np.isin(row, (0, row.max())).all():  # A count of nodes needs no margin.
                after[after > -1e-9] = 1
            else:
                self.slack = min(self.slack, spare)
            np.minimum(self._slacks, after, out=self._slacks)
        # A node that is too small to pack well may not be worth its saving.
        self._merits = self._savings - change(market.prices * market.waste) / 2
        self._merits += 1e-3 * change(
            market.prices * (np.arange(len(market.prices)) < market.present)
        )
        for zone in {market.offers[offer].zone for offer in offers}:  # A balance is kept best.
            self._merits -= 1e-4 * abs(
                change(market.prices * [o.zone == zone for o in market.offers])
            )

    def key(self, sold: Sequence[int], bought: Sequence[int]) -> Hashable:
        """The same trade in other zones would hardly fare better."""
        offers = self._market.offers
        return tuple(
            tuple(sorted((offers[n].type, offers[n].price) for n in e)) for e in (sold, bought)
        )

    def best(self, margin: float, tried: Collection[Hashable]) -> tuple[_Trade, float] | None:
        """Of those that leave that share of room to spare, and the share that it leaves."""
        pairs = np.argwhere((self._savings > 0) & (self._slacks >= margin - 1e-9))
        for at in np.argsort(-self._merits[*pairs.T], kind="stable")[:_MOST_LOOKED_AT]:
            out, into = pairs[at]
            sold, bought = self._selling[out], self._buying[into]
            if self.key(sold, bought) not in tried and self._market.may_do(
                [*(Counter(self._offers) - Counter(sold)).elements(), *bought]
            ):
                return (sold, bought), self._slacks.item(out, into)
        return None
