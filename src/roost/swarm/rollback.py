"""Goes back to a service's previous spec, with the fence that that spec needs."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from roost.docker import DockerClient
from roost.formats.docker_json import Service, read_service
from roost.formats.docker_json.overlays import (
    FENCE_LABEL,
    STEERING_LABEL,
    Spec,
    authored,
    overlay_in,
    placement_of,
    with_overlay,
)
from roost.formats.docker_json.services import has_written_rules
from roost.model import NOWHERE, InputError, Mode, NodeState, On, Problem, Workload, holds
from roost.swarm import history
from roost.swarm.errors import Outdated, Unsafe
from roost.swarm.fences import apply_fences, carriers_in, plan_fences
from roost.swarm.lease import Lease
from roost.swarm.moving import DEFAULT_TIMEOUT
from roost.swarm.native import Fence, wanted_fences
from roost.swarm.steering import only_on, release
from roost.swarm.upkeep import has_paused_update
from roost.swarm.view import Observer, View, counts_by_node, is_damaged
from roost.swarm.writer import Writer

_MOST_ROUNDS = 10
_SECONDS_TO_BEGIN = 3


async def roll_back(client: DockerClient, word: str, waiting: Callable[[str], None]) -> str:
    """Returns Docker's name for the service."""
    writer, view = Writer(client, None), await Observer(client).look()
    name = view.resolve(word, "rollback")
    service = view.services[name]
    if is_damaged(service):
        raise Unsafe(f"roost can't read its own labels on {service.spec.name}")
    found = await writer.inspect(service.id)
    previous = await history.previous_spec(client, found)
    if previous is None:
        raise InputError(NOWHERE, f"No earlier spec of {service.spec.name} is known.")
    was = replace(service, spec=msgspec.convert({**found, "Spec": previous}, Service).spec)

    async def write(fence: Fence | None, pin: Sequence[str] = ()) -> None:
        def rolled_back(spec: Spec) -> Spec:
            if authored(spec) != authored(found["Spec"]):
                raise Outdated(f"{service.spec.name} was changed meanwhile")
            # A different count would restart tasks that are as they should be.
            previous["TaskTemplate"]["ForceUpdate"] = spec["TaskTemplate"].get("ForceUpdate", 0)
            spec = previous
            if fence:
                spec = with_overlay(
                    spec, FENCE_LABEL, constraints=fence.constraints, fields=fence.fields
                )
            if pin:
                spec = with_overlay(spec, STEERING_LABEL, constraints=pin, why="a rollback")
            return spec

        await writer.change_service(service.id, rolled_back, during_update=True)

    earlier, current = read_service(was)[0], read_service(service)[0]
    kept = overlay_in(service.spec.labels, FENCE_LABEL)
    fields = {key: after for key, (_, after) in kept.fields.items()} if kept else {}
    fence = Fence(kept.constraints, fields) if kept else None
    if earlier.rules == current.rules and not earlier.local_data:
        # The usual case, and an urgent one, so it doesn't wait for the lease.
        await write(fence)
        return service.spec.name
    lease = Lease(client, "rollback")
    async with lease.held(waiting):
        if earlier.rules != current.rules:
            own = placement_of(previous).get("Constraints") or []
            fence = await _prepare_fence(Writer(client, lease), name, was, own)
        pin = _beside_its_data(await Observer(client).look(), was, earlier)
        await write(fence, pin)
        if pin:
            await _see_through(writer, name)
    return service.spec.name


def _beside_its_data(view: View, was: Service, earlier: Workload) -> tuple[str, ...]:
    """Constraints for the rollout, since Swarm would start the new tasks anywhere."""
    if not earlier.local_data or earlier.mode is not Mode.REPLICATED:
        return ()
    holders = [view.model_nodes.get(node_id) for node_id in counts_by_node(view.tasks_of(was))]
    hard = [rule for rule in earlier.rules if isinstance(rule, On) and rule.weight is None]
    usable = [
        view.node_ids[node.name]
        for node in holders
        if node
        and node.state is NodeState.READY
        and all(holds(rule.predicate, node.attributes) for rule in hard)
    ]
    return only_on(view, usable) if usable and len(usable) == len(holders) else ()


async def _see_through(writer: Writer, name: str) -> None:
    """Releases the pin when the rollout ends or time is up. To release a paused one resumes it."""
    observer, started = Observer(writer.client), time.monotonic()
    service = None
    try:
        while (waited := time.monotonic() - started) < DEFAULT_TIMEOUT:
            view = await observer.look()
            service = view.services.get(name)
            if service is None or has_paused_update(service):
                break
            # Swarm takes a moment to begin a rollout, and begins none if no task differs.
            if not service.is_updating and (service.update_status or waited > _SECONDS_TO_BEGIN):
                break
            await asyncio.sleep(0.2)
    finally:
        if service and not has_paused_update(service):
            await release(writer, service.id)
    if service and has_paused_update(service):
        raise Unsafe(f"Swarm paused the rollback of {name}, which stays pinned; see `roost status`")


async def _prepare_fence(writer: Writer, name: str, was: Service, own: list[str]) -> Fence | None:
    observer, names, written = Observer(writer.client), {name: was.spec.name}, {name: own}
    carriers = {name} if has_written_rules(was.spec) else set()
    for _ in range(_MOST_ROUNDS):
        view = await observer.look()
        problem = _with_spec(view, name, was)
        fencing = plan_fences(
            view, problem=problem, names=names, carriers=carriers, written=written
        )
        if not fencing:
            break
        with suppress(Outdated):
            await apply_fences(writer, view, fencing)
    return wanted_fences(problem, names, carriers_in(view) - {name} | carriers, written).get(name)


def _with_spec(view: View, name: str, was: Service) -> Problem:
    others, running = [], Counter[str]()
    for workload in view.problem.workloads:
        if workload.name == name and not workload.terminating:
            running.update(workload.running)
        else:
            others.append(workload)
    earlier = replace(read_service(was)[0], running=dict(running))
    return replace(view.problem, workloads=(earlier, *others))
