"""Holds a stack that is being deployed to its plan: its fences, and its rollouts' nodes."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from roost import engine
from roost.backends.swarm.deploy.proposal import Proposal
from roost.backends.swarm.deploy.specs import Deployable
from roost.backends.swarm.errors import Unsafe
from roost.backends.swarm.fences import Fencing, carriers_in, plan_fences
from roost.backends.swarm.fences.allocate import tied
from roost.backends.swarm.fences.constraints import Fence, wanted_fences
from roost.backends.swarm.fences.data import Mark, node_writes
from roost.backends.swarm.view import View, has_unplaced_replica, held_volumes, is_steered
from roost.formats.node_labels import (
    DATA_PREFIX,
    is_allow_constraint,
    is_data_constraint,
    is_deny_constraint,
)
from roost.model import Apart, Mode, Near, On, OneOf, Problem, Spread, WorkloadInfo, holds, keys
from roost.model.keys import NODE_LABEL
from roost.model.node import HARD_EFFECTS, untolerated
from roost.model.results import running_after


def fences_of(proposal: Proposal) -> dict[str, Fence]:
    """By the names in the files."""
    stack, names = proposal.stack, _docker_names(proposal)
    others = carriers_in(proposal.view) - names.keys() - proposal.pruned.keys()
    carriers = others | set(map(stack.key, stack.carriers))
    # Nothing may write to a job later, so its file names the nodes that a list would close.
    problem = _as_viewed(proposal)
    jobs = {workload.name for workload in problem.workloads if workload.is_job}
    alike = tuple(replace(workload, is_job=False) for workload in problem.workloads)
    problem = replace(problem, workloads=alike)
    by_key = wanted_fences(problem, names, carriers, _written(proposal))
    fences = {n: by_key[stack.key(n)] for n in stack.services if stack.key(n) in by_key}
    for job in (name for name in fences if stack.key(name) in jobs):
        texts = fences[job].constraints
        stock = [t for t in texts if not (is_allow_constraint(t) or is_deny_constraint(t))]
        if any(map(is_allow_constraint, texts)):
            closed = _closed_to(proposal, job, is_tied=stack.key(job) in tied(problem, carriers))
            stock += [f"node.id != {proposal.view.node_ids[node]}" for node in closed]
        fences[job] = Fence(tuple(stock), fences[job].fields)
    return fences


def _closed_to(proposal: Proposal, job: str, *, is_tied: bool) -> list[str]:
    """Where a rule ties it to other services, only the plan's nodes are sure to keep that."""
    workload, planned = proposal.workloads[job], set(proposal.outcomes[job].nodes)
    if is_tied and not workload.replicas:
        planned = {node for _, node in _first_nodes(proposal, {job})}
    return [
        node.name
        for node in proposal.problem.nodes
        if not workload.suits(node)
        or untolerated(node.taints, workload.tolerations, HARD_EFFECTS)
        or (is_tied and node.name not in planned)
    ]


def next_fencing(
    proposal: Proposal,
    incoming: Iterable[tuple[str, str]],
    claimed: Collection[str],
    paused: Collection[str],
) -> Fencing:
    """`incoming` has pairs of a service's name in the files and a node's."""
    stack = proposal.stack
    return plan_fences(
        proposal.view,
        incoming=[(stack.key(name), node) for name, node in incoming],
        evictions=[
            (stack.key(workload.name), node)
            for workload in proposal.problem.workloads
            for node in _lost_with_label(proposal, workload)
        ],
        frozen=proposal.pruned.keys(),
        claimed=claimed,
        paused=paused,
        problem=_as_viewed(proposal),
        names=_docker_names(proposal),
        carriers=set(map(stack.key, stack.carriers)),
        written=_written(proposal),
    )


def first_homes(proposal: Proposal) -> list[tuple[str, str]]:
    """A node for each service that has no data yet and no replica, to hold it once it is scaled."""
    idle = {
        each.name
        for each in proposal.problem.workloads
        if each.given and not each.replicas and (data := held_volumes(each)) and data.homes is None
    }
    return _first_nodes(proposal, idle) if idle else []


