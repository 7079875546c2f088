"""A move to be made, how one can end, and what may come in between."""

from collections.abc import Collection, Mapping
from enum import Enum
from typing import Any

import msgspec
from msgspec import Struct

from roost.backends.swarm.scaling import has_kept_its_added_tasks
from roost.backends.swarm.view import View
from roost.backends.swarm.writer import Writer
from roost.formats.docker_json import Service, SwarmNode, Task
from roost.formats.docker_json.overlays import STEERING_LABEL, UnreadableOverlay, essence
from roost.formats.docker_json.tasks import is_running, is_wanted
from roost.model import MovePolicy

DEFAULT_TIMEOUT = 300.0


class PlannedMove(Struct, frozen=True):
    """A move, by the names of its workload and nodes."""

    workload: str
    source: str
    target: str
    why: str
    stops_first: bool = False
    """Even if its service would start first."""

    def starts_first(self, view: View) -> bool:
        return not self.stops_first and view.workloads[self.workload].move is MovePolicy.START_FIRST

    def fields(self, view: View) -> dict[str, str]:
        """For a log line."""
        service = view.services[self.workload].spec.name
        return {"service": service, "from": self.source, "to": self.target}


class Ending(Enum):
    ARRIVED = "arrived"
    FAILED = "failed"
    """The target is to blame, so trying again at once would fail again."""
    DROPPED = "dropped"
    """Something else came in between."""
    INTERRUPTED = "interrupted"
    """By an election. The same move may be made again."""


class Result(Struct, frozen=True):
    ending: Ending
    why: str = ""
    blamed: PlannedMove | None = None
    """Of moves that are made together, the one that did not arrive."""
    arrivals: tuple[tuple[PlannedMove, str], ...] = ()
    """Each with the ID of its new task."""


class Ended(Exception):
    """A move will not arrive."""

    def __init__(self, ending: Ending, why: str, move: PlannedMove | None = None) -> None:
        super().__init__(why)
        self.result = Result(ending, why, move)


def is_at_rest(view: View, service: Service) -> bool:
    """Whether each replica has one task, and it runs. Else Swarm might replace the wrong one."""
    replicated = service.spec.mode.replicated
    wanted = [task for task in view.tasks_of(service) if is_wanted(task)]
    return (
        replicated is not None
        and not service.is_updating
        and len(wanted) == len({task.slot for task in wanted}) == (replicated.replicas or 0)
        and all(is_serving(task, view.nodes) for task in wanted)
    )


def is_serving(task: Task, nodes: Mapping[str, SwarmNode]) -> bool:
    """After an election, a dead node is only `unknown` for some time, and its tasks `running`."""
    node = nodes.get(task.node_id)
    return is_running(task) and node is not None and node.status.state == "ready"


def check_arrival(task: Task, move: PlannedMove) -> None:
    if task.status.state in ("failed", "rejected", "complete"):
        raise Ended(Ending.FAILED, task.status.err or "the new task ended at once", move)


async def check_spec(writer: Writer, service_id: str, before: Any, *, is_steered: bool) -> None:
    """`before` is the `essence` that it had when the move began."""
    found = await writer.inspect(service_id)
    spec = found["Spec"]
    try:
        is_same = essence(spec) == before
        if has_kept_its_added_tasks(found):
            raise Ended(Ending.DROPPED, "the service was scaled to the count that the move had")
    except UnreadableOverlay as error:
        raise Ended(Ending.DROPPED, str(error)) from None
    if not is_same or is_steered != (STEERING_LABEL in (spec.get("Labels") or ())):
        raise Ended(Ending.DROPPED, "the service was changed meanwhile")


async def check_targets(
    writer: Writer, view: View, moves: Collection[PlannedMove]
) -> dict[str, SwarmNode]:
    """Returns all the nodes as they are now, by ID."""
    listed = msgspec.convert(await writer.client.get("/nodes") or [], list[SwarmNode])
    nodes = {node.id: node for node in listed}
    for move in moves:
        node = nodes.get(view.node_ids[move.target])
        if node is None or node.status.state == "down":
            raise Ended(Ending.DROPPED, f"{move.target} went down")
        if node.spec.availability == "drain":
            raise Ended(Ending.DROPPED, f"{move.target} is being drained")
    return nodes
