"""Carries out a proposal: scale down, fence, deploy, see the rollouts through, scale up, wait."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from roost.docker import DockerClient, DockerError, Unreachable
from roost.formats.docker_json import Service
from roost.model import Near, holds
from roost.swarm.board import read_board
from roost.swarm.deploy.arrival import Arrival
from roost.swarm.deploy.fencing import check_labels, fences_of, next_fencing
from roost.swarm.deploy.mending import way_back
from roost.swarm.deploy.proposal import Proposal
from roost.swarm.deploy.stock import Stock
from roost.swarm.deploy.watching import is_clearing
from roost.swarm.errors import LeaseLost, Outdated, Unsafe
from roost.swarm.fences import Fencing, apply_fences, is_open, plan_fences
from roost.swarm.lease import Lease
from roost.swarm.moving import Ending, Flight
from roost.swarm.scaling import replicas_of
from roost.swarm.upkeep import discard_orphaned_history, tidy
from roost.swarm.view import Observer, View, is_steered
from roost.swarm.writer import Writer

_LOOK_EVERY = 0.2
_MOST_ROUNDS = 20
_SECONDS_TO_CLEAN_UP = 30
_TROUBLES = (DockerError, Unreachable, LeaseLost, Outdated, Unsafe, TimeoutError)


class Deployment:
    def __init__(
        self,
        client: DockerClient,
        proposal: Proposal,
        stock: Stock,
        *,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._client, self._proposal, self._stock = client, proposal, stock
        self._say, self._warn = say, warn
        self._lease = Lease(client, "deploy")
        self._writer = Writer(client, self._lease)
        self._look = Observer(client).look
        self._arrivals: list[Arrival] = []
        self._paused: set[str] = set()
        self._said: dict[str, str] = {}
        self._is_handing_over = False
        self._deadline = 0.0

    async def run(
        self, approve: Callable[[Proposal], None], *, detach: bool, timeout: float
    ) -> list[str]:
        """A sentence for each service that failed. `approve` sees the plan if it has changed."""
        self._deadline = time.monotonic() + timeout
        try:
            await self._prepare(approve)
            try:
                await self._deploy()
                self._deadline = time.monotonic() + timeout
                await self._see_through(detach=detach, timeout=timeout)
            finally:
                await self._clean_up()
        finally:
            await self._lease.release()
        return [f"{each.name}: {each.failure}" for each in self._arrivals if each.failure]

    async def _prepare(self, approve: Callable[[Proposal], None]) -> None:
        await self._hold()
        view = await self._look()
        if await tidy(self._writer, view):
            view = await self._look()
        shown, self._proposal = self._proposal, self._proposal.afresh(view)
        if _gist(self._proposal) != _gist(shown):
            self._say("The Swarm has changed meanwhile, and so has the plan.")
            approve(self._proposal)
        board = await read_board(self._client)
        self._paused = {key for key, s in view.services.items() if board.is_paused(s.spec.name)}
        for name in self._proposal.workloads:
            self._arrivals.append(Arrival(self._proposal, name, self._writer, self._warn))

    async def _deploy(self) -> None:
        view = await self._look()
        for arrival in self._arrivals:
            await arrival.make_room(view)
            if arrival.owes_writes:
                view = await self._look()
        view = await self._fence(self._stack_fencing)
        current = self._proposal.afresh(view)
        fences = fences_of(current)
        check_labels(current, fences)
        extras = {each.name: each.extras(view, fences.get(each.name)) for each in self._arrivals}
        stack = self._proposal.stack
        await self._stock.deploy(stack.name, stack.render(extras), self._say)
        deployed = await self._look()
        for arrival in self._arrivals:
            await arrival.note_deploy(view, deployed)

    async def _see_through(self, *, detach: bool, timeout: float) -> None:
        """Each round looks, and then makes one service's writes or waits."""
        while time.monotonic() < self._deadline:
            view = await self._look()
            for arrival in self._going():
                self._judge(view, arrival)
            with suppress(Outdated):
                if await self._step(view):
                    continue
                if not any(self._is_awaited(view, each, detach=detach) for each in self._going()):
                    if await self._mend(view):
                        continue
                    if not self._is_handing_over:
                        return
            if not any(self._is_steered(view, arrival) for arrival in self._going()):
                await self._lease.release()
            await asyncio.sleep(_LOOK_EVERY)
        for arrival in self._going():
            if not (arrival.is_settled and arrival.watch.is_converged):
                arrival.failure = f"not done after {timeout:g} s: {arrival.watch.progress}"

    def _going(self) -> list[Arrival]:
        return [arrival for arrival in self._arrivals if not arrival.failure]

    def _judge(self, view: View, arrival: Arrival) -> None:
        service, watch = view.services.get(arrival.key), arrival.watch
        if service is None:
            arrival.failure = "the service was removed meanwhile"
            return
        watch.look(view, service, arrival.planned)
        arrival.failure = watch.failure
        if watch.stuck and not arrival.pin and not self._is_handing_over:
            arrival.failure = arrival.failure or f"a task is pending: {watch.stuck}"
        is_telling = arrival.is_settled or watch.is_rolling
        if is_telling and self._said.get(arrival.name) != watch.progress:
            self._said[arrival.name] = watch.progress
            self._say(f"{arrival.name}: {watch.progress}")

    def _is_awaited(self, view: View, arrival: Arrival, *, detach: bool) -> bool:
        watch = arrival.watch
        if not arrival.is_settled or not (detach or watch.is_converged):
            return True
        if arrival.may_drift and arrival.additions(view):
            # A move back needs the service at rest, and the place that the old task holds.
            return not watch.is_converged or is_clearing(view, arrival.additions(view))
        return arrival.may_drift and watch.is_rolling

    async def _step(self, view: View) -> bool:
        """Says whether it wrote, after which the view is out of date."""
        for arrival in self._arrivals:
            service = view.services.get(arrival.key)
            if service and not arrival.is_settled and await self._advance(view, arrival, service):
                return True
        if len(self._going()) < len(self._arrivals):
            self._is_handing_over = False  # The files may no longer say what is deployed.
        elif self._is_handing_over and (fencing := self._stack_fencing(view)):
            await self._hold()
            await apply_fences(self._writer, view, fencing)
            return True
        return False

    async def _advance(self, view: View, arrival: Arrival, service: Service) -> bool:
        watch = arrival.watch
        lost = arrival.lost_node(view)
        trouble = f"{lost} is gone" if lost else not self._is_handing_over and watch.stuck
        if arrival.failure:
            await self._hold()
            await arrival.abandon(view)
        elif arrival.pin and (trouble or not watch.is_rolling):
            await self._hold()
            await arrival.unpin(service)
            if watch.is_rolling:
                self._warn(f"Swarm places the rest of {arrival.name}'s rollout: {trouble}")
                watch.expect_rollout()
        elif watch.is_rolling and arrival.owes_writes:
            return False  # A write would cost Swarm the spec that it rolls back to on failure.
        elif arrival.has_count and replicas_of(service) != arrival.workload.replicas:
            if arrival.replan_if_overtaken(view):
                self._is_handing_over = True
            elif self._must_wait(view, arrival):
                return False
            else:
                await self._hold()
                await arrival.scale(view, service)
        else:
            await self._hold()
            await arrival.settle(service)
        return True

    def _must_wait(self, view: View, arrival: Arrival) -> bool:
        """Whether its new tasks need something to arrive or to leave first."""
        workload = arrival.workload
        peers = [rule.selector for rule in workload.rules if isinstance(rule, Near)]
        needs_room = bool(workload.requests or workload.ports)
        for other in self._going():
            is_earlier = self._arrivals.index(other) < self._arrivals.index(arrival)
            is_peer = is_earlier and any(holds(each, other.workload.attributes) for each in peers)
            is_leaving = needs_room and other.is_evicted and other.watch.is_rolling
            if is_leaving or (is_peer and not other.is_settled):
                return True
        if not all(is_open(view, arrival.key, node) for node in arrival.additions(view)):
            if len(self._going()) == len(self._arrivals):
                self._is_handing_over |= bool(self._stack_fencing(view))
            return self._is_handing_over
        is_crowded = is_clearing(view, arrival.additions(view))
        return is_crowded and (needs_room or bool(self._proposal.pruned))

    async def _mend(self, view: View) -> bool:
        movable = [a for a in self._going() if a.may_drift and a.key not in self._paused]
        if (found := way_back(view, movable, self._proposal.plan)) is None:
            return False
        arrival, trip = found
        if not self._lease.is_held:
            await self._hold()
            return True  # The controller may have made the move meanwhile.
        self._say(f"{arrival.name}: moving a task from {trip.source} back to {trip.target}")
        flight = Flight(self._writer, view, trip)
        try:
            await flight.begin()
        except Unsafe as error:
            why = str(error)
        else:
            result = await flight.finish(self._deadline - time.monotonic())
            if result.ending is Ending.ARRIVED:
                return True
            why = result.why
        arrival.may_drift = False
        self._warn(f"{arrival.name} stays on {trip.source}: {why}")
        return True

    def _stack_fencing(self, view: View) -> Fencing:
        incoming = [(each.name, node) for each in self._going() for node in each.additions(view)]
        fencing = next_fencing(self._proposal.afresh(view), incoming, self._paused)
        is_vacating = any(each.is_evicted and not each.is_settled for each in self._going())
        is_shut = any(
            not is_open(view, each.key, node) for each in self._going() for node in each.planned
        )
        self._is_handing_over = is_shut and (bool(fencing) or fencing.waiting or is_vacating)
        return fencing

    async def _fence(self, next_round: Callable[[View], Fencing]) -> View:
        for _ in range(_MOST_ROUNDS):
            view = await self._look()
            if not (fencing := next_round(view)):
                for obstacle in fencing.obstacles:
                    if self._said.get(obstacle) is None:
                        self._said[obstacle] = obstacle
                        self._warn(obstacle)
                return view
            await self._hold()
            with suppress(Outdated):
                await apply_fences(self._writer, view, fencing)
        raise Outdated("the nodes kept changing while roost labelled them")

    async def _clean_up(self) -> None:
        """Runs however the deploy ends. One service's trouble must not leave another steered."""
        self._deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
        for arrival in self._arrivals:
            try:
                if not arrival.is_settled:
                    await self._hold()
                    await arrival.abandon(await self._look())
            except _TROUBLES as error:
                self._warn(f"{arrival.name} may be left steered or short; deploy again: {error}")
        try:
            await self._fence(lambda view: plan_fences(view, frozen=self._paused))
            await discard_orphaned_history(self._client)
        except _TROUBLES as error:
            self._warn(f"labels that no fence needs may be left on nodes: {error}")

    def _is_steered(self, view: View, arrival: Arrival) -> bool:
        return arrival.key in view.services and is_steered(view.services[arrival.key])

    async def _hold(self) -> None:
        while not await self._lease.take():
            waiting = f"Waiting for the {self._lease.rival}."
            if time.monotonic() > self._deadline:
                raise LeaseLost(f"the {self._lease.rival} is still at work on this Swarm")
            if self._lease.rival and waiting not in self._said:
                self._said[waiting] = waiting
                self._say(waiting)
            await asyncio.sleep(_LOOK_EVERY / 2)


def _gist(proposal: Proposal) -> object:
    placements = {name: outcome.nodes for name, outcome in proposal.outcomes.items()}
    return placements, list(proposal.impossible), proposal.evicted
