"""Pulls on every engine, since only now are the client's credentials at hand."""

import asyncio
from collections import deque
from contextlib import suppress

import msgspec

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.http.messages import HttpRequest, HungUp, Reply, json_reply
from roost.backends.gateway.images.copying import align, failure_in
from roost.backends.gateway.images.finding import full_name
from roost.clients.docker import DockerError, Unreachable

_CLOSING_LINES = 2  # The digest, and whether anything was new.


class Pull:
    """The client sees the progress of the first engine to answer, and the others' failures."""

    def __init__(self, fleet: Fleet, request: HttpRequest) -> None:
        self._fleet, self._request = fleet, request
        self._shown: Engine | None = None
        self._refusals: dict[Engine, Reply] = {}
        self._failures: dict[Engine, str] = {}
        self._endings: dict[Engine, deque[bytes]] = {}

    async def run(self) -> Reply | None:
        request, engines = self._request, self._fleet.up() or [self._fleet.any_up()]
        await request.while_attended(self._on_all(engines))
        if self._shown is None:
            return min(map(self._refusals.__getitem__, engines), key=lambda reply: reply.status)
        pulled = [engine for engine in engines if engine not in self._failures]
        if not pulled:
            why = self._failures[self._shown]
            await self._say({"errorDetail": {"message": why}, "error": why})
        else:
            await align(self._fleet, pulled[0], [self._name()], pulled)
            for engine, why in self._failures.items():
                await self._say({"status": f"roost: {engine.name} could not pull it: {why}"})
            for line in () if self._shown in pulled else self._endings[pulled[0]]:
                await request.send(line + b"\n")
        await request.end()
        return None

    def _name(self) -> str:
        name, tag = self._request.query["fromImage"], self._request.query.get("tag")
        return full_name(f"{name}{'@' if ':' in tag else ':'}{tag}" if tag else name)

    async def _on_all(self, engines: list[Engine]) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for engine in engines:
                    tasks.create_task(self._on(engine))
        except* HungUp:
            raise HungUp from None

    async def _on(self, engine: Engine) -> None:
        try:
            await self._follow(engine)
        except ApiError as error:
            self._failures[engine] = error.message
            self._refusals[engine] = json_reply({"message": error.message}, error.status)
        with suppress(DockerError, Unreachable):
            if engine not in self._failures:
                await engine.refresh("images")

    async def _follow(self, engine: Engine) -> None:
        async with engine.link.open(self._request) as answer:
            if answer.status != 200:
                raise ApiError(answer.status, (await answer.whole()).json()["message"])
            if self._shown is None:
                self._shown = engine
                await self._request.start(200, answer.headers)
            ending = self._endings[engine] = deque(maxlen=_CLOSING_LINES)
            async for line in answer.lines():
                if why := failure_in(line):
                    raise ApiError(500, why)
                ending.append(line)
                if self._shown is engine:
                    await self._request.send(line + b"\n")

    async def _say(self, message: dict[str, object]) -> None:
        await self._request.send(msgspec.json.encode(message) + b"\r\n")
