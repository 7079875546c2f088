"""Replays a plan's steps, and compares what it reports with where they lead."""

from collections.abc import Hashable, Mapping, Sequence

from roost.engine.verify.error import VerificationError
from roost.engine.verify.hard import describe
from roost.engine.verify.replay import Replay
from roost.engine.verify.selectors import Selectors
from roost.engine.verify.skew import skew_limits
from roost.model import Mode, On, Outcome, Plan, Problem, Request, Step, all_of


def verify(problem: Problem, plan: Plan) -> None:
    """Raises `VerificationError` unless the plan keeps every hard rule and reports itself truly.

    Replicas that already ran may break rules. Whether a better plan exists is not judged, beyond
    this: no replica is left out that some node would admit at the end.
    """
    _check_indexes(problem, (*plan.removals, *plan.additions))
    replay = Replay(problem)
    before = [dict(placed) for placed in replay.census.placed]
    surplus = _surplus(problem, before)
    limits = skew_limits(replay.census, surplus)
    _remove(replay, plan.removals, surplus)
    _add(replay, plan.additions)
    for limit in limits:
        if limit.tally.skew() > limit.most:
            raise VerificationError(
                f"scaling down {problem.workloads[limit.workload].name} leaves a skew of "
                f"{limit.tally.skew()}, where {describe(limit.rule)} allows {limit.most}"
            )
    missing = missing_replicas(replay)
    _check_nothing_fits(replay, missing)
    check_outcomes(replay, plan.outcomes, before, missing)


def _check_indexes(problem: Problem, steps: Sequence[Step]) -> None:
    workloads, nodes = len(problem.workloads), len(problem.nodes)
    for step in steps:
        if not 0 <= step.workload < workloads:
            raise VerificationError(f"a step names workload {step.workload}, which doesn't exist")
        if len(step.nodes) and not (min(step.nodes) >= 0 and max(step.nodes) < nodes):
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


def _add(replay: Replay, additions: Sequence[Step]) -> None:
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
        node = replay.admit(index, step.nodes)
        if node is not None:
            where, why = problem.nodes[node].name, replay.refusal(index, node)
            raise VerificationError(f"{workload.name} is not admitted to {where}: {why}")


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
    for index, workload in enumerate(replay.problem.workloads):
        if not missing[index] or (standing := replay.standing(index)) in judged:
            continue
        judged.add(standing)
        if workload.requests not in roomy:
            roomy[workload.requests] = frozenset(replay.nodes_with_room(index))
        required = [r.predicate for r in workload.rules if isinstance(r, On) and r.weight is None]
        for node in sorted(roomy[workload.requests] & satisfying(all_of(*required))):
            if replay.refusal(index, node) is None:
                raise VerificationError(
                    f"a replica of {workload.name} is left out, "
                    f"though {replay.problem.nodes[node].name} admits it"
                )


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
        nodes = _by_node_name(names, [replay.placed(index) for index in indexes])
        unplaced = sum([missing[index] for index in indexes])
        cost = sum([replay.soft_cost(index) for index in indexes])
        for field, reported, found in (
            ("nodes", outcome.nodes, nodes),
            ("before", outcome.before, _by_node_name(names, [before[i] for i in indexes])),
            ("wanted", outcome.wanted, sum(nodes.values()) + unplaced),
            ("unplaced", outcome.unplaced, unplaced),
            ("cost", outcome.cost, cost),
        ):
            if reported != found:
                raise VerificationError(
                    f"{outcome.name} reports {field} = {reported}, but the replay finds {found}"
                )
        if bool(outcome.unmet) != bool(cost):
            raise VerificationError(
                f"{outcome.name} reports {len(outcome.unmet)} unmet rules at a cost of {cost}"
            )


def _by_node_name(names: Sequence[str], placements: Sequence[Mapping[int, int]]) -> dict[str, int]:
    total = {names[node]: count for node, count in placements[0].items()}
    for placed in placements[1:]:
        for node, count in placed.items():
            total[names[node]] = total.get(names[node], 0) + count
    return total
