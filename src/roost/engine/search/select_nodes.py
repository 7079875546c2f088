"""Chooses nodes for alike replicas: whole-array steps to a shortlist, then a walk along it.

The result is what placing them one at a time on the best node would give, but the arrays are
visited once for the whole round and not once for each replica.
"""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush, heapreplace

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Numbers, best, with_least
from roost.engine.rules import Check
from roost.engine.rules.check import CLOSED, Tracker
from roost.engine.rules.skew import Levelling
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Strategy

_FEW_CELLS = 12  # Up to here, selecting in each cell beats sorting all nodes.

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
        *,
        look_ahead_costs: Sequence[Tracker] = (),
        one_workload: bool = True,
        closed: Indexes | None = None,
    ) -> None:
        self.state, self.entry, self._pending = state, entry, pending
        self.packs = strategy is Strategy.PACK
        self.counts_own = one_workload and not self.packs
        self.once_a_node = entry.per_node or bool(entry.workload.ports)
        self._allowed = state.open_to(entry.workload).copy()
        if closed is not None:
            self._allowed[closed] = False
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
            self._follow(Levelling(zones, entry.namesakes.per_domain(zones)))
        self.cost = self._opening_cost()
        self.own: Numbers | None = None
        if self.counts_own and entry.namesakes.total:
            self.own = entry.namesakes.per_node()
        capacity = state.capacity
        if self.packs:  # The fullest node first; of empty ones, the largest.
            self.fill = np.where(capacity.load > 0, -capacity.load, 8.0 - capacity.size)
        else:
            self.fill = capacity.load_with(entry.workload)
        self._keys = [key for key in (self.cost, self.own, self.fill) if key is not None]

    def _consult(self, check: Check) -> None:
        settled = check.settled()
        if settled is not None:
            self._settled = settled if self._settled is None else self._settled & settled
        tracker = check.tracker(self._pending)
        if tracker is not None:
            self._follow(tracker)
        elif check.weight is None:
            check.close(self._allowed)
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
            self._allowed &= cost < CLOSED
        return cost

    def choose(self) -> list[int]:
        if self.by_domain and self._pending > 1:
            return (
                self._first_is_last() or self._one_each_by_zone() or self._walk(self._shortlists())
            )
        if self.by_domain:
            return self._only_one()
        shortlist = best(self._allowed.nonzero()[0], self._keys, self._pending)
        if len(shortlist) == 0 or self._pending == 1 or self._one_each_is_best(shortlist):
            nodes: list[int] = shortlist.tolist()
            return nodes
        return self._walk([shortlist])

    def _only_one(self) -> list[int]:
        cost = np.zeros(len(self._allowed)) if self.cost is None else self.cost
        ties: list[Numbers] = []
        for tracker in self.by_domain:
            costs = tracker.costs()
            if costs is not None and tracker.breaks_ties:
                ties.append(costs[tracker.domains.of])
            elif costs is not None:
                cost = cost + costs[tracker.domains.of]
        keys = [cost, *ties, *(key for key in self._keys if key is not self.cost)]
        nodes: list[int] = best((self._allowed & (cost < CLOSED)).nonzero()[0], keys, 1).tolist()
        return nodes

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
        if not (last.fills_emptiest and self.counts_own) or zones.count > _FEW_CELLS:
            return None
        if any(other.domains is not zones for other in others):
            return None
        if self.cost is not None:
            cheapest = with_least(cheapest, self.cost)
        by_zone = zones.split(cheapest)
        levels = last.levels(by_zone)
        if not levels:
            return None
        for other in others:
            if not other.favours_only(by_zone) and other.levels(by_zone) != levels:
                return None
        ranks, capacity = self.fill, self.state.capacity
        if self.own is not None:
            ranks = ranks.copy()
            ranks[self.entry.namesakes.nodes()] = CLOSED
        top = _level_to_hold(levels, self._pending)
        turns: list[tuple[int, float]] = []
        for nodes, level in zip(by_zone.values(), levels, strict=True):
            if (share := top - level) > len(nodes):
                return None
            if share > 0:
                theirs = ranks.take(nodes)
                theirs.partition(share - 1)
                least = sorted(theirs[:share].tolist())
                if not capacity.names_its_node(least[-1]):
                    return None
                turns += enumerate(least, level)
        turns.sort()
        chosen = capacity.nodes_named([rank for _, rank in turns[: self._pending]])
        if self._settled is None and not self.by_node:
            return chosen
        return chosen if self._are_independent(np.array(chosen, np.intp)) else None

    def _are_independent(self, nodes: Indexes) -> bool:
        """Whether a replica on one of them leaves the cost of the others as it is."""
        is_settled = self._settled is None or self._settled[nodes].all()
        return bool(is_settled) and all(tracker.independent(nodes) for tracker in self.by_node)

    def _one_each_is_best(self, shortlist: Indexes) -> bool:
        if not self._are_independent(shortlist):
            return False
        first, last = shortlist[0], shortlist[-1]
        return self.once_a_node or (
            self.counts_own
            and len(shortlist) == self._pending
            and all(key[first] == key[last] for key in self._keys[:-1])
        )

    def _shortlists(self) -> list[Indexes]:
        """The best nodes of each cell: a set of nodes that the trackers can't tell apart."""
        cells = self.state.table.cells(tuple(tracker.domains for tracker in self.by_domain))
        if cells.count <= _FEW_CELLS:
            by_cell = cells.split(self._allowed).values()
            lists = [best(nodes, self._keys, self._pending) for nodes in by_cell]
        else:
            nodes = self._allowed.nonzero()[0]
            nodes = nodes[np.lexsort([key[nodes] for key in (*reversed(self._keys), cells.of)])]
            lists = np.split(nodes, np.diff(cells.of[nodes]).nonzero()[0] + 1)
        return [nodes[: self._pending] for nodes in lists if len(nodes)]

    def _walk(self, shortlists: list[Indexes]) -> list[int]:
        cells = [_Cell(self, nodes) for nodes in shortlists]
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

    def __init__(self, round_: Round, nodes: Indexes) -> None:
        self._round = round_
        self._nodes = nodes
        nothing = [0] * len(nodes)
        costs, owns = (
            nothing if k is None else k[nodes].tolist() for k in (round_.cost, round_.own)
        )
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
                after = min(fill, 0.0) - load if round_.packs else fill + load
                heappush(self._queue, (cost, own + round_.counts_own, after, node))
        self._taken.clear()

    def _measure(self) -> None:
        workload, capacity = self._round.entry.workload, self._round.state.capacity
        rooms = capacity.room(workload.requests, self._nodes)
        loads = capacity.load_of(workload, self._nodes).tolist()
        pairs = zip(rooms.tolist(), loads, strict=True)
        self._room_and_load = dict(zip(self._nodes.tolist(), pairs, strict=True))
