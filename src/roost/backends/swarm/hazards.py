"""Which tasks a write to a node would kill.

On any update of a node, Swarm rejects each task there whose service's constraints it fails, and
each whose reservations no longer fit. It does so at once, whatever the service's update settings.
"""

from collections.abc import Collection, Iterator, Mapping

from roost.backends.swarm.view import View
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.schema import reservations_of
from roost.formats.docker_json.tasks import holds_resources, is_wanted
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import Attributes, holds, keys


def casualties(
    view: View, node_id: str, labels: Mapping[str, str], evicting: Collection[str] = ()
) -> Iterator[str]:
    """A sentence for each service that would lose a task if the node were given these labels.

    `evicting` has the IDs of services whose tasks are meant to go.
    """
    node = view.model_nodes[node_id]
    if not node.state.is_live:
        return
    attributes = {k: v for k, v in node.attributes.items() if not k.startswith(keys.NODE_LABEL)}
    attributes |= {keys.NODE_LABEL + name: value for name, value in labels.items()}
    tasks = view.tasks_on(node_id)
    at_risk = {task.service_id for task in tasks if is_wanted(task) and holds_resources(task)}
    for service in view.services.values():
        is_meant_to_stay = service.id in at_risk and service.id not in evicting
        if is_meant_to_stay and (unmet := unmet_constraint(service, attributes)):
            yield f"{service.spec.name} runs there against its constraint `{unmet}`"
    if at_risk and _is_overbooked(view, node_id, [task for task in tasks if _is_counted(task)]):
        yield "its reservations, with those of finished jobs, add up to more than it has"


def unmet_constraint(
    service: Service, attributes: Attributes, but_for: Collection[str] = ()
) -> str | None:
    """The first of the constraints that Swarm sees, roost's own included, that a node fails."""
    placement = service.spec.task_template.placement
    for text in (placement and placement.constraints) or ():
        condition = parse_stock_constraint(text)
        if condition and text not in but_for and not holds(condition.predicate, attributes):
            return text
    return None


def _is_counted(task: Task) -> bool:
    """Swarm goes by the desired state, so a job that has finished still counts."""
    return is_wanted(task) and (holds_resources(task) or task.status.state == "complete")


def _is_overbooked(view: View, node_id: str, tasks: Collection[Task]) -> bool:
    has = view.nodes[node_id].description.resources
    booked = [reservations_of(task.spec) for task in tasks]
    return (
        sum(each.nano_cpus for each in booked) > has.nano_cpus
        or sum(each.memory_bytes for each in booked) > has.memory_bytes
    )
