"""Replays a plan's steps, and compares what it reports with where they lead."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.engine.verify.counts import Counts, DomainCounts
from roost.engine.verify.nodes import Memo
from roost.engine.verify.replay import Replay, VerificationError
from roost.engine.verify.rules import describe
from roost.engine.verify.selectors import Selectors
from roost.model import (
    Apart,
    Mode,
    Outcome,
    PlanResult,
    Preempts,
    Problem,
    Request,
    Spread,
    Step,
    Verdict,
    all_of,
)
from roost.model.admission import Quorum


def verify(problem: Problem, plan: PlanResult) -> None:
    """Raises `VerificationError` unless the plan keeps every hard rule and reports itself truly.

    Replicas that already ran may break rules. Whether a better plan exists is not judged, beyond
    this: no replica is left out that some node would admit at the end.
    """
    _check_indexes(problem, (*plan.removals, *plan.additions))
    replay = Replay(problem)
    before = [dict(placed) for placed in replay.replicas.placed]
    surplus = _surplus(problem, before)
    limits = [] if plan.evictions else skew_limits(replay.replicas, surplus)
    _remove(replay, plan.removals, Counter(surplus) + _evicted(problem, plan))
    _check_allowances(replay, plan.additions)
    if not replay.admits_all(plan.additions):
        raise VerificationError(_first_refusal(problem, plan))
    _check_quorums(replay, plan.additions)
    for limit in limits:
        if limit.tally.skew() > limit.most:
            raise VerificationError(
                f"scaling down {problem.workloads[limit.workload].name} leaves a skew of "
                f"{limit.tally.skew()}, where {describe(limit.rule)} allows {limit.most}"
            )
    missing = missing_replicas(replay)
    _check_nothing_fits(replay, missing)
    check_outcomes(replay, plan.outcomes, before, missing)


def replayed(problem: Problem, plan: PlanResult | None) -> Replay:
    """The end of a plan that has been verified."""
    replay = Replay(problem)
    for steps, change in (
        ((plan.removals, replay.remove), (plan.additions, replay.add)) if plan else ()
    ):
        for step in steps:
            for node in step.nodes:
                change(step.workload, node)
    return replay


def verify_verdict(replay: Replay, index: int, verdict: Verdict, *, planned: bool) -> None:
    """After a plan, a node that holds a replica may count as admitted though it is full."""
    for number, node in enumerate(replay.problem.nodes):
        why, is_refused = replay.refusal(index, number), node.name in verdict.refused
        if is_refused != bool(why) and (
            is_refused or not (planned and node.name in verdict.placed)
        ):
            said = "refuses" if is_refused else "admits"
            raise VerificationError(f"{node.name} {said} {verdict.name}, but: {why or 'it fits'}")


def _check_indexes(problem: Problem, steps: Sequence[Step]) -> None:
    workloads, nodes = len(problem.workloads), frozenset(range(len(problem.nodes)))
    for step in steps:
        if not 0 <= step.workload < workloads:
            raise VerificationError(f"a step names workload {step.workload}, which doesn't exist")
        if not nodes.issuperset(step.nodes):
            name = problem.workloads[step.workload].name
            raise VerificationError(f"a step of {name} names a node that doesn't exist")


def _surplus(problem: Problem, running: Sequence[Mapping[int, int]]) -> dict[int, int]:
    """How many replicas each scaled-down workload must lose."""
    return {
        index: extra
        for index, workload in enumerate(problem.workloads)
        if (extra := sum(running[index].values()) - workload.replicas) > 0
        and workload.mode is Mode.REPLICATED
        and not workload.terminating
    }


def _evicted(problem: Problem, plan: PlanResult) -> Counter[int]:
    added = {(s.workload, node) for s in plan.additions if plan.evictions for node in s.nodes}
    for each in plan.evictions:
        victim, other = problem.workloads[each.workload], problem.workloads[each.beneficiary]
        may = other.preempts is not Preempts.NEVER and other.priority > victim.priority
        if not may or not (victim.quorum or (each.beneficiary, each.node) in added):
            raise VerificationError(f"{victim.name} is evicted, though {other.name} has no claim")
    return Counter(each.workload for each in plan.evictions)


def _check_quorums(replay: Replay, additions: Sequence[Step]) -> None:
    workloads, counts = replay.problem.workloads, Counter[Quorum]()
    for index, workload in enumerate(workloads):
        if workload.quorum and not workload.terminating:
            counts[workload.quorum] += sum(replay.placed(index).values())
    for step in additions if counts else ():
        if (quorum := workloads[step.workload].quorum) and counts[quorum] < quorum.size:
            raise VerificationError(f"only a part of the group {quorum.name} is placed")


def _remove(replay: Replay, removals: Sequence[Step], surplus: Mapping[int, int]) -> None:
    problem = replay.problem
    left = dict(surplus)
    for step in removals:
        name = problem.workloads[step.workload].name
        for node in step.nodes:
            if node not in replay.placed(step.workload):
                where = problem.nodes[node].name
                raise VerificationError(f"{name} is removed from {where}, where it doesn't run")
            if not left.get(step.workload):
                raise VerificationError(f"{name} loses a replica that it should keep")
            left[step.workload] -= 1
            replay.remove(step.workload, node)
    for index, extra in left.items():
        if extra:
            workload = problem.workloads[index]
            raise VerificationError(
                f"{workload.name} keeps {extra} more than the {workload.replicas} that it wants"
            )


def _check_allowances(replay: Replay, additions: Sequence[Step]) -> None:
    problem = replay.problem
    allowance: dict[int, int] = {}
    for step in additions:
        index = step.workload
        workload = problem.workloads[index]
        if index not in allowance:
            allowance[index] = allowance_of(replay, index)
        allowance[index] -= len(step.nodes)
        if allowance[index] < 0:
            if workload.terminating:
                raise VerificationError(f"{workload.name} is terminating, yet gets a replica")
            raise VerificationError(f"{workload.name} gets more replicas than it wants")


def _first_refusal(problem: Problem, plan: PlanResult) -> str:
    replay = replayed(problem, replace(plan, additions=()))
    for step in plan.additions:
        for node in step.nodes:
            if why := replay.refusal(step.workload, node):
                name, where = problem.workloads[step.workload].name, problem.nodes[node].name
                return f"{name} is not admitted to {where}: {why}"
            replay.add(step.workload, node)
    return "the replicas are refused together, though each is admitted in its turn"


def allowance_of(replay: Replay, index: int) -> int:
    """The most replicas that may be added to a workload."""
    workload = replay.problem.workloads[index]
    if workload.terminating:
        return 0
    if workload.mode is Mode.REPLICATED:
        return workload.replicas - sum(replay.placed(index).values())
    return len(replay.problem.nodes) if replay.leads(index) else 0


def missing_replicas(replay: Replay) -> list[int]:
    """How many replicas of each workload are left out."""
    return [
        allowance_of(replay, index)
        if workload.mode is Mode.REPLICATED
        else len(replay.further_nodes(index))
        for index, workload in enumerate(replay.problem.workloads)
    ]


def _check_nothing_fits(replay: Replay, missing: Sequence[int]) -> None:
    # A full cluster leaves out thousands of workloads; most are alike, or find room nowhere.
    judged: set[Hashable] = set()
    roomy: dict[tuple[Request, ...], frozenset[int]] = {}
    satisfying = Selectors(replay.problem.nodes).picks
    uncrowded = Memo[tuple[DomainCounts, int], frozenset[int]](lambda key: _holding_at_most(*key))
    for index, workload in enumerate(replay.problem.workloads):
        if not missing[index] or workload.quorum or (standing := replay.standing(index)) in judged:
            continue
        judged.add(standing)
        if workload.requests not in roomy:
            roomy[workload.requests] = frozenset(replay.nodes_with_room(index))
        limits = [roomy[workload.requests], satisfying(all_of(*workload.node_requirements))]
        for rule in workload.rules:
            if isinstance(rule, Apart) and rule.weight is None:
                picked, less = replay.replicas.avoided(rule)
                limits.append(uncrowded[picked, rule.at_most].union(_only_with(picked, less)))
        for node in sorted(frozenset.intersection(*sorted(limits, key=len))):
            if replay.refusal(index, node) is None:
                raise VerificationError(
                    f"a replica of {workload.name} is left out, "
                    f"though {replay.problem.nodes[node].name} admits it"
                )


def _holding_at_most(picked: DomainCounts, most: int) -> frozenset[int]:
    domains = enumerate(picked.domain_of)
    return frozenset(n for n, d in domains if d is None or picked.counts.get(d, 0) <= most)


def _only_with(picked: DomainCounts, some: DomainCounts | None) -> list[int]:
    """The nodes of the domains where all that is picked is of `some`."""
    counts = some.counts.items() if some else ()
    return [
        n for d, count in counts if picked.counts[d] == count for n in picked.domains.nodes_in[d]
    ]


def check_outcomes(
    replay: Replay,
    outcomes: Sequence[Outcome],
    before: Sequence[Mapping[int, int]],
    missing: Sequence[int],
) -> None:
    by_name: dict[str, list[int]] = {}
    for index, workload in enumerate(replay.problem.workloads):
        if not workload.terminating:
            by_name.setdefault(workload.name, []).append(index)
    if [outcome.name for outcome in outcomes] != list(by_name):
        raise VerificationError("the outcomes are not one for each workload's name, in order")

    names = [node.name for node in replay.problem.nodes]
    for outcome, indexes in zip(outcomes, by_name.values(), strict=True):
        nodes, earlier = _together(replay.placed, indexes), _together(before.__getitem__, indexes)
        unplaced = cost = 0
        for index in indexes:
            unplaced += missing[index]
            cost += replay.soft_cost(index)
        if not _are_same(outcome.nodes, nodes, names):
            raise _misreport(outcome, "nodes", {names[n]: nodes[n] for n in nodes})
        if not _are_same(outcome.before, earlier, names):
            raise _misreport(outcome, "before", {names[n]: earlier[n] for n in earlier})
        if outcome.wanted != (wanted := sum(nodes.values()) + unplaced):
            raise _misreport(outcome, "wanted", wanted)
        if outcome.unplaced != unplaced:
            raise _misreport(outcome, "unplaced", unplaced)
        if outcome.cost != cost:
            raise _misreport(outcome, "cost", cost)
        if bool(outcome.unmet) != bool(cost):
            raise VerificationError(
                f"{outcome.name} reports {len(outcome.unmet)} unmet rules at a cost of {cost}"
            )


def _together(
    placed: Callable[[int], Mapping[int, int]], indexes: Sequence[int]
) -> Mapping[int, int]:
    if len(indexes) == 1:
        return placed(indexes[0])
    total = Counter[int]()
    for index in indexes:
        total.update(placed(index))
    return total


def _are_same(by_name: Mapping[str, int], placed: Mapping[int, int], names: Sequence[str]) -> bool:
    for node, count in placed.items():
        if by_name.get(names[node]) != count:
            return False
    return len(by_name) == len(placed)


def _misreport(outcome: Outcome, field: str, found: object) -> VerificationError:
    return VerificationError(
        f"{outcome.name} reports {field} = {getattr(outcome, field)}, but the replay finds {found}"
    )


class SkewBound(NamedTuple):
    workload: int
    rule: Spread
    tally: DomainCounts
    most: int


def skew_limits(replicas: Counts, surplus: Mapping[int, int]) -> list[SkewBound]:
    """The limits that the end state must keep. Call it before anything is removed.

    `surplus` is how many replicas each scaled-down workload must lose. There is no limit where
    every choice of them might break it.
    """
    if not surplus:
        return []
    carriers: dict[Spread, set[int]] = defaultdict(set)
    for index, workload in enumerate(replicas.workloads):
        for rule in workload.rules:
            if isinstance(rule, Spread) and rule.weight is None and not workload.terminating:
                carriers[rule].add(index)

    limits: dict[int, list[SkewBound]] = defaultdict(list)
    for rule, indexes in carriers.items():
        shrinking = [index for index in indexes if index in surplus]
        if len(shrinking) != 1:
            continue
        tally = replicas.spread(shrinking[0], rule)
        scopes = {replicas.node_facts.counted(replicas.workloads[index], rule) for index in indexes}
        if (
            shrinking[0] in tally.members
            and tally.members <= indexes
            and tally.domains.size >= max(rule.min_domains, 1)
            and all(scope is tally.domains or scope.of == tally.domain_of for scope in scopes)
        ):
            most = max(rule.max_skew, tally.skew())
            limits[shrinking[0]].append(SkewBound(shrinking[0], rule, tally, most))

    # Two spreads of one workload can each need the replica that the other would give up.
    return [
        limit
        for index, (limit, *others) in limits.items()
        if not others and _can_keep(limit, replicas.placed[index], surplus[index])
    ]


def _can_keep(limit: SkewBound, placed: Mapping[int, int], surplus: int) -> bool:
    """The workload's replicas may all be in domains that other workloads leave short."""
    counts = dict(limit.tally.counts)
    own: Counter[int] = Counter()
    for node, count in placed.items():
        domain = limit.tally.domain_of[node]
        if domain is None:
            surplus -= count
        else:
            own[domain] += count
    while surplus > 0:
        highest = max(counts[domain] for domain in own)
        for domain in [domain for domain in own if counts[domain] == highest][:surplus]:
            counts[domain] -= 1
            own[domain] -= 1
            surplus -= 1
        own = +own
    least = min(counts.values()) if len(counts) == limit.tally.domains.size else 0
    return max(counts.values(), default=0) - least <= limit.most
