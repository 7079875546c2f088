"""What should happen next in a Swarm. It only asks the engine, and writes nothing."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from roost import engine
from roost.engine.territories import entangled
from roost.engine.verify import Replay, VerificationError, move_together, verify, verify_rebalancing
from roost.formats.docker_json.overlays import FENCE_LABEL
from roost.formats.docker_json.tasks import is_wanted
from roost.formats.node_labels import DENY_PREFIX
from roost.model import Change, Mode, Move, Outcome, Plan, Problem, Rebalancing, Strategy
from roost.model.results import in_steps
from roost.swarm.board import Board
from roost.swarm.fences import Fencing, is_open, managed, plan_fences
from roost.swarm.fences.data import occupied_homes
from roost.swarm.fences.strays import wiped_fence
from roost.swarm.lease import Lease
from roost.swarm.moves.trips import Trip, is_at_rest
from roost.swarm.upkeep import Leftovers, find_leftovers
from roost.swarm.view import View, held_volumes, is_damaged, is_steered

_SECONDS_TO_SEARCH = 2


class Circumstances(Struct, frozen=True, kw_only=True):
    """All that a decision rests on beside the view. Workloads and nodes are by name."""

    strategy: Strategy = Strategy.SPREAD
    moves_all: bool = False
    """Whether services with no rules are balanced too."""
    paused: frozenset[str] = frozenset()
    unsettled: frozenset[str] = frozenset()
    barred: frozenset[tuple[str, str]] = frozenset()
    claimed: Mapping[str, str] = {}
    """By Docker's name for a service, the other process that is at work on it."""
    under_way: tuple[Trip, ...] = ()
    may_move: bool = True
    stays: bool = False
    """Whether this process will still be there to undo what is meant for a while."""


class Agenda(Struct, frozen=True, kw_only=True):
    """In order: leftovers are cleared up, fences are mended, and then tasks are moved."""

    leftovers: Leftovers
    fencing: Fencing
    trips: tuple[Trip, ...] = ()
    """One, or several that must be made together."""
    shut: Trip | None = None
    """One of them whose target its service's fence doesn't admit yet."""
    is_early: bool = False
    """Whether Swarm has tasks to place or remove, after which the trips may be needless."""
    unplaced: frozenset[str] = frozenset()
    """IDs of the pending tasks for which a node is open, so that Swarm should soon place them."""
    outcomes: Sequence[Outcome] = ()
    """How the services stand with their rules now."""
    is_alert: bool = False
    """Whether a task may soon stray, or a node be reopened, with no event to tell of it."""

    @property
    def is_timed(self) -> bool:
        """Whether the same view may call for something else a moment later."""
        return self.fencing.waiting or self.is_alert or bool(self.leftovers.standing_in)

    @property
    def awaits_handover(self) -> bool:
        """Whether a target will be open once another service's container is gone."""
        pair = self.shut and (self.shut.workload, self.shut.target)
        return pair is not None and self.fencing.waiting and pair not in self.fencing.refused


def circumstances(view: View, board: Board, lease: Lease) -> Circumstances:
    return Circumstances(
        paused=paused_workloads(view, board), claimed=lease.claims_of_others(board)
    )


def decide(view: View, given: Circumstances) -> Agenda:
    flying = {trip.workload for trip in given.under_way}
    own = {view.services[name].spec.name for name in flying & view.services.keys()}
    busy = {name for name, service in view.services.items() if service.spec.name in given.claimed}
    looked_after = frozenset(view.services) if given.moves_all else managed(view)
    found = Rebalancing(outcomes=())
    if looked_after or view.with_rules:
        free = looked_after - given.paused - busy - _bound_up_with(view, flying)
        movable = movable_now(view, free) if given.may_move else frozenset()
        found = rebalanced(view, given, movable, first_gain=True)
    before = list(takewhile(lambda change: not change.is_move, found.changes))
    steps = in_steps(found.changes[len(before) :])
    trips = tuple(trip_of(view, move) for move in steps[0]) if steps else ()
    if trips and (_awaits_a_rollout(view, trips) or (before and refusal(view, trips))):
        trips = ()
    return Agenda(
        leftovers=find_leftovers(view, {*own, *given.claimed}, patient=given.stays),
        fencing=fencing_for(view, before, (*given.under_way, *trips), given),
        trips=trips,
        shut=next((t for t in trips if not is_open(view, t.workload, t.target)), None),
        is_early=bool(before),
        unplaced=_unplaced(view, before, looked_after - busy - flying),
        outcomes=as_it_stands(view, found) if found.changes else found.outcomes,
        is_alert=_is_alert(view),
    )


