"""Replays a rebalancing's changes, and compares what it reports with where they lead."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from roost.engine.verify.plans import allowance_of, check_outcomes, missing_replicas
from roost.engine.verify.replay import Replay, VerificationError
from roost.engine.verify.rules import describe
from roost.model import (
    Change,
    Mode,
    MovePolicy,
    Near,
    Problem,
    RebalanceResult,
    Rule,
    Spread,
    TaintEffect,
    WorkloadInfo,
)
from roost.model.results import in_steps
from roost.model.workload import why_not_evicted

Carried = tuple[int, Rule]
Shared = tuple[Rule, dict[int, None]]
"""A rule, and all who carry it and count the same by it."""
Bearing = dict[int, list[Shared]]


def verify_rebalancing(problem: Problem, rebalancing: RebalanceResult) -> None:
    """Raises `VerificationError` unless each change is allowed when its turn comes, no move
    breaks a hard rule even for a moment, and the outcomes are true.

    Whether the moves are worth making is not judged. With no changes, nothing is replayed.
    """
    if not rebalancing.changes:
        for outcome in rebalancing.outcomes:
            if outcome.nodes != outcome.before:
                raise VerificationError(f"{outcome.name} ends up elsewhere with no change")
        return
    replay = Replay(problem)
    before = [dict(placed) for placed in replay.replicas.placed]
    bearing = rules_by_picked(replay)
    for change, *peers in in_steps(rebalancing.changes):
        for each in (change, *peers):
            check_indexes(replay, each)
        if peers:
            move_together(replay, [change, *peers])
        elif change.source is not None and change.target is not None:
            _check_movable(problem, problem.workloads[change.workload])
            replay_move(replay, _by_its_policy(problem, change), bearing)
        elif change.source is not None:
            _remove(replay, change.workload, change.source)
        elif change.target is not None:
            if allowance_of(replay, change.workload) <= 0:
                name = problem.workloads[change.workload].name
                raise VerificationError(f"{name} gets more replicas than it wants")
            admit(replay, change.workload, change.target)
    missing = missing_replicas(replay)
    for workload, count in zip(problem.workloads, missing, strict=True):
        if count < 0:
            raise VerificationError(f"{workload.name} keeps {-count} more than it wants")
    check_outcomes(replay, rebalancing.outcomes, before, missing)


def verify_moves(problem: Problem, moves: Sequence[Change]) -> None:
    replay = Replay(problem)
    bearing = rules_by_picked(replay)
    for move in moves:
        check_indexes(replay, move)
        _check_movable(problem, problem.workloads[move.workload])
        replay_move(replay, _by_its_policy(problem, move), bearing)


def rules_by_picked(replay: Replay) -> Bearing:
    """The hard rules that another replica's coming or going can break without being refused."""
    carriers: dict[tuple[Rule, object], dict[int, None]] = defaultdict(dict)
    for index, workload in enumerate(replay.problem.workloads):
        for rule in () if workload.terminating else workload.order_dependent_rules:
            tally = replay.replicas.spread(index, rule) if isinstance(rule, Spread) else None
            carriers[rule, tally][index] = None
    found: Bearing = defaultdict(list)
    for (rule, _), owners in carriers.items():
        for picked in replay.replicas.picks(rule.selector) if rule.counts_replicas else ():
            found[picked].append((rule, owners))
    return found


def _at_risk(replay: Replay, index: int, source: int, bearing: list[Shared]) -> Iterator[Carried]:
    """Thousands may carry one rule, and few need judging for one move."""
    for rule, owners in bearing:
        placed: Iterable[int] = filter(replay.placed, owners)
        if isinstance(rule, Spread):  # Its skew is the same for all.
            placed = islice(placed, 1)
        elif isinstance(rule, Near):
            tallies = [replay.replicas.picked(rule.selector, each) for each in rule.topologies]
            domains = [(tally.counts, tally.domain_of[source]) for tally in tallies]
            if all(each is not None and counts[each] > 2 for counts, each in domains):
                placed = {index} & owners.keys()  # Each that stays behind still has a peer.
        yield from ((owner, rule) for owner in placed)


def check_indexes(replay: Replay, change: Change) -> None:
    problem = replay.problem
    if not 0 <= change.workload < len(problem.workloads):
        raise VerificationError(f"a change names workload {change.workload}, which doesn't exist")
    workload = problem.workloads[change.workload]
    nodes = [node for node in (change.source, change.target) if node is not None]
    if not all(0 <= node < len(problem.nodes) for node in nodes):
        raise VerificationError(f"a change of {workload.name} names a node that doesn't exist")
    if change.source == change.target:
        raise VerificationError(f"a change of {workload.name} leads nowhere")
    if workload.terminating:
        raise VerificationError(f"{workload.name} is terminating, yet is changed")
    if change.source is not None and change.source not in replay.placed(change.workload):
        where = problem.nodes[change.source].name
        raise VerificationError(f"{workload.name} leaves {where}, where it doesn't run")


