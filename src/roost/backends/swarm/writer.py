"""Every write that roost makes to a service or a node, and the guards that each must pass."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import msgspec

from roost.backends.swarm import history
from roost.backends.swarm.erased_tasks import note_before_write
from roost.backends.swarm.errors import Outdated, Unsafe
from roost.backends.swarm.hazards import casualties
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.view import Observer, View, has_unplaced_replica
from roost.clients.docker import DockerClient, DockerError
from roost.clients.docker.client import Headers
from roost.clients.docker.swarm_lists import inspect_service, list_tasks
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import STEERING_LABEL, Spec, placement_of, same_to_user

_ATTEMPTS = 10


class Report(Protocol):
    """Told of each write once it is made. `roost.runtime.log` is one."""

    def __call__(self, event: str, /, **fields: Any) -> None: ...


def _silent(event: str, /, **fields: Any) -> None:
    pass


class PullAuth(NamedTuple):
    """Which registry login a write leaves with the service. By default, the one that it has."""

    query: Mapping[str, str] = {}
    headers: Headers = ()


class Writer:
    """Writes only while the lease is held. Raises `Outdated`, `Unsafe` or `LeaseLost` instead.

    With no lease it writes as a user would, which is for what can't wait and can't break a rule.
    """

    def __init__(self, client: DockerClient, lease: Lease | None, report: Report = _silent) -> None:
        self.client = client
        self.lease = lease
        self.report = report
        self.look = Observer(client).look
        self.notes_every_stop = False
        """Whether even tasks that keep no other out are remembered until they have stopped."""
        self.rolled_back: set[str] = set()
        """The IDs of services that were seen with a steering write undone by a user's rollback."""

    async def inspect(self, service_id: str) -> dict[str, Any]:
        return (await self.read(service_id))[0]

    async def read(self, service_id: str) -> tuple[dict[str, Any], Service]:
        """The service as Docker has it, and as roost reads it."""
        try:
            found, service = await inspect_service(self.client, service_id)
        except DockerError as error:
            if error.status == 404:
                raise Outdated(f"the service {service_id} is gone") from None
            raise
        # Noted here, since the next write wipes the sign. Swarm's own rollback leaves no such spec.
        if (
            service.update_state.startswith("rollback")
            and STEERING_LABEL in service.previous_labels
        ):
            self.rolled_back.add(service_id)
        return found, service

    async def change_service(
        self,
        service_id: str,
        edit: Callable[[Spec], Spec],
        *,
        version: int | None = None,
        during_update: bool = False,
        even_if_same: bool = False,
        pull: PullAuth | None = None,
    ) -> bool:
        """Writes what `edit` makes of the spec, and says whether there was anything to write.

        With `version`, the service must be as it was when the decision was made; without, the edit
        is applied to whatever it is by now. Any write resumes a paused rollout, so it takes
        `during_update` to write while one is paused or under way.
        """
        for _ in range(_ATTEMPTS):
            found, service = await self.read(service_id)
            name = service.spec.name
            if version not in (None, service.version.index):
                raise Outdated(f"{name} has changed")
            spec = edit(_copy(found["Spec"]))
            if spec == found["Spec"] and not even_if_same:
                return False
            if service.is_job:
                raise Unsafe(f"{name} is a job, and any write would run it again")
            if service.is_updating and not during_update:
                raise Outdated(f"{name} is being updated")
            await self._save_history(found, spec)
            if service.spec.task_template.placement is None:
                # A rollback to a spec with no placement crashes the manager, at every start. This
                # write of its own leaves no such spec in `PreviousSpec` when the real one is made.
                bare = _copy(found["Spec"])
                if await self._post(service, bare):
                    version = None
                continue
            if await self._post(service, spec, pull):
                if (status := service.update_status) and status.is_spent:
                    self.report("clear-pause", service=name, was=status.message)
                return True
        raise Outdated(f"others kept writing to the service {service_id}")

    def turn(self) -> AbstractAsyncContextManager[None]:
        """For a few writes. What was read before it may have been another roost's work in hand."""
        return self.lease.held() if self.lease else nullcontext()

    async def disarm_rollback(self, service_id: str) -> None:
        """Makes `PreviousSpec` the current spec, so that a stock rollback changes nothing.

        Not while a replica waits for a node, which that would strand.
        """
        if not has_unplaced_replica(await list_tasks(self.client, service_id)):
            await self.change_service(service_id, lambda spec: spec, even_if_same=True)

    async def change_node(
        self,
        view: View,
        node_id: str,
        labels: Mapping[str, str | None],
        *,
        switch: tuple[str, str] | None = None,
        evicting: Collection[str] = (),
        exact: bool = True,
    ) -> None:
        """Sets labels, or removes them for `None`, unless that would kill a task.

        `view` must be recent. `evicting` has the IDs of services whose tasks are meant to go.
        With `exact`, the node must be as the view has it. `switch` changes its availability from
        the first to the second; if its user has set another, a pause is not made at all.
        """
        name = view.node_name(node_id)
        for _ in range(_ATTEMPTS):
            try:
                found = await self.client.get(f"/nodes/{node_id}")
            except DockerError as error:
                if error.status == 404:
                    raise Outdated(f"the node {name} is gone") from None
                raise
            version = found["Version"]["Index"]
            if node_id not in view.nodes or (
                exact and version != view.nodes[node_id].version.index
            ):
                raise Outdated(f"the node {name} has changed")
            availability = found["Spec"]["Availability"]
            if switch and availability == switch[0]:
                availability = switch[1]
            elif switch and switch[1] == "pause":
                return
            merged = {**(found["Spec"].get("Labels") or {}), **labels}
            kept = {label: value for label, value in merged.items() if value is not None}
            if harm := next(casualties(view, node_id, kept, evicting), None):
                raise Unsafe(f"a write to the node {name} would kill a task: {harm}")
            spec = {**found["Spec"], "Labels": kept, "Availability": availability}
            if await self._update(f"/nodes/{node_id}", version, spec):
                return
        raise Outdated(f"others kept writing to the node {name}")

    async def _save_history(self, service: dict[str, Any], new: Spec) -> None:
        """Keeps what the user would expect a rollback to bring back, once `new` is written."""
        old = service["Spec"]
        previous = history.own_previous(service) if same_to_user(old, new) else old
        if previous is not None:
            await history.save(self.client, service["ID"], previous, new)

    async def _post(self, service: Service, spec: Spec, pull: PullAuth | None = None) -> bool:
        placement_of(spec)
        await note_before_write(self.client, service, always=self.notes_every_stop)
        return await self._update(f"/services/{service.id}", service.version.index, spec, pull)

    async def _update(
        self, path: str, version: int, spec: Spec, pull: PullAuth | None = None
    ) -> bool:
        """False if someone else wrote first, or an election came between: read it again."""
        if self.lease:
            await self.lease.insist()
        query, headers = pull or PullAuth()
        try:
            await self.client.post(f"{path}/update", {**query, "version": version}, spec, headers)
        except DockerError as error:
            if error.is_stale or error.is_leaderless or error.status == 404:
                return False
            raise
        return True


def _copy(spec: Spec) -> Spec:
    copied: Spec = msgspec.json.decode(msgspec.json.encode(spec))
    return copied
