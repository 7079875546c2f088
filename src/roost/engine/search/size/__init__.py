"""The cheapest nodes: a mix by the linear programme, trades, and where it is small every set."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from math import ceil

from msgspec.structs import replace

from roost.engine.demand import unplaced
from roost.engine.explanations import reasons
from roost.engine.rules import admitting
from roost.engine.search.planning import fill
from roost.engine.search.size.buying import Buyer, Losses
from roost.engine.search.size.enumerating import Sets
from roost.engine.search.size.market import with_per_node_work
from roost.engine.search.size.packing import Layout, Packed, Packer, Site, offers_in
from roost.engine.search.size.trading import Trader
from roost.engine.search.size.transition import Transition
from roost.engine.state.compiled import State
from roost.model import Mode, Problem, Strategy
from roost.model.results import running_after
from roost.model.sizing import SizeRequest, SizeResult

_HEADROOM = 0.008
_SMALL, _MIDDLING = 40, 1000  # Replicas.
_REPLICAS_IN_ALL_SETS = 800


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
        self._timed_out = False

    def run(self) -> SizeResult:
        packer, market, buyer = self._packer, self._market, self._buyer
        starts = self._starts()
        fewest = min(starts, key=lambda each: sum(each.short.values()))
        for index, count in fewest.short.items():
            self._short[self._problem.workloads[index].name] += count
        if fewest.short:
            packer.settle_for(fewest.short)
        layouts = [buyer.surviving(each.layout) for each in starts if each.short == fewest.short]
        patience = min(max(20_000 // self._size, 3), 12)
        trader = Trader(
            packer, lambda layout: not buyer.losses(layout), patience, self._effort, self._deadline
        )
        for start in sorted(layouts, key=self._price):
            layouts += trader.cheaper_than(start)
        found = self._first_that_works(sorted(layouts, key=self._rank))
        found = replace(found, bound=market.bound)
        if self._size <= _SMALL and not fewest.short:
            found = self._best_of_all_sets(found)
        return replace(
            self._with_reasons(found, fewest),
            bound=min(found.bound, found.price),
            at_risk=tuple(sorted(buyer.at_risk)),
            timed_out=self._timed_out or packer.timed_out or trader.timed_out,
        )

    def _price(self, layout: Layout) -> int:
        return self._market.price_of(offers_in(layout))

    def _rank(self, layout: Layout) -> tuple[int, int]:
        return self._price(layout), -sum(self._packer.staying(site, layout) for site in layout)

    def _starts(self) -> list[Packed]:
        """The cluster as it is, grown where need be, and the cheapest mix."""
        packer, market, buyer = self._packer, self._market, self._buyer
        starts = [buyer.grown(buyer.as_it_is())] if market.present else []
        if not starts or not self._request.keep:
            kept = [
                site for site in packer.start if site[0] in market.kept or site[0] in market.in_mix
            ]
            starts.append(buyer.from_mix(kept, _HEADROOM))
        return starts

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
        return found

    def _answer(self, layout: Layout) -> SizeResult | None:
        answer = Transition(
            self._problem, self._packer, layout, max(self._deadline, time.monotonic() + 1)
        )
        ways: Sequence[Callable[[], SizeResult | None]] = (
            lambda: answer.unaided(
                makes_room=self._size <= _MIDDLING, searches=self._size <= _SMALL
            ),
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
        if not self._request.survive:
            return True
        pairs = zip(found.moved.workloads, running_after(found.moved, found.plan), strict=True)
        end = replace(
            found.moved, workloads=tuple(replace(w, running=dict(held)) for w, held in pairs)
        )
        return not self._losses(end, self._buyer.at_risk)

    def _best_of_all_sets(self, best: SizeResult) -> SizeResult:
        """Of the cheapest, it takes the fewest moves, and then the least soft cost."""
        packer, doubtful = self._packer, best.price
        sets = Sets(
            self._market, self._size + len(self._market.samples) * bool(self._request.survive)
        )
        for number, offers in enumerate(sets.up_to(best.price)):
            price = self._market.price_of(offers)
            self._timed_out |= time.monotonic() > self._deadline
            is_settled = price >= best.price and not any(_rank(best)[1:])
            if (
                is_settled
                or price > best.price
                or number * self._size > _REPLICAS_IN_ALL_SETS
                or self._timed_out
            ):
                break
            sites = packer.new_sites(offers)
            state = State(packer.on(sites))
            filled = fill(state, Strategy.SPREAD, self._deadline, effort=0.02)
            layout: dict[Site, Counter[int]] = {site: Counter() for site in sites}
            for step in filled.additions:
                for node in step.nodes:
                    layout[sites[node]][step.workload] += 1
            is_short = any(unplaced(state, e) for each in state.by_name.values() for e in each)
            if not is_short and (found := self._answer(layout)):
                best = replace(found, bound=best.bound) if _rank(found) < _rank(best) else best
            elif not is_short or filled.unproven:
                doubtful = min(doubtful, price)
        return replace(best, bound=max(best.bound, min(doubtful, ceil(sets.floor))))

    def _with_reasons(self, found: SizeResult, packed: Packed) -> SizeResult:
        """What keeps a replica out is best told of the nodes that were for sale."""
        if not self._short or not self._market.samples:
            return found
        problem = self._packer.as_running(packed.layout)
        state = with_per_node_work(replace(problem, nodes=(*problem.nodes, *self._market.samples)))
        conflicts = {
            entry.workload.name: tuple(reasons.conflict(state, entry))
            for entry in (state.entries[index] for index in packed.short)
            if not entry.per_node and not admitting(state, entry).any()
        }
        outcomes = (
            replace(each, conflict=conflicts[each.name]) if each.name in conflicts else each
            for each in found.plan.outcomes
        )
        return replace(found, plan=replace(found.plan, outcomes=tuple(outcomes)))


def _rank(found: SizeResult) -> tuple[int, int, int]:
    return found.price, len(found.moves), sum(each.cost for each in found.plan.outcomes)
