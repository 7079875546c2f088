"""Finds the tasks that Swarm has started where their fence would not have let them be.

A stock deploy replaces the whole spec, and its rollout begins before roost can know.
"""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from roost.backends.swarm.fences.survey import constraints_of, has_allow_constraint, labelled_homes
from roost.backends.swarm.view import View, held_volumes, is_damaged, is_steered
from roost.engine.verify import Replay
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.overlays import FENCE_LABEL, UnreadableOverlay, overlay_in
from roost.formats.docker_json.tasks import holds_resources, is_running, is_wanted, reported_at
from roost.formats.node_labels import ALLOW_PREFIX, allow_constraint, is_deny_constraint
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import Apart, Mode, MovePolicy, Near, NodeInfo, Problem, WorkloadInfo, holds
from roost.model.volumes import suits_but_for_data

_SECONDS_TO_BE_STEADY = 10


def find_strays(view: View, names: Collection[str], paused: Collection[str]) -> dict[str, set[str]]:
    """By workload, the names of the nodes that it must be taken off at once.

    One that a move could bring back with no gap is left to that, once its rollout is over.
    The `paused` are called back only to their data.
    """
    found = {}
    for name in names:
        service, workload = view.services[name], view.workloads[name]
        if workload.mode is not Mode.REPLICATED or service.is_job or is_damaged(service):
            continue
        nodes = _without_data(view, service, workload)
        if FENCE_LABEL not in (service.spec.labels or ()) and name not in paused:
            nodes |= set(_against_its_rules(view, service, workload))
        if nodes:
            found[name] = nodes
    return found or _first_unstarted(view, sorted(set(names).difference(paused)))


def _first_unstarted(view: View, names: Iterable[str]) -> dict[str, set[str]]:
    """A fence that came back too late has the node on its list. Recalling costs nothing as yet.

    One at a time, since the other side of a separation may then stay.
    """
    for name in names:
        service, workload = view.services[name], view.workloads[name]
        restarting = service.spec.task_template.restart_policy
        if (
            workload.mode is not Mode.REPLICATED
            or workload.move is MovePolicy.NEVER
            or workload.local_data
            or (restarting and restarting.condition == "none")
            or is_steered(service)
            or service.is_updating  # Swarm would take the task for a failure of the release.
            or not has_allow_constraint(constraints_of(service), service.spec.name)
        ):
            continue
        for task, node in _placed(view, service):
            if not is_running(task) and _is_beside_a_rival(view, name, node):
                return {name: {node.name}}
    return {}


def _is_beside_a_rival(view: View, name: str, node: NodeInfo) -> bool:
    """With no running task of its own there."""
    workload = view.workloads[name]
    return node.name not in view.running_on(view.services[name]) and any(
        isinstance(rule, Apart)
        and rule.weight is None
        and not rule.at_most
        and holds(rule.selector, picked.attributes)
        for other in view.workloads.values()
        if other.name != name and node.name in other.running
        for owner, picked in ((workload, other), (other, workload))
        for rule in owner.rules
    )


def is_wholly_astray(view: View, name: str, strays: Collection[str]) -> bool:
    """Whether it has data, and every task of it runs away from that."""
    nodes = {node.name for _, node in _placed(view, view.services[name])}
    return bool(held_volumes(view.workloads[name])) and nodes <= set(strays)


def without_strays(problem: Problem, strays: dict[str, set[str]]) -> Problem:
    workloads = tuple(
        replace(each, running={n: k for n, k in each.running.items() if n not in strays[each.name]})
        if each.name in strays and not each.terminating
        else each
        for each in problem.workloads
    )
    return replace(problem, workloads=workloads) if strays else problem


def _placed(view: View, service: Service) -> Iterator[tuple[Task, NodeInfo]]:
    for task in view.tasks_of(service):
        node = view.model_nodes.get(task.node_id)
        if node and node.state.is_live and is_wanted(task) and holds_resources(task):
            yield task, node


def _without_data(view: View, service: Service, workload: WorkloadInfo) -> set[str]:
    homes = labelled_homes(view, workload.name)
    nodes = (view.model_nodes[view.node_ids[name]] for name in homes)
    # Whoever has sent it away from all its data may have copied that, so it is not stopped.
    if not any(suits_but_for_data(node, workload) for node in nodes):
        return set()
    return {node.name for _, node in _placed(view, service)} - homes


def _against_its_rules(view: View, service: Service, workload: WorkloadInfo) -> Iterator[str]:
    if _is_failing_release(view, service):
        return
    wiped = [each for text in wiped_fence(view, service) if (each := parse_stock_constraint(text))]
    for task, node in _placed(view, service) if wiped else ():
        is_urgent = workload.move is MovePolicy.NEVER or service.is_updating or not is_running(task)
        was_closed = not all(holds(each.predicate, node.attributes) for each in wiped)
        if is_urgent and was_closed and _breaks_a_rule(view, workload, node):
            yield node.name


def _is_failing_release(view: View, service: Service) -> bool:
    """Whether a recall would resume a paused update, and so trade a healthy task for a bad one."""
    return service.has_paused_update and not all(
        is_running(task) and view.now - reported_at(task) > _SECONDS_TO_BE_STEADY
        for task in view.tasks_of(service)
        if is_wanted(task)
    )


def wiped_fence(view: View, service: Service) -> list[str]:
    """Its constraints. The labels of an allow-list outlast a second stock deploy too."""
    name = service.spec.name
    listed = [allow_constraint(name)] if name in view.labelled(ALLOW_PREFIX) else []
    try:
        fence = overlay_in(service.previous_labels, FENCE_LABEL)
    except UnreadableOverlay:
        return listed
    return [text for text in fence.constraints if not is_deny_constraint(text)] if fence else listed


def _breaks_a_rule(view: View, workload: WorkloadInfo, node: NodeInfo) -> bool:
    """One of its own, or that of a peer which it has left behind."""
    problem = view.problem
    if not suits_but_for_data(node, workload):
        return True
    replay, place = Replay(problem), problem.nodes.index(node)

    def is_breached(index: int, at: int) -> bool:
        replay.remove(index, at)
        is_refused = not replay.neighbours_allow(index, at)
        replay.add(index, at)
        return is_refused

    for index, each in enumerate(problem.workloads):
        if each.name == workload.name and place in replay.placed(index):
            if is_breached(index, place):
                return True
        elif any(
            isinstance(rule, Near)
            and rule.weight is None
            and holds(rule.selector, workload.attributes)
            for rule in each.rules
        ) and any(is_breached(index, at) for at in list(replay.placed(index))):
            return True
    return False
