"""Keeps a rollout on the nodes that the plan has, since Swarm would place its tasks anywhere."""

from msgspec.structs import replace

from roost.model import Apart, Mode, Near, On, OneOf, Problem, Spread, Workload, holds, keys
from roost.swarm.deploy.proposal import Proposal, checked_plan
from roost.swarm.native import Fence
from roost.swarm.steering import Steering, only_on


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


def rollout_pin(proposal: Proposal, name: str, fence: Fence | None) -> Steering | None:
    """It leaves open every node whose task stays, so a file that is unchanged restarts nothing."""
    workload, outcome = proposal.workloads[name], proposal.outcomes[name]
    is_moving = name in proposal.evicted
    counts = {n: count for n, count in outcome.nodes.items() if is_moving or n in outcome.before}
    starts_first = proposal.stack.starts_first(name)
    ids = proposal.view.node_ids
    # Steering would put a pending task out of date, and Swarm would wait for it without end.
    is_whole = bool(counts) and not outcome.unplaced
    if not is_whole or not has_room(proposal.problem, workload, counts, spare=starts_first):
        closed = tuple(f"node.id != {ids[node]}" for node in proposal.evicted.get(name, ()))
        return Steering(why="a rollout", constraints=closed) if closed else None
    # With the limit, a task waits for its predecessor's place, and doesn't crowd another node.
    fields = {}
    has_limit = proposal.stack.limit_per_node(name) or (fence and fence.fields)
    if not starts_first and len(counts) > 1 and not has_limit:
        fields["MaxReplicas"] = max(counts.values())
    allowed = [ids[node] for node in counts]
    return Steering(why="a rollout", constraints=only_on(proposal.view, allowed), fields=fields)


def has_room(problem: Problem, workload: Workload, counts: dict[str, int], *, spare: bool) -> bool:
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
