"""The loop of a drain: look, plan a wave, take steps until one goes otherwise, and look again."""

import asyncio
import os
import secrets
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from roost import engine
from roost.backends.draining.cluster import DrainStopped, NodeMark, Orchestrator, Setback, Sight
from roost.model import Change, NodeState, Not, On, Origin, Problem, Strategy, equals, keys
from roost.model.drain import DrainRequest, Wave
from roost.model.node import CORDON
from roost.model.results import in_steps
from roost.model.wording import some_of
from roost.runtime import Backoff, time_limit

# Doing a node again costs a reboot. Passing one over might leave it without its upgrade.
_SECONDS_THAT_MARKS_LAST = 24 * 3600
_SECONDS_TO_COME_BACK = 60
_MOST_TRIES_WITH_NO_GAIN = 5


class DrainSettings(Struct, frozen=True, kw_only=True):
    run: str
    """The same for the same command."""
    strategy: Strategy
    time_limit: float
    """For each search."""
    timeout: float
    """For each wait."""
    command: str | None


def closing_mark(sight: Sight, name: str) -> NodeMark | None:
    """That of a rolling drain which has closed the node, unless someone has opened it since."""
    mark = sight.marks.get(name)
    is_closed = mark and not mark.is_done and sight.settings[name] is not NodeState.READY
    return mark if is_closed else None


def what_remains(sight: Sight, request: DrainRequest, run: str) -> tuple[Problem, DrainRequest]:
    """Without the nodes that this command has done. Those that it has closed will come back."""
    names = [name for name in request.nodes if name in sight.settings]
    marks = {name: mark for name in names if request.rolling and (mark := sight.marks[name])}
    done = {name: mark.at for name, mark in marks.items() if mark.is_done and mark.run == run}
    if time.time() - max(done.values(), default=0) > _SECONDS_THAT_MARKS_LAST:
        done = {}
    begun = tuple(name for name in marks if closing_mark(sight, name))
    nodes = (
        replace(
            node, state=marks[node.name].was, taints=tuple(t for t in node.taints if t != CORDON)
        )
        if node.name in begun
        and node.state is NodeState.PAUSE
        and marks[node.name].was is NodeState.READY
        else node
        for node in sight.problem.nodes
    )
    left = tuple(name for name in names if name not in done)
    return replace(sight.problem, nodes=tuple(nodes)), replace(request, nodes=left, begun=begun)


