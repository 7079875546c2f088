"""The steps to a set of nodes: new ones join, replicas move, and the rest are placed."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from roost.engine.explanations.results import outcomes
from roost.engine.search.best import BestPlan
from roost.engine.search.draft import Draft
from roost.engine.search.drain import find_waves
from roost.engine.search.drain.mover import Mover
from roost.engine.search.greedy import GreedyPass, batches
from roost.engine.search.improve import meet_soft_rules
from roost.engine.search.planning import fill
from roost.engine.search.safe_moves import in_safe_order
from roost.engine.search.size.packing import Layout, Packer, offers_in
from roost.engine.state.compiled import State
from roost.model import Change, NodeInfo, PlanResult, Problem, Stay, Step, Strategy
from roost.model.drain import Disruptions, DrainRequest, DrainResult, Wave, with_closed
from roost.model.results import RebalanceResult, running_after
from roost.model.sizing import SizeResult

_EFFORT = 0.1


class Transition:
    """For the nodes of a layout. Its replicas are a hint, which is followed only where need be."""

    def __init__(self, problem: Problem, packer: Packer, layout: Layout, deadline: float) -> None:
        market, self._loose, self._deadline = packer.market, packer.loose, deadline
        sites = sorted(layout)
        new = [market.offers[offer] for offer in offers_in(sites) if offer >= market.present]
        self._offers = (*market.offers[: market.present], *new)
        self._present = market.present
        self._remove = tuple(sorted(set(range(market.present)).difference(offers_in(sites))))
        numbers = (
            *(n for n in range(market.present) if n not in self._remove),
            *range(market.present, len(self._offers)),
        )
        self._hint = dict(zip(numbers, map(layout.__getitem__, sites), strict=True))
        joined = replace(
            problem,
            nodes=(*problem.nodes, *_named(problem, [(each.type, each.node) for each in new])),
        )
        self._is_afresh = not any(each.running for each in problem.workloads)
        self._start = joined if self._is_afresh else _with_per_node_work(joined)

    def unaided(self, *, makes_room: bool, searches: bool) -> SizeResult | None:
        """As `drain` and then `plan` would do it, which takes the fewest moves."""
        moves: Sequence[Change] = ()
        if self._remove:
            seconds = max(self._deadline - time.monotonic(), 0) * makes_room
            found = find_waves(self._start, self._request(), Strategy.SPREAD, seconds, 1)
            if found.blocked:
                return None
            moves = found.changes
        moved = self._moved(moves)
        state = State(moved)
        found_plan = fill(state, Strategy.SPREAD, self._deadline * searches, effort=_EFFORT)
        plan = PlanResult(
            outcomes=outcomes(state, found_plan.unproven), additions=tuple(found_plan.additions)
        )
        return replace(self._result(moves, moved, plan), is_easy=self._is_afresh)

    def as_hinted(self, *, meets_soft_rules: bool) -> SizeResult | None:
        if (moves := self._moves_as_hinted()) is None:
            return None
        moved = self._moved(moves)
        state, wanted = State(moved), defaultdict[int, Counter[int]](Counter)
        for node, held in enumerate(self._hint.values()):
            for index, number in held.items():
                wanted[index][node] = number
        steps = []
        for index, counts in sorted(wanted.items()):
            entry = state.entries[index]
            there = Counter(entry.placed.by_node if index in self._loose or entry.per_node else {})
            steps += [Step(index, nodes)] if (nodes := list((counts - there).elements())) else []
        state.apply(steps)
        with state.listening() as bookings:
            if (ordered := Draft(state, bookings, steps).in_order()) is None:
                return None
            state.apply(ordered, -1)
            order = batches(state)
            state.apply(ordered)
            ordered += GreedyPass(state, Strategy.SPREAD).run(order)
            best = BestPlan(
                state, bookings, Strategy.SPREAD, self._deadline, _EFFORT, [], order, ordered
            )
            if meets_soft_rules:
                meet_soft_rules(best)
        plan = PlanResult(
            outcomes=outcomes(state, set(state.entries)), additions=tuple(best.additions)
        )
        return self._result(moves, moved, plan)

    def _moves_as_hinted(self) -> list[Change] | None:
        if self._is_afresh:
            return []
        state = State(with_closed(self._start, set(self._request().nodes)))
        mover = Mover(state, Disruptions(self._start), Strategy.SPREAD, allow_downtime=False)
        mover.closed[list(self._remove)] = True
        ends = defaultdict[int, Counter[int]](Counter)
        for node, held in self._hint.items():
            for index, number in held.items():
                ends[index][node] = number
        net = {}
        for entry in (state.entries[index] for index in sorted(self._loose)):
            now = Counter(entry.placed.by_node)
            leaving = now - ends[entry.index]
            arriving = list((ends[entry.index] - now).elements())[: leaving.total()]
            net[entry] = Counter(arriving)
            net[entry].subtract(leaving)
        return in_safe_order(state, net, ~mover.closed, mover.safe)

    def _request(self) -> DrainRequest:
        return drain_request(self._start, self._remove)

    def _moved(self, moves: Sequence[Change]) -> Problem:
        start = self._start
        running = running_after(start, RebalanceResult(outcomes=(), changes=tuple(moves)))
        nodes = tuple(node for at, node in enumerate(start.nodes) if at not in self._remove)
        names, workloads = {node.name for node in nodes}, []
        for workload, counts in zip(start.workloads, running, strict=True):
            held = {name: number for name, number in counts.items() if name in names}
            replicas = sum(held.values()) if workload.stay is Stay.WITH_NODE else workload.replicas
            workloads.append(replace(workload, running=held, replicas=replicas))
        return replace(start, nodes=nodes, workloads=tuple(workloads))

    def _result(self, moves: Sequence[Change], moved: Problem, plan: PlanResult) -> SizeResult:
        return SizeResult(
            start=self._start,
            offers=self._offers,
            present=self._present,
            remove=self._remove,
            moves=tuple(moves),
            moved=moved,
            plan=plan,
        )


def drain_request(start: Problem, remove: Sequence[int]) -> DrainRequest:
    return DrainRequest(
        nodes=tuple(start.nodes[n].name for n in remove), at_once=max(len(remove), 1)
    )


def as_a_drain(found: SizeResult) -> tuple[DrainRequest, DrainResult]:
    return drain_request(found.start, found.remove), DrainResult(
        waves=(Wave(found.remove, found.moves),)
    )


def _named(problem: Problem, nodes: Sequence[tuple[str, NodeInfo]]) -> list[NodeInfo]:
    taken, numbers = (
        {node.name for node in problem.nodes},
        defaultdict[str, "count[int]"](lambda: count(1)),
    )
    found = []
    for kind, node in nodes:
        name = next(each for n in numbers[kind] if (each := f"{kind}-{n}") not in taken)
        taken.add(name)
        found.append(node.fresh_copy(name))
    return found


def _with_per_node_work(problem: Problem) -> Problem:
    state = State(problem)
    steps = GreedyPass(state, Strategy.SPREAD).run(
        [b for b in batches(state) if b.entries[0].per_node]
    )
    running = running_after(problem, PlanResult(outcomes=(), additions=tuple(steps)))
    workloads = (
        replace(w, running=dict(held)) if entry.per_node else w
        for w, held, entry in zip(problem.workloads, running, state.entries, strict=True)
    )
    return replace(problem, workloads=tuple(workloads))
