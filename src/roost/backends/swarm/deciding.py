"""What should happen next in a Swarm. It only asks the engine, and writes nothing."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from roost import engine
from roost.backends.swarm.fences import Fencing, is_open, managed, plan_fences
from roost.backends.swarm.fences.allocate import entangled
from roost.backends.swarm.fences.data import occupied_homes
from roost.backends.swarm.fences.strays import wiped_fence
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.moves.planned import PlannedMove, is_at_rest
from roost.backends.swarm.recovery import Leftovers, find_leftovers
from roost.backends.swarm.shared_state import SharedState
from roost.backends.swarm.view import View, held_volumes, is_damaged, is_steered
from roost.engine.verify import Replay, VerificationError, move_together
from roost.formats.docker_json.overlays import FENCE_LABEL
from roost.formats.docker_json.tasks import is_wanted
from roost.formats.node_labels import DENY_PREFIX
from roost.model import Change, Mode, MovePolicy, Outcome, RebalanceResult, Strategy
from roost.model.results import in_steps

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
    under_way: tuple[PlannedMove, ...] = ()
    may_move: bool = True
    stays: bool = False
    """Whether this process will still be there to undo what is meant for a while."""


class Decision(Struct, frozen=True, kw_only=True):
    """In order: leftovers are cleared up, fences are mended, and then tasks are moved."""

    leftovers: Leftovers
    fencing: Fencing
    moves: tuple[PlannedMove, ...] = ()
    """One, or several that must be made together."""
    shut: PlannedMove | None = None
    """One of them whose target its service's fence doesn't admit yet."""
    is_early: bool = False
    """Whether Swarm has tasks to place or remove, after which the moves may be needless."""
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


def circumstances(view: View, shared: SharedState, lease: Lease) -> Circumstances:
    return Circumstances(
        paused=paused_workloads(view, shared), claimed=lease.claims_of_others(shared)
    )


def decide(view: View, given: Circumstances) -> Decision:
    moving = {move.workload for move in given.under_way}
    own = {view.services[name].spec.name for name in moving & view.services.keys()}
    busy = {name for name, service in view.services.items() if service.spec.name in given.claimed}
    looked_after = frozenset(view.services) if given.moves_all else managed(view)
    found = RebalanceResult(outcomes=())
    if looked_after or view.with_rules:
        free = looked_after - given.paused - busy - _bound_up_with(view, moving)
        movable = movable_now(view, free) if given.may_move else frozenset()
        found = rebalanced(view, given, movable, first_gain=True)
    before = list(takewhile(lambda change: not change.is_move, found.changes))
    steps = in_steps(found.changes[len(before) :])
    moves = tuple(move_of(view, change) for change in steps[0]) if steps else ()
    if moves and (_awaits_a_rollout(view, moves) or (before and refusal(view, moves))):
        moves = ()
    return Decision(
        leftovers=find_leftovers(view, {*own, *given.claimed}, patient=given.stays),
        fencing=fencing_for(view, before, (*given.under_way, *moves), given),
        moves=moves,
        shut=next((t for t in moves if not is_open(view, t.workload, t.target)), None),
        is_early=bool(before),
        unplaced=_unplaced(view, before, looked_after - busy - moving),
        outcomes=as_it_stands(view, found) if found.changes else found.outcomes,
        is_alert=_is_alert(view),
    )


def as_it_stands(view: View, at_best: RebalanceResult) -> Sequence[Outcome]:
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
    outcomes = engine.plan(replace(view.problem, workloads=frozen), time_limit=0).outcomes
    pairs = zip(outcomes, at_best.outcomes, strict=True)
    return [replace(now, wanted=best.wanted) for now, best in pairs]


def paused_workloads(view: View, shared: SharedState) -> frozenset[str]:
    services = view.services.items() if shared.paused else ()
    return frozenset(name for name, service in services if shared.is_paused(service.spec.name))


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
) -> RebalanceResult:
    return engine.rebalance(
        view.problem,
        given.strategy,
        max_moves=max_moves,
        first_gain=first_gain,
        movable=movable,
        closed=given.unsettled,
        barred=given.barred,
        time_limit=time_limit,
    )


def move_of(view: View, change: Change) -> PlannedMove:
    assert change.source is not None
    assert change.target is not None
    nodes, workload = view.problem.nodes, view.problem.workloads[change.workload]
    return PlannedMove(
        workload.name,
        nodes[change.source].name,
        nodes[change.target].name,
        change.why,
        change.stops_first,
    )


def fencing_for(
    view: View, changes: Sequence[Change], moves: Sequence[PlannedMove], given: Circumstances
) -> Fencing:
    """Opens the nodes that missing replicas and the moves need, and closes those to be left."""
    incoming = [(move.workload, move.target) for move in moves]
    evictions = []
    for change in changes:
        workload = view.problem.workloads[change.workload]
        if change.target is not None:
            incoming.append((workload.name, view.problem.nodes[change.target].name))
        elif change.source is not None and workload.mode is not Mode.REPLICATED:
            evictions.append((workload.name, view.problem.nodes[change.source].name))
    moving = (view.services.get(move.workload) for move in given.under_way)
    return plan_fences(
        view,
        incoming=incoming,
        evictions=evictions,
        claimed={*given.claimed, *(service.spec.name for service in moving if service)},
        paused=given.paused,
        stays=given.stays,
    )


def refusal(view: View, moves: Sequence[PlannedMove]) -> str | None:
    """Why the moves can't be made in the Swarm as it stands, by the verifier's word."""
    names = [node.name for node in view.problem.nodes]
    replay, changes = Replay(view.problem), []
    for move in moves:
        workload = view.workloads.get(move.workload)
        if workload is None or move.target not in names or not workload.running.get(move.source):
            return "the task or its target is no longer there"
        if workload.move is MovePolicy.NEVER:
            return "it may never be moved"
        index = next(i for i, each in enumerate(view.problem.workloads) if each is workload)
        source, target = names.index(move.source), names.index(move.target)
        if source not in replay.placed(index):
            return f"{move.source} is down"
        changes.append(Change(index, source, target, stops_first=move.stops_first))
    try:
        move_together(replay, changes)
    except VerificationError as error:
        return str(error)
    return None


def _bound_up_with(view: View, names: set[str]) -> frozenset[str]:
    """These, and the services that share a hard rule with one."""
    others = (
        name for name in managed(view) if not names.isdisjoint(entangled(view.problem, {name}))
    )
    return entangled(view.problem, names).union(others) if names else frozenset()


def _awaits_a_rollout(view: View, moves: Sequence[PlannedMove]) -> bool:
    """Whether a service that shares a hard rule with the moves' is still changing places."""
    moving = {move.workload for move in moves}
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
