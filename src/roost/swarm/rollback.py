"""Goes back to a service's previous spec, with the fence that that spec needs."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from roost.docker import DockerClient
from roost.formats.docker_json import Service, read_service
from roost.formats.docker_json.overlays import (
    FENCE_LABEL,
    Spec,
    authored,
    overlay_in,
    placement_of,
    with_overlay,
)
from roost.formats.docker_json.services import has_written_rules
from roost.model import NOWHERE, InputError, Problem
from roost.swarm import history
from roost.swarm.errors import Outdated, Unsafe
from roost.swarm.fence_survey import carriers_in
from roost.swarm.fences import Fence, apply_fences, plan_fences, wanted_fences
from roost.swarm.lease import Lease
from roost.swarm.view import Observer, View, is_damaged
from roost.swarm.writer import Writer

_MOST_ROUNDS = 10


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

    async def write(fence: Fence | None) -> None:
        def rolled_back(spec: Spec) -> Spec:
            if authored(spec) != authored(found["Spec"]):
                raise Outdated(f"{service.spec.name} was changed meanwhile")
            # A different count would restart tasks that are as they should be.
            previous["TaskTemplate"]["ForceUpdate"] = spec["TaskTemplate"].get("ForceUpdate", 0)
            if fence is None:
                return previous
            return with_overlay(
                previous, FENCE_LABEL, constraints=fence.constraints, fields=fence.fields
            )

        await writer.change_service(service.id, rolled_back, during_update=True)

    if read_service(was)[0].rules == read_service(service)[0].rules:
        # The usual case, and an urgent one, so it doesn't wait for the lease.
        kept = overlay_in(service.spec.labels, FENCE_LABEL)
        fields = {key: after for key, (_, after) in kept.fields.items()} if kept else {}
        await write(Fence(kept.constraints, fields) if kept else None)
    else:
        lease = Lease(client, "rollback")
        async with lease.held(waiting):
            own = placement_of(previous).get("Constraints") or []
            await write(await _prepare_fence(Writer(client, lease), name, was, own))
    return service.spec.name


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
