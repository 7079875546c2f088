"""Chooses nodes for alike replicas: whole-array steps to a shortlist, then a walk along it.

The result is what placing them one at a time on the best node would give, but the arrays are
visited once for the whole round and not once for each replica.
"""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush, heapreplace

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Numbers, best, best_one, with_least
from roost.engine.rules import Check
from roost.engine.rules.check import CLOSED, Tracker
from roost.engine.rules.skew import Levelling
from roost.engine.state.compiled import State
from roost.engine.state.nodes import FEW_DOMAINS, Split
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Strategy

_Rank = tuple[float, int, float, int]  # Cost, own replicas, fill, and the node itself.


class Round:
    """The best nodes for up to `pending` more replicas, in order, as things stand.

    It may stop early where a placement changes too much to follow; the caller books what was
    chosen and starts another round, until one chooses nothing.
    """

    def __init__(
        self,
        state: State,
        entry: CompiledWorkload,
        checks: Sequence[Check],
        pending: int,
        strategy: Strategy,
        look_ahead_costs: Sequence[Tracker] = (),
        one_workload: bool = True,
        closed: Indexes | None = None,
    ) -> None:
        self.state, self.entry, self._pending = state, entry, pending
        self.packs = strategy is Strategy.PACK
        self.counts_own = one_workload and not self.packs
        self.once_a_node = entry.per_node or bool(entry.workload.ports)
        self._allowed = state.open_to(entry.workload)
        if closed is not None:
            self._own_mask()[closed] = False
        self.fixed: Floats | None = None
        self._settled: Bools | None = None
        self.by_node: list[Tracker] = []
        self.by_domain: list[Tracker] = []
        for check in checks:
            self._consult(check)
        for look_ahead in look_ahead_costs:
            self._follow(look_ahead)
        has_siblings = not entry.per_node and (pending > 1 or entry.namesakes.total)
        if self.counts_own and has_siblings and (zones := state.zones_of(entry.workload)):
            self._follow(Levelling(zones, entry.namesakes.listed(zones)))
        self.cost = self._opening_cost()
        capacity = state.capacity
        if self.packs:  # The fullest node first; of empty ones, the largest.
            self.fill = np.where(capacity.occupants > 0, -capacity.load, 8.0 - capacity.size)
        else:
            self.fill = capacity.load_with(entry.workload)

    def _own_mask(self) -> Bools:
        """Most rounds close no node, and can share the state's mask and all that is known of it."""
        if not self._allowed.flags.writeable:
            self._allowed = self._allowed.copy()
        return self._allowed

    def _consult(self, check: Check) -> None:
        settled = check.settled()
        if settled is not None:
            self._settled = settled if self._settled is None else self._settled & settled
        tracker = check.tracker(self._pending)
        if tracker is not None:
            self._follow(tracker)
        elif check.weight is None:
            check.close(self._own_mask())
        elif (faults := check.faults()) is not None:
            cost = faults * check.price
            self.fixed = cost if self.fixed is None else self.fixed + cost

    def _follow(self, tracker: Tracker) -> None:
        by_node = tracker.domains.are_nodes and not tracker.breaks_ties
        (self.by_node if by_node else self.by_domain).append(tracker)

    def _opening_cost(self) -> Floats | None:
        cost = self.fixed
        for tracker in self.by_node:
            costs = tracker.costs()
            if costs is not None:
                cost = costs[:-1].copy() if cost is None else cost + costs[:-1]
        if cost is not None and self.by_node:
            self._allowed = self._allowed & (cost < CLOSED)
        return cost

    def choose(self) -> list[int]:
        if self._pending == 1:
            return self._only_one()
        if self.by_domain:
            return (
                self._first_is_last() or self._one_each_by_zone() or self._walk(self._shortlists())
            )
        keys = self._keys()
        shortlist = best(self._allowed.nonzero()[0], keys, self._pending)
        if len(shortlist) == 0 or self._one_each_is_best(shortlist, keys):
            nodes: list[int] = shortlist.tolist()
            return nodes
        return self._walk([shortlist])

    def own(self) -> Numbers | None:
        """The replicas that each node has already, if they count."""
        namesakes = self.entry.namesakes
        return namesakes.per_node() if self.counts_own and namesakes.total else None

    def _keys(self) -> list[Numbers]:
        return [key for key in (self.cost, self.own(), self.fill) if key is not None]

    def _only_one(self) -> list[int]:
        cost, allowed = self.cost, self._allowed
        ties: list[Numbers] = []
        for tracker in self.by_domain:
            costs = tracker.costs()
            if costs is not None and tracker.breaks_ties:
                ties.append(costs.take(tracker.domains.of))
            elif costs is not None:
                costs = costs.take(tracker.domains.of)
                cost = costs if cost is None else cost + costs
                allowed = allowed & (costs < CLOSED)
        keys = [key for key in (cost, *ties, self.own(), self.fill) if key is not None]
        return best_one(allowed, keys)

    def _first_is_last(self) -> list[int] | None:
        """Spares the shortlists where the best node ends the round."""
        ending = [each for each in (*self.by_domain, *self.by_node) if each.ends_round]
        is_unsettled = self._settled is not None and not self._settled[self._settled.argmax()]
        for node in self._only_one() if ending or is_unsettled else ():
            if is_unsettled or any(e.is_ended_by(e.domains.of.item(node)) for e in ending):
                for each in ending:
                    each.add(each.domains.of.item(node))
                return [node]
        return None

    def _one_each_by_zone(self) -> list[int] | None:
        """The nodes that the walk would give, where each zone has enough equally good ones."""
        *others, last = self.by_domain
        zones, cheapest = last.domains, self._allowed
        ends_level = last.fills_emptiest or (last.only_ends_level and not others)
        if not (ends_level and self.counts_own) or zones.count > FEW_DOMAINS:
            return None
        if self.cost is not None:
            cheapest = with_least(cheapest, self.cost)
        by_zone = zones.split(cheapest)
        levels = last.levels(by_zone.domains)
        if not levels:
            return None
        for other in others:
            if other.domains is not zones or not (
                other.favours_only(by_zone.domains) or other.levels(by_zone.domains) == levels
            ):
                return None
        ranks = self.fill
        if self.entry.namesakes.total:
            ranks = ranks.copy()
            ranks[self.entry.namesakes.nodes()] = CLOSED
        least = _in_turns(by_zone, ranks, levels, self._pending)
        if last.only_ends_level:
            least.sort()
        chosen = self.state.capacity.nodes_named(least) if len(least) == self._pending else None
        return chosen if chosen and self._are_independent(chosen) else None

    def _are_independent(self, nodes: Indexes | list[int]) -> bool:
        """Whether a replica on one of them leaves the cost of the others as it is."""
        for tracker in self.by_node:
            if not tracker.independent(nodes):
                return False
        return self._settled is None or bool(self._settled[nodes].all())

    def _one_each_is_best(self, shortlist: Indexes, keys: Sequence[Numbers]) -> bool:
        if not self._are_independent(shortlist):
            return False
        first, last = shortlist[0], shortlist[-1]
        return self.once_a_node or (
            self.counts_own
            and len(shortlist) == self._pending
            and all(key[first] == key[last] for key in keys[:-1])
        )

    def _shortlists(self) -> list[Indexes]:
        """The best nodes of each cell: a set of nodes that the trackers can't tell apart."""
        cells = self.state.table.cells(tuple(tracker.domains for tracker in self.by_domain))
        keys = self._keys()
        if cells.count <= FEW_DOMAINS:
            lists = [best(nodes, keys, self._pending) for nodes in cells.split(self._allowed).nodes]
        else:
            nodes = self._allowed.nonzero()[0]
            nodes = nodes[np.lexsort([key[nodes] for key in (*reversed(keys), cells.of)])]
            lists = np.split(nodes, np.diff(cells.of[nodes]).nonzero()[0] + 1)
        return [nodes[: self._pending] for nodes in lists if len(nodes)]

    def _walk(self, shortlists: list[Indexes]) -> list[int]:
        own = self.own()
        cells = [_Cell(self, nodes, own) for nodes in shortlists]
        queue = [(cell.rank(), number) for number, cell in enumerate(cells)]
        heapify(queue)
        closed: list[int] = []
        chosen: list[int] = []
        while queue:
            queued, number = queue[0]
            cell = cells[number]
            rank = cell.rank()
            if rank[0] == CLOSED:
                closed.append(heappop(queue)[1])
                continue
            if rank > queued:  # A placement in another cell of one of its domains made it dearer.
                heapreplace(queue, (rank, number))
                continue
            node = rank[-1]
            chosen.append(node)
            changed = False
            stale = self._settled is not None and not self._settled[node]
            for tracker, domain in cell.domains:
                if tracker.add(domain):
                    changed = True
                    stale |= tracker.ends_round
            for tracker in self.by_node:
                stale |= tracker.add(node)
            if stale or len(chosen) == self._pending:
                break
            if cell.take():
                heapreplace(queue, (cell.rank(), number))
            else:
                heappop(queue)
            if changed:  # Any cell may be cheaper now than the queue has it.
                queue = [(cells[n].rank(), n) for n in (*closed, *(n for _, n in queue))]
                heapify(queue)
                closed.clear()
        return chosen


