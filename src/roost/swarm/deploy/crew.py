"""The deployments of one process, which share the lease on a Swarm and take turns to write."""

import asyncio
from contextlib import suppress

from roost.docker import DockerClient
from roost.swarm.board import read_board
from roost.swarm.deciding import paused_workloads
from roost.swarm.deploy.proposal import checked_plan
from roost.swarm.errors import Outdated
from roost.swarm.fences import apply_fences, managed, plan_fences
from roost.swarm.lease import Lease
from roost.swarm.upkeep import (
    Leftovers,
    discard_orphaned_history,
    find_leftovers,
    has_paused_update,
    tidy,
)
from roost.swarm.view import Observer, View
from roost.swarm.writer import Writer


class Crew:
    """`role` is the lease's."""

    def __init__(self, client: DockerClient, role: str) -> None:
        self.client = client
        self.lease = Lease(client, role)
        self.writer = Writer(client, self.lease)
        self.look = Observer(client).look
        self.turn = asyncio.Lock()
        """Held from a look to the writes that follow from it, and to take or give up the lease."""
        self.owners: dict[str, object] = {}
        """By workload, the member that last wrote its spec and is not yet done."""
        self._at_work: set[object] = set()

    async def take_lease(self, member: object) -> bool:
        self._at_work.add(member)
        return await self.lease.take()

    def has_lease(self, member: object) -> bool:
        return member in self._at_work and self.lease.is_held

    async def give_up_lease(self, member: object) -> None:
        self._at_work.discard(member)
        if not self._at_work:
            await self.lease.release()

    def leftovers(self, view: View) -> Leftovers:
        """Steering that is no member's."""
        services = [view.services[key].id for key in self.owners if key in view.services]
        return find_leftovers(view, {*services, *(view.nodes if self.owners else ())})

    async def catch_up(self) -> bool:
        """One round of what deployments can leave undone. Says whether more may be needed.

        A service can't be fenced while it is updated, and a replica that waited for a peer needs
        its fence opened.
        """
        async with self.turn:
            try:
                await discard_orphaned_history(self.client)
                with suppress(Outdated):
                    return await self._catch_up()
                return True
            finally:
                await self.give_up_lease(self)

    async def _catch_up(self) -> bool:
        while True:
            view = await self.look()
            problem, looked_after = view.problem, managed(view) - self.owners.keys()
            incoming = [
                (name, problem.nodes[node].name)
                for step in (checked_plan(problem).additions if looked_after else ())
                if (name := problem.workloads[step.workload].name) in looked_after
                for node in dict.fromkeys(step.nodes)
            ]
            frozen = {*paused_workloads(view, await read_board(self.client)), *self.owners}
            fencing = plan_fences(view, incoming=incoming, frozen=frozen)
            if not (leftovers := self.leftovers(view)) and not fencing:
                services = (view.services[name] for name in looked_after)
                return fencing.waiting or any(
                    each.is_updating and not has_paused_update(each) for each in services
                )
            if self.has_lease(self):
                if not await tidy(self.writer, view, leftovers):
                    await apply_fences(self.writer, view, fencing)
                return True
            if not await self.take_lease(self):
                return True
