"""What a user should know before a deploy, beyond where its tasks go."""

from collections.abc import Iterator

from roost.backends.swarm.deploy.holding import fences_of
from roost.backends.swarm.deploy.proposal import Proposal
from roost.backends.swarm.shared_state import SharedState
from roost.backends.swarm.view import held_volumes
from roost.formats.node_labels import data_label, is_allow_constraint
from roost.model import NOWHERE, Mode, MovePolicy, Near, NodeState, RuleReason, Spread, WorkloadInfo
from roost.model.wording import count_of, some_of


def deploy_warnings(proposal: Proposal, shared: SharedState) -> Iterator[RuleReason]:
    stack = proposal.stack
    for name, workload in proposal.workloads.items():
        yield from _data_left_behind(proposal, workload)
        if name in stack.reading.uncounted and workload.replicas == 0:
            why = f"{name} stays at 0 replicas, since the file gives no count"
            yield RuleReason(workload.origin.saying(""), why)
        if lost := proposal.evicted.get(name):
            tasks = count_of(sum(lost.values()), "task")
            why = f"the rules of {name} shut out {some_of(list(lost))}, so {tasks} there must go"
            yield RuleReason(workload.origin.saying(""), why)
        if name in proposal.waiting:
            why = f"{name} stays short of replicas, which wait for a node that has data"
            yield RuleReason(workload.origin.saying(""), why)
        if proposal.outcomes[name].broken:
            why = (
                f"tasks of {name} that already run break a hard rule, and a deploy doesn't move "
                "them; the controller or `roost rebalance --apply` does"
            )
            yield RuleReason(workload.origin.saying(""), why)
    ruled = [n for n, each in proposal.workloads.items() if n in stack.carriers and not each.is_job]
    is_alone = not shared.has_controller(proposal.view.now)
    if is_alone and (lacks := list(_without_controller(proposal, ruled))):
        yield RuleReason(NOWHERE, f"no `roost controller` is running, so {'; '.join(lacks)}")
    if paused := [name for name in ruled if shared.is_paused(stack.docker_name(name))]:
        why = f"roost is paused for {some_of(paused)}, and moves no task until `roost resume`"
        yield RuleReason(NOWHERE, why)


def data_notes(proposal: Proposal) -> Iterator[str]:
    for name, workload in proposal.workloads.items():
        volumes = held_volumes(workload)
        outcome, homes = proposal.outcomes[name], (volumes and volumes.homes) or frozenset()
        is_whole = volumes and outcome.nodes and not outcome.unplaced and not volumes.may_share
        if volumes and (spares := homes - outcome.nodes.keys() if is_whole else frozenset()):
            homes -= spares
            yield (
                f"{name} no longer uses its copy of {some_of(volumes.names)} on "
                f"{some_of(sorted(spares))}, which is kept."
            )
        if volumes and (nodes := sorted({*homes, *outcome.nodes})):
            yield (
                f"{name} stays with its volume {some_of(volumes.names)} on {some_of(nodes)}, and "
                "waits if its node is away. `move: stop-first` would let it leave the data."
            )
        elif volumes and volumes.homes is not None:
            label = data_label(proposal.stack.docker_name(name), volumes.names[0])
            yield (
                f"{name} waits for its data, which no node of the Swarm has. To name one: "
                f"`docker node update --label-add {label}=yes NODE`"
            )


def _data_left_behind(proposal: Proposal, workload: WorkloadInfo) -> Iterator[RuleReason]:
    if not workload.local_data or workload.mode is not Mode.REPLICATED or held_volumes(workload):
        return
    if workload.move is not MovePolicy.NEVER:
        return  # Whoever wrote its `move` knows that the data may be left.
    eligible = [node for node in proposal.problem.nodes if workload.suits(node)]
    if len(eligible) > 1 and workload.replicas:
        ready = [node.name for node in eligible if node.state is NodeState.READY]
        home = next(iter([*proposal.outcomes[workload.name].nodes, *ready, "NODE"]))
        yield RuleReason(
            workload.local_data,
            f"if its node fails, {workload.name} starts on another and leaves this data behind. "
            f"To wait for the node, add the constraint `node.hostname == {home}`; or use shared "
            "storage",
        )


def _without_controller(proposal: Proposal, ruled: list[str]) -> Iterator[str]:
    def having(kind: type, *, soft: bool) -> list[str]:
        return [
            name
            for name in ruled
            for rules in [proposal.workloads[name].rules]
            if any(isinstance(r, kind) and (r.weight is not None) == soft for r in rules)
            if not (soft and proposal.workloads[name].move is MovePolicy.NEVER)
        ]

    if names := having(object, soft=True):
        yield f"after a failover, {some_of(names)} won't move back to a preferred place"
    if names := having(Near, soft=False):
        yield f"{some_of(names)} won't fail over, being tied to another service"
    if names := having(Spread, soft=False):
        yield f"the spread of {some_of(names)} isn't restored after a failover"
    fences = fences_of(proposal)
    if names := [n for n in fences if any(map(is_allow_constraint, fences[n].constraints))]:
        yield f"{some_of(names)} won't follow nodes that join or are relabelled"