def checked_plan(problem: Problem, time_limit: float = 10) -> Plan:
    plan = engine.plan(problem, time_limit=time_limit)
    verify(problem, plan)
    return plan


def as_it_stands(view: View, at_best: Rebalancing) -> Sequence[Outcome]:
    """A plan that wants just what runs changes nothing, and so judges what runs."""
    live = {node.name for node in view.problem.nodes if node.state.is_live}
    frozen = tuple(
        replace(
            workload,
            mode=Mode.REPLICATED,
            replicas=sum(count for node, count in workload.running.items() if node in live),
        )
        for workload in view.problem.workloads
    )
    outcomes = checked_plan(replace(view.problem, workloads=frozen), time_limit=0).outcomes
    pairs = zip(outcomes, at_best.outcomes, strict=True)
    return [replace(now, wanted=best.wanted) for now, best in pairs]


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
    view: View, changes: Sequence[Change], trips: Sequence[Trip], given: Circumstances
) -> Fencing:
    """Opens the nodes that missing replicas and the trips need, and closes those to be left."""
    incoming = [(trip.workload, trip.target) for trip in trips]
    evictions = []
    for change in changes:
        workload = view.problem.workloads[change.workload]
        if change.target is not None:
            incoming.append((workload.name, view.problem.nodes[change.target].name))
        elif change.source is not None and workload.mode is not Mode.REPLICATED:
            evictions.append((workload.name, view.problem.nodes[change.source].name))
    flying = (view.services.get(trip.workload) for trip in given.under_way)
    return plan_fences(
        view,
        incoming=incoming,
        evictions=evictions,
        claimed={*given.claimed, *(service.spec.name for service in flying if service)},
        paused=given.paused,
        stays=given.stays,
    )


def refusal(view: View, trips: Sequence[Trip]) -> str | None:
    """Why the trips can't be made in the Swarm as it stands, by the verifier's word."""
    names = [node.name for node in view.problem.nodes]
    replay, moves = Replay(view.problem), []
    for trip in trips:
        workload = view.workloads.get(trip.workload)
        if workload is None or trip.target not in names or not workload.running.get(trip.source):
            return "the task or its target is no longer there"
        if workload.move is Move.NEVER:
            return "it may never be moved"
        index = next(i for i, each in enumerate(view.problem.workloads) if each is workload)
        source, target = names.index(trip.source), names.index(trip.target)
        if source not in replay.placed(index):
            return f"{trip.source} is down"
        moves.append(Change(index, source, target))
    try:
        move_together(replay, moves)
    except VerificationError as error:
        return str(error)
    return None


def _bound_up_with(view: View, names: set[str]) -> frozenset[str]:
    """These, and the services that share a hard rule with one."""
    others = (
        name for name in managed(view) if not names.isdisjoint(entangled(view.problem, {name}))
    )
    return entangled(view.problem, names).union(others) if names else frozenset()


def _awaits_a_rollout(view: View, trips: Sequence[Trip]) -> bool:
    """Whether a service that shares a hard rule with the trips' is still changing places."""
    moving = {trip.workload for trip in trips}
    rolling = {
        name
        for name, service in view.services.items()
        if service.is_updating and not service.has_paused_update
    }
    return bool(rolling) and (
        not moving.isdisjoint(entangled(view.problem, rolling))
        or not rolling.isdisjoint(entangled(view.problem, moving))
    )


def _is_alert(view: View) -> bool:
    denied = {node for nodes in view.labelled(DENY_PREFIX).values() for node in nodes}
    occupied = {node for nodes in occupied_homes(view).values() for node in nodes} if denied else ()
    unfenced = (
        service
        for name in managed(view)
        if FENCE_LABEL not in ((service := view.services[name]).spec.labels or ())
        and (held_volumes(view.workloads[name]) or wiped_fence(view, service))
    )
    return any(service.is_updating for service in unfenced) or any(
        view.nodes[view.node_ids[node]].status.state == "ready"
        for node in denied.intersection(occupied)
    )


def _unplaced(view: View, changes: Sequence[Change], names: frozenset[str]) -> frozenset[str]:
    placeable = {
        name
        for change in changes
        if change.target is not None
        and (name := view.problem.workloads[change.workload].name) in names
        and is_open(view, name, view.problem.nodes[change.target].name)
    }
    services = (view.services[name] for name in placeable)
    return frozenset(
        task.id
        for service in services
        if service.spec.mode.replicated and not service.is_updating and not is_steered(service)
        for task in view.tasks_of(service)
        if is_wanted(task) and not task.node_id
    )
