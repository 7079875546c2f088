"""The fences of a stack that is being deployed: those for its file, and the labels they need."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from roost.formats.allow_lists import allow_label, is_allow_constraint
from roost.model import Mode, Problem, Workload
from roost.swarm.deploy.proposal import Proposal
from roost.swarm.errors import Unsafe
from roost.swarm.fences import Fencing, carriers_in, has_allow_constraint, plan_fences
from roost.swarm.native import Fence, wanted_fences


def fences_of(proposal: Proposal) -> dict[str, Fence]:
    """By the names in the files."""
    stack, names = proposal.stack, _docker_names(proposal)
    others = carriers_in(proposal.view) - names.keys() - proposal.pruned.keys()
    carriers = others | set(map(stack.key, stack.carriers))
    # Nothing may write to a job later, but its file can hold what needs no node label.
    problem = _as_viewed(proposal)
    jobs = {workload.name for workload in problem.workloads if workload.kind == "job"}
    alike = tuple(replace(workload, kind="service") for workload in problem.workloads)
    fences = wanted_fences(replace(problem, workloads=alike), names, carriers, _written(proposal))
    for job in jobs & fences.keys():
        stock = tuple(text for text in fences[job].constraints if not is_allow_constraint(text))
        fences[job] = replace(fences[job], constraints=stock)
    return {n: fences[stack.key(n)] for n in stack.services if stack.key(n) in fences}


def next_fencing(
    proposal: Proposal, incoming: Iterable[tuple[str, str]], frozen: Collection[str]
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
        frozen={*frozen, *proposal.pruned} - _docker_names(proposal).keys(),
        problem=_as_viewed(proposal),
        names=_docker_names(proposal),
        carriers=set(map(stack.key, stack.carriers)),
        written=_written(proposal),
    )


def check_labels(proposal: Proposal, fences: Mapping[str, Fence]) -> None:
    """A fence in the file restarts each task whose node lacks the label."""
    stack, view = proposal.stack, proposal.view
    for workload in proposal.problem.workloads:
        service = stack.docker_name(workload.name)
        fence = fences.get(workload.name) if workload.given else None
        if fence is None or not has_allow_constraint(fence.constraints, service):
            continue
        for node in workload.running if workload.mode is Mode.REPLICATED else ():
            node_id = view.node_ids[node]
            is_labelled = allow_label(service) in (view.nodes[node_id].spec.labels or ())
            if view.model_nodes[node_id].state.is_live and not is_labelled:
                raise Unsafe(
                    f"{node} can't be given the label {allow_label(service)} now, and without it "
                    f"the deploy would restart {workload.name} there"
                )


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
