"""One stream of the events of all engines, also of those that join or return meanwhile."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any

import msgspec

from roost.backends.gateway.api.node_filters import (
    NODE_LABEL,
    Filters,
    filters_of,
    for_engine,
    query_with,
)
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import PATIENCE, Fleet
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, negotiate
from roost.backends.gateway.recent import Recent
from roost.runtime import time_limit

_LOOK_EVERY = 0.25
_QUIET_AFTER_HISTORY = 0.1
_MOST_SORTED = 1 << 14
_BILLION = 10**9


async def events(gateway: Gateway, request: HttpRequest) -> Reply | None:
    return await request.while_attended(_Merger(gateway.fleet, request).run())


class _Merger:
    def __init__(self, fleet: Fleet, request: HttpRequest) -> None:
        self._fleet, self._request, self._filters = fleet, request, filters_of(request)
        self._until = _seconds(request, "until") or math.inf
        self._has_history = bool(_seconds(request, "since")) or self._until < math.inf
        # Short, so that a client that doesn't read slows the engines' streams. None is the end.
        self._queue: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue(64)
        self._followers: dict[str, asyncio.Task[None]] = {}
        self._refusal: Reply | None = None
        accept = b",".join(value for key, value in request.headers if key == b"accept")
        self._type, self._prefix = negotiate(accept.decode("latin-1"))
        self._seen_of_swarm: Recent[bool] = Recent(1024)

    async def run(self) -> Reply | None:
        tried = self._follow_newcomers(is_first=True)
        supervising = asyncio.create_task(self._supervise())
        try:
            # A client that has the head counts on hearing of whatever it does next.
            with suppress(TimeoutError):
                async with time_limit(PATIENCE):
                    for each in tried:
                        await each.wait()
            if self._refusal:
                return self._refusal
            await self._request.start(200, [(b"Content-Type", self._type.encode())])
            if not self._has_history or await self._send_history():
                while event := await self._queue.get():
                    await self._send(event)
            await self._request.end()
            return None
        finally:
            tasks = [supervising, *self._followers.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _send_history(self) -> bool:
        """Each engine sends its past in one burst. Says whether more may follow."""
        past: list[dict[str, Any]] = []
        is_over = False
        with suppress(TimeoutError):
            async with time_limit(1):
                while not is_over and len(past) < _MOST_SORTED:
                    async with time_limit(_QUIET_AFTER_HISTORY):
                        event = await self._queue.get()
                    past += [event] if event else []
                    is_over = event is None
        for event in sorted(past, key=lambda each: each["timeNano"]):
            await self._send(event)
        return not is_over

    async def _send(self, event: dict[str, Any]) -> None:
        await self._request.send(self._prefix + msgspec.json.encode(event) + b"\n")

    async def _supervise(self) -> None:
        while time.time() < self._until:
            await asyncio.sleep(_LOOK_EVERY)
            self._follow_newcomers(is_first=False)
        if self._followers:
            await asyncio.wait(self._followers.values())
        await self._queue.put(None)

    def _follow_newcomers(self, is_first: bool) -> list[asyncio.Event]:
        tried = []
        for name in self._fleet.engines.keys() - self._followers.keys():
            if (filters := for_engine(self._filters, name)) is not None:
                tried.append(asyncio.Event())
                following = self._follow(name, filters, tried[-1], is_first)
                self._followers[name] = asyncio.create_task(following)
        return tried

    async def _follow(
        self, name: str, filters: Filters, tried: asyncio.Event, is_first: bool
    ) -> None:
        """After a break it asks for what it missed, which an engine keeps until it restarts."""
        query = query_with(self._request, filters)
        began = time.time() - (0 if is_first else 2 * _LOOK_EVERY)
        while True:
            engine = self._fleet.engines.get(name)
            if engine and engine.is_up:
                if not (is_first or self._has_history):
                    query.setdefault("since", f"{began + _lead_of(engine):.9f}")
                with suppress(ApiError, msgspec.DecodeError):
                    await self._listen(engine, query, tried)
            tried.set()
            is_first = False
            if time.time() >= self._until:
                return
            await asyncio.sleep(_LOOK_EVERY)

    async def _listen(self, engine: Engine, query: dict[str, str], tried: asyncio.Event) -> None:
        async with engine.link.open(self._request, query=query) as answer:
            if answer.status != 200:
                self._refusal = await answer.whole()
                return
            tried.set()
            async for line in answer.lines():
                event = msgspec.json.decode(line)
                seconds, rest = divmod(event["timeNano"] + 1, _BILLION)
                query["since"] = f"{seconds}.{rest:09}"
                if self._admit(engine, event):
                    await self._queue.put(event)

    def _admit(self, engine: Engine, event: dict[str, Any]) -> bool:
        actor = event["Actor"]
        if event.get("scope") != "swarm":
            actor["Attributes"] = {**(actor.get("Attributes") or {}), NODE_LABEL: engine.name}
            return actor["ID"] not in self._fleet.inventory.ghosts
        # Every manager tells of it, and each dates a removal by its own clock.
        when = "" if event["Action"] == "remove" else event["timeNano"]
        key = f"{event['Type']} {event['Action']} {actor['ID']} {when}"
        is_new = key not in self._seen_of_swarm
        self._seen_of_swarm.put(key, True)
        return is_new


def _seconds(request: HttpRequest, name: str) -> float:
    text = request.query.get(name) or "0"
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    raise ApiError(400, f"invalid value for {name}: {text} is not a Unix time")


def _lead_of(engine: Engine) -> float:
    """How far its clock is ahead. That is known only to a second, so less counts as none."""
    lead = engine.client.now() - time.time()
    return lead if abs(lead) > 1 else 0
