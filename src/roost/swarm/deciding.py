"""What should happen next in a Swarm. It only asks the engine, and writes nothing."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from roost import engine
from roost.engine.territories import entangled
from roost.engine.verify import Replay, verify_rebalancing
from roost.model import Change, Mode, Move, Rebalancing, Strategy
from roost.swarm.board import Board
from roost.swarm.fences import Fencing, is_open, managed, plan_fences
from roost.swarm.moving import Trip, is_at_rest
from roost.swarm.upkeep import Leftovers, find_leftovers, has_paused_update
from roost.swarm.view import View, is_damaged, is_steered

_SECONDS_TO_SEARCH = 2


class Circumstances(Struct, frozen=True, kw_only=True):
    """All that a decision rests on beside the view. Workloads and nodes are by name."""

    strategy: Strategy = Strategy.SPREAD
    moves_all: bool = False
    """Whether services with no rules are balanced too."""
    paused: frozenset[str] = frozenset()
    unsettled: frozenset[str] = frozenset()
    barred: frozenset[tuple[str, str]] = frozenset()
    under_way: Trip | None = None
    in_use: frozenset[str] = frozenset()
    """IDs of the service and the nodes that the move under way has changed."""


class Agenda(Struct, frozen=True, kw_only=True):
    """In order: leftovers are cleared up, fences are mended, and then one task is moved."""

    leftovers: Leftovers
    fencing: Fencing
    trip: Trip | None = None
    is_open: bool = False
    """Whether the service's fence admits the trip's target yet."""
    is_early: bool = False
    """Whether Swarm has tasks to place or remove, after which the trip may be needless."""

    @property
    def awaits_handover(self) -> bool:
        """Whether the trip's target will be open once another service's container is gone."""
        pair = self.trip and (self.trip.workload, self.trip.target)
        return not self.is_open and self.fencing.waiting and pair not in self.fencing.refused


def decide(view: View, given: Circumstances) -> Agenda:
    leftovers = find_leftovers(view, given.in_use)
    looked_after = frozenset(view.services) if given.moves_all else managed(view)
    changes: Sequence[Change] = ()
    if looked_after:
        movable = frozenset() if given.under_way else movable_now(view, looked_after - given.paused)
        changes = rebalanced(view, given, movable, first_gain=True).changes
    before = list(takewhile(lambda change: not change.is_move, changes))
    move = changes[len(before)] if len(before) < len(changes) else None
    trip = trip_of(view, move) if move else None
    if trip and (_awaits_a_rollout(view, trip) or (before and refusal(view, trip))):
        trip = None
    fencing = fencing_for(view, before, given.under_way or trip, given.paused)
    return Agenda(
        leftovers=leftovers,
        fencing=fencing,
        trip=trip,
        is_open=trip is not None and is_open(view, trip.workload, trip.target),
        is_early=bool(before),
    )


def paused_workloads(view: View, board: Board) -> frozenset[str]:
    services = view.services.items() if board.paused else ()
    return frozenset(name for name, service in services if board.is_paused(service.spec.name))


def movable_now(view: View, names: frozenset[str]) -> frozenset[str]:
    return frozenset(
        name
        for name, service in view.services.items()
        if name in names
        and (
            is_at_rest(view, service)
            or (service.spec.mode.global_service and not service.is_updating)
        )
        and not is_steered(service)
        and not is_damaged(service)
    )


def rebalanced(
    view: View,
    given: Circumstances,
    movable: frozenset[str],
    *,
    max_moves: int | None = None,
    first_gain: bool = False,
    time_limit: float = _SECONDS_TO_SEARCH,
) -> Rebalancing:
    found = engine.rebalance(
        view.problem,
        given.strategy,
        max_moves=max_moves,
        first_gain=first_gain,
        movable=movable,
        closed=given.unsettled,
        barred=given.barred,
        time_limit=time_limit,
    )
    verify_rebalancing(view.problem, found)
    return found


def trip_of(view: View, move: Change) -> Trip:
    assert move.source is not None
    assert move.target is not None
    nodes, workload = view.problem.nodes, view.problem.workloads[move.workload]
    return Trip(workload.name, nodes[move.source].name, nodes[move.target].name, move.why)


def fencing_for(
    view: View, changes: Sequence[Change], trip: Trip | None, paused: frozenset[str]
) -> Fencing:
    """Opens the nodes that missing replicas and the trip need, and closes those to be left."""
    incoming = [(trip.workload, trip.target)] if trip else []
    evictions = []
    for change in changes:
        workload = view.problem.workloads[change.workload]
        if change.target is not None:
            incoming.append((workload.name, view.problem.nodes[change.target].name))
        elif change.source is not None and workload.mode is not Mode.REPLICATED:
            evictions.append((workload.name, view.problem.nodes[change.source].name))
    return plan_fences(view, incoming=incoming, evictions=evictions, frozen=paused)


def refusal(view: View, trip: Trip) -> str | None:
    """Why the trip can't be made in the Swarm as it stands, by the verifier's word."""
    workload = view.workloads.get(trip.workload)
    names = [node.name for node in view.problem.nodes]
    if workload is None or trip.target not in names or not workload.running.get(trip.source):
        return "the task or its target is no longer there"
    if workload.move is Move.NEVER:
        return "it may never be moved"
    index = next(i for i, each in enumerate(view.problem.workloads) if each is workload)
    source, replay = names.index(trip.source), Replay(view.problem)
    if source not in replay.placed(index):
        return f"{trip.source} is down"
    if workload.move is Move.STOP_FIRST:
        replay.remove(index, source)
    return replay.refusal(index, names.index(trip.target))


def _awaits_a_rollout(view: View, trip: Trip) -> bool:
    """Whether a service that shares a hard rule with the trip's is still changing places."""
    rolling = {
        name
        for name, service in view.services.items()
        if service.is_updating and not has_paused_update(service)
    }
    return bool(rolling) and (
        trip.workload in entangled(view.problem, rolling)
        or not rolling.isdisjoint(entangled(view.problem, {trip.workload}))
    )
