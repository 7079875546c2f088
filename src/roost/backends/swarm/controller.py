"""The loop that keeps a Swarm to its rules: look, decide, take one step, and look again."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roost.backends.swarm.deciding import Circumstances, Decision, circumstances, decide
from roost.backends.swarm.errors import TROUBLES, LeaseLost, Outdated
from roost.backends.swarm.fences import apply_fences, managed
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.lost_rules import lost_rules, with_ruled
from roost.backends.swarm.metrics import measure
from roost.backends.swarm.moves.failures import current_failures
from roost.backends.swarm.moves.planned import DEFAULT_TIMEOUT, PlannedMove
from roost.backends.swarm.moves.runner import MoveRunner
from roost.backends.swarm.recovery import discard_orphaned_history, find_leftovers, tidy
from roost.backends.swarm.rollback import OwedRollbacks
from roost.backends.swarm.scaling import requeue_pending
from roost.backends.swarm.settling import Settling
from roost.backends.swarm.shared_state import (
    Ownership,
    SharedState,
    change_shared_state,
    read_shared_state,
)
from roost.backends.swarm.view import View
from roost.backends.swarm.waits import waits
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient, DockerError, Unreachable
from roost.formats.node_labels import DENY_PREFIX, deny_label
from roost.model import NodeState, Strategy
from roost.model.wording import some_of
from roost.runtime import Backoff, Monitor, log, time_limit
from roost.runtime.logs import why_failed

# Swarm has no events for tasks, so they are polled. All times are in seconds.
_IDLE_PAUSE = 2.0
_BUSY_PAUSE = 0.25
_REST_PER_SECOND_OF_LOOKING = 10
_LONGEST_PAUSE = 10
_HEARTBEAT = 30
# A move must stay the right one for this long, so that none answers a passing state.
_SECOND_THOUGHT = 0.4
_SECOND_THOUGHT_IF_EARLY = 3.0
# A task that is pending for this long beside an open node is one that Swarm has given up.
_GIVEN_UP = 5
_BETWEEN_RENEWALS = 300
_LAGGING = "This manager's copy of the Swarm may be stuck; if so, restart its Docker"


class Settings(Struct, frozen=True, kw_only=True):
    settle: float
    move_timeout: float = DEFAULT_TIMEOUT
    strategy: Strategy = Strategy.SPREAD
    moves_all: bool = False
    dry_run: bool = False


class SwarmController:
    def __init__(self, client: DockerClient, settings: Settings, monitor: Monitor) -> None:
        self._client, self._settings, self._monitor = client, settings, monitor
        self._woken = asyncio.Event()
        self._lease = Lease(client, "controller")
        self._writer = Writer(client, self._lease, self._report)
        self._runner = MoveRunner(self._writer, self._lease, settings.move_timeout, self._woken.set)
        self._settling_nodes = Settling(settings.settle)
        self._decided: tuple[View, Circumstances, Decision] | None = None
        self._proposed: tuple[tuple[PlannedMove, ...], float] = ((), 0)
        self._unplaced_since: dict[str, float] = {}
        self._renewed_at: dict[str, float] = {}
        self._rollbacks = OwedRollbacks(self._writer)
        self._said: set[str] = set()
        self._service_ids: set[str] | None = None

    async def run(self) -> None:
        """Until it is cancelled. It then leaves no steering behind."""
        self._monitor.set_health("the Swarm has not been read yet")
        try:
            await self._writer.look()
        except DockerError as error:  # A wrong address or a worker is an error, not a wait.
            if not error.is_leaderless:
                raise
        log("start", settle=f"{self._settings.settle:g}s", dry_run=self._settings.dry_run)
        listening = asyncio.create_task(self._listen())
        try:
            await self._loop()
        finally:
            listening.cancel()
            await self._stop()

    async def _loop(self) -> None:
        backoff, outdated_since = Backoff(), None
        while True:
            self._woken.clear()
            try:
                pause, outdated_since = await self._step(), None
            except LeaseLost:
                pause, outdated_since = _BUSY_PAUSE, None
            except Outdated as error:
                outdated_since = outdated_since or time.monotonic()
                if time.monotonic() - outdated_since > _HEARTBEAT:
                    self._on_trouble(Outdated(f"{error}, for {_HEARTBEAT} s. {_LAGGING}"))
                    await backoff.wait()
                    continue
                pause = _BUSY_PAUSE
            except Exception as error:
                # Even a fault of roost's own: stopping would leave pairs with no failover.
                self._on_trouble(error)
                outdated_since = None
                await backoff.wait()
                continue
            backoff.reset()
            self._monitor.set_health(None)
            if pause:
                with suppress(TimeoutError):
                    async with time_limit(pause):
                        await self._woken.wait()

    async def _step(self) -> float:
        """Returns how long to wait for the next, if no event comes first."""
        await self._runner.collect()
        started = time.monotonic()
        view, decision = await self._survey()
        rest = min((time.monotonic() - started) * _REST_PER_SECOND_OF_LOOKING, _LONGEST_PAUSE)
        if self._settings.dry_run:
            return max(_IDLE_PAUSE, rest)
        if self._has_work(view, decision):
            async with self._lease.held(patience=2 * _BUSY_PAUSE):
                # What was seen without the lease may have been another roost's work in hand.
                has_acted = await self._act(*await self._survey())
            return 0 if has_acted else max(_BUSY_PAUSE, rest)
        if decision.moves or decision.fencing.waiting:
            return _BUSY_PAUSE
        if decision.is_alert:
            return max(_BUSY_PAUSE, rest)
        return min(max(_IDLE_PAUSE, rest), self._settling_nodes.seconds_to_next(time.monotonic()))

    async def _survey(self) -> tuple[View, Decision]:
        view = await self._writer.look()
        self._settling_nodes.note(view, time.monotonic())
        await self._runner.check_arrivals(view, self._settling_nodes)
        shared = await read_shared_state(self._client)
        await self._do_chores(view, shared)
        given = circumstances(view, shared, self._lease)
        self._runner.call_off_if_in_the_way(view, given.paused)
        given = replace(
            given,
            strategy=self._settings.strategy,
            moves_all=self._settings.moves_all,
            unsettled=self._settling_nodes.unsettled(view, time.monotonic()),
            barred=frozenset(await current_failures(self._writer, view, shared)),
            under_way=self._runner.moves,
            may_move=self._runner.has_room,
            stays=True,
        )
        last = self._decided
        if not last or last[0] is not view or last[1] != given or last[2].is_timed:
            self._decided = last = None  # Frees the earlier view before the engine needs memory.
            # In a thread, so that the lease is renewed and health is answered meanwhile.
            self._decided = last = view, given, await asyncio.to_thread(decide, view, given)
        decision, now = last[2], time.monotonic()
        self._unplaced_since = {t: self._unplaced_since.get(t, now) for t in decision.unplaced}
        await self._rollbacks.note(view, but_for={*given.claimed, *shared.paused})
        lost = lost_rules(view, shared)
        measure(self._monitor, view, given, decision, lost)
        self._say_once(view, given, decision, lost)
        return view, decision

    def _has_work(self, view: View, decision: Decision) -> bool:
        is_ripe = self._ripe_moves(decision) and not decision.awaits_handover
        chores = self._rollbacks.due or self._given_up(view)
        return bool(decision.leftovers or decision.fencing or is_ripe or chores)

    async def _act(self, view: View, decision: Decision) -> bool:
        """Makes the first of the writes that are due, and says whether to look again at once."""
        writer = self._writer
        if self._rollbacks.due:
            await self._rollbacks.make_one(view)
        elif await tidy(writer, view, decision.leftovers):
            return False
        elif decision.fencing:
            await apply_fences(writer, view, decision.fencing)
            return not any(write.strays for write in decision.fencing.services)
        elif name := self._given_up(view):
            self._renewed_at[name], service = time.monotonic(), view.services[name]
            await requeue_pending(writer, service.id)
            self._report(
                "renew", service=service.spec.name, why="Swarm had given a pending task up"
            )
        elif not self._ripe_moves(decision) or decision.awaits_handover:
            return False
        elif decision.shut is None:
            await self._runner.begin(view, decision.moves)
        else:
            why = next(iter(decision.fencing.obstacles), "its fence can't be opened to that node")
            await self._runner.give_up(view, decision.shut, why)
        return True

    def _ripe_moves(self, decision: Decision) -> tuple[PlannedMove, ...]:
        now = time.monotonic()
        if decision.moves != self._proposed[0]:
            self._proposed = decision.moves, now
        needed = _SECOND_THOUGHT_IF_EARLY if decision.is_early else _SECOND_THOUGHT
        return decision.moves if now - self._proposed[1] >= needed else ()

    def _given_up(self, view: View) -> str | None:
        """A service whose pending task is older than a write to it, and so is never tried again."""
        now = time.monotonic()
        self._renewed_at = {
            k: at for k, at in self._renewed_at.items() if now - at < _BETWEEN_RENEWALS
        }
        old = {task for task, since in self._unplaced_since.items() if now - since > _GIVEN_UP}
        services = view.services.items() if old else ()
        names = (name for name, each in services if any(t.id in old for t in view.tasks_of(each)))
        return next((name for name in names if name not in self._renewed_at), None)

    async def _do_chores(self, view: View, shared: SharedState) -> None:
        if self._settings.dry_run:
            return

        def noted(shared: SharedState) -> SharedState:
            is_due = not shared.has_controller(view.now + _HEARTBEAT * 2 / 3)
            if is_due:
                shared = replace(
                    shared, controller=Ownership(self._lease.holder, view.now + _HEARTBEAT)
                )
            if shared.controller and shared.controller.holder == self._lease.holder:
                shared = replace(shared, settling=settling)
            # A deploy's own note may be newer than this view.
            return shared if shared.claims else with_ruled(shared, view, {})

        settling = tuple(self._settling_nodes.settling(view, time.monotonic()))
        if noted(shared) != shared:
            await change_shared_state(self._client, noted)
        service_ids = {service.id for service in view.services.values()}
        if self._service_ids is None or not self._service_ids <= service_ids:
            await discard_orphaned_history(self._client)
        self._service_ids = service_ids

    async def _listen(self) -> None:
        backoff = Backoff()
        while True:
            with suppress(DockerError, Unreachable):  # Polling goes on, and reports the trouble.
                async for event in self._client.events({"type": ["node", "service"]}):
                    backoff.reset()
                    actor = event.get("Actor") or {}
                    if (actor.get("Attributes") or {}).get("state.new") not in (None, "ready"):
                        self._settling_nodes.upset(actor.get("ID", ""))
                    self._woken.set()
            await backoff.wait()

    def _on_trouble(self, error: Exception) -> None:
        why = why_failed(error, TROUBLES)
        log("error", why=why)
        self._monitor.count("roost_controller_errors_total", "Passes that ended in an error.")
        self._monitor.set_health(why)
        if isinstance(error, Unreachable):
            self._settling_nodes.forget()

    async def _stop(self) -> None:
        def without_heartbeat(shared: SharedState) -> SharedState:
            is_mine = (
                shared.controller is not None and shared.controller.holder == self._lease.holder
            )
            return replace(shared, controller=None, settling=()) if is_mine else shared

        for active_move in self._runner.active:
            active_move.call_off()
        with suppress(*TROUBLES):
            await self._runner.collect(wait=True)
        with suppress(*TROUBLES):
            if not self._settings.dry_run:
                await self._leave_nothing_behind()
                await change_shared_state(self._client, without_heartbeat)
        log("stop")

    async def _leave_nothing_behind(self) -> None:
        """The stop may have cut a step short, and nobody may be there to reopen a denied node."""
        writer, lease = self._writer, self._lease
        view = await writer.look()
        if not find_leftovers(view, (), patient=False) and not view.labelled(DENY_PREFIX):
            return
        async with lease.held(patience=_BUSY_PAUSE):
            view, claimed = (
                await writer.look(),
                lease.claims_of_others(await read_shared_state(self._client)),
            )
            await tidy(writer, view, find_leftovers(view, claimed, patient=False))
            for name, nodes in view.labelled(DENY_PREFIX).items():
                for node in () if name in claimed else nodes:
                    reopened = {deny_label(name): None}
                    await writer.change_node(view, view.node_ids[node], reopened, exact=False)

    def _report(self, event: str, /, **fields: Any) -> None:
        log(event, **fields)
        self._monitor.count("roost_controller_actions_total", "Actions taken.", action=event)

    def _say_once(
        self, view: View, given: Circumstances, decision: Decision, lost: frozenset[str]
    ) -> None:
        """Logs what holds over many passes when it begins to hold."""
        lines = {repr(line): line for line in self._standing_lines(view, given, decision, lost)}
        for key, (event, fields) in lines.items():
            if key not in self._said:
                log(event, **fields)
        self._said = set(lines)

    def _standing_lines(
        self, view: View, given: Circumstances, decision: Decision, lost: frozenset[str]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        for warning in view.problem.warnings:
            yield "warning", {"about": warning.origin.text, "why": warning.why}
        for name in sorted(lost):
            why = "a stock deploy has dropped its rules; `roost deploy` puts them back"
            yield "warning", {"service": view.services[name].spec.name, "why": why}
        for node in view.problem.nodes:
            if node.state is NodeState.DOWN:
                yield "node-down", {"node": node.name}
        if settling := self._settling_nodes.settling(view, time.monotonic()):
            yield "settling", {"nodes": some_of(settling), "for": f"{self._settings.settle:g}s"}
        waiting = waits(
            view,
            decision.outcomes,
            managed(view) - {move.workload for move in given.under_way},
            claimed=given.claimed,
            paused=given.paused,
            settling=settling,
        )
        if decision.shut and decision.awaits_handover:
            waiting[decision.shut.workload] = (
                f"another service to be gone from {decision.shut.target}"
            )
        for name, what in waiting.items():
            yield "wait", {"service": view.services[name].spec.name, "for": what}
        for service in decision.leftovers.standing_in:
            what = "a replica to start, before it removes a dropped move's task"
            yield "wait", {"service": service.spec.name, "for": what}
        if self._lease.rival and self._has_work(view, decision):
            yield "wait", {"for": f"the lease, which the {self._lease.rival} has"}
        for obstacle in decision.fencing.obstacles:
            yield "warning", {"why": obstacle}
        if self._settings.dry_run:
            for event, fields in (*decision.leftovers.describe(view), *decision.fencing.describe()):
                yield f"would-{event}", dict(fields)
            for move in decision.moves:
                yield "would-move", {**move.fields(view), "why": move.why}
