"""The nodes that may be kept or bought, by number, and what they could hold."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from math import ceil, gcd

import numpy as np
from msgspec.structs import replace

from roost.engine.arrays import Bools, Floats
from roost.engine.demand import lacking, wanted_nodes
from roost.engine.rules import node_costs, soft_rules
from roost.engine.search.greedy import GreedyPass, batches
from roost.engine.search.size.needs import Survival, cheapest_mix, needs_of
from roost.engine.state.compiled import State
from roost.model import NODE, Mode, NodeInfo, On, Problem, Spread, Strategy, TopologyKey, keys
from roost.model.sizing import Offer, SizeRequest

_MOST_LOST_DOMAINS = 8
_MOST_KINDS = 150


def with_per_node_work(problem: Problem) -> State:
    """Of nodes that won't all be bought, so rules between per-node replicas are left aside."""
    workloads = (
        w
        if w.mode is Mode.REPLICATED
        else replace(w, rules=tuple(r for r in w.rules if isinstance(r, On)))
        for w in problem.workloads
    )
    state = State(replace(problem, workloads=tuple(workloads)))
    GreedyPass(state, Strategy.SPREAD).run([b for b in batches(state) if b.entries[0].per_node])
    return state


def samples_of(offers: Iterable[Offer]) -> list[NodeInfo]:
    """No real node has a space in its name."""
    names: Counter[str] = Counter()
    found = []
    for offer in offers:
        name = f"{offer.type} in {offer.zone}" if offer.zone else f"new {offer.type}"
        names[name] += 1
        found.append(offer.node.fresh_copy(name + f" ({names[name]})" * (names[name] > 1)))
    return found


def worth_buying(
    problem: Problem, offers: Sequence[Offer], survive: Sequence[TopologyKey]
) -> tuple[list[Offer], set[str]]:
    """Without those that another beats at no higher price, or that some DaemonSets don't fit.

    It names those DaemonSets.
    """
    state = with_per_node_work(Problem(tuple(samples_of(offers)), problem.workloads))
    is_whole, unfit = np.ones(len(offers), np.bool_), set()
    for entries in state.by_name.values():
        for entry in (each for each in entries if each.per_node):
            if (wanted := wanted_nodes(state, entry)).any():
                is_whole &= ~wanted
                unfit.add(entry.workload.name)
    free = state.capacity.matrices([entry.workload for entry in state.entries])[0]
    alike: dict[Hashable, list[int]] = defaultdict(list)
    order = np.lexsort([*-free.T, [offer.price for offer in offers]]).tolist()
    traits, kept = _traits(state, survive), []
    for number in (each for each in order if is_whole[each]):
        rivals = alike[traits[number].tobytes(), offers[number].zone]
        if not (free[rivals] >= free[number]).all(axis=1).any():
            kept.append(number)
            rivals += [] if offers[number].uses else [number]  # One with a limit may run out.
    return [offers[number] for number in sorted(kept)], unfit


def _traits(state: State, survive: Sequence[TopologyKey]) -> Floats:
    """By node, all that rules and losses can tell of it but its size."""
    table = state.table
    lost = [table.domains(each).of for each in survive if each.key not in keys.NODE_IDENTITIES]
    columns: dict[int, object] = {id(each): each for each in lost}
    for entry in state.entries:
        workload = entry.workload
        found: list[object] = [state.open_to(workload)]
        for rule in workload.rules:
            found += [table.mask(rule.predicate)] if isinstance(rule, On) else []
            found += [table.mask(rule.among)] if isinstance(rule, Spread) else []
            found += [
                table.domains(t).of for t in rule.divisions if t.key not in keys.NODE_IDENTITIES
            ]
        columns |= {id(each): each for each in found}
    taints = {each: number for number, each in enumerate({node.taints: 0 for node in table.nodes})}
    return np.array(
        [[taints[node.taints] for node in table.nodes], *columns.values()], np.float64
    ).T


