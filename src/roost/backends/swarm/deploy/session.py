"""The deployments of one process, which share its lease on a Swarm and its claims."""

from contextlib import suppress

from roost import engine
from roost.backends.swarm.deciding import paused_workloads
from roost.backends.swarm.errors import Outdated
from roost.backends.swarm.fences import Fencing, apply_fences, managed, plan_fences
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.recovery import Leftovers, discard_orphaned_history, find_leftovers, tidy
from roost.backends.swarm.shared_state import read_shared_state
from roost.backends.swarm.view import View
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient
from roost.formats.docker_json.tasks import is_untried


class Session:
    """`role` is the lease's."""

    def __init__(self, client: DockerClient, role: str) -> None:
        self.client = client
        self.lease = Lease(client, role)
        self.writer = Writer(client, self.lease)
        self.look = self.writer.look
        self.owners: dict[str, object] = {}
        """By Docker's name for a service, the deployment that last wrote it and is not done."""

    async def claimed(self) -> set[str]:
        """The services that this or any other live process is at work on."""
        shared = await read_shared_state(self.client)
        return {*self.lease.claims_of_others(shared), *self.lease.claimed}

    async def catch_up(self, *, follows_rollouts: bool = True) -> bool:
        """One round of what deployments can leave undone. Says whether more may be needed.

        A service can't be fenced while it is updated, and a replica that waited for a peer needs
        its fence opened.
        """
        await discard_orphaned_history(self.client)
        view, leftovers, fencing = await self._undone()
        if leftovers or fencing:
            async with self.lease.held():
                view, leftovers, fencing = await self._undone()
                with suppress(Outdated):
                    if await tidy(self.writer, view, leftovers):
                        return True
                    await apply_fences(self.writer, view, fencing)
        awaited = [view.services[name] for name in managed(view)] if follows_rollouts else []
        tasks = (task for name in managed(view) for task in view.tasks_of(view.services[name]))
        return (
            bool(fencing or leftovers.standing_in)
            or any(map(is_untried, tasks))
            or fencing.waiting
            or any(
                s.is_updating and not s.has_paused_update for s in (*awaited, *leftovers.deferred)
            )
        )

    async def _undone(self) -> tuple[View, Leftovers, Fencing]:
        view, shared = await self.look(), await read_shared_state(self.client)
        claimed = {*self.lease.claims_of_others(shared), *self.lease.claimed}
        problem = view.problem
        free = {name for name in managed(view) if view.services[name].spec.name not in claimed}
        incoming = [
            (name, problem.nodes[node].name)
            for step in (engine.plan(problem).additions if free else ())
            if (name := problem.workloads[step.workload].name) in free
            for node in dict.fromkeys(step.nodes)
        ]
        paused = paused_workloads(view, shared)
        fencing = plan_fences(view, incoming=incoming, claimed=claimed, paused=paused)
        return view, find_leftovers(view, claimed), fencing
