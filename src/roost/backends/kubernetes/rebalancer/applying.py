"""Carries out moves that a person has agreed to, and no others."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from roost import engine
from roost.backends.kubernetes.rebalancer.admission import insist_on_replaceable
from roost.backends.kubernetes.rebalancer.evicting import (
    PodMove,
    Stopped,
)
from roost.backends.kubernetes.rebalancer.snapshot import Snapshot, read_snapshot
from roost.clients.kube import KubeClient
from roost.engine.verify import Replay
from roost.model import Change, MovePolicy, Problem, Strategy
from roost.runtime import Backoff

# A budget's status, for one, follows a pod's readiness only after a moment.
_SECONDS_TO_SETTLE = 15


class PlannedMove(NamedTuple):
    workload: str
    source: str
    target: str


class Settings(NamedTuple):
    strategy: Strategy
    time_limit: float
    """For each search."""
    timeout: float
    """For each wait."""


def move_of(problem: Problem, move: Change) -> PlannedMove:
    assert move.source is not None
    assert move.target is not None
    source, target = problem.nodes[move.source], problem.nodes[move.target]
    return PlannedMove(problem.workloads[move.workload].name, source.name, target.name)


async def carry_out(
    client: KubeClient,
    shown: Sequence[PlannedMove],
    settings: Settings,
    report: Callable[[PlannedMove], None],
) -> None:
    """Raises `Stopped` at the first move that fails, since later ones may rest on it."""
    remaining = list(shown)
    while remaining:
        snapshot, change = await _await_next(client, remaining, settings)
        move = move_of(snapshot.problem, change)
        pod = next(
            pod for pod in snapshot.pods[change.workload] if pod.spec.node_name == move.source
        )
        labels = snapshot.labels_of(pod)
        starts_first = _can_start_first(snapshot, change)
        if not starts_first:
            await insist_on_replaceable(client, pod, settings.timeout)
        await PodMove(client, pod, move.target, settings.timeout).make(
            labels, starts_first=starts_first
        )
        remaining.remove(move)
        report(move)


async def _await_next(
    client: KubeClient, remaining: Sequence[PlannedMove], settings: Settings
) -> tuple[Snapshot, Change]:
    deadline = time.monotonic() + min(settings.timeout, _SECONDS_TO_SETTLE)
    pause = Backoff(0.1, 2)
    while True:
        is_last_look = time.monotonic() > deadline
        snapshot = await read_snapshot(client)
        try:
            return snapshot, _next_move(snapshot.problem, remaining, settings)
        except Stopped:
            if is_last_look:
                raise
        await pause.wait()


def _next_move(problem: Problem, remaining: Sequence[PlannedMove], settings: Settings) -> Change:
    """The first move of a gain that can be had now, with none but the remaining moves."""
    names = {move.workload for move in remaining}
    for name in sorted(names):
        whys = [
            problem.why_stays(w) for w in problem.workloads if w.name == name and not w.terminating
        ]
        if all(whys):
            raise Stopped(f"{name} stays because {whys[0]}" if whys else f"{name} has no pods now")
    if as_shown := engine.still_gaining(problem, remaining, settings.strategy):
        return as_shown[0]
    agreed = {(move.workload, move.target) for move in remaining}
    found = engine.rebalance(
        problem,
        settings.strategy,
        max_moves=len(remaining),
        movable=names,
        barred={(name, node.name) for name in names for node in problem.nodes} - agreed,
        time_limit=settings.time_limit,
        first_gain=True,
    )
    moves = [change for change in found.changes if change.is_move]
    if not moves or Counter(move_of(problem, move) for move in moves) - Counter(remaining):
        raise Stopped("the cluster has changed, and the remaining moves are not known to help")
    return moves[0]


def _can_start_first(snapshot: Snapshot, move: Change) -> bool:
    """It is the safer way, since the pod stays if its replacement is refused or never ready."""
    assert move.target is not None
    if snapshot.problem.workloads[move.workload].move is MovePolicy.START_FIRST:
        return True
    may_surge = move.workload in snapshot.may_surge
    return may_surge and Replay(snapshot.problem).refusal(move.workload, move.target) is None