class Market:
    """`offers` has the present nodes and then those for sale. The problem's replicas lack nodes."""

    def __init__(
        self,
        problem: Problem,
        request: SizeRequest,
        kept: Iterable[int],
        held: Sequence[Mapping[int, int]],
    ) -> None:
        """`held` has the replicas that may move, by present node and workload."""
        self._held = [sum(each.values()) for each in held]
        self._running: dict[int, dict[int, int]] = defaultdict(dict)
        for node, counts in enumerate(held):
            for index, count in counts.items():
                self._running[index][node] = count
        self.present, self.kept = len(request.present), frozenset(kept)
        """Those of the present nodes that must stay."""
        for_sale, self.unfit = (
            worth_buying(problem, request.offers, request.survive)
            if request.offers
            else ([], set())
        )
        self.offers = [*request.present, *for_sale]
        self.samples = samples_of(for_sale)
        self.prices: Floats = np.array([offer.price for offer in self.offers], np.float64)
        self.limits: Floats = np.array(request.limits, np.float64)
        self.uses: Floats = np.zeros((len(self.limits), len(self.offers)))
        for number, offer in enumerate(self.offers):
            self.uses[list(offer.uses), number] = list(offer.uses.values())
        # A limit that is exceeded already forbids only more.
        self.limits = np.maximum(self.limits, self.uses[:, : self.present].sum(axis=1))
        self._survive = request.survive
        self.measure(problem)

    def measure(self, problem: Problem, at_risk: Collection[str] = ()) -> None:
        state = with_per_node_work(replace(problem, nodes=(*problem.nodes, *self.samples)))
        counts = {e: lacking(e) for e in state.entries if not e.per_node and lacking(e)}
        divisions = (state.table.domains(each) for each in self._survive if each != NODE)
        few = [each for each in divisions if 1 < each.count <= _MOST_LOST_DOMAINS]
        lasting = {
            e
            for e in counts
            if self._survive and e.workload.given and e.workload.name not in at_risk
        }
        survival = Survival(lasting, few, NODE in self._survive)
        self.shares, self.usable, self.waste = needs_of(state, counts, {}, survival, self._running)
        self.sizes: Floats = state.capacity.size
        self.soft_costs: Floats = sum(
            (node_costs(state, soft_rules(state, e)) * n for e, n in counts.items()),
            np.zeros(state.table.size),
        )
        self._find_bound()

    def price_of(self, offers: Iterable[int]) -> int:
        return sum(self.offers[each].price for each in offers)

    def shape_of(self, offers: Iterable[int]) -> Hashable:
        """It is the same for sets that differ only in which zone has which new nodes."""
        by_zone = defaultdict(list)
        for number in offers:
            offer = self.offers[number]
            by_zone[offer.zone].append((number if number < self.present else -1, offer.type))
        return tuple(sorted(tuple(sorted(each)) for each in by_zone.values()))

    def within_limits(self, offers: Sequence[int]) -> Bools:
        """Which may be bought beside these."""
        left = self.limits - self.uses[:, offers].sum(axis=1)
        allowed: Bools = (self.uses <= left[:, None]).all(axis=0)
        allowed[: self.present] = False
        return allowed

    def present_like(self, offer: int, taken: Sequence[int]) -> int:
        """A present node that is as good as a new one of the offer, or else the offer."""
        is_as_good = (self.shares >= self.shares[:, offer, None]).all(axis=0) & (
            self.prices <= self.prices[offer]
        )
        is_as_good[list(taken)] = False
        zone = self.offers[offer].zone
        nodes = (
            n
            for n in is_as_good[: self.present].nonzero()[0].tolist()
            if self.offers[n].zone == zone
        )
        return max(nodes, key=self._held.__getitem__, default=offer)

    def may_do(self, offers: Sequence[int]) -> bool:
        has_room = (self.shares[:, offers].sum(axis=1) >= 1 - 1e-9).all()
        return bool(has_room) and self.is_within_limits(offers)

    def is_within_limits(self, offers: Sequence[int]) -> bool:
        return bool((self.uses[:, offers].sum(axis=1) <= self.limits).all())

    def _find_bound(self) -> None:
        kept = sorted(self.kept)
        kinds: dict[Hashable, list[int]] = defaultdict(list)
        for node in sorted(
            set(range(self.present)) - self.kept, key=lambda each: -self._held[each]
        ):
            kinds[
                self.prices[node], self.shares[:, node].tobytes(), self.uses[:, node].tobytes()
            ].append(node)
        columns = [*(each[0] for each in kinds.values()), *range(self.present, len(self.offers))]
        scarce = list(kinds.values())[:_MOST_KINDS]
        limits = np.maximum(self.limits, 1)
        rows = np.vstack(
            [
                self.shares[:, columns],
                -self.uses[:, columns] / limits[:, None],
                -np.eye(len(scarce), len(columns)),
            ]
        )
        wanted = np.concatenate(
            [
                1 - self.shares[:, kept].sum(axis=1),
                (self.uses[:, kept].sum(axis=1) - self.limits) / limits,
                [-len(each) for each in scarce],
            ]
        )
        is_new = (
            np.array(columns) >= self.present
        )  # Of two at one price, the present takes no move.
        mix = cheapest_mix(rows, wanted, self.prices[columns] * (1 - 1e-8 * ~is_new))
        least = float(mix.worth @ wanted) * (1 - 1e-9) if mix else 0
        step = gcd(*(self.offers[each].price for each in columns)) or 1
        self.bound = self.price_of(kept) + max(ceil(least / step), 0) * step
        self.worth: Floats = mix.worth[: len(self.shares)] if mix else np.zeros(len(self.shares))
        """Of each row of `shares`."""
        self.in_mix: set[int] = set()
        """The present nodes that the cheapest mix keeps."""
        for nodes, count in zip(kinds.values(), mix.counts if mix else (), strict=False):
            self.in_mix.update(nodes[: int(count + 1e-6)])
