"""The cheapest nodes: a mix by the linear programme, trades, and where it is small every set."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from math import ceil

from msgspec.structs import replace

from roost.engine.demand import unplaced, wanted_nodes
from roost.engine.explanations import reasons
from roost.engine.rules import admitting
from roost.engine.search.planning import fill
from roost.engine.search.size.buying import Buyer, Loss, Losses
from roost.engine.search.size.enumerating import Sets
from roost.engine.search.size.market import with_per_node_work
from roost.engine.search.size.packing import Layout, Packed, Packer, Site, offers_in
from roost.engine.search.size.trading import Trader
from roost.engine.search.size.transition import Transition
from roost.engine.state.compiled import State
from roost.model import Mode, Problem, Strategy
from roost.model.results import running_after
from roost.model.sizing import SizeRequest, SizeResult

_HEADROOM, _FAR_OFF = 0.008, 1.1
_SPARES = (0.05, 0.1, 0.2, 0.35, 0.6)
_SMALL, _MIDDLING = 40, 1000  # Replicas.
_REPLICAS_IN_ALL_SETS = 800
_MOST_HARD_TRIES = 2  # To show that no moves lead to a set takes up to a second.


def find_nodes(
    problem: Problem, request: SizeRequest, losses: Losses, deadline: float
) -> SizeResult:
    return _Search(problem, request, losses, deadline).run()


class _Search:
    def __init__(
        self, problem: Problem, request: SizeRequest, losses: Losses, deadline: float
    ) -> None:
        self._problem, self._request, self._losses, self._deadline = (
            problem,
            request,
            losses,
            deadline,
        )
        self._packer = packer = Packer(problem, request, deadline)
        self._market, self._size = packer.market, max(packer.replicas, 1)
        self._effort = min(max(self._size / 20_000, 0.02), 1)
        self._buyer = Buyer(packer, losses, self._effort)
        self._short: Counter[str] = Counter()
        """By name, the replicas that no nodes on offer would take."""
        self._timed_out, self._hard_tries = False, 0

    def run(self) -> SizeResult:
        packer, market = self._packer, self._market
        starts = self._starts()
        fewest = min(starts, key=lambda each: sum(each.short.values()))
        for index, count in fewest.short.items():
            self._short[self._problem.workloads[index].name] += count
        if fewest.short:
            packer.settle_for(fewest.short)
        layouts = [each.layout for each in starts if each.short == fewest.short]
        if self._request.survive:
            layouts = self._surviving(layouts)
        patience = min(max(20_000 // self._size, 3), 12)
        trader = Trader(packer, self._survives, patience, self._effort, self._deadline)
        for start in sorted(layouts, key=self._price):
            layouts += trader.cheaper_than(start)
        if self._request.survive:
            layouts += trader.trimmed(min(layouts, key=self._price))
        found = self._first_that_works(sorted(layouts, key=self._rank))
        found = replace(found, bound=market.bound)
        if self._size <= _SMALL:
            found = self._best_of_all_sets(found)
        return replace(
            self._with_reasons(found),
            bound=min(found.bound, found.price),
            at_risk=tuple(sorted(self._buyer.at_risk)),
            timed_out=self._timed_out or packer.timed_out or trader.timed_out,
        )

    def _price(self, layout: Layout) -> int:
        return self._market.price_of(offers_in(layout))

    def _rank(self, layout: Layout) -> tuple[int, int]:
        return self._price(layout), -sum(self._packer.staying(site, layout) for site in layout)

    def _starts(self) -> list[Packed]:
        """The cluster as it is, grown where need be, and the cheapest mix."""
        market, buyer = self._market, self._buyer
        starts = [buyer.grown(buyer.as_it_is())] if market.present else []
        if not starts or not self._request.keep:
            starts.append(buyer.from_mix(wary := buyer.mix(self._kept(), _HEADROOM)))
            # A few large replicas make all small nodes seem wasteful.
            is_far_off = (price := self._price(starts[-1].layout)) > market.bound * _FAR_OFF
            if is_far_off and (bold := buyer.mix(self._kept(), _HEADROOM, is_wary=False)) != wary:
                other = buyer.from_mix(bold)
                starts += [other] if self._price(other.layout) < price else []
        return starts

    def _kept(self) -> list[Site]:
        kept = self._market.kept | self._market.in_mix
        return [site for site in self._packer.start if site[0] in kept]

    def _surviving(self, starts: Sequence[Layout]) -> list[Layout]:
        """Each of these grown, and the least mix with room to spare that needs no growing.

        A mix stays in balance, as nodes that are added for one loss at a time do not.
        """
        buyer = self._buyer
        layouts = [buyer.surviving(each) for each in starts]
        if buyer.at_risk:  # Neither the mix nor the bound should have room for those.
            self._market.measure(self._packer.problem, buyer.at_risk)
            layouts += [buyer.surviving(e.layout) for e in self._starts() if not e.short]
        for is_wary in () if self._request.keep else (True, False):
            least = min(map(self._price, layouts))
            for spare in _SPARES:
                offers = buyer.mix(self._kept(), _HEADROOM, spare, is_wary=is_wary)
                if self._market.price_of(offers) >= least or time.monotonic() > self._deadline:
                    break
                packed = buyer.from_mix(offers)
                if not packed.short and self._survives(packed.layout):
                    layouts.append(packed.layout)
                    break
        return layouts

    def _survives(self, layout: Layout) -> bool:
        if not self._request.survive:
            return True
        return not any(self._buyer.losses(layout, self._deadline * (self._size <= _MIDDLING)))

    def _first_that_works(self, layouts: Sequence[Layout]) -> SizeResult:
        """The moves to a cheap layout may have no safe order, so it goes back by ever more."""
        at, step = 0, 1
        while at < len(layouts):
            if found := self._answer(layouts[at]):
                return found
            at, step = (
                at + step
                if at + step < len(layouts) or at == len(layouts) - 1
                else len(layouts) - 1,
                step * 2,
            )
        # Nodes that only join need no move.
        grown = {**max(layouts, key=self._price), **self._packer.start}
        found = Transition(self._problem, self._packer, grown, self._deadline).unaided(
            makes_room=False, searches=False
        )
        assert found is not None
        self._buyer.at_risk.update(name for *_, names in self._losses_in(found) for name in names)
        return found

    def _answer(self, layout: Layout) -> SizeResult | None:
        answer = Transition(
            self._problem, self._packer, layout, max(self._deadline, time.monotonic() + 1)
        )

        def unaided() -> SizeResult | None:
            makes_room = self._size <= _MIDDLING and self._hard_tries < _MOST_HARD_TRIES
            found = answer.unaided(makes_room=makes_room, searches=self._size <= _SMALL)
            self._hard_tries += found is None
            return found

        ways: Sequence[Callable[[], SizeResult | None]] = (
            unaided,
            lambda: answer.as_hinted(meets_soft_rules=True),
            lambda: answer.as_hinted(meets_soft_rules=False),
        )
        return next((found for way in ways if (found := way()) and self._works(found)), None)

    def _works(self, found: SizeResult) -> bool:
        per_node = {w.name for w in found.moved.workloads if w.mode is not Mode.REPLICATED}
        is_excused = bool(self._market.present)
        for outcome in found.plan.outcomes:
            if outcome.unplaced > self._short[outcome.name] and not (
                is_excused and outcome.name in per_node
            ):
                return False
        return not any(self._losses_in(found))

    def _losses_in(self, found: SizeResult) -> Iterable[Loss]:
        if not self._request.survive:
            return ()
        deadline = max(self._deadline, time.monotonic() + 1) * (self._size <= _MIDDLING)
        return self._losses(_end_of(found), set(self._buyer.at_risk), deadline)

    def _best_of_all_sets(self, best: SizeResult) -> SizeResult:
        """Of the cheapest, it takes the fewest moves, and then the least soft cost."""
        packer, doubtful = self._packer, best.price
        misfits = packer.misfits()
        sets = Sets(
            self._market, self._size + len(self._market.samples) * bool(self._request.survive)
        )
        tried: list[Hashable] = []
        for offers in sets.up_to(best.price):
            price = self._market.price_of(offers)
            self._timed_out |= time.monotonic() > self._deadline
            is_settled = price >= best.price and not any(_rank(best)[1:])
            if (
                is_settled
                or price > best.price
                or len(tried) * self._size > _REPLICAS_IN_ALL_SETS
                or self._timed_out
            ):
                break
            if (price, self._least_moves(offers), 0) >= _rank(best):
                continue
            # With no proof to lose, the same set in other zones is not worth a try.
            if (shape := self._market.shape_of(offers)) in tried and doubtful < best.price:
                doubtful = min(doubtful, price)
                continue
            tried.append(shape)
            layout, is_proven = self._placed_on(packer.new_sites(offers))
            if layout is None:
                if not is_proven or not misfits.isdisjoint(offers):
                    doubtful = min(doubtful, price)
            elif found := self._answer(layout):
                best = replace(found, bound=best.bound) if _rank(found) < _rank(best) else best
            else:
                doubtful = min(doubtful, price)
        return replace(best, bound=max(best.bound, min(doubtful, ceil(sets.floor))))

    def _least_moves(self, offers: Sequence[int]) -> int:
        return sum(
            sum(held.values()) for (n, _), held in self._packer.start.items() if n not in offers
        )

    def _placed_on(self, sites: Sequence[Site]) -> tuple[Layout | None, bool]:
        """Or `None`, and whether it is proven that the replicas can't all be put there afresh."""
        packer = self._packer
        state = State(packer.on(sites))
        filled = fill(state, Strategy.SPREAD, self._deadline, effort=0.02)
        layout: dict[Site, Counter[int]] = {site: Counter() for site in sites}
        for step in filled.additions:
            for node in step.nodes:
                layout[sites[node]][step.workload] += 1
        is_new = [offer >= self._market.present for offer in offers_in(sites)]
        if not any(
            wanted_nodes(state, e)[is_new].any() if e.per_node else unplaced(state, e)
            for each in state.by_name.values()
            for e in each
        ):
            return layout, False
        # Replicas may stay where they would not be let in again.
        packed = None if packer.is_afresh else packer.pack(sites, packer.start, self._effort)
        return packed.layout if packed and not packed.short else None, not filled.unproven

    def _sold_out(self, found: SizeResult) -> tuple[str, ...]:
        market, gone = self._market, set(found.remove)
        numbers = {id(offer): number for number, offer in enumerate(market.offers)}
        held = [numbers[id(offer)] for at, offer in enumerate(found.offers) if at not in gone]
        pairs = [*zip(market.offers, market.within_limits(held), strict=True)][market.present :]
        return tuple(sorted({offer.type for offer, is_allowed in pairs if not is_allowed}))

    def _with_reasons(self, found: SizeResult) -> SizeResult:
        """What keeps a replica out is best told of the nodes that were for sale."""
        if not self._short:
            return found
        market = self._market
        found = replace(found, unfit=tuple(sorted(market.unfit)), sold_out=self._sold_out(found))
        if not market.samples:
            return found
        end = _end_of(found)
        state = with_per_node_work(replace(end, nodes=(*end.nodes, *market.samples)))
        conflicts = {
            entry.workload.name: tuple(reasons.conflict(state, entry))
            for entry in state.entries
            if not entry.per_node and unplaced(state, entry) and not admitting(state, entry).any()
        }
        outcomes = (
            replace(each, conflict=conflicts[each.name]) if each.name in conflicts else each
            for each in found.plan.outcomes
        )
        return replace(found, plan=replace(found.plan, outcomes=tuple(outcomes)))


def _end_of(found: SizeResult) -> Problem:
    pairs = zip(found.moved.workloads, running_after(found.moved, found.plan), strict=True)
    return replace(found.moved, workloads=tuple(replace(w, running=dict(n)) for w, n in pairs))


def _rank(found: SizeResult) -> tuple[int, int, int]:
    return found.price, len(found.moves), sum(each.cost for each in found.plan.outcomes)
