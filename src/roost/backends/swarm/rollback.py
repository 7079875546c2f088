"""Goes back to a service's previous spec, with the fence and the login that that spec needs."""

import asyncio
import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.backends.swarm import history
from roost.backends.swarm.errors import Outdated, Unsafe
from roost.backends.swarm.fences import apply_fences, carriers_in, plan_fences
from roost.backends.swarm.fences.constraints import Fence, wanted_fences
from roost.backends.swarm.fences.survey import present_fence
from roost.backends.swarm.fences.writes import RECALL
from roost.backends.swarm.holding import deny_nodes, wait_until_writable, without_waiting_replicas
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.moves.planned import DEFAULT_TIMEOUT
from roost.backends.swarm.recovery import find_leftovers, tidy
from roost.backends.swarm.shared_state import EVERYTHING, change_shared_state, read_shared_state
from roost.backends.swarm.steering import Steering, release
from roost.backends.swarm.view import View, counts_by_node, is_damaged, is_steered
from roost.backends.swarm.writer import PullAuth, Writer
from roost.clients.docker import DockerClient, DockerError
from roost.clients.docker.logins import HUB, as_header, find_login, registry_of
from roost.formats.docker_json import Service, read_service
from roost.formats.docker_json.overlays import (
    FENCE_LABEL,
    Spec,
    UnreadableOverlay,
    authored,
    essence,
    overlay_in,
    placement_of,
    with_overlay,
)
from roost.formats.docker_json.services import has_written_rules
from roost.formats.node_labels import deny_constraint
from roost.formats.reading import Reading
from roost.inputs.reconcile import replace_namesakes
from roost.inputs.volume_homes import with_homes
from roost.model import NOWHERE, InputError, Mode, NodeState, Problem, WorkloadInfo

_MOST_ROUNDS = 10
_SECONDS_TO_BEGIN = 3
_SECONDS_OF_NEWS = 30
_REFUSALS = ("unauthorized", "denied", "no basic auth credentials", "authentication required")


async def roll_back(
    client: DockerClient, word: str, waiting: Callable[[str], None], say: Callable[[str], None]
) -> str:
    """Returns Docker's name for the service. `waiting` is told who has the lease."""
    lease = Lease(client, "rollback")
    writer = Writer(client, lease)
    view = await writer.look()
    name = view.resolve(word, "rollback")
    service = view.services[name]
    if is_damaged(service):
        raise Unsafe(f"roost can't read its own labels on {service.spec.name}")
    way = await _way_back(writer, service, os.environ)
    if await _was_just_made(client, way):
        return service.spec.name
    if way.is_simple and not is_steered(service):
        # The usual case, and an urgent one, so it doesn't wait for the lease.
        await way.write(Writer(client, None), present_fence(service))
        return service.spec.name
    own, closed, workloads = service.spec.name, set[str](), {name: view.workloads[name]}
    await wait_until_writable(writer, workloads, say, DEFAULT_TIMEOUT)
    try:
        async with lease.held(waiting):
            await lease.claim([own])
            view = await writer.look()
            await tidy(writer, view, find_leftovers(view, await _claimed(writer), own=[own]))
            way = await _way_back(writer, service, os.environ)
            fence = await _prepare_fence(writer, name, way)
            if closed := _away_from_binds(await writer.look(), way):
                await deny_nodes(writer, {own: closed})
                fence = fence or Fence()
                fence = replace(fence, constraints=(*fence.constraints, deny_constraint(own)))
            # Its rollout may have gone on to the next container meanwhile.
            await wait_until_writable(writer, workloads, say, DEFAULT_TIMEOUT)
            placed = counts_by_node((await writer.look()).tasks_of(way.was)).total()
            steering = without_waiting_replicas(way.earlier, placed)
            await way.write(writer, fence, steering)
        if way.earlier.local_data:
            is_over = await _see_through(writer, name)
            if steering and is_over:
                async with lease.held(waiting):
                    await release(writer, service.id)
            elif steering:
                say(f"{own} keeps a lower count until its rollback is over.")
    finally:
        if closed:
            async with lease.held(waiting):
                await deny_nodes(writer, {own: ()} if own in lease.claimed else {})
        await lease.disclaim([own])
    return own


