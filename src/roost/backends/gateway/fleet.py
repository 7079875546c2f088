"""All the engines: which there are, and which of them has a container."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from roost.backends.gateway.engines import Engine, Kind
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.inventory import Inventory, KnownContainer
from roost.clients.docker import DockerError, Endpoint, Unreachable
from roost.formats.docker_json.engines import Declaration, read_engine
from roost.model import NodeInfo
from roost.runtime import time_limit

PATIENCE = 3.0
_T = TypeVar("_T")


class Fleet:
    def __init__(self) -> None:
        self.inventory = Inventory()
        self.engines: dict[str, Engine] = {}
        self.declarations: dict[str, Declaration] = {}
        self.remembered_volumes: dict[str, list[str]] = {}
        """By engine, the names that it last listed to any gateway."""
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._bridges: dict[str, str] = {}
        self._nodes: dict[str, NodeInfo] = {}
        self._changed: set[str] = set()

    def declare(self, engines: Sequence[tuple[Declaration, Endpoint]]) -> None:
        """Makes these the fleet. One that is left out is left to the ledger to remember."""
        endpoints = {declaration.name: endpoint for declaration, endpoint in engines}
        self.declarations = {declaration.name: declaration for declaration, _ in engines}
        for name, engine in list(self.engines.items()):
            if endpoints.get(name) != engine.endpoint:
                self._watchers.pop(name).cancel()
                del self.engines[name]
                for bridge in [key for key, owner in self._bridges.items() if owner == name]:
                    del self._bridges[bridge]
            if name not in endpoints:
                for container_id in self.inventory.ids_on(name):
                    self.inventory.drop(container_id)
                    self.inventory.changed.discard(container_id)
                    self.inventory.departed.pop(container_id, None)
        for name in endpoints.keys() - self.engines.keys():
            self._watch(name, endpoints[name])
        self.engines = {name: self.engines[name] for name in endpoints}
        self._changed.update(self._nodes, endpoints)

    async def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.cancel()
        await asyncio.gather(*self._watchers.values(), return_exceptions=True)

    def up(self) -> list[Engine]:
        return [engine for engine in self.engines.values() if engine.is_up]

    def unseen(self) -> list[Engine]:
        """Those that are down, and of which nothing is known."""
        known = self.remembered_volumes
        return [each for each in self.engines.values() if not each.info and each.name not in known]

    def any_up(self) -> Engine:
        for engine in self.engines.values():
            if engine.is_up:
                return engine
        raise ApiError(503, "no engine is up")

    def manager(self) -> Engine | None:
        """An engine that is up and manages a Swarm."""
        return next((e for e in self.up() if e.is_manager), None)

    def nodes(self) -> Sequence[NodeInfo]:
        """As the engine sees them. The inventory has them too after this."""
        if self._changed:
            for name in self._changed & self.engines.keys():
                engine = self.engines[name]
                self._nodes[name] = read_engine(
                    self.declarations[name], engine.info, engine.images, engine.trouble
                )
            self._nodes = {name: self._nodes[name] for name in self.engines}
            self._changed.clear()
            self.inventory.compiled.set_nodes(list(self._nodes.values()))
        return list(self._nodes.values())

    async def each(
        self, ask: Callable[[Engine], Awaitable[_T]], patience: float | None = PATIENCE
    ) -> dict[Engine, _T]:
        """Asks all that are up at once. One that is silent or unreachable is left out."""
        answers: dict[Engine, _T] = {}

        async def one(engine: Engine) -> None:
            try:
                async with time_limit(patience):
                    answers[engine] = await ask(engine)
            except (TimeoutError, Unreachable):
                pass
            except (ApiError, DockerError) as error:
                if error.status != 503:
                    raise

        engines = self.up()
        await asyncio.gather(*map(one, engines))
        return {engine: answers[engine] for engine in engines if engine in answers}

    async def refresh(self, *kinds: Kind) -> None:
        await self.each(lambda engine: asyncio.gather(*map(engine.refresh, kinds)))

    async def find(self, reference: str) -> tuple[Engine, KnownContainer]:
        """By ID, name or the start of an ID, with Docker's own errors. The engine may be down."""
        found = self.inventory.matching(reference)
        if not found and reference:
            # Another gateway may have made it a moment ago.
            await self.each(lambda engine: engine.look_up(reference))
            found = self.inventory.matching(reference)
        if len(found) > 1:
            await self.refresh("containers")
            found = self.inventory.matching(reference)
        if not found:
            raise ApiError(404, f"No such container: {reference}")
        if len(found) > 1:
            places = ", ".join(f"{each.id[:12]} on {each.engine}" for each in found[:10])
            raise ApiError(400, f"Multiple containers match {reference}: {places}")
        return self.engines[found[0].engine], found[0]

    async def reach(self, reference: str) -> tuple[Engine, KnownContainer]:
        """Like `find`, for a call that needs the engine to be up."""
        engine, container = await self.find(reference)
        engine.insist_on_up()
        return engine, container

    def _watch(self, name: str, endpoint: Endpoint) -> None:
        engine = Engine(
            name, endpoint, self.inventory, self._bridges, lambda: self._changed.add(name)
        )
        self.engines[name] = engine
        self._watchers[name] = asyncio.create_task(engine.watch())