class DrainRunner:
    """`say` is told of the progress, a sentence at a time."""

    def __init__(
        self,
        cluster: Orchestrator,
        request: DrainRequest,
        settings: DrainSettings,
        say: Callable[[str], None],
    ) -> None:
        self._cluster, self._request, self._settings, self._say = cluster, request, settings, say
        self._barred: set[tuple[str, str]] = set()
        self._emptied: set[str] = set()
        self._token = secrets.token_hex(6)
        self._closed: set[str] = set()
        """The nodes that it has marked with the token."""
        self.moves = 0

    async def run(self) -> None:
        """Raises `DrainStopped`, and then leaves closed the nodes that it was at work on."""
        await self._cluster.recover()
        await self._forget_what_is_too_old()
        while names := await self._close_next():
            stopped = await self._empty(names)
            self._emptied.update(names)
            if self._request.rolling:
                await self._bring_back(names)
                await self._await_those_that_waited(names)
                await self._await_whole(stopped)
        sight = await self._cluster.look()
        for name in self._request.nodes if self._request.rolling else ():
            if sight.marks.get(name) and not closing_mark(sight, name):  # Another drain's.
                await self._cluster.set_node(name, None, None)

    async def _forget_what_is_too_old(self) -> None:
        """Or the next node that is done would make those marks count again."""
        if not self._request.rolling:
            return
        sight = await self._cluster.look()
        for name in what_remains(sight, self._request, self._settings.run)[1].nodes:
            if (mark := sight.marks[name]) and mark.is_done and mark.run == self._settings.run:
                await self._cluster.set_node(name, None, None)

    def _insist_on_having(self, sight: Sight, name: str) -> None:
        """Of two drains, the later has the node. Or one might open it as the other reboots it."""
        mark = sight.marks.get(name)
        is_open = sight.settings.get(name, NodeState.READY) is NodeState.READY
        if name in self._closed and (mark.run != self._token if mark else not is_open):
            raise DrainStopped(f"another drain has taken over {name}")

    async def _plan(self, names: Sequence[str] = ()) -> tuple[Sight, Wave | None]:
        """The next wave, or that of these nodes. What blocks it may pass, so it waits."""
        settings, pause, said = self._settings, Backoff(0.2, 5), ""
        deadline = time.monotonic() + settings.timeout
        while True:
            sight = await self._cluster.look()
            for name in names:
                self._insist_on_having(sight, name)
            problem, request = what_remains(sight, self._request, settings.run)
            if request.rolling:
                left = tuple(name for name in request.nodes if name not in self._emptied)
                request = replace(
                    request, nodes=left, begun=tuple(n for n in names or request.begun if n in left)
                )
            found = engine.drain(
                self._with_bars(problem),
                request,
                settings.strategy,
                time_limit=settings.time_limit,
                most_waves=1,
            )
            if found.blocked:
                first = found.blocked[0]
                why = f"{_label(problem, first.workload, first.node)}: {first.reason.why}"
            else:
                wave = self._wave_for(names, problem, found.waves)
                step = next(iter(in_steps(wave.moves)), ()) if wave and names else ()
                if not (why := next(delays(sight, step), "")):
                    return sight, wave
            if time.monotonic() > deadline:
                raise DrainStopped(f"after {settings.timeout:g} s it is still blocked by {why}")
            if why != said:
                self._say(f"Waiting for {(said := why)}.")
            await pause.wait()

    def _wave_for(
        self, names: Sequence[str], problem: Problem, waves: Sequence[Wave]
    ) -> Wave | None:
        """Where nodes stay out, the waves up to the last of those with these nodes count as one."""
        due = [[problem.nodes[n].name for n in wave.nodes] for wave in waves]
        if not names:
            fresh = (
                w for w, each in zip(waves, due, strict=True) if not self._emptied.issuperset(each)
            )
            return next(fresh, None)
        last = max((at for at, each in enumerate(due) if set(each) & set(names)), default=-1)
        own = {at for at, node in enumerate(problem.nodes) if node.name in names}
        moves = [move for wave in waves[: last + 1] for move in wave.moves]
        stops = [stop for wave in waves for stop in wave.stops if stop.source in own]
        is_empty = not stops and all(move.source not in own for move in moves)
        return Wave(tuple(own), () if is_empty else tuple(moves), tuple(stops))

    def _with_bars(self, problem: Problem) -> Problem:
        def bars(name: str) -> list[On]:
            nodes = sorted(node for each, node in self._barred if each == name)
            why = "a new replica has just failed to start there"
            return [
                On(Not(equals(keys.NODE_NAME, n)), origin=Origin(f"not on {n}"), why=why)
                for n in nodes
            ]

        workloads = (replace(w, rules=(*w.rules, *bars(w.name))) for w in problem.workloads)
        return replace(problem, workloads=tuple(workloads)) if self._barred else problem

    async def _close_next(self) -> list[str]:
        request = self._request
        if not self._emptied:
            await self._await_those_that_waited(())
        sight, wave = await self._plan()
        if wave is None:
            return []
        names = [sight.problem.nodes[node].name for node in wave.nodes]
        is_begun = any(closing_mark(sight, name) for name in names)
        if request.rolling and not is_begun:  # Or a cluster of three might have two members down.
            await self._await_whole(self._with_others(sight, wave.stops))
        count = len(self._emptied.union(names))
        self._say(f"Emptying {some_of(names, 8)} ({count:,} of {self._due(sight):,}).")
        await self._close(sight, names)
        return names

    def _due(self, sight: Sight) -> int:
        left = what_remains(sight, self._request, self._settings.run)[1].nodes
        return len(self._emptied.union(left))

    @staticmethod
    def _with_others(sight: Sight, stops: Sequence[Change]) -> set[str]:
        workloads = sight.problem.workloads
        names = {
            workloads[stop.workload].name for stop in stops if not workloads[stop.workload].is_job
        }
        return {n for n in names if sum(w.replicas for w in workloads if w.name == n) > 1}

    async def _close(self, sight: Sight, names: Sequence[str]) -> bool:
        """Says whether it changed any. One that stays out loses the mark that would open it."""
        is_changed = False
        for name in names if self._request.rolling else self._request.nodes:
            setting, earlier = sight.settings.get(name), closing_mark(sight, name)
            is_marked = name in self._closed if self._request.rolling else not earlier
            if setting is NodeState.READY or (setting and not is_marked):
                mark = None
                if self._request.rolling:
                    was = earlier.was if earlier else setting
                    mark = NodeMark(self._token, False, was, int(time.time()))
                    self._closed.add(name)
                await self._cluster.set_node(
                    name, NodeState.PAUSE if setting is NodeState.READY else None, mark
                )
                is_changed = True
        return is_changed

    async def _empty(self, names: Sequence[str]) -> set[str]:
        """Returns the workloads that were whole, and now wait for the nodes."""
        fewest, tries, why = (inf, inf), 0, "replicas keep coming back to it"
        while True:
            sight, wave = await self._plan(names)
            assert wave is not None
            # A move that makes room is a gain too.
            left = sum(move.source in wave.nodes for move in wave.moves), len(wave.moves)
            fewest, tries = min(fewest, left), 0 if left < fewest else tries + 1
            if tries > _MOST_TRIES_WITH_NO_GAIN:
                raise DrainStopped(f"{some_of(names)} could not be emptied: {why}")
            try:
                if await self._close(sight, names):
                    continue
                if not wave.moves:
                    await self._cluster.empty(names, wave.stops)
                    stopped = (sight.problem.workloads[stop.workload] for stop in wave.stops)
                    return {each.name for each in stopped if not each.is_job} - sight.short
                await self._make(sight, wave.moves)
            except Setback as setback:
                self._barred |= {setback.blamed} if setback.blamed else set()
                self._say(f"Planning again, since {(why := str(setback))}.")

    async def _make(self, sight: Sight, moves: Sequence[Change]) -> None:
        problem = sight.problem
        for number, step in enumerate(in_steps(moves)):
            if number and (any(move.stops_first for move in step) or any(delays(sight, step))):
                return  # A replica is stopped only on the strength of a fresh look.
            is_as_planned = True
            for move, node in zip(step, await self._cluster.move(step), strict=True):
                assert move.source is not None
                assert move.target is not None
                name, source = (
                    problem.workloads[move.workload].name,
                    problem.nodes[move.source].name,
                )
                if not node and name not in sight.short:  # Its owner may fail to make another.
                    await self._await_whole([name])
                self._say(f"Moved a replica of {name} from {source}{f' to {node}' * bool(node)}.")
                self.moves += 1
                is_as_planned &= node == problem.nodes[move.target].name
            if not is_as_planned:
                return

    async def _bring_back(self, names: Sequence[str]) -> None:
        """Nodes that earlier runs left closed can make a wave larger than was asked for."""
        size = self._request.at_once
        for some in (names[at : at + size] for at in range(0, len(names), size)):
            sight = await self._cluster.look()
            for name in some:
                self._insist_on_having(sight, name)
                if name not in sight.settings:
                    self._say(f"{name} has left the cluster.")
            await self._side_by_side([name for name in some if name in sight.settings])

    async def _side_by_side(self, names: Sequence[str]) -> None:
        """One node's failure doesn't cut short the work on another."""
        ends = await asyncio.gather(*map(self._maintain, names), return_exceptions=True)
        failures = [end for end in ends if isinstance(end, BaseException)]
        for name, end in zip(names, ends, strict=True):
            try:
                if end is True:
                    await self._open(name)
                elif end is False:
                    self._say(f"{name} has left the cluster.")
            except DrainStopped as why:
                failures.append(why)
        if failures:
            raise failures[0]

    async def _open(self, name: str) -> None:
        sight = await self._cluster.look()
        self._insist_on_having(sight, name)
        mark = sight.marks.get(name)  # A node that has joined anew has none.
        was = mark.was if mark else NodeState.READY
        if name in sight.settings:
            done = NodeMark(self._settings.run, True, was, int(time.time()))
            await self._cluster.set_node(name, was, done)
        self._say(
            f"{name} is back{', and closed as it was before' * (was is not NodeState.READY)}."
        )

    async def _maintain(self, name: str) -> bool:
        if (command := self._settings.command) is not None:
            self._say(f"{name} is empty. Running the command.")
            if code := await _run_for(name, command):
                raise DrainStopped(f"the command exited with {code} for {name}")
        try:
            async with time_limit(self._settings.timeout):
                return await self._cluster.await_return(name)
        except TimeoutError:
            raise DrainStopped(f"{name} is not ready after {self._settings.timeout:g} s") from None

    async def _await_those_that_waited(self, names: Collection[str]) -> None:
        """They must have their room before a plan gives it away.

        Which they are is not known after an earlier run, so it waits a while for any that might be.
        """
        deadline, pause = time.monotonic() + _SECONDS_TO_COME_BACK, Backoff(0.2, 2)
        while (
            self._request.rolling and self._request.allow_downtime and time.monotonic() < deadline
        ):
            sight = await self._cluster.look()
            short = (each for each in sight.problem.workloads if each.name in sight.short)
            is_starting = any(name in each.running for each in short for name in names)
            if not is_starting and not engine.plan(sight.problem, time_limit=0).additions:
                return
            await pause.wait()

    async def _await_whole(self, names: Collection[str]) -> None:
        deadline, pause = time.monotonic() + self._settings.timeout, Backoff(0.2, 2)
        is_said = False
        while names and (short := sorted((await self._cluster.look()).short.intersection(names))):
            if time.monotonic() > deadline:
                raise DrainStopped(f"not all the replicas of {some_of(short)} are ready")
            if not is_said:
                self._say(f"Waiting for all the replicas of {some_of(short)} to be ready.")
            is_said = True
            await pause.wait()


def delays(sight: Sight, moves: Iterable[Change]) -> Iterator[str]:
    for move in moves:
        if why := sight.why_not_now(move):
            assert move.source is not None
            yield f"{_label(sight.problem, move.workload, move.source)}: {why}"


def _label(problem: Problem, workload: int | None, node: int) -> str:
    whose = "" if workload is None else f"{problem.workloads[workload].name} on "
    return whose + problem.nodes[node].name


async def _run_for(node: str, command: str) -> int:
    """Its output goes to standard error, beside the progress and apart from the plan."""
    environ = os.environ | {"ROOST_NODE": node}
    process = await asyncio.create_subprocess_shell(command, env=environ, stdout=sys.stderr)
    try:
        return await process.wait()
    except BaseException:
        with suppress(ProcessLookupError):
            process.terminate()
        raise
