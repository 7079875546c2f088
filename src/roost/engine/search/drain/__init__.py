"""From nodes that are to be taken out, to waves of moves that empty them."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from roost.engine.explanations.results import outcomes
from roost.engine.search.drain.evacuation import Evacuation
from roost.engine.search.drain.hindrances import Hindrances
from roost.engine.search.drain.mover import Mover, Resident
from roost.engine.search.rebalance.history import net_counts
from roost.engine.state.compiled import State
from roost.model import Change, Outcome, Problem, RuleReason, Stay, Strategy
from roost.model.drain import (
    Disruptions,
    DrainRequest,
    DrainResult,
    Hindrance,
    Wave,
    heeds_closing,
    keeps_a_majority,
    with_closed,
)
from roost.model.results import in_steps
from roost.model.wording import count_of


def find_waves(
    problem: Problem,
    request: DrainRequest,
    strategy: Strategy,
    seconds: float,
    most_waves: int | None,
) -> DrainResult:
    """`seconds` are for making room."""
    planner = _Planner(problem, request, strategy, seconds)
    waves = tuple(islice(planner.rolling(), most_waves) if request.rolling else planner.for_good())
    return DrainResult(
        waves=waves,
        blocked=tuple(planner.blocked),
        downtime=tuple(planner.downtime),
        outcomes=() if most_waves else planner.outcomes(),
        timed_out=planner.timed_out,
    )


class _Planner:
    def __init__(
        self, problem: Problem, request: DrainRequest, strategy: Strategy, seconds: float
    ) -> None:
        self._problem, self._request, self._strategy = problem, request, strategy
        self._seconds, self._allowed = seconds, Disruptions(problem)
        self.blocked: list[Hindrance] = []
        self.downtime: list[Hindrance] = []
        self.timed_out = False
        self._heeds_closing = request.rolling and heeds_closing(problem)
        self._mover = self._mover_with(() if request.rolling else request.nodes, [])
        self._nodes = [self._mover.state.table.index[name] for name in request.nodes]
        self._visitors: dict[int, set[int]] = defaultdict(set)
        """For each node to be emptied, at least the workloads that are there."""
        names = set(request.nodes)
        for index, workload in enumerate(problem.workloads):
            for name in workload.running.keys() & names:
                self._visitors[self._mover.state.table.index[name]].add(index)

    def _mover_with(self, closed: Sequence[str], moves: list[Change]) -> Mover:
        state = State(with_closed(self._problem, set(closed)) if closed else self._problem)
        state.add_all(net_counts(state, moves))
        mover = Mover(state, self._allowed, self._strategy, self._request.allow_downtime)
        mover.closed[[state.table.index[name] for name in closed]] = True
        mover.moves = moves
        return mover

    def _residents(self, nodes: Sequence[int]) -> tuple[list[Resident], list[Resident]]:
        """Those that may be moved, and those that may not and don't simply go with their node."""
        mover, leavers, fixed = self._mover, list[Resident](), list[Resident]()
        for node in nodes:
            for entry in (mover.state.entries[index] for index in sorted(self._visitors[node])):
                if self._allowed.stay(entry.index) is not Stay.WITH_NODE:
                    count = entry.placed.by_node.get(node, 0)
                    (leavers if mover.orders(entry, node) else fixed).extend(
                        [(entry, node)] * count
                    )
        return leavers, fixed

    def _empty(
        self, nodes: Sequence[int], *, is_quick: bool
    ) -> tuple[list[Change], Hindrances] | None:
        """It books the moves. A quick try gives up where room must be made, or a replica stop."""
        mover, made = self._mover, len(self._mover.moves)
        leavers, fixed = self._residents(nodes)
        evacuation = Evacuation(mover, leavers)
        if is_quick and (fixed or not evacuation.move_directly()):
            return None
        if not is_quick:
            began = time.monotonic()
            evacuation.move_all(began + self._seconds)
            self._seconds -= (time.monotonic() - began) * evacuation.has_searched
            self.timed_out |= evacuation.timed_out
        found = Hindrances(mover)
        found.of_moves(mover.moves[made:])
        found.of_those_left([*fixed, *evacuation.stuck], evacuation)
        return mover.moves[made:], found

    def for_good(self) -> list[Wave]:
        """All the nodes are closed from the start, so no replica moves twice."""
        size = self._request.at_once
        self._check_majority(self._nodes)
        with self._mover.trial() as trial:
            waves, downtime = [], []
            for nodes in (self._nodes[at : at + size] for at in range(0, len(self._nodes), size)):
                if (quick := self._empty(nodes, is_quick=True)) is None:
                    break
                waves.append(Wave(tuple(nodes), tuple(quick[0])))
                downtime += quick[1].downtime
            else:
                trial.keep()
                self.downtime += downtime
                return waves
        whole = self._empty(self._nodes, is_quick=False)
        assert whole is not None
        moves, found = whole
        self.blocked += found.blocked
        self.downtime += found.downtime
        return list(_in_waves(self._nodes, size, moves, found.stops))

    def rolling(self) -> Iterator[Wave]:
        """The emptiest go first, since only their replicas have no finished node to go to."""
        index, size = self._mover.state.table.index, self._request.at_once
        begun = [index[name] for name in self._request.begun]
        occupants = self._mover.state.capacity.occupants
        queue = sorted(self._nodes, key=lambda node: (node not in begun, occupants[node]))
        retried: set[int] = set()
        while queue:
            nodes = self._next_nodes(queue, len(begun) or size)
            while (
                isinstance(wave := self._wave(nodes, queue, begun), list)
                and len(nodes) > 1
                and not begun
            ):
                nodes = nodes[: len(nodes) // 2]
            queue = [node for node in queue if node not in nodes]
            if isinstance(wave, Wave):
                yield wave
            elif (
                queue and not begun and not all(h.proven for h in wave) and nodes[0] not in retried
            ):
                retried.add(nodes[0])  # Other waves may leave more room in one piece.
                queue.append(nodes[0])
            else:
                self.blocked += wave
            begun = []

    def _next_nodes(self, queue: Sequence[int], size: int) -> list[int]:
        nodes = [queue[0]]
        for node in queue[1:]:
            if len(nodes) == size:
                break
            if self._keeps_a_majority([*nodes, node]):
                nodes.append(node)
        return nodes

    def _wave(
        self, nodes: Sequence[int], queue: Sequence[int], begun: Sequence[int]
    ) -> Wave | list[Hindrance]:
        """A wave that is blocked leaves nothing booked."""
        if not self._keeps_a_majority(nodes):
            return [self._lost_majority(nodes)]
        if self._heeds_closing:
            names = [self._problem.nodes[node].name for node in nodes]
            self._mover = self._mover_with(names, self._mover.moves)
        mover = self._mover
        mover.closed[:], mover.due[:] = False, False
        mover.closed[nodes], mover.due[queue] = True, True
        with mover.trial() as trial:
            answer = self._empty(nodes, is_quick=len(nodes) > 1 and not begun)
            if answer is None or answer[1].blocked:
                return answer[1].blocked if answer else []
            trial.keep()
        moves, found = answer
        self.downtime += found.downtime
        for move in moves:
            assert move.target is not None
            self._visitors[move.target].add(move.workload)
        return Wave(tuple(nodes), tuple(moves), tuple(found.stops))

    def _keeps_a_majority(self, nodes: Sequence[int]) -> bool:
        names = [self._problem.nodes[node].name for node in nodes]
        return keeps_a_majority(self._problem, self._request.voters, names)

    def _check_majority(self, nodes: Sequence[int]) -> None:
        if not self._keeps_a_majority(nodes):
            self.blocked.append(self._lost_majority(nodes))

    def _lost_majority(self, nodes: Sequence[int]) -> Hindrance:
        voters = self._request.voters
        node = next(n for n in reversed(nodes) if self._problem.nodes[n].name in voters)
        site, needed = self._problem.nodes[node], len(voters) // 2 + 1
        managers = count_of(len(voters), "manager")
        why = f"its loss would cost the quorum, which is {needed} of {managers}"
        return Hindrance(None, node, RuleReason(site.origin.saying(f"manager {site.name}"), why))

    def outcomes(self) -> tuple[Outcome, ...]:
        if self._heeds_closing:
            self._mover = self._mover_with((), self._mover.moves)
        state = self._mover.state
        if not self._request.rolling and not self.blocked:
            state.take_out(
                self._nodes, (state.entries[i] for each in self._visitors.values() for i in each)
            )
        return outcomes(state, set(state.entries))


def _in_waves(
    nodes: Sequence[int], size: int, moves: Sequence[Change], stops: Sequence[Change]
) -> Iterator[Wave]:
    """Cuts one order of moves where nodes become empty. Replicas stop only after all the moves."""
    ends: Counter[int | None] = Counter()
    made = 0
    for step in in_steps(moves):
        made += len(step)
        for move in step:
            ends[move.source] = made
    for stop in stops:
        ends[stop.source] = made
    ranked, start = sorted(nodes, key=ends.__getitem__), 0
    for at in range(0, len(ranked), size):
        wave = ranked[at : at + size]
        end = made if at + size >= len(ranked) else ends[wave[-1]]
        own = (stop for stop in stops if stop.source in wave)
        yield Wave(tuple(wave), tuple(moves[start:end]), tuple(own))
        start = end
