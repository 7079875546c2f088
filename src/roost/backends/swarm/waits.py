"""Says for each service what it is waiting for, in the same words for the log and for `status`."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from roost.backends.swarm.fences.data import occupied_homes
from roost.backends.swarm.view import View, counts_by_node, held_volumes, is_steered
from roost.formats.docker_json import Service
from roost.formats.docker_json.tasks import is_running, is_wanted
from roost.formats.node_labels import DENY_PREFIX, data_label
from roost.model import MovePolicy, NodeState, Outcome, WorkloadInfo
from roost.model.volumes import suits_but_for_data
from roost.model.wording import some_of


def waits(
    view: View,
    outcomes: Sequence[Outcome],
    names: Collection[str],
    *,
    claimed: Mapping[str, str],
    paused: Collection[str],
    settling: Sequence[str],
) -> dict[str, str]:
    """By workload, the first thing that stands between it and running as its rules want."""
    occupied, denied, found = occupied_homes(view), view.labelled(DENY_PREFIX), {}
    for outcome in (each for each in outcomes if each.name in names):
        service, workload = view.services[outcome.name], view.workloads[outcome.name]
        name = service.spec.name
        if holder := claimed.get(name):
            found[outcome.name] = f"the {holder}, which is at work on it"
        elif is_steered(service) and not service.is_updating:
            continue
        elif why := next(_for_tasks(view, service, workload, occupied, denied), None):
            found[outcome.name] = why
        elif (outcome.unmet or outcome.broken) and workload.move is not MovePolicy.NEVER:
            if outcome.name in paused:
                found[outcome.name] = "`roost resume`, since roost is paused for it"
            elif silent := _unheard_nodes(view, service):
                found[outcome.name] = f"{some_of(silent)} to report, since its task may be gone"
            elif settling:
                found[outcome.name] = f"{some_of(settling)} to be steady for --settle"
    return found


def _unheard_nodes(view: View, service: Service) -> list[str]:
    nodes = (view.nodes.get(each) for each in counts_by_node(view.tasks_of(service)))
    return sorted(view.node_name(n.id) for n in nodes if n and n.status.state != "ready")


def _for_tasks(
    view: View,
    service: Service,
    workload: WorkloadInfo,
    occupied: Mapping[str, set[str]],
    denied: Mapping[str, set[str]],
) -> Iterator[str]:
    name = service.spec.name
    idle = [task for task in view.tasks_of(service) if is_wanted(task) and not is_running(task)]
    pending = [task for task in idle if not task.node_id]
    if (volumes := held_volumes(workload)) and volumes.homes is not None:
        homes = [view.model_nodes[view.node_ids[each]] for each in sorted(volumes.homes)]
        label = data_label(name, volumes.names[0])
        relabel = f"`docker node update --label-add {label}=yes NODE`"
        if not homes or (pending and volumes.has_lost_a_home):
            yield f"its data, whose node has left the Swarm; {relabel} names another"
        elif not any(suits_but_for_data(node, workload) for node in homes):
            yield f"its data, which is on a node that its rules shut out; {relabel} names another"
        if pending and (away := [n.name for n in homes if n.state is not NodeState.READY]):
            yield f"{some_of(away)}, where its data is"
        if pending and (busy := sorted(occupied.get(name, set()) & denied.get(name, set()))):
            yield f"its old container on {some_of(busy)} to stop"
    if service.has_paused_update:
        yield (
            "its paused update to be ended, by `roost rollback` or another update; any write of "
            "roost's would resume it"
        )
    if why := next((task.status.err for task in pending if task.status.err), None):
        yield f"a node: {why}"
    if service.is_updating:
        yield "its rollout to end"
    if idle and not service.is_job:
        yield "its tasks to start, and to pass their health check"
