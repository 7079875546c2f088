"""The loop that keeps a Swarm to its rules: look, decide, take one step, and look again."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roost.docker import DockerClient, DockerError, Unreachable
from roost.model import NodeState, Strategy
from roost.model.wording import some_of
from roost.runtime import Backoff, Monitor, log, time_limit
from roost.runtime.faults import why_failed
from roost.swarm.board import Board, Claim, change_board, read_board
from roost.swarm.deciding import Agenda, Circumstances, decide, paused_workloads
from roost.swarm.errors import TROUBLES, Outdated
from roost.swarm.failures import current_failures
from roost.swarm.fences import apply_fences, managed
from roost.swarm.lease import Lease
from roost.swarm.moving import DEFAULT_TIMEOUT, Trip
from roost.swarm.pilot import Pilot
from roost.swarm.steadiness import Steadiness
from roost.swarm.upkeep import discard_orphaned_history, tidy
from roost.swarm.view import Observer, View
from roost.swarm.writer import Writer

# Swarm has no events for tasks, so they are polled. All times are in seconds.
_IDLE_PAUSE = 2.0
_BUSY_PAUSE = 0.25
_REST_PER_SECOND_OF_LOOKING = 10
_LONGEST_PAUSE = 10
_HEARTBEAT = 30
# A move must stay the right one for this long, so that none answers a passing state.
_SECOND_THOUGHT = 0.4
_SECOND_THOUGHT_IF_EARLY = 3.0


class Settings(Struct, frozen=True, kw_only=True):
    settle: float
    move_timeout: float = DEFAULT_TIMEOUT
    strategy: Strategy = Strategy.SPREAD
    moves_all: bool = False
    dry_run: bool = False


class Controller:
    def __init__(self, client: DockerClient, settings: Settings, monitor: Monitor) -> None:
        self._client, self._settings, self._monitor = client, settings, monitor
        self._woken = asyncio.Event()
        self._observer = Observer(client)
        self._lease = Lease(client, "controller")
        self._writer = Writer(client, self._lease, self._report)
        self._pilot = Pilot(self._writer, settings.move_timeout, self._woken.set)
        self._steadiness = Steadiness(settings.settle)
        self._decided: tuple[View, Circumstances, Agenda] | None = None
        self._proposed: tuple[Trip | None, float] = (None, 0)
        self._said: set[str] = set()
        self._service_ids: set[str] | None = None

    async def run(self) -> None:
        """Until it is cancelled. It then leaves no steering behind."""
        self._monitor.set_health("the Swarm has not been read yet")
        await self._observer.look()  # A wrong address or a worker is an error, not a wait.
        log("start", settle=f"{self._settings.settle:g}s", dry_run=self._settings.dry_run)
        listening = asyncio.create_task(self._listen())
        try:
            await self._loop()
        finally:
            listening.cancel()
            await self._stop()

    async def _loop(self) -> None:
        backoff = Backoff()
        while True:
            self._woken.clear()
            try:
                pause = await self._step()
            except Outdated:
                pause = _BUSY_PAUSE
            except Exception as error:
                # Even a fault of roost's own: stopping would leave pairs with no failover.
                await self._on_trouble(error)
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
        await self._pilot.land()
        started = time.monotonic()
        view, agenda = await self._survey()
        rest = min((time.monotonic() - started) * _REST_PER_SECOND_OF_LOOKING, _LONGEST_PAUSE)
        trip = self._ripe_trip(agenda)
        has_work = agenda.leftovers or agenda.fencing or (trip and not agenda.awaits_handover)
        self._say_once(view, agenda)
        if self._settings.dry_run:
            return max(_IDLE_PAUSE, rest)
        if has_work and not self._lease.is_held:
            # What was seen without the lease may have been another roost's work in hand.
            return 0 if await self._lease.take() else max(2 * _BUSY_PAUSE, rest)
        if has_work:
            await self._act(view, agenda)
            return _BUSY_PAUSE if agenda.leftovers else 0
        if self._pilot.flight is None:
            await self._lease.release()
        if agenda.trip or agenda.fencing.waiting:
            return _BUSY_PAUSE
        return min(max(_IDLE_PAUSE, rest), self._steadiness.seconds_to_next(time.monotonic()))

    async def _survey(self) -> tuple[View, Agenda]:
        view = await self._observer.look()
        self._steadiness.note(view, time.monotonic())
        await self._pilot.check_arrivals(view, self._steadiness)
        board = await read_board(self._client)
        await self._do_chores(view, board)
        flight, paused = self._pilot.flight, paused_workloads(view, board)
        if flight and flight.trip.workload in paused:
            self._pilot.call_off()
        given = Circumstances(
            strategy=self._settings.strategy,
            moves_all=self._settings.moves_all,
            paused=paused,
            unsettled=self._steadiness.unsettled(view, time.monotonic()),
            barred=frozenset(await current_failures(self._writer, view, board)),
            under_way=flight.trip if flight else None,
            in_use=frozenset((flight.service.id, *flight.holding) if flight else ()),
        )
        last = self._decided
        if not last or last[0] is not view or last[1] != given or last[2].fencing.waiting:
            self._decided = last = None  # Frees the earlier view before the engine needs memory.
            # In a thread, so that the lease is renewed and health is answered meanwhile.
            self._decided = last = view, given, await asyncio.to_thread(decide, view, given)
        self._measure(view, given)
        return view, last[2]

    def _ripe_trip(self, agenda: Agenda) -> Trip | None:
        now = time.monotonic()
        if agenda.trip != self._proposed[0]:
            self._proposed = agenda.trip, now
        needed = _SECOND_THOUGHT_IF_EARLY if agenda.is_early else _SECOND_THOUGHT
        return agenda.trip if now - self._proposed[1] >= needed else None

    async def _act(self, view: View, agenda: Agenda) -> None:
        if agenda.leftovers:
            await tidy(self._writer, view, agenda.leftovers)
            if agenda.leftovers.steered:
                return
        if agenda.fencing:
            await apply_fences(self._writer, view, agenda.fencing)
        elif agenda.leftovers or (trip := self._ripe_trip(agenda)) is None:
            return
        elif agenda.is_open:
            await self._pilot.begin(view, trip)
        else:
            why = next(iter(agenda.fencing.obstacles), "its fence can't be opened to that node")
            await self._pilot.give_up(view, trip, why)

    async def _do_chores(self, view: View, board: Board) -> None:
        if self._settings.dry_run:
            return
        if not board.has_controller(view.now + _HEARTBEAT * 2 / 3):
            beat = Claim(self._lease.holder, view.now + _HEARTBEAT)
            await change_board(self._client, lambda board: replace(board, controller=beat))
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
                        self._steadiness.upset(actor.get("ID", ""))
                    self._woken.set()
            await backoff.wait()

    async def _on_trouble(self, error: Exception) -> None:
        why = why_failed(error, TROUBLES)
        log("error", why=why)
        self._monitor.count("roost_controller_errors_total", "Passes that ended in an error.")
        self._monitor.set_health(why)
        if isinstance(error, Unreachable):
            self._steadiness.forget()
        if self._pilot.flight is None:
            await self._lease.release()

    async def _stop(self) -> None:
        def without_heartbeat(board: Board) -> Board:
            is_mine = board.controller is not None and board.controller.holder == self._lease.holder
            return replace(board, controller=None) if is_mine else board

        self._pilot.call_off()
        with suppress(*TROUBLES):
            await self._pilot.land(wait=True)
            if self._lease.is_held:  # The stop may have cut a step short.
                await tidy(self._writer, await self._observer.look())
        await self._lease.release()
        with suppress(*TROUBLES):
            await change_board(self._client, without_heartbeat)
        log("stop")

    def _report(self, event: str, /, **fields: Any) -> None:
        log(event, **fields)
        self._monitor.count("roost_controller_actions_total", "Actions taken.", action=event)

    def _say_once(self, view: View, agenda: Agenda) -> None:
        """Logs what holds over many passes when it begins to hold."""
        lines = {repr(line): line for line in self._standing_lines(view, agenda)}
        for key, (event, fields) in lines.items():
            if key not in self._said:
                log(event, **fields)
        self._said = set(lines)

    def _standing_lines(self, view: View, agenda: Agenda) -> Iterator[tuple[str, dict[str, Any]]]:
        for warning in view.problem.warnings:
            yield "warning", {"about": warning.origin.text, "why": warning.why}
        for node in view.problem.nodes:
            if node.state is NodeState.DOWN:
                yield "node-down", {"node": node.name}
        if settling := self._steadiness.settling(view, time.monotonic()):
            yield "settling", {"nodes": some_of(settling), "for": f"{self._settings.settle:g}s"}
        for obstacle in agenda.fencing.obstacles:
            yield "warning", {"why": obstacle}
        if self._settings.dry_run:
            for event, fields in (*agenda.leftovers.describe(view), *agenda.fencing.describe()):
                yield f"would-{event}", dict(fields)
            if agenda.trip:
                yield "would-move", {**agenda.trip.fields(view), "why": agenda.trip.why}

    def _measure(self, view: View, given: Circumstances) -> None:
        monitor = self._monitor
        monitor.count("roost_controller_passes_total", "Times that the Swarm was read.")
        for name, meaning, value in (
            ("services", "Services that have rules.", len(managed(view))),
            ("paused_services", "Services that roost is paused for.", len(given.paused)),
            ("unsettled_nodes", "Nodes that take no moves yet.", len(given.unsettled)),
            ("barred_moves", "Failed moves that are not retried yet.", len(given.barred)),
            ("moves_under_way", "Moves under way.", int(given.under_way is not None)),
        ):
            monitor.gauge(f"roost_controller_{name}", meaning, value)