def _in_turns(by_zone: Split, ranks: Floats, levels: list[int], count: int) -> Floats:
    """The lowest ranks, where a zone with the fewest replicas has the next turn.

    If a zone runs out of nodes, there are too few or one is infinite.
    """
    if min(levels) == max(levels):
        layers = by_zone.lowest(ranks, -(-count // len(levels))).T.copy()
        layers.sort()
        return layers.ravel()[:count]
    rows = by_zone.lowest(ranks, depth := _level_to_hold(levels, count) - min(levels))
    if rows.shape[1] < depth:
        return ranks[:0]
    turns = np.add.outer(levels, np.arange(depth))
    return rows.take(np.lexsort((rows.ravel(), turns.ravel()))[:count])


def _level_to_hold(levels: Sequence[int], more: int) -> int:
    """The least count to which the emptier domains must be filled, to take so many more."""
    total = more
    for filled, level in enumerate(rising := sorted(levels), 1):
        total += level
        top = -(-total // filled)
        if filled == len(rising) or top <= rising[filled]:
            break
    return top


class _Cell:
    """One shortlist, which yields its best node however many replicas each has taken."""

    def __init__(self, round_: Round, nodes: Indexes, own: Numbers | None) -> None:
        self._round = round_
        self._nodes = nodes
        nothing = [0] * len(nodes)
        costs, owns = (nothing if k is None else k[nodes].tolist() for k in (round_.cost, own))
        # Sorted, and so already a heap.
        self._queue: list[_Rank] = list(
            zip(costs, owns, round_.fill[nodes].tolist(), nodes.tolist(), strict=True)
        )
        self._taken: list[_Rank] = []
        self._room_and_load: dict[int, tuple[int, float]] = {}
        first = nodes.item(0)
        self.domains = [(each, each.domains.of.item(first)) for each in round_.by_domain]

    def rank(self) -> tuple[float, tuple[float, ...], int, float, int]:
        cost, own, fill, node = self._queue[0]
        ties: tuple[float, ...] = ()
        for tracker, domain in self.domains:
            if tracker.breaks_ties:
                ties += (tracker.cost(domain),)
            else:
                cost += tracker.cost(domain)
        return cost, ties, own, fill, node

    def take(self) -> bool:
        """Puts a replica on the best node, and says whether any node is left."""
        queue = self._queue
        taken = heappop(queue)
        if self._round.once_a_node:
            return bool(queue)
        self._taken.append(taken)
        # A second replica on a node can't beat a first on one that is as good, so that can wait.
        if not (self._round.counts_own and queue and queue[0][:2] == taken[:2]):
            self._queue_again()
        return bool(queue)

    def _queue_again(self) -> None:
        round_ = self._round
        if not self._room_and_load:
            self._measure()
        for _, own, fill, node in self._taken:
            room, load = self._room_and_load[node]
            self._room_and_load[node] = room - 1, load
            cost = 0.0 if round_.fixed is None else round_.fixed.item(node)
            for tracker in round_.by_node:
                cost += tracker.cost(node)
            if room > 1 and cost < CLOSED:
                if round_.packs and fill > 0:  # It was free, though per-node work may load it.
                    fill = -round_.state.capacity.load.item(node)
                after = fill - load if round_.packs else fill + load
                heappush(self._queue, (cost, own + round_.counts_own, after, node))
        self._taken.clear()

    def _measure(self) -> None:
        workload, capacity = self._round.entry.workload, self._round.state.capacity
        rooms = capacity.room(workload.requests, self._nodes)
        loads = capacity.load_of(workload, self._nodes).tolist()
        pairs = zip(rooms.tolist(), loads, strict=True)
        self._room_and_load = dict(zip(self._nodes.tolist(), pairs, strict=True))
