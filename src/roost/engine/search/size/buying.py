"""Adds nodes until all the replicas are placed, and would be again after a loss."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from roost.engine.arrays import Bools, Floats
from roost.engine.demand import lacking, waits_its_turn
from roost.engine.rules import admitting
from roost.engine.search.greedy import GreedyPass, batches
from roost.engine.search.size.market import Market, with_per_node_work
from roost.engine.search.size.needs import cheapest_mix, needs_of
from roost.engine.search.size.packing import Layout, Packed, Packer, Site, offers_in
from roost.model import NODE, NodeState, Problem, Step, Strategy, TopologyKey

Loss = tuple[TopologyKey, Sequence[int], Mapping[str, int]]
"""A domain's nodes, and how many replicas of each workload its loss would strand."""
Losses = Callable[[Problem, Collection[str], float], Iterable[Loss]]
"""Of a cluster in which all runs. The workloads with these names may be stranded.

Until that deadline, a loss that a quick pass leaves in doubt is searched.
"""

_MULTIPLES = (1, 2, 4)


class Buyer:
    def __init__(self, packer: Packer, losses: Losses, effort: float) -> None:
        self._packer, self._market, self._losses, self._effort = (
            packer,
            packer.market,
            losses,
            effort,
        )
        self.at_risk: set[str] = set()

    def losses(self, layout: Layout, deadline: float = 0) -> Iterable[Loss]:
        """With the nodes in the order of an answer, since ties in a recovery go by that."""
        problem = self._packer.as_running(dict(sorted(layout.items())))
        return self._losses(problem, self.at_risk, deadline)

    def mix(
        self, sites: Sequence[Site], headroom: float, spare: float = 0, *, is_wary: bool = True
    ) -> list[int]:
        """Those nodes, and the cheapest others that have room for the rest, and a `spare` share.

        A wary mix shuns nodes that seem too small to pack well.
        """
        market, offers = self._market, offers_in(sites)
        wanted = 1 + spare + headroom - market.shares[:, offers].sum(axis=1)
        wanted[market.shares.max(axis=1, initial=0) > 0.04] -= headroom  # Rounding leaves enough.
        for offer in _rounded(market, market.shares, wanted, offers, is_wary=is_wary):
            offers.append(market.present_like(offer, offers))
        return offers

    def from_mix(self, offers: Sequence[int]) -> Packed:
        packer = self._packer
        sites = packer.new_sites(offers)
        return self.grown(packer.pack(sites, packer.start, self._effort) or self.as_it_is())

    def as_it_is(self) -> Packed:
        start = self._packer.start
        found = self._packer.pack(list(start), start, 0) or self._packer.pack(list(start), {}, 0)
        assert found is not None
        return found

    def grown(self, packed: Packed) -> Packed:
        """Until all are placed, or more nodes place no more."""
        packer = self._packer
        while packed.short:
            problem, sites = packer.as_running(packed.layout), list(packed.layout)
            for offers in self._for_those_lacking(problem, offers_in(sites)):
                more = [*sites, *packer.new_sites(offers)]
                tried = (
                    packer.pack(more, start, self._effort)
                    for start in (packed.layout, packer.start)
                )
                if better := next(
                    (each for each in tried if each and _total(each) < _total(packed)), None
                ):
                    packed = better
                    break
            else:
                break
        return packed

    def surviving(self, layout: Layout) -> Layout:
        """With spare nodes for each loss. Those whom no node would help are then `at_risk`."""
        layout = dict(sorted(layout.items()))
        losses = list(self.losses(layout))
        while losses:
            worst = topology, lost, stranded = max(losses, key=lambda loss: sum(loss[2].values()))
            site = list(layout)[lost[0]]
            for more in self._for_loss(layout, worst):
                after, node = list(self.losses(more)), list(more).index(site)
                left = (sum(n.values()) for t, nodes, n in after if t == topology and node in nodes)
                if sum(left) < sum(stranded.values()):
                    layout, losses = more, after
                    break
            else:
                self.at_risk.update(stranded)
                losses = list(self.losses(layout))
        return layout

    def _for_loss(self, layout: Layout, loss: Loss) -> Iterator[Layout]:
        """The cheapest first. Other replicas may take the new room, and then it takes more."""
        packer, market, (topology, lost, _) = self._packer, self._market, loss
        problem, bought = packer.as_running(layout), offers_in(layout)
        value = problem.nodes[lost[0]].attributes.get(topology.key)
        nodes = (
            replace(n, state=NodeState.DOWN) if at in lost else n
            for at, n in enumerate(problem.nodes)
        )
        elsewhere = np.array(
            [topology == NODE or n.attributes.get(topology.key) != value for n in market.samples],
            np.bool_,
        )
        after = replace(problem, nodes=tuple(nodes))
        ways = self._for_those_lacking(after, bought, elsewhere, loss[2])
        if topology == NODE and any(w.new_volumes for w in problem.workloads if w.name in loss[2]):
            # A replica can't leave the zone of the volume that it has made.
            zone = market.offers[bought[lost[0]]].zone
            beside = np.array([each.zone == zone for each in market.offers[market.present :]])
            ways += self._for_those_lacking(after, bought, beside, loss[2])
        for offers in (way * times for times in _MULTIPLES for way in ways):
            if market.is_within_limits([*bought, *offers]):
                more = packer.pack([*layout, *packer.new_sites(offers)], layout, self._effort)
                if more and not more.short:
                    yield dict(sorted(more.layout.items()))

    def _for_those_lacking(
        self,
        problem: Problem,
        bought: Sequence[int],
        among: Bools | None = None,
        stranded: Collection[str] = (),
    ) -> list[list[int]]:
        """Ways to grow: the cheapest, and then large nodes, for replicas that must be together.

        The `stranded` get new room even if this pass finds them some, which a loss's did not.
        """
        market, first = self._market, len(problem.nodes)
        state = with_per_node_work(replace(problem, nodes=(*problem.nodes, *market.samples)))
        samples = np.arange(first, state.table.size)
        order = [b for b in batches(state) if not b.entries[0].per_node]
        steps = GreedyPass(state, Strategy.SPREAD, closed=samples).run(order)
        if not any(lacking(e) for name in stranded for e in state.by_name[name]):
            last = {
                s.workload: s for s in steps if state.entries[s.workload].workload.name in stranded
            }
            state.apply([Step(index, each.nodes[-1:]) for index, each in last.items()], -1)
        is_for_sale = np.zeros(state.table.size, np.bool_)
        is_for_sale[first:] = market.within_limits(bought)[market.present :] & (
            True if among is None else among
        )
        counts = {e: lacking(e) for e in state.entries if not e.per_node and lacking(e)}
        within = {}
        for entry in counts:
            within[entry] = admitting(state, entry) & is_for_sale
            if not within[entry].any() and waits_its_turn(entry):
                within[entry] = state.open_to(entry.workload) & is_for_sale
        found = needs_of(state, counts, within)
        shares = np.hstack([np.zeros((len(found.shares), market.present)), found.shares[:, first:]])
        if not len(shares):
            return []
        ways = [_rounded(market, shares, np.ones(len(shares)), bought)]
        usable = market.present + found.usable[first:].nonzero()[0]
        largest = {
            market.offers[n].zone: n
            for n in usable[np.argsort(market.sizes[usable], kind="stable")].tolist()
        }
        ways += (
            [[offer] for offer in largest.values()]
            if stranded or any(map(waits_its_turn, counts))
            else []
        )
        return list(filter(None, ways))


