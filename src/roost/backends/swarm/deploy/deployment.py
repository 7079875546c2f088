"""Carries out a proposal: scale down, fence, deploy, see the rollouts through, scale up, wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress

from roost.backends.swarm.deciding import paused_workloads
from roost.backends.swarm.deploy.holding import (
    check_labels,
    fences_of,
    first_homes,
    next_fencing,
    unused_homes,
)
from roost.backends.swarm.deploy.proposal import Proposal
from roost.backends.swarm.deploy.service import ServiceDeployment, way_back
from roost.backends.swarm.deploy.session import Session
from roost.backends.swarm.deploy.specs import Declined, Extras
from roost.backends.swarm.deploy.watching import is_clearing
from roost.backends.swarm.erased_tasks import note_before_write
from roost.backends.swarm.errors import TROUBLES, LeaseLost, Outdated
from roost.backends.swarm.fences import Fencing, apply_fences, plan_fences
from roost.backends.swarm.holding import deny_nodes, wait_until_writable
from roost.backends.swarm.lost_rules import with_ruled
from roost.backends.swarm.moves.active import ActiveMove
from roost.backends.swarm.moves.planned import Ending
from roost.backends.swarm.recovery import discard_orphaned_history, find_leftovers, tidy
from roost.backends.swarm.shared_state import change_shared_state, read_shared_state
from roost.backends.swarm.steering import release
from roost.backends.swarm.view import View, is_steered, replicas_of
from roost.clients.docker import Unreachable
from roost.formats.docker_json import Service
from roost.formats.node_labels import DATA_PREFIX
from roost.model import Near, holds

_LOOK_EVERY = 0.2
_MOST_ROUNDS = 20
_SECONDS_FOR_A_TURN = 2
_SECONDS_OUT_OF_REACH = 30
_SECONDS_TO_CLEAN_UP = 30

_Step = Callable[[], Awaitable[object]]


class Deployment:
    """`submit` writes the services' specs, each with its extras.

    It claims its services until it is done with each, and takes the lease only for its writes.
    """

    def __init__(
        self,
        session: Session,
        proposal: Proposal,
        submit: Callable[[Mapping[str, Extras]], Awaitable[None]],
        *,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self.is_rolling = asyncio.Event()
        """Set once the specs are written, if all that is left must wait for a rollout."""
        self.is_tidy = True
        """Whether it has left nothing for another to finish."""
        self._session, self._proposal, self._submit = session, proposal, submit
        self._say, self._warn = say, warn
        self._client, self._writer, self._look = session.client, session.writer, session.look
        self._active_move: tuple[ServiceDeployment, ActiveMove] | None = None
        self._deployments: list[ServiceDeployment] = []
        self._superseded: list[str] = []
        self._paused: frozenset[str] = frozenset()
        self._claimed: set[str] = set()
        self._earlier_homes: Mapping[str, set[str]] = {}
        self._said: dict[str, str] = {}
        self._is_handing_over = self._is_owing = False
        self._deadline = 0.0

    async def run(
        self, approve: Callable[[Proposal], None], *, detach: bool, timeout: float
    ) -> list[str]:
        """A sentence for each service that failed. `approve` sees the plan if it has changed."""
        patience, key = max(timeout, _SECONDS_TO_CLEAN_UP), self._proposal.stack.key
        workloads = {key(name): each for name, each in self._proposal.workloads.items()}
        await wait_until_writable(self._writer, workloads, self._say, patience, and_rollouts=True)
        self._deadline = time.monotonic() + patience
        try:
            async with self._turn():
                await self._prepare(approve)
                self.is_tidy = False
                await self._deploy()
            self._deadline = time.monotonic() + timeout
            await self._see_through(detach=detach, timeout=timeout)
        except asyncio.CancelledError:
            self._is_owing = True  # A service's fence can follow its peer only once that is placed.
            raise
        finally:
            try:
                if not self.is_tidy:
                    await self._clean_up()
            finally:
                await self._disown(list(self._session.owners))
        failures = [f"{each.name}: {each.failure}" for each in self._deployments if each.failure]
        return [*failures, *self._superseded]

    async def _prepare(self, approve: Callable[[Proposal], None]) -> None:
        stack, session = self._proposal.stack, self._session
        names = {stack.docker_name(name) for name in stack.services}
        # An earlier deployment of this process keeps its own until this one's spec is written.
        session.owners |= dict.fromkeys(names - session.owners.keys(), self)
        await session.lease.claim(names)
        view = await self._look()
        if await tidy(self._writer, view, find_leftovers(view, await session.claimed(), own=names)):
            view = await self._look()
        shown, self._proposal = self._proposal, self._proposal.afresh(view)
        if _gist(self._proposal) != _gist(shown):
            self._say("The Swarm has changed meanwhile, and so has the plan.")
            approve(self._proposal)
        self._earlier_homes = view.labelled(DATA_PREFIX)
        for name in self._proposal.workloads:
            self._deployments.append(
                ServiceDeployment(self._proposal, name, self._writer, self._warn)
            )

    async def _deploy(self) -> None:
        view = await self._look()
        is_needed = any(deployment.additions(view) for deployment in self._deployments)
        for deployment in self._deployments:
            if await deployment.make_room(view, is_needed=is_needed):
                view = await self._look()
        view = await self._fence(self._stack_fencing)
        for deployment in self._deployments:
            await deployment.hold_running_spec(view)
        current = self._proposal.afresh(view)
        fences = fences_of(current)
        check_labels(current, fences)
        extras = {
            each.name: each.extras(view, fences.get(each.name), must_wait=self._waits(view, each))
            for each in self._deployments
        }
        await deny_nodes(
            self._writer, {each.docker_name: each.denied for each in self._deployments}
        )
        for deployment in self._deployments:
            if service := view.services.get(deployment.key):
                await note_before_write(self._client, service)
        try:
            await self._submit(extras)
        except Declined:
            self._deployments = []
            raise
        names = {deployment.docker_name for deployment in self._deployments}
        self._session.owners |= dict.fromkeys(names, self)
        if not names <= self._session.lease.claimed:
            await self._session.lease.claim(names)
        deployed = await self._look()
        for deployment in self._deployments:
            deployment.watch.begin()
            await deployment.note_deploy(view, deployed)
        await self._note_rules(deployed)
        if all(deployment.watch.is_rolling for deployment in self._deployments):
            self.is_rolling.set()

    async def _note_rules(self, view: View) -> None:
        """So that `roost status` can tell when a stock deploy has dropped them."""
        carriers = self._proposal.stack.carriers
        ours = {
            view.services[each.key].id: each.name in carriers
            for each in self._deployments
            if each.key in view.services
        }

        await change_shared_state(self._client, lambda shared: with_ruled(shared, view, ours))

    async def _see_through(self, *, detach: bool, timeout: float) -> None:
        answered = time.monotonic()
        while True:
            try:
                if await self._round(detach=detach):
                    return
                await self._land()
                answered = time.monotonic()
            except (Outdated, LeaseLost):
                pass
            except Unreachable:  # The manager may be restarting.
                if time.monotonic() > answered + _SECONDS_OUT_OF_REACH:
                    raise
            if time.monotonic() > self._deadline:
                break
            await asyncio.sleep(_LOOK_EVERY)
        for deployment in self._going():
            if not (deployment.is_settled and deployment.watch.is_converged):
                deployment.failure = f"not done after {timeout:g} s: {deployment.watch.progress}"

    async def _round(self, *, detach: bool) -> bool:
        """Looks, and makes the writes that are due. Says whether the deploy is over."""
        view = await self._judged()
        if self._next_step(view, detach=detach):
            async with self._turn():
                end = time.monotonic() + _SECONDS_FOR_A_TURN
                while time.monotonic() < end and not self._active_move:
                    view = await self._judged()
                    if (step := self._next_step(view, detach=detach)) is None:
                        break
                    await step()
                else:
                    return False
        done = (each for each in self._deployments if each.is_settled and not each.may_drift)
        await self._disown([each.docker_name for each in done])
        is_awaited = any(self._is_awaited(view, each, detach=detach) for each in self._going())
        return not is_awaited and not self._is_handing_over

    async def _judged(self) -> View:
        self._drop_superseded()
        view = await self._look()
        await self._read_shared_state(view)
        for deployment in self._going():
            self._judge(view, deployment)
        return view

    def _drop_superseded(self) -> None:
        """Whoever has written a later spec sees to that service now."""
        owners, claimed = self._session.owners, self._session.lease.claimed
        for deployment in list(self._deployments):
            owner = owners.get(deployment.docker_name)
            if owner is self and deployment.docker_name not in claimed:
                self._superseded.append(f"{deployment.name}: another deploy has taken it over")
                del owners[deployment.docker_name]
            elif owner is self or (deployment.is_settled and not deployment.may_drift):
                continue
            self._deployments.remove(deployment)

    async def _disown(self, names: list[str]) -> None:
        owners = self._session.owners
        mine = [name for name in names if owners.get(name) is self]
        for name in mine:
            del owners[name]
        await self._session.lease.disclaim(mine)

    def _going(self) -> list[ServiceDeployment]:
        return [deployment for deployment in self._deployments if not deployment.failure]

    def _judge(self, view: View, deployment: ServiceDeployment) -> None:
        service, watch = view.services.get(deployment.key), deployment.watch
        if service is None:
            deployment.failure = "the service was removed meanwhile"
            return
        if deployment.is_settled and watch.is_converged and not deployment.may_drift:
            return  # What follows, such as a controller's move, is not the deploy's.
        watch.look(view, service, deployment.planned)
        deployment.failure = watch.failure
        if watch.stuck and not (deployment.denied or is_steered(service) or self._is_handing_over):
            deployment.failure = deployment.failure or f"a task is pending: {watch.stuck}"
        is_telling = deployment.is_settled or watch.is_rolling
        if is_telling and self._said.get(deployment.name) != watch.progress:
            self._said[deployment.name] = watch.progress
            self._say(f"{deployment.name}: {watch.progress}")

    def _is_awaited(self, view: View, deployment: ServiceDeployment, *, detach: bool) -> bool:
        watch = deployment.watch
        if not deployment.is_settled or not (detach or watch.is_converged):
            return True
        if deployment.may_drift and deployment.additions(view):
            # A move back needs the service at rest, and the place that the old task holds.
            return not watch.is_converged or is_clearing(view, deployment.additions(view))
        return deployment.may_drift and watch.is_rolling

    def _next_step(self, view: View, *, detach: bool) -> _Step | None:
        """The write that is due. It only decides, so that the lease is taken only for a write."""
        for deployment in self._deployments:
            service = view.services.get(deployment.key)
            if (
                service
                and not deployment.is_settled
                and (step := self._advance(view, deployment, service))
            ):
                return step
        if len(self._going()) < len(self._deployments):
            self._is_handing_over = False  # The files may no longer say what is deployed.
        elif self._is_handing_over and (fencing := self._stack_fencing(view)):
            return lambda: apply_fences(self._writer, view, fencing)
        if any(self._is_awaited(view, each, detach=detach) for each in self._going()):
            return None
        return self._mend(view)

    def _advance(self, view: View, deployment: ServiceDeployment, service: Service) -> _Step | None:
        watch, lost = deployment.watch, deployment.lost_node(view)
        trouble = f"{lost} is gone" if lost else not self._is_handing_over and watch.stuck
        if deployment.failure:
            return lambda: self._abandon(view, deployment)
        if deployment.denied and trouble:
            return lambda: self._let_swarm_place(deployment, str(trouble))
        if watch.is_rolling and (deployment.denied or is_steered(service)):
            return None
        if deployment.is_being_placed(view, service):
            return None
        if deployment.denied:
            return deployment.reopen_nodes
        if not is_steered(service):
            return lambda: deployment.settle(view, service)
        if replicas_of(service) == deployment.workload.replicas and not deployment.additions(view):
            return lambda: release(self._writer, service.id)
        if deployment.replan_if_overtaken(view):
            self._is_handing_over = True
            return None
        return (
            None if self._must_wait(view, deployment) else lambda: deployment.scale(view, service)
        )

    async def _abandon(self, view: View, deployment: ServiceDeployment) -> None:
        if not await deployment.abandon(view):
            self._is_owing = True

    async def _let_swarm_place(self, deployment: ServiceDeployment, trouble: str) -> None:
        await deployment.reopen_nodes()
        await deployment.resume_rollout(await self._look())
        self._warn(f"Swarm places the rest of {deployment.name}'s tasks: {trouble}")
        deployment.watch.begin()

    def _waits(self, view: View, deployment: ServiceDeployment) -> bool:
        """Whether its new tasks need another service's to arrive or to leave first."""
        workload, additions = deployment.workload, deployment.additions(view)
        peers = [rule.selector for rule in workload.rules if isinstance(rule, Near)]
        needs_room = bool(workload.requests or workload.ports)
        for other in self._going():
            is_earlier = self._deployments.index(other) < self._deployments.index(deployment)
            is_peer = is_earlier and any(holds(each, other.workload.attributes) for each in peers)
            is_unsettled = not other.is_settled and (other.is_evicted or other.additions(view))
            if is_unsettled and (
                is_peer or (needs_room and other.is_evicted and other is not deployment)
            ):
                return True
        is_pruning = any(key in view.services for key in self._proposal.pruned)
        is_crowded = is_pruning or is_clearing(view, additions)
        return is_crowded and (needs_room or bool(self._proposal.pruned))

    def _must_wait(self, view: View, deployment: ServiceDeployment) -> bool:
        if self._waits(view, deployment):
            return True
        if all(deployment.is_open(view, node) for node in deployment.additions(view)):
            return False
        if len(self._going()) == len(self._deployments):
            self._is_handing_over |= bool(self._stack_fencing(view))
        return self._is_handing_over

    def _mend(self, view: View) -> _Step | None:
        movable = [a for a in self._going() if a.may_drift and a.key not in self._paused]
        if (found := way_back(view, movable, self._proposal.plan)) is None:
            return None
        deployment, move = found

        async def begin() -> None:
            self._say(f"{deployment.name}: moving a task from {move.source} back to {move.target}")
            self._active_move = deployment, ActiveMove(self._writer, view, [move])

        return begin

    async def _land(self) -> None:
        """Out of turn, since a move may take minutes."""
        if self._active_move:
            (deployment, active_move), self._active_move = self._active_move, None
            result = await active_move.run(self._deadline - time.monotonic())
            if result.ending in (Ending.FAILED, Ending.DROPPED):
                deployment.may_drift = False
                self._warn(
                    f"{deployment.name} stays on {active_move.moves[0].source}: {result.why}"
                )
            self._once(self._say, f"{deployment.name}: to undo this deploy, use `roost rollback`")

    def _stack_fencing(self, view: View) -> Fencing:
        incoming = [(each.name, node) for each in self._going() for node in each.additions(view)]
        current = self._proposal.afresh(view)
        incoming += first_homes(current)
        fencing = next_fencing(current, incoming, self._claimed, self._paused)
        is_vacating = any(each.is_evicted and not each.is_settled for each in self._going())
        is_shut = any(
            not each.is_open(view, node) for each in self._going() for node in each.planned
        )
        self._is_handing_over = is_shut and (bool(fencing) or fencing.waiting or is_vacating)
        return fencing

    async def _read_shared_state(self, view: View) -> None:
        shared, lease = await read_shared_state(self._client), self._session.lease
        self._paused = paused_workloads(view, shared)
        self._claimed = {*lease.claims_of_others(shared), *lease.claimed}

    async def _fence(self, next_round: Callable[[View], Fencing]) -> View:
        for _ in range(_MOST_ROUNDS):
            view = await self._look()
            await self._read_shared_state(view)
            if not (fencing := next_round(view)):
                for obstacle in fencing.obstacles:
                    self._once(self._warn, obstacle)
                return view
            with suppress(Outdated):
                await apply_fences(self._writer, view, fencing)
        raise Outdated("the nodes kept changing while roost labelled them")

    async def _clean_up(self) -> None:
        """Runs however the deploy ends. One service's trouble must not leave another steered."""
        self._deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
        try:
            async with self._turn():
                self._drop_superseded()
                for deployment in self._deployments:
                    try:
                        if not deployment.is_settled:
                            await self._abandon(await self._look(), deployment)
                    except TROUBLES as error:
                        self._is_owing = True
                        self._warn(f"{deployment.name} may be left steered or short: {error}")
                await self._disown(list(self._session.owners))
                await self._fence(self._last_fencing)
            await discard_orphaned_history(self._client)
            self.is_tidy = not self._is_owing
        except TROUBLES as error:
            self._warn(f"steering, or labels that no fence needs, may be left behind: {error}")

    def _last_fencing(self, view: View) -> Fencing:
        unused = unused_homes(view, self._proposal.stack, self._earlier_homes, self._claimed)
        return unused or plan_fences(view, claimed=self._claimed, paused=self._paused)

    def _turn(self) -> AbstractAsyncContextManager[None]:
        return self._session.lease.held(
            lambda rival: self._once(self._say, f"Waiting for the {rival}."),
            max(self._deadline - time.monotonic(), 0),
        )

    def _once(self, tell: Callable[[str], None], line: str) -> None:
        if line not in self._said:
            self._said[line] = line
            tell(line)


def _gist(proposal: Proposal) -> object:
    placements = {name: outcome.nodes for name, outcome in proposal.outcomes.items()}
    return placements, list(proposal.impossible), proposal.evicted
