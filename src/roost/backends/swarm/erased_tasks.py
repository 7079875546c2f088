"""Remembers the tasks that Swarm forgets while their containers still run.

Any write to a service deletes the records of the slots that a scale-down took, stopped or not.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from roost.backends.swarm.errors import Unsafe
from roost.backends.swarm.shared_state import (
    ErasedTask,
    SharedState,
    change_shared_state,
    read_shared_state,
)
from roost.clients.docker import DockerClient
from roost.clients.docker.swarm_lists import list_tasks
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.schema import TaskStatus
from roost.formats.docker_json.tasks import is_wanted
from roost.formats.node_labels import is_allow_constraint, is_data_constraint

_DEFAULT_GRACE = 10
# For the node to hear of it, to kill the container, and for the clocks to differ.
_MARGIN = 3


def seconds_to_stop(service: Service) -> float:
    """The longest that a container runs on, once its task is no longer wanted."""
    container = service.spec.task_template.container_spec
    nanoseconds = container.stop_grace_period if container else None
    return (_DEFAULT_GRACE if nanoseconds is None else nanoseconds / 1e9) + _MARGIN


async def note_before_write(
    client: DockerClient, service: Service, *, always: bool = False
) -> None:
    if not always and not _keeps_others_out(service):
        return
    tasks, now = await list_tasks(client, service.id), client.now()
    kept = {task.slot for task in tasks if is_wanted(task)}
    erased = [
        ErasedTask(task.id, service.id, task.node_id, now + seconds_to_stop(service))
        for task in tasks
        if task.slot not in kept and task.status.state in ("starting", "running")
    ]

    def noted(shared: SharedState) -> SharedState:
        current = {each.id: each for each in (*erased, *shared.erased) if each.until > now}
        return replace(shared, erased=tuple(current.values()))

    if erased:
        await change_shared_state(client, noted)


async def read_erased(client: DockerClient) -> Sequence[Task]:
    """As stopping tasks. Read them after Swarm's own, so that none is missing from both."""
    with suppress(Unsafe):  # Whoever needs the damaged config says so.
        return [
            Task(
                id=each.id,
                service_id=each.service,
                node_id=each.node,
                desired_state="remove",
                status=TaskStatus(state="running"),
            )
            for each in (await read_shared_state(client)).erased
            if each.until > client.now()
        ]
    return []


def _keeps_others_out(service: Service) -> bool:
    """By a hard rule, a volume or a host port."""
    placement, endpoint = service.spec.task_template.placement, service.spec.endpoint_spec
    constraints = (placement and placement.constraints) or ()
    return service.spec.mode.replicated is not None and (
        any(is_allow_constraint(text) or is_data_constraint(text) for text in constraints)
        or any(port.publish_mode == "host" for port in (endpoint and endpoint.ports) or ())
    )
