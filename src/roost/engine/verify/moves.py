"""Replays a rebalancing's changes, and compares what it reports with where they lead."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from roost.engine.verify.error import VerificationError
from roost.engine.verify.hard import describe
from roost.engine.verify.plans import allowance_of, check_outcomes, missing_replicas
from roost.engine.verify.replay import Replay
from roost.model import (
    Change,
    Effect,
    Mode,
    Move,
    Near,
    On,
    Problem,
    Rebalancing,
    Spread,
    Workload,
    holds,
)
from roost.model.results import in_steps

Carried = tuple[int, Near | Spread]


def verify_rebalancing(problem: Problem, rebalancing: Rebalancing) -> None:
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
    before = [dict(placed) for placed in replay.census.placed]
    bearing = _rules_by_picked(replay)
    for change, *company in in_steps(rebalancing.changes):
        for each in (change, *company):
            _check_indexes(replay, each)
        if company:
            move_together(replay, [change, *company])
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


def _rules_by_picked(replay: Replay) -> dict[int, list[Carried]]:
    """The hard rules that another replica's coming or going can break without being refused."""
    found: dict[int, list[Carried]] = defaultdict(list)
    for index, workload in enumerate(replay.problem.workloads):
        for rule in () if workload.terminating else workload.rules:
            if rule.weight is None and isinstance(rule, Near | Spread):
                for picked in replay.census.picks(rule.selector):
                    found[picked].append((index, rule))
    return found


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
    evicting = [taint for taint in site.taints if taint.effect is Effect.NO_EXECUTE]
    required = [r.predicate for r in workload.rules if isinstance(r, On) and r.weight is None]
    if (
        all(any(each.covers(taint) for each in workload.tolerations) for taint in evicting)
        and all(holds(predicate, site.attributes) for predicate in required)
        and replay.neighbours_allow(index, node)
    ):
        raise VerificationError(f"{workload.name} is removed from {site.name}, which is open to it")


def move_together(replay: Replay, moves: Sequence[Change]) -> None:
    """Each new replica must be admitted beside all the others, and the end break nothing more."""
    workloads, bearing = replay.problem.workloads, _rules_by_picked(replay)
    ends = [(m.workload, m.source, m.target) for m in moves if m.source is not None]
    trips = [(index, source, target) for index, source, target in ends if target is not None]
    if len(trips) < len(moves):
        raise VerificationError("only moves can be made together")
    for (index, source), count in Counter(trip[:2] for trip in trips).items():
        _check_movable(workloads[index])
        if not workloads[index].moves_with_peers or replay.placed(index).get(source, 0) < count:
            raise VerificationError(f"{workloads[index].name} can't make that move with others")
    rules = [each for index, _, _ in trips for each in bearing[index] if replay.placed(each[0])]
    before = [_breach(replay, *each) for each in rules]
    for index, _, target in trips:
        replay.add(index, target)
    for index, source, target in trips:
        stops_first = workloads[index].move is Move.STOP_FIRST
        for node in (target, source) if stops_first else (target,):
            replay.remove(index, node)
        _admit(replay, index, target)
        if stops_first:
            replay.add(index, source)
    for index, source, _ in trips:
        replay.remove(index, source)
    for (owner, rule), earlier in zip(rules, before, strict=True):
        if not _breach(replay, owner, rule) <= earlier:
            raise VerificationError(f"the moves break {describe(rule)} of {workloads[owner].name}")


def _check_movable(workload: Workload) -> None:
    if (
        workload.move is Move.NEVER
        or workload.mode is not Mode.REPLICATED
        or workload.kind.lower() in ("job", "cronjob")
    ):
        raise VerificationError(f"{workload.name} may not be moved")


def _move(replay: Replay, index: int, source: int, target: int, rules: list[Carried]) -> None:
    workloads = replay.problem.workloads
    workload = workloads[index]
    _check_movable(workload)
    rules = [(owner, rule) for owner, rule in rules if replay.placed(owner)]
    before = [_breach(replay, *each) for each in rules]
    for starting in (True, False) if workload.move is Move.START_FIRST else (False, True):
        if starting:
            _admit(replay, index, target)
        else:
            replay.remove(index, source)
        for (owner, rule), earlier in zip(rules, before, strict=True):
            if not _breach(replay, owner, rule) <= earlier:
                raise VerificationError(
                    f"moving {workload.name} breaks {describe(rule)} of {workloads[owner].name}"
                )


def _breach(replay: Replay, owner: int, rule: Near | Spread) -> set[int]:
    """The nodes whose replicas have no peer, or each skew from the first that is too high."""
    census = replay.census
    if isinstance(rule, Spread):
        tally = census.spread(owner, rule)
        least = tally.least() if tally.domains.size >= rule.min_domains else 0
        return set(range(rule.max_skew, max(tally.counts.values(), default=0) - least))
    tallies = [census.picked(rule.selector, topology) for topology in rule.topologies]
    itself = int(owner in census.picks(rule.selector))
    alone = rule.may_start and itself and all(sum(t.counts.values()) <= 1 for t in tallies)
    return {
        node
        for node in replay.placed(owner)
        for tally in tallies
        if (domain := tally.domain_of[node]) is None
        or (tally.counts.get(domain, 0) <= itself and not alone)
    }
