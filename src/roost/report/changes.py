"""Which workloads a plan touches, and so which of them a report shows."""

from collections import Counter
from collections.abc import Collection

from roost.model import Outcome, PlanResult, Problem, RebalanceResult
from roost.model.results import HasOutcomes
from roost.model.wording import count_of, some_of


def lost_replicas(problem: Problem) -> dict[str, Counter[str]]:
    """By workload and node, the replicas that were on nodes that are down or drained."""
    dead = {node.name for node in problem.nodes if not node.state.is_live}
    lost: dict[str, Counter[str]] = {}
    for workload in problem.workloads if dead else ():
        if not workload.terminating and not dead.isdisjoint(workload.running):
            here = {node: count for node, count in workload.running.items() if node in dead}
            lost.setdefault(workload.name, Counter()).update(here)
    return lost


def outcomes_to_show(
    problem: Problem, plan: HasOutcomes, also: Collection[str] = ()
) -> list[Outcome]:
    """The workloads that the user asked about, and others only where something happens to them."""
    lost = lost_replicas(problem)
    return [
        outcome
        for outcome in plan.outcomes
        if outcome.given
        or outcome.name in also
        or outcome.name in lost
        or outcome.nodes != outcome.before
    ]


def why_each_stays(problem: Problem, outcomes: Collection[Outcome]) -> list[tuple[str, str]]:
    """The names of those with running replicas that may not move, each with a reason."""
    shown = {outcome.name for outcome in outcomes}
    found = (
        (workload.name, why)
        for workload in problem.workloads
        if workload.running and not workload.terminating and (why := problem.why_stays(workload))
    )
    return [each for each in dict.fromkeys(found) if each[0] in shown]


def trouble_rank(outcome: Outcome) -> tuple[bool, ...]:
    """A sort key that puts what needs attention first."""
    troubles = (outcome.unplaced, outcome.broken, outcome.unmet, outcome.nodes != outcome.before)
    return (not outcome.given, *(not trouble for trouble in troubles))


def notes_of(problem: Problem, plan: PlanResult | RebalanceResult | None) -> list[str]:
    """The readers' notes, and a sentence for each workload that preempts another."""
    nodes: dict[tuple[str, str], list[str]] = {}
    for each in plan.evictions if isinstance(plan, PlanResult) else ():
        pair = problem.workloads[each.beneficiary].name, problem.workloads[each.workload].name
        nodes.setdefault(pair, []).append(problem.nodes[each.node].name)
    notes = list(problem.notes)
    for (name, victim), on in nodes.items():
        count, where = count_of(len(on), "replica"), some_of(list(dict.fromkeys(on)))
        notes.append(f"{name} preempts {count} of {victim}, on {where}.")
    return notes
