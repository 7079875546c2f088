"""Replays a rebalancing's changes, and compares what it reports with where they lead."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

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
    bearing = _rules_by_picked(replay)
    for change, *peers in in_steps(rebalancing.changes):
        for each in (change, *peers):
            _check_indexes(replay, each)
        if peers:
            move_together(replay, [change, *peers])
        elif change.source is not None and change.target is not None:
            _move(replay, change.workload, change.source, change.target, bearing[change.workload])
        elif change.source is not None:
            _remove(replay, change.workload, change.source)
        elif change.target is not None:
            if allowance_of(replay, change.workload) <= 0:
                name = problem.workloads[change.workload].name
                raise VerificationError(f"{name} gets more replicas than it wants")
            _admit(replay, change.workload, change.target)
    missing = missing_replicas(replay)
    for workload, count in zip(problem.workloads, missing, strict=True):
        if count < 0:
            raise VerificationError(f"{workload.name} keeps {-count} more than it wants")
    check_outcomes(replay, rebalancing.outcomes, before, missing)


def _rules_by_picked(replay: Replay) -> dict[int, list[Shared]]:
    """The hard rules that another replica's coming or going can break without being refused."""
    carriers: dict[tuple[Rule, object], dict[int, None]] = defaultdict(dict)
    for index, workload in enumerate(replay.problem.workloads):
        for rule in () if workload.terminating else workload.order_dependent_rules:
            tally = replay.replicas.spread(index, rule) if isinstance(rule, Spread) else None
            carriers[rule, tally][index] = None
    found: dict[int, list[Shared]] = defaultdict(list)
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


def _check_indexes(replay: Replay, change: Change) -> None:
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


def _admit(replay: Replay, index: int, node: int) -> None:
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
    """Each new replica must be admitted beside all the others, and the end break nothing more."""
    workloads, bearing = replay.problem.workloads, _rules_by_picked(replay)
    ends = [(m.workload, m.source, m.target) for m in moves if m.source is not None]
    transfers = [(index, source, target) for index, source, target in ends if target is not None]
    if len(transfers) < len(moves):
        raise VerificationError("only moves can be made together")
    for (index, source), count in Counter(trip[:2] for trip in transfers).items():
        _check_movable(replay.problem, workloads[index])
        if not workloads[index].moves_with_peers or replay.placed(index).get(source, 0) < count:
            raise VerificationError(f"{workloads[index].name} can't make that move with others")
    shared = (each for index, _, _ in transfers for each in bearing[index])
    rules = [(owner, rule) for rule, owners in shared for owner in filter(replay.placed, owners)]
    before = [replay.hard.breach(*each) for each in rules]
    for index, _, target in transfers:
        replay.add(index, target)
    for index, source, target in transfers:
        stops_first = workloads[index].move is MovePolicy.STOP_FIRST
        for node in (target, source) if stops_first else (target,):
            replay.remove(index, node)
        _admit(replay, index, target)
        if stops_first:
            replay.add(index, source)
    for index, source, _ in transfers:
        replay.remove(index, source)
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


def _move(replay: Replay, index: int, source: int, target: int, bearing: list[Shared]) -> None:
    workloads = replay.problem.workloads
    workload = workloads[index]
    _check_movable(replay.problem, workload)
    rules = list(_at_risk(replay, index, source, bearing))
    before = [replay.hard.breach(*each) for each in rules]
    for starting in (True, False) if workload.move is MovePolicy.START_FIRST else (False, True):
        if starting:
            _admit(replay, index, target)
        else:
            replay.remove(index, source)
        for (owner, rule), earlier in zip(rules, before, strict=True):
            if not replay.hard.breach(owner, rule) <= earlier:
                raise VerificationError(
                    f"moving {workload.name} breaks {describe(rule)} of {workloads[owner].name}"
                )