def _first_nodes(proposal: Proposal, names: Collection[str]) -> list[tuple[str, str]]:
    """Where these services would run, if each got one replica once the plan is carried out."""
    problem = proposal.problem
    workloads = tuple(
        replace(each, running=dict(held), replicas=1 if each.name in names else held.total())
        for each, held in zip(problem.workloads, running_after(problem, proposal.plan), strict=True)
    )
    outcomes = engine.plan(replace(problem, workloads=workloads)).outcomes
    return [(each.name, node) for each in outcomes if each.name in names for node in each.nodes]


def unused_homes(
    view: View, stack: Deployable, earlier: Mapping[str, set[str]], claimed: Collection[str]
) -> Fencing:
    """Takes back the labels of data that a deploy announced, and that never came to be."""
    marks = []
    keys = {stack.docker_name(name): stack.key(name) for name in stack.services}
    for label, nodes in view.labelled(DATA_PREFIX).items():
        owner = label.partition(".")[0]
        if owner not in keys or owner in claimed:
            continue
        service = view.services.get(keys[owner])
        tasks = view.tasks_of(service) if service else ()
        used = {view.node_name(task.node_id) for task in tasks}
        is_placed = service and tasks and not (has_unplaced_replica(tasks) or is_steered(service))
        for node in nodes.difference(earlier.get(label, ()), used):
            if service is None or is_placed:
                marks.append(Mark(node, DATA_PREFIX + label, None, f"{owner} never ran there"))
    return Fencing(tuple(node_writes(marks)))


def check_labels(proposal: Proposal, fences: Mapping[str, Fence]) -> None:
    """A fence in the file restarts each task whose node lacks the label."""
    view = proposal.view
    for workload in proposal.problem.workloads:
        fence = fences.get(workload.name) if workload.given else None
        tests = (t for t in fence.constraints if _needs_a_label(t)) if fence else ()
        labels = [test.split()[0].removeprefix(NODE_LABEL) for test in tests]
        for node in workload.running if workload.mode is Mode.REPLICATED else ():
            node_id = view.node_ids[node]
            lacking = [
                each for each in labels if each not in (view.nodes[node_id].spec.labels or ())
            ]
            if view.model_nodes[node_id].state.is_live and lacking:
                raise Unsafe(
                    f"{node} can't be given the label {lacking[0]} now, and without it the deploy "
                    f"would restart {workload.name} there"
                )


def _needs_a_label(constraint: str) -> bool:
    return is_allow_constraint(constraint) or is_data_constraint(constraint)


def _as_viewed(proposal: Proposal) -> Problem:
    """With workloads named as a `View` names them."""

    def viewed(workload: WorkloadInfo) -> WorkloadInfo:
        name = workload.name
        if name.startswith("/"):
            name = name[1:]
        elif name in proposal.stack.services or proposal.running(name):
            name = proposal.stack.key(name)
        running = {**workload.running, **_lost_with_label(proposal, workload)}
        return replace(workload, name=name, running=running)

    return replace(proposal.problem, workloads=tuple(map(viewed, proposal.problem.workloads)))


def _lost_with_label(proposal: Proposal, workload: WorkloadInfo) -> Mapping[str, int]:
    """A global service leaves a node when its label goes. Others leave by a rolling update."""
    is_global = workload.given and workload.mode is not Mode.REPLICATED
    return proposal.evicted.get(workload.name, {}) if is_global else {}


def _docker_names(proposal: Proposal) -> dict[str, str]:
    stack = proposal.stack
    return {stack.key(name): stack.docker_name(name) for name in stack.services}


def _written(proposal: Proposal) -> dict[str, list[str]]:
    stack = proposal.stack
    return {stack.key(name): stack.constraints(name) for name in stack.services}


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
    return {node.name for node in problem.nodes if workload.suits(node)} - counts.keys()


def has_room(
    problem: Problem, workload: WorkloadInfo, counts: Mapping[str, int], *, spare: bool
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
    plan = engine.plan(replace(problem, workloads=(confined, *others)))
    return not plan.outcomes[0].unplaced
