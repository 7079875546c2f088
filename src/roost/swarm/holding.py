"""Holds a rollout to some nodes by labelling the others, which leaves the service's spec alone.

Any write to the service would restart Swarm's updater, skip its `delay`, and cost it the spec that
it rolls back to. Its fence tests the label all the time.
"""

from collections.abc import Collection, Mapping

from roost.formats.docker_json.tasks import is_wanted
from roost.formats.node_labels import YES, deny_label
from roost.swarm.errors import Outdated, Unsafe
from roost.swarm.fences.data import occupied_homes
from roost.swarm.writer import Writer


async def deny_nodes(writer: Writer, closed: Mapping[str, Collection[str]]) -> list[str]:
    """Leaves the label of each service, by Docker's name, on just these nodes, by name.

    A node that has a task of it stays open. One where an old container may still have its volume
    stays closed. Returns a sentence for each other label that had to stay.
    """
    view, troubles = await writer.look(), []
    ids = {service.spec.name: service.id for service in view.services.values()}
    occupied = occupied_homes(view)
    for node in view.nodes.values():
        used = {task.service_id for task in view.tasks_on(node.id) if is_wanted(task)}
        here = view.node_name(node.id)
        wanted = {
            deny_label(name): YES if here in nodes and ids.get(name) not in used else None
            for name, nodes in closed.items()
            if here not in occupied.get(name, ())
        }
        labels = {k: v for k, v in wanted.items() if (node.spec.labels or {}).get(k) != v}
        try:
            if labels:
                await writer.change_node(view, node.id, labels, exact=False)
        except (Outdated, Unsafe) as error:
            troubles += [] if all(labels.values()) else [str(error)]
    return troubles