def _total(packed: Packed) -> int:
    return sum(packed.short.values())


def _stranded(losses: Sequence[Loss], lost: Sequence[int]) -> int:
    return sum(sum(counts.values()) for _, nodes, counts in losses if lost[0] in nodes)


def _rounded(
    market: Market, shares: Floats, wanted: Floats, bought: Sequence[int], *, is_wary: bool = True
) -> list[int]:
    """Whole nodes: those of the cheapest mix, and then whichever covers most for its price."""
    allowed, chosen = market.within_limits(bought), list[int]()
    can_be_had = shares[:, allowed].any(axis=1)
    shares, wanted = shares[can_be_had], wanted[can_be_had]
    # Large nodes pack better. Of those that cost the same, it takes those that soft rules favour.
    prices = (
        (market.prices + 1e-3)
        * (1 + market.waste * is_wary)
        * (1 + 1e-7 * market.soft_costs / (market.soft_costs.max(initial=0) or 1))
    )
    twins: dict[Hashable, list[int]] = defaultdict(list)
    for offer in allowed.nonzero()[0].tolist():
        twins[prices[offer], shares[:, offer].tobytes()].append(offer)
    by_zone: dict[str, float] = defaultdict(float)
    for offer in bought:
        by_zone[market.offers[offer].zone] += market.sizes[offer]
    left = market.limits - market.uses[:, bought].sum(axis=1)

    def buy(offer: int) -> None:
        """Or its twin in a zone that has less."""
        alike = twins[prices[offer], shares[:, offer].tobytes()]
        if alike := [each for each in alike if (market.uses[:, each] <= left).all()]:
            chosen.append(offer := min(alike, key=lambda each: by_zone[market.offers[each].zone]))
            by_zone[market.offers[offer].zone] += market.sizes[offer]
            left[:] -= market.uses[:, offer]

    columns, scale = allowed.nonzero()[0], np.maximum(market.limits, 1)
    rows = np.vstack([shares, -market.uses / scale[:, None]])[:, columns]
    mix = cheapest_mix(rows, np.concatenate([wanted, -left / scale]), prices[columns])
    counts = Counter(
        dict(zip(columns.tolist(), (mix.counts + 1e-6).astype(int).tolist(), strict=True))
        if mix
        else {}
    )
    for offer in sorted(counts.elements(), key=lambda each: -market.sizes[each]):
        buy(offer)
    while (lack := np.maximum(wanted - shares[:, chosen].sum(axis=1), 0)).max(initial=0) > 1e-9:
        covered = (
            np.minimum(shares, lack[:, None]).sum(axis=0)
            * allowed
            * (market.uses <= left[:, None]).all(axis=0)
        )
        if not covered.any():
            break
        buy(int((covered / prices).argmax()))
    return chosen
