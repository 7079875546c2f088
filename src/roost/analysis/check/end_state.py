"""The cluster as it will be once a plan is carried out."""

from collections.abc import Collection

from msgspec.structs import replace

from roost.model import NodeState, PlanResult, Problem
from roost.model.results import running_after
from roost.model.volumes import at_home, held_to_data


def settled(problem: Problem, plan: PlanResult, *, keep_wanting: bool) -> Problem:
    """All that the plan places runs. Unless `keep_wanting`, what it leaves out is forgotten."""
    running = running_after(problem, plan)
    workloads = [
        replace(each, running=held, replicas=each.replicas if keep_wanting else held.total())
        for each, held in zip(problem.workloads, running, strict=True)
        if not each.terminating
    ]
    return Problem(problem.nodes, tuple(held_to_data(problem.nodes, list(map(at_home, workloads)))))


def without(problem: Problem, lost: Collection[int]) -> Problem:
    nodes = list(problem.nodes)
    for node in lost:
        nodes[node] = replace(nodes[node], state=NodeState.DOWN)
    return replace(problem, nodes=tuple(nodes))
