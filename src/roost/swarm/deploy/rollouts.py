"""Which nodes a service's new tasks should keep to, since Swarm would place them anywhere."""

from collections.abc import Mapping

from msgspec.structs import replace

from roost.model import Apart, Mode, Near, On, OneOf, Problem, Spread, Workload, holds, keys
from roost.swarm.deciding import checked_plan
from roost.swarm.deploy.proposal import Proposal
from roost.swarm.fences import suits


def minds_its_place(proposal: Proposal, name: str) -> bool:
    """Whether it matters where a rollout leaves the tasks, given that the hard rules hold."""
    workload = proposal.workloads[name]
    if workload.local_data or name in proposal.evicted:
        return True
    return any(
        other is workload
        or (isinstance(rule, Near | Apart) and holds(rule.selector, workload.attributes))
        for other in proposal.problem.workloads
        for rule in other.rules
        if rule.weight is not None or isinstance(rule, Spread)
    )


def nodes_to_deny(proposal: Proposal, name: str, counts: Mapping[str, int]) -> set[str]:
    """All but those in `counts`, unless they lack the room for a rollout."""
    workload, problem = proposal.workloads[name], proposal.problem
    starts_first = proposal.stack.starts_first(name)
    if not counts or not has_room(problem, workload, counts, spare=starts_first):
        return set()
    return {node.name for node in problem.nodes if suits(node, workload)} - counts.keys()


def has_room(
    problem: Problem, workload: Workload, counts: Mapping[str, int], *, spare: bool
) -> bool:
    """Whether those nodes can take the new tasks, and one more while an old one still runs."""
    rules = [rule for rule in workload.rules if not isinstance(rule, Spread)]
    confined = replace(
        workload,
        running={},
        replicas=sum(counts.values()) + spare,
        rules=(*rules, On(OneOf(keys.NODE_NAME, frozenset(counts)))),
    )
    others = [
        replace(w, replicas=sum(w.running.values())) if w.mode is Mode.REPLICATED else w
        for w in problem.workloads
        if w is not workload
    ]
    plan = checked_plan(replace(problem, workloads=(confined, *others)))
    return not plan.outcomes[0].unplaced
