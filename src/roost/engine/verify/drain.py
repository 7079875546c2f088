"""Replays a drain, wave by wave."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from roost.engine.verify.moves import (
    Bearing,
    admit,
    check_indexes,
    replay_move,
    replay_step,
    rules_by_picked,
)
from roost.engine.verify.replay import Replay, VerificationError
from roost.model import Change, Problem, Stay
from roost.model.drain import (
    Disruptions,
    DrainRequest,
    DrainResult,
    Wave,
    heeds_closing,
    keeps_a_majority,
    with_closed,
)
from roost.model.results import in_steps


def verify_drain(problem: Problem, request: DrainRequest, found: DrainResult) -> None:
    """Raises `VerificationError` unless every hard rule and budget holds at every step, each wave
    leaves its nodes empty, and all downtime was accepted and is reported."""
    _Drain(problem, request, found).replay()


class _Drain:
    def __init__(self, problem: Problem, request: DrainRequest, found: DrainResult) -> None:
        self._problem, self._request, self._found = problem, request, found
        self._allowed = Disruptions(problem)
        self._names = [node.name for node in problem.nodes]
        self._down = {(each.workload, each.node) for each in found.downtime}
        self._waiting: list[int] = []
        self._start(problem if request.rolling else with_closed(problem, set(request.nodes)))
        self._residents: dict[int, set[int]] = defaultdict(set)
        emptied = {node for wave in found.waves for node in wave.nodes}
        for index in range(len(problem.workloads)):
            for node in self._replay.placed(index).keys() & emptied:
                self._residents[node].add(index)

    def _start(self, problem: Problem) -> None:
        self._replay = Replay(problem)
        self._bearing: Bearing = rules_by_picked(self._replay)

    def replay(self) -> None:
        request, found = self._request, self._found
        if found.downtime and not request.allow_downtime:
            raise VerificationError("a drain has downtime that was not accepted")
        emptied = Counter(self._names[node] for wave in found.waves for node in wave.nodes)
        is_whole = bool(found.outcomes) and not found.blocked
        if emptied - Counter(request.nodes) or (is_whole and len(emptied) < len(request.nodes)):
            raise VerificationError("the waves don't have each of the nodes once")
        is_restarted = request.rolling and heeds_closing(self._problem)
        for wave in found.waves:
            if len(wave.nodes) > max(request.at_once, len(request.begun)):
                raise VerificationError("a wave has too many nodes")
            out = {self._names[n] for n in wave.nodes} if request.rolling else set(request.nodes)
            if is_restarted:
                self._start(with_closed(self._as_it_stands(), out))
            if request.rolling:
                self._waiting.clear()
            if not (keeps_a_majority(self._problem, request.voters, out) or found.blocked):
                raise VerificationError("a wave costs the quorum")
            self._wave(wave, out)
        if found.outcomes:
            self._check_outcomes(set() if request.rolling or found.blocked else set(request.nodes))

    def _as_it_stands(self) -> Problem:
        workloads = (
            replace(
                each, running={self._names[n]: k for n, k in self._replay.placed(index).items()}
            )
            for index, each in enumerate(self._problem.workloads)
        )
        return replace(self._problem, workloads=tuple(workloads))

    def _wave(self, wave: Wave, closed: Collection[str]) -> None:
        for step in in_steps(wave.moves):
            self._step(step, closed)
        for stop in wave.stops:
            self._check_stop(stop, self._waiting, is_downtime=True)
            self._waiting.append(stop.workload)
        stops = Counter((stop.workload, stop.source) for stop in wave.stops)
        blocked = {(each.workload, each.node) for each in self._found.blocked}
        for node in wave.nodes:
            for index in self._residents[node]:
                left = self._replay.placed(index).get(node, 0) - stops[index, node]
                is_excused = (index, node) in blocked and not self._request.rolling
                if left and self._allowed.stay(index) is not Stay.WITH_NODE and not is_excused:
                    name = self._problem.workloads[index].name
                    raise VerificationError(f"{name} is left on {self._names[node]}")

    def _step(self, moves: Sequence[Change], closed: Collection[str]) -> None:
        replay, stopped = self._replay, list(self._waiting)
        for move in moves:
            check_indexes(replay, move)
            index, name = move.workload, self._problem.workloads[move.workload].name
            if move.source is None or move.target is None or self._names[move.target] in closed:
                raise VerificationError(f"{name} isn't moved to a node that is open")
            if self._allowed.stay(index) or not (
                move.stops_first or self._allowed.may_start_first(index)
            ):
                raise VerificationError(f"{name} may not be moved so")
            if move.stops_first:
                self._check_stop(move, stopped, self._allowed.is_downtime(index, stopped))
                stopped.append(index)
            self._residents[move.target].add(index)
        if len(moves) == 1:
            return replay_move(replay, moves[0], self._bearing)
        if not all(self._problem.workloads[move.workload].moves_with_peers for move in moves):
            self._check_admission_in_turn(moves)
        return replay_step(replay, moves, self._bearing)

    def _check_stop(self, change: Change, beside: Sequence[int], is_downtime: bool) -> None:
        name = self._problem.workloads[change.workload].name
        if not self._allowed.may_stop(change.workload, beside):
            raise VerificationError(f"{name} is stopped, though its owner or a budget forbids that")
        if is_downtime and (change.workload, change.source) not in self._down:
            raise VerificationError(f"{name} has downtime that is not reported")

    def _check_admission_in_turn(self, moves: Sequence[Change]) -> None:
        replay = self._replay
        ends = [
            (m, m.source, m.target) for m in moves if m.source is not None and m.target is not None
        ]
        for move, source, target in ends:
            if move.stops_first:
                replay.remove(move.workload, source)
            admit(replay, move.workload, target)
        for move, source, target in ends:
            replay.remove(move.workload, target)
            if move.stops_first:
                replay.add(move.workload, source)

    def _check_outcomes(self, out: Collection[str]) -> None:
        ends: dict[str, dict[str, int]] = {}
        for index, workload in enumerate(self._problem.workloads):
            if not workload.terminating:
                counts = ends.setdefault(workload.name, {})
                for node, count in self._replay.placed(index).items():
                    if (name := self._names[node]) not in out:
                        counts[name] = counts.get(name, 0) + count
        if ends != {outcome.name: outcome.nodes for outcome in self._found.outcomes}:
            raise VerificationError("the drain ends elsewhere than it reports")
