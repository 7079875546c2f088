"""Carries out a proposal: scale down, fence, deploy, see the rollouts through, scale up, wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from roost.formats.docker_json import Service
from roost.model import Near, holds
from roost.swarm.board import read_board
from roost.swarm.deploy.arrival import Arrival
from roost.swarm.deploy.blueprint import Declined, Extras
from roost.swarm.deploy.crew import Crew
from roost.swarm.deploy.fencing import check_labels, fences_of, next_fencing
from roost.swarm.deploy.mending import way_back
from roost.swarm.deploy.proposal import Proposal
from roost.swarm.deploy.watching import is_clearing
from roost.swarm.errors import TROUBLES, LeaseLost, Outdated, Unsafe
from roost.swarm.fences import Fencing, apply_fences, is_open, plan_fences
from roost.swarm.moving import Ending, Flight
from roost.swarm.scaling import replicas_of
from roost.swarm.upkeep import discard_orphaned_history, tidy
from roost.swarm.view import View, is_steered

_LOOK_EVERY = 0.2
_MOST_ROUNDS = 20
_SECONDS_TO_CLEAN_UP = 30


class Deployment:
    """`submit` writes the services' specs, each with its extras."""

    def __init__(
        self,
        crew: Crew,
        proposal: Proposal,
        submit: Callable[[Mapping[str, Extras]], Awaitable[None]],
        *,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self.is_rolling = asyncio.Event()
        """Set once the specs are written, if all that is left must wait for a rollout."""
        self._crew, self._proposal, self._submit = crew, proposal, submit
        self._say, self._warn = say, warn
        self._client, self._writer, self._look = crew.client, crew.writer, crew.look
        self._flight: tuple[Arrival, Flight] | None = None
        self._arrivals: list[Arrival] = []
        self._paused: set[str] = set()
        self._said: dict[str, str] = {}
        self._is_handing_over = False
        self._deadline = 0.0

    @property
    def pause(self) -> str | None:
        """Why Swarm paused a rollout. Ending the steering wipes Swarm's own note of that."""
        return next((each.failure for each in self._arrivals if each.watch.was_paused), None)

    async def run(
        self, approve: Callable[[Proposal], None], *, detach: bool, timeout: float
    ) -> list[str]:
        """A sentence for each service that failed. `approve` sees the plan if it has changed."""
        self._deadline = time.monotonic() + timeout
        is_begun = False
        try:
            async with self._crew.turn:
                await self._prepare(approve)
                is_begun = True
                await self._deploy()
            self._deadline = time.monotonic() + timeout
            await self._see_through(detach=detach, timeout=timeout)
        finally:
            async with self._crew.turn:
                try:
                    if is_begun:
                        await self._clean_up()
                finally:
                    self._crew.owners = {
                        k: v for k, v in self._crew.owners.items() if v is not self
                    }
                    await self._crew.give_up_lease(self)
        return [f"{each.name}: {each.failure}" for each in self._arrivals if each.failure]

    async def _prepare(self, approve: Callable[[Proposal], None]) -> None:
        await self._hold()
        view = await self._look()
        if await tidy(self._writer, view, self._crew.leftovers(view)):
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
        owners = dict(self._crew.owners)
        self._crew.owners.update(dict.fromkeys((each.key for each in self._arrivals), self))
        try:
            await self._submit(extras)
        except Declined:
            self._crew.owners, self._arrivals = owners, []
            raise
        deployed = await self._look()
        for arrival in self._arrivals:
            await arrival.note_deploy(view, deployed)
        if all(arrival.watch.is_rolling for arrival in self._arrivals):
            self.is_rolling.set()

    async def _see_through(self, *, detach: bool, timeout: float) -> None:
        while time.monotonic() < self._deadline:
            async with self._crew.turn:
                pause = await self._round(detach=detach)
            if pause is None:
                return
            with suppress(Outdated):
                await self._land()
            await asyncio.sleep(pause)
        for arrival in self._going():
            if not (arrival.is_settled and arrival.watch.is_converged):
                arrival.failure = f"not done after {timeout:g} s: {arrival.watch.progress}"

    async def _round(self, *, detach: bool) -> float | None:
        """Looks, and makes one service's writes. Says how long to wait, or `None` at the end."""
        self._drop_superseded()
        if not self._arrivals:
            return None
        view = await self._look()
        for arrival in self._going():
            self._judge(view, arrival)
        with suppress(Outdated):
            if await self._step(view):
                return 0
            if not any(self._is_awaited(view, each, detach=detach) for each in self._going()):
                if await self._mend(view):
                    return 0
                if not self._is_handing_over:
                    return None
        if not any(self._is_steered(view, arrival) for arrival in self._going()):
            await self._crew.give_up_lease(self)
        return _LOOK_EVERY

    def _drop_superseded(self) -> None:
        """Whoever has written a later spec sees to that service now."""
        self._arrivals = [a for a in self._arrivals if self._crew.owners.get(a.key) is self]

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
        if not self._crew.has_lease(self):
            await self._hold()
            return True  # The controller may have made the move meanwhile.
        self._say(f"{arrival.name}: moving a task from {trip.source} back to {trip.target}")
        flight = Flight(self._writer, view, trip)
        try:
            await flight.begin()
        except Unsafe as error:
            self._leave_astray(arrival, flight, str(error))
        else:
            self._flight = arrival, flight
        return True

    async def _land(self) -> None:
        """Out of turn, since a move may take minutes."""
        if self._flight:
            (arrival, flight), self._flight = self._flight, None
            result = await flight.finish(self._deadline - time.monotonic())
            if result.ending is not Ending.ARRIVED:
                self._leave_astray(arrival, flight, result.why)

    def _leave_astray(self, arrival: Arrival, flight: Flight, why: str) -> None:
        arrival.may_drift = False
        self._warn(f"{arrival.name} stays on {flight.trip.source}: {why}")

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
        self._drop_superseded()
        frozen = self._paused | {k for k, owner in self._crew.owners.items() if owner is not self}
        for arrival in self._arrivals:
            try:
                if not arrival.is_settled:
                    await self._hold()
                    await arrival.abandon(await self._look())
            except (*TROUBLES, TimeoutError) as error:
                self._warn(f"{arrival.name} may be left steered or short; deploy again: {error}")
        try:
            await self._fence(lambda view: plan_fences(view, frozen=frozen))
            await discard_orphaned_history(self._client)
        except (*TROUBLES, TimeoutError) as error:
            self._warn(f"labels that no fence needs may be left on nodes: {error}")

    def _is_steered(self, view: View, arrival: Arrival) -> bool:
        return arrival.key in view.services and is_steered(view.services[arrival.key])

    async def _hold(self) -> None:
        while not await self._crew.take_lease(self):
            waiting = f"Waiting for the {self._crew.lease.rival}."
            if time.monotonic() > self._deadline:
                raise LeaseLost(f"the {self._crew.lease.rival} is still at work on this Swarm")
            if self._crew.lease.rival and waiting not in self._said:
                self._said[waiting] = waiting
                self._say(waiting)
            await asyncio.sleep(_LOOK_EVERY / 2)


def _gist(proposal: Proposal) -> object:
    placements = {name: outcome.nodes for name, outcome in proposal.outcomes.items()}
    return placements, list(proposal.impossible), proposal.evicted