class OwedRollbacks:
    """Those that were asked of Swarm, and that it can't make since a write of roost's came between.

    One that was asked for before this process began may be long forgotten, and is not made.
    """

    def __init__(self, writer: Writer) -> None:
        self.due: set[str] = set()
        """By workload."""
        self._writer = writer
        self._states: dict[str, str] = {}
        self._refused: dict[str, int] = {}
        """By ID, the version of a service that could not be rolled back."""

    async def note(self, view: View, but_for: Collection[str]) -> None:
        before, due = self._states, set()
        for name in () if EVERYTHING in but_for else view.with_rules:
            service = view.services[name]
            is_refused = self._refused.get(service.id) == service.version.index
            is_news = name in self.due or not before.get(service.id, "rollback").startswith(
                "rollback"
            )
            is_free = service.update_state and service.spec.name not in but_for and not is_refused
            if is_free and await self._is_owed(service, is_news=is_news):
                due.add(name)
        self.due, self._states = (
            due,
            {each.id: each.update_state for each in view.services.values()},
        )

    async def make_one(self, view: View) -> None:
        """The caller holds the lease."""
        name = min(self.due)
        if not await make_owed_rollback(self._writer, name, view.services[name]):
            self._refused[view.services[name].id] = view.services[name].version.index
        self.due.discard(name)

    async def _is_owed(self, service: Service, *, is_news: bool) -> bool:
        if is_damaged(service) or service.is_job:
            return False
        fence = overlay_in(service.spec.labels, FENCE_LABEL)
        if service.update_state == "paused":
            return fence is not None and "UpdateConfig" in fence.fields
        if not is_news or not service.update_state.startswith("rollback"):
            return False
        found = await self._writer.inspect(service.id)
        previous = found.get("PreviousSpec") or {}
        with suppress(UnreadableOverlay):
            undone = overlay_in(previous.get("Labels"), FENCE_LABEL)
            is_idle = previous == found["Spec"] or (undone and undone.why == RECALL and not fence)
            return bool(is_idle and await history.previous_spec(self._writer.client, found))
        return False


async def make_owed_rollback(writer: Writer, name: str, service: Service) -> bool:
    """Says whether it could. The caller holds the lease."""
    try:
        way = await _way_back(writer, service, None)
        note = {history.digest(essence(way.previous)): writer.client.now() + _SECONDS_OF_NEWS}
        await change_shared_state(writer.client, lambda shared: replace(shared, rolled_back=note))
        await way.write(writer, await _prepare_fence(writer, name, way))
    except (InputError, Unsafe) as error:
        writer.report("warning", service=service.spec.name, why=f"no rollback is made: {error}")
        return False
    why = "Swarm could not, since a write of roost's had replaced the earlier spec"
    writer.report("rollback", service=service.spec.name, why=why)
    return True


async def login_for(
    client: DockerClient, found: dict[str, Any], previous: Spec, environ: Mapping[str, str] | None
) -> PullAuth:
    """Swarm keeps a login with each of a service's two specs, and shows neither.

    With `environ`, the user's own login may be sent, if the registry lets nobody in without.
    """
    image = _image(previous)
    if _image(found.get("PreviousSpec") or {}) == image != _image(found["Spec"]):
        return PullAuth({"registryAuthFrom": "previous-spec"})
    registry = registry_of(image)
    if registry == registry_of(_image(found["Spec"])):
        return PullAuth()
    # Never the present login, which is another registry's.
    header = as_header({})
    is_local = registry == HUB and "@" not in image  # The hub refuses what it doesn't have.
    if await _is_refused(client, image, header):
        login = environ and await asyncio.to_thread(find_login, registry, environ)
        if login and not await _is_refused(client, image, as_header(login)):
            header = as_header(login)
        elif not is_local:
            raise Unsafe(
                f"Swarm no longer has the login for {image}. Run `docker login {registry}`, and "
                f"then `roost rollback {found['Spec']['Name']}`"
            )
    return PullAuth(headers=[header])


class _WayBack:
    def __init__(self, found: dict[str, Any], previous: Spec, pull: PullAuth) -> None:
        self.found, self.previous, self._pull = found, previous, pull
        self.was = msgspec.convert({**found, "Spec": previous, "PreviousSpec": None}, Service)
        self.earlier = read_service(self.was)[0]
        current = read_service(msgspec.convert(found, Service))[0]
        has_data = self.earlier.local_data or current.local_data
        self.is_simple = self.earlier.rules == current.rules and not has_data
        """Whether the fence that it has will do."""

    async def write(
        self, writer: Writer, fence: Fence | None, steering: Steering | None = None
    ) -> None:
        def rolled_back(spec: Spec) -> Spec:
            if authored(spec) not in (authored(self.found["Spec"]), authored(self.previous)):
                raise Outdated(f"{self.was.spec.name} was changed meanwhile")
            # A different count would restart tasks that are as they should be.
            self.previous["TaskTemplate"]["ForceUpdate"] = spec["TaskTemplate"].get(
                "ForceUpdate", 0
            )
            spec = self.previous
            if fence is not None:
                constraints, fields = fence.constraints, fence.fields
                spec = with_overlay(spec, FENCE_LABEL, constraints=constraints, fields=fields)
            return steering.laid_over(spec) if steering else spec

        await writer.change_service(self.was.id, rolled_back, during_update=True, pull=self._pull)