def admit(replay: Replay, index: int, node: int) -> None:
    if why := replay.refusal(index, node):
        name, where = replay.problem.workloads[index].name, replay.problem.nodes[node].name
        raise VerificationError(f"{name} is not admitted to {where}: {why}")
    replay.add(index, node)


def _remove(replay: Replay, index: int, node: int) -> None:
    workload, site = replay.problem.workloads[index], replay.problem.nodes[node]
    surplus = allowance_of(replay, index) < 0
    replay.remove(index, node)
    if workload.mode is Mode.REPLICATED:
        if not surplus:
            raise VerificationError(f"{workload.name} loses a replica that it should keep")
        return
    evicting = [taint for taint in site.taints if taint.effect is TaintEffect.NO_EXECUTE]
    if (
        all(any(each.covers(taint) for each in workload.tolerations) for taint in evicting)
        and workload.suits(site)
        and replay.neighbours_allow(index, node)
    ):
        raise VerificationError(f"{workload.name} is removed from {site.name}, which is open to it")


def move_together(replay: Replay, moves: Sequence[Change]) -> None:
    """As a rebalancing may make them."""
    problem = replay.problem
    for workload in (problem.workloads[move.workload] for move in moves):
        _check_movable(problem, workload)
        if not workload.moves_with_peers:
            raise VerificationError(f"{workload.name} can't make that move with others")
    replay_step(replay, [_by_its_policy(problem, each) for each in moves], rules_by_picked(replay))


def _by_its_policy(problem: Problem, move: Change) -> Change:
    is_its_way = problem.workloads[move.workload].move is MovePolicy.STOP_FIRST
    return replace(move, stops_first=move.stops_first or is_its_way)


def replay_step(replay: Replay, moves: Sequence[Change], bearing: Bearing) -> None:
    """Each new replica must be admitted beside all the others, and the end break nothing more."""
    workloads = replay.problem.workloads
    ends = [(m, m.source, m.target) for m in moves if m.source is not None]
    transfers = [(move, source, target) for move, source, target in ends if target is not None]
    if len(transfers) < len(moves):
        raise VerificationError("only moves can be made together")
    for (index, source), count in Counter((m.workload, s) for m, s, _ in transfers).items():
        if replay.placed(index).get(source, 0) < count:
            raise VerificationError(f"{workloads[index].name} can't make that move with others")
    shared = (each for move in moves for each in bearing[move.workload])
    rules = [(owner, rule) for rule, owners in shared for owner in filter(replay.placed, owners)]
    before = [replay.hard.breach(*each) for each in rules]
    for move, _, target in transfers:
        replay.add(move.workload, target)
    for move, source, target in transfers:
        for node in (target, source) if move.stops_first else (target,):
            replay.remove(move.workload, node)
        admit(replay, move.workload, target)
        if move.stops_first:
            replay.add(move.workload, source)
    for move, source, _ in transfers:
        replay.remove(move.workload, source)
    for (owner, rule), earlier in zip(rules, before, strict=True):
        if not replay.hard.breach(owner, rule) <= earlier:
            raise VerificationError(f"the moves break {describe(rule)} of {workloads[owner].name}")


def _check_movable(problem: Problem, workload: WorkloadInfo) -> None:
    if (
        workload.move is MovePolicy.NEVER
        or workload.mode is not Mode.REPLICATED
        or workload.is_job
        or why_not_evicted(workload, problem.budgets)
    ):
        raise VerificationError(f"{workload.name} may not be moved")


def replay_move(replay: Replay, move: Change, bearing: Bearing) -> None:
    """No hard rule may get more broken, even between the start and the stop."""
    workloads, index, source, target = (
        replay.problem.workloads,
        move.workload,
        move.source,
        move.target,
    )
    assert source is not None
    assert target is not None
    workload = workloads[index]
    rules = list(_at_risk(replay, index, source, bearing[index]))
    before = [replay.hard.breach(*each) for each in rules]
    for starting in (False, True) if move.stops_first else (True, False):
        if starting:
            admit(replay, index, target)
        else:
            replay.remove(index, source)
        for (owner, rule), earlier in zip(rules, before, strict=True):
            if not replay.hard.breach(owner, rule) <= earlier:
                raise VerificationError(
                    f"moving {workload.name} breaks {describe(rule)} of {workloads[owner].name}"
                )
