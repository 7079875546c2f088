"""The fences of a stack that is being deployed: those for its file, and the labels they need."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from roost.formats.node_labels import (
    DATA_PREFIX,
    is_allow_constraint,
    is_data_constraint,
    is_deny_constraint,
)
from roost.model import Mode, Problem, Workload
from roost.model.keys import NODE_LABEL
from roost.swarm.deciding import checked_plan
from roost.swarm.deploy.blueprint import Blueprint
from roost.swarm.deploy.proposal import Proposal
from roost.swarm.errors import Unsafe
from roost.swarm.fences import Fencing, carriers_in, plan_fences
from roost.swarm.fences.data import Mark, node_writes
from roost.swarm.native import Fence, wanted_fences
from roost.swarm.view import View, has_unplaced_replica, held_volumes, is_steered


def fences_of(proposal: Proposal) -> dict[str, Fence]:
    """By the names in the files."""
    stack, names = proposal.stack, _docker_names(proposal)
    others = carriers_in(proposal.view) - names.keys() - proposal.pruned.keys()
    carriers = others | set(map(stack.key, stack.carriers))
    # Nothing may write to a job later, but its file can hold what needs no list kept up.
    problem = _as_viewed(proposal)
    jobs = {workload.name for workload in problem.workloads if workload.kind == "job"}
    alike = tuple(replace(workload, kind="service") for workload in problem.workloads)
    fences = wanted_fences(replace(problem, workloads=alike), names, carriers, _written(proposal))
    for job in jobs & fences.keys():
        stock = (t for t in fences[job].constraints if not is_allow_constraint(t))
        fences[job] = Fence(
            tuple(t for t in stock if not is_deny_constraint(t)), fences[job].fields
        )
    return {n: fences[stack.key(n)] for n in stack.services if stack.key(n) in fences}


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
    problem = proposal.problem
    idle = {
        each.name
        for each in problem.workloads
        if each.given and not each.replicas and (data := held_volumes(each)) and data.homes is None
    }
    if not idle:
        return []
    workloads = tuple(replace(w, replicas=1) if w.name in idle else w for w in problem.workloads)
    outcomes = checked_plan(replace(problem, workloads=workloads)).outcomes
    return [(each.name, node) for each in outcomes if each.name in idle for node in each.nodes]


def unused_homes(
    view: View, stack: Blueprint, earlier: Mapping[str, set[str]], claimed: Collection[str]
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

    def viewed(workload: Workload) -> Workload:
        name = workload.name
        if name.startswith("/"):
            name = name[1:]
        elif name in proposal.stack.services or proposal.running(name):
            name = proposal.stack.key(name)
        running = {**workload.running, **_lost_with_label(proposal, workload)}
        return replace(workload, name=name, running=running)

    return replace(proposal.problem, workloads=tuple(map(viewed, proposal.problem.workloads)))


def _lost_with_label(proposal: Proposal, workload: Workload) -> Mapping[str, int]:
    """A global service leaves a node when its label goes. Others leave by a rolling update."""
    is_global = workload.given and workload.mode is not Mode.REPLICATED
    return proposal.evicted.get(workload.name, {}) if is_global else {}


def _docker_names(proposal: Proposal) -> dict[str, str]:
    stack = proposal.stack
    return {stack.key(name): stack.docker_name(name) for name in stack.services}


def _written(proposal: Proposal) -> dict[str, list[str]]:
    stack = proposal.stack
    return {stack.key(name): stack.constraints(name) for name in stack.services}
