"""The cluster as it will be once a plan is carried out."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from roost.model import NodeState, Plan, Problem
from roost.model.volumes import at_home, held_to_data


def settled(problem: Problem, plan: Plan, *, keep_wanting: bool) -> Problem:
    """All that the plan places runs. Unless `keep_wanting`, what it leaves out is forgotten."""
    live = {node.name for node in problem.nodes if node.state.is_live}
    running = [
        Counter({node: count for node, count in each.running.items() if node in live})
        for each in problem.workloads
    ]
    for steps, sign in (plan.removals, -1), (plan.additions, 1):
        for step in steps:
            for node in step.nodes:
                running[step.workload][problem.nodes[node].name] += sign
    workloads = [
        replace(each, running=+held, replicas=each.replicas if keep_wanting else held.total())
        for each, held in zip(problem.workloads, running, strict=True)
        if not each.terminating
    ]
    return Problem(problem.nodes, tuple(held_to_data(problem.nodes, list(map(at_home, workloads)))))


def without(problem: Problem, lost: Collection[int]) -> Problem:
    nodes = list(problem.nodes)
    for node in lost:
        nodes[node] = replace(nodes[node], state=NodeState.DOWN)
    return replace(problem, nodes=tuple(nodes))
