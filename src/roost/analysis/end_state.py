"""The cluster as it will be once a plan is carried out."""

from collections.abc import Collection

from msgspec.structs import replace

from roost.engine.search.scale_down import scale_down
from roost.engine.state.compiled import State
from roost.model import NodeState, PlanResult, Problem, Strategy, WorkloadInfo
from roost.model.results import running_after
from roost.model.volumes import at_home, held_to_data


def settled(problem: Problem, plan: PlanResult, *, keep_wanting: bool) -> Problem:
    """All that the plan places runs. Unless `keep_wanting`, what it leaves out is forgotten."""
    running = running_after(problem, plan)
    workloads = [
        replace(each, running=now, replicas=each.replicas if keep_wanting else now.total())
        for each, now in zip(problem.workloads, running, strict=True)
        if not each.terminating
    ]
    held = held_to_data(problem.nodes, list(map(at_home, workloads)))
    return Problem(problem.nodes, tuple(held), pools=problem.pools)


def without(problem: Problem, lost: Collection[int]) -> Problem:
    nodes = list(problem.nodes)
    for node in lost:
        nodes[node] = replace(nodes[node], state=NodeState.DOWN)
    return replace(problem, nodes=tuple(nodes))


def without_surplus(problem: Problem) -> list[WorkloadInfo]:
    if not any(sum(each.running.values()) > each.replicas for each in problem.workloads):
        return list(problem.workloads)
    removals = tuple(scale_down(State(problem), Strategy.PACK))
    running = running_after(problem, PlanResult(outcomes=(), removals=removals))
    shrunk = {step.workload for step in removals}
    return [
        replace(each, running=dict(running[at])) if at in shrunk else each
        for at, each in enumerate(problem.workloads)
    ]
