"""Carries out moves that a person has agreed to, and no others."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from roost import engine
from roost.engine.verify import verify_rebalancing
from roost.formats.kubernetes.objects import Controller, Pod
from roost.kube import KubeClient
from roost.model import Change, Problem, Strategy
from roost.rebalancer.arrival import await_arrival, siblings_of
from roost.rebalancer.errors import Stopped
from roost.rebalancer.evicting import Eviction
from roost.rebalancer.obstacles import maker_of
from roost.rebalancer.scene import Scene, read_scene
from roost.runtime import Backoff

# A budget's status, for one, follows a pod's readiness only after a moment.
_SECONDS_TO_SETTLE = 15


class Trip(NamedTuple):
    workload: str
    source: str
    target: str


class Settings(NamedTuple):
    strategy: Strategy
    time_limit: float
    """For each search."""
    timeout: float
    """For each wait."""


def trip_of(problem: Problem, move: Change) -> Trip:
    assert move.source is not None
    assert move.target is not None
    source, target = problem.nodes[move.source], problem.nodes[move.target]
    return Trip(problem.workloads[move.workload].name, source.name, target.name)


async def carry_out(
    client: KubeClient, shown: Sequence[Trip], settings: Settings, report: Callable[[Trip], None]
) -> None:
    """Raises `Stopped` at the first move that fails, since later ones may rest on it."""
    remaining = list(shown)
    while remaining:
        scene, move = await _await_next(client, remaining, settings)
        trip = trip_of(scene.problem, move)
        pod = next(pod for pod in scene.pods[move.workload] if pod.spec.node_name == trip.source)
        labels = _template_of(scene, pod).metadata.labels
        earlier = {each.metadata.uid for each in await siblings_of(client, pod, labels)}
        await Eviction(client, pod, trip.target, settings.timeout).make()
        await await_arrival(client, pod, labels, earlier, trip.target, settings.timeout)
        remaining.remove(trip)
        report(trip)


async def _await_next(
    client: KubeClient, remaining: Sequence[Trip], settings: Settings
) -> tuple[Scene, Change]:
    deadline = time.monotonic() + min(settings.timeout, _SECONDS_TO_SETTLE)
    pause = Backoff(0.1, 2)
    while True:
        is_last_look = time.monotonic() > deadline
        scene = await read_scene(client)
        try:
            return scene, _next_move(scene.problem, remaining, settings)
        except Stopped:
            if is_last_look:
                raise
        await pause.wait()


def _next_move(problem: Problem, remaining: Sequence[Trip], settings: Settings) -> Change:
    """The first move of a gain that can be had now, with none but the remaining moves."""
    names = {trip.workload for trip in remaining}
    for name in sorted(names):
        whys = [w.why_stays for w in problem.workloads if w.name == name and not w.terminating]
        if all(whys):
            raise Stopped(f"{name} stays because {whys[0]}" if whys else f"{name} has no pods now")
    agreed = {(trip.workload, trip.target) for trip in remaining}
    found = engine.rebalance(
        problem,
        settings.strategy,
        max_moves=len(remaining),
        movable=names,
        barred={(name, node.name) for name in names for node in problem.nodes} - agreed,
        time_limit=settings.time_limit,
        first_gain=True,
    )
    verify_rebalancing(problem, found)
    moves = [change for change in found.changes if change.is_move]
    if not moves or Counter(trip_of(problem, move) for move in moves) - Counter(remaining):
        raise Stopped("the cluster has changed, and the remaining moves are not known to help")
    return moves[0]


def _template_of(scene: Scene, pod: Pod) -> Pod:
    controller = scene.controllers[maker_of(pod)].item
    assert isinstance(controller, Controller)
    assert controller.spec.template is not None
    return controller.spec.template