async def _way_back(
    writer: Writer, service: Service, environ: Mapping[str, str] | None
) -> _WayBack:
    found = await writer.inspect(service.id)
    previous = await history.previous_spec(writer.client, found)
    if previous is None:
        raise InputError(NOWHERE, f"No earlier spec of {service.spec.name} is known.")
    return _WayBack(found, previous, await login_for(writer.client, found, previous, environ))


async def _was_just_made(client: DockerClient, way: _WayBack) -> bool:
    """Whoever asks Swarm and then roost wants one rollback. A second would undo the first."""
    until = (await read_shared_state(client)).rolled_back
    present, wanted = (history.digest(essence(each)) for each in (way.found["Spec"], way.previous))
    if present in until or wanted in until:
        await change_shared_state(client, lambda shared: replace(shared, rolled_back={}))
    return client.now() < until.get(present, 0)


async def _prepare_fence(writer: Writer, name: str, way: _WayBack) -> Fence | None:
    spec = way.was.spec
    names, written = {name: spec.name}, {name: placement_of(way.previous).get("Constraints") or []}
    carriers = {name} if has_written_rules(spec) else set()
    for _ in range(_MOST_ROUNDS):
        view = await writer.look()
        problem = _with_spec(view, name, way.earlier)
        fencing = plan_fences(
            view,
            claimed={*await _claimed(writer), spec.name},
            problem=problem,
            names=names,
            carriers=carriers,
            written=written,
        )
        if not fencing:
            break
        with suppress(Outdated):
            await apply_fences(writer, view, fencing)
    return wanted_fences(problem, names, carriers_in(view) - {name} | carriers, written).get(name)


def _with_spec(view: View, name: str, earlier: WorkloadInfo) -> Problem:
    volumes = earlier.volumes and replace(earlier.volumes, is_held=True)
    reading = Reading(workloads=[replace(earlier, name=name, volumes=volumes)])
    workloads = replace_namesakes(reading, view.problem.workloads)
    return replace(view.problem, workloads=tuple(with_homes(view.problem.nodes, workloads)))


def _away_from_binds(view: View, way: _WayBack) -> set[str]:
    """The nodes to keep the rollout off, for data that no fence holds it to."""
    earlier = way.earlier
    if not earlier.local_data or earlier.volumes or earlier.mode is not Mode.REPLICATED:
        return set()
    holders = [view.model_nodes.get(each) for each in counts_by_node(view.tasks_of(way.was))]
    usable = {n.name for n in holders if n and n.state is NodeState.READY and earlier.suits(n)}
    return view.node_ids.keys() - usable if usable and len(usable) == len(holders) else set()


async def _see_through(writer: Writer, name: str) -> bool:
    """Says whether the rollout ended in time."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) < DEFAULT_TIMEOUT:
        service = (await writer.look()).services.get(name)
        if service and "paused" in service.update_state:
            raise Unsafe(f"Swarm paused the rollback of {service.spec.name}; see `roost status`")
        # Swarm takes a moment to begin a rollout, and begins none if no task differs.
        has_begun = service is None or service.update_status or waited > _SECONDS_TO_BEGIN
        if has_begun and not (service and service.is_updating):
            return True
        await asyncio.sleep(0.2)
    return False


async def _claimed(writer: Writer) -> set[str]:
    assert writer.lease is not None
    return {
        *writer.lease.claims_of_others(await read_shared_state(writer.client)),
        *writer.lease.claimed,
    }


async def _is_refused(client: DockerClient, image: str, login: tuple[str, str]) -> bool:
    """A registry that the manager can't reach refuses nobody: the nodes may have the image."""
    try:
        await client.get_raw(f"/distribution/{image}/json", headers=[login])
    except DockerError as error:
        return error.status in (401, 403) or any(word in error.message for word in _REFUSALS)
    return False


def _image(spec: Spec) -> str:
    return str(((spec.get("TaskTemplate") or {}).get("ContainerSpec") or {}).get("Image") or "")
