"""Keeps in the ledger what a gateway would need if it started while an engine was down."""

from collections.abc import Collection

import msgspec

from roost.formats.docker_json.containers import ContainerFacts
from roost.gateway.fleet import Fleet
from roost.gateway.inventory import Container
from roost.gateway.ledger import Ledger, Memory
from roost.gateway.reservations import Reservations
from roost.gateway.volumes import names_on
from roost.runtime import Coalesced

_MOST_AT_ONCE = 500  # Decisions wait for the same lock.


class Memories:
    def __init__(self, fleet: Fleet, ledger: Ledger, reservations: Reservations) -> None:
        self._fleet, self._ledger, self._reservations = fleet, ledger, reservations
        self._edition = ""
        self._saved_volumes: dict[str, list[str]] = {}
        self.save = Coalesced(self._save)

    async def recall(self, engines: Collection[str]) -> None:
        """Before the engines are first listed, which then corrects it."""
        inventory = self._fleet.inventory
        for memory in await self._ledger.memories():
            if memory.engine in engines:
                facts = msgspec.json.decode(memory.facts, type=ContainerFacts)
                if memory.is_ghost:
                    inventory.doom(memory.id)
                inventory.put(Container(engine=memory.engine, facts=facts, recipe=memory.recipe))
        inventory.changed.clear()
        self._fleet.remembered_volumes = await self._ledger.volumes()
        self._edition = self._reservations.edition

    async def _save(self) -> None:
        inventory = self._fleet.inventory
        if self._edition != self._reservations.edition:
            self._edition = self._reservations.edition
            inventory.changed.update(inventory.containers, inventory.ghosts)
            self._saved_volumes.clear()
        await self._save_volumes()
        while inventory.changed:
            ids = [
                inventory.changed.pop() for _ in range(min(len(inventory.changed), _MOST_AT_ONCE))
            ]
            memories = [memory for memory in map(self._memory_of, ids) if memory]
            try:
                async with self._ledger.transaction() as page:
                    self._reservations.take_note(page)
                    page.remember(memories)
                    page.forget(set(ids) - {memory.id for memory in memories})
            except BaseException:
                inventory.changed.update(ids)
                raise
        for ghost in await self._ledger.memories(ghosts_only=True):  # Other gateways' too.
            if ghost.id in inventory.containers:
                inventory.doom(ghost.id)

    async def _save_volumes(self) -> None:
        """Or a container would start on an empty volume while its data's engine was down."""
        current = {engine.name: names_on(engine) for engine in self._fleet.up()}
        self._fleet.remembered_volumes |= current
        if changed := {
            k: names for k, names in current.items() if names != self._saved_volumes.get(k)
        }:
            async with self._ledger.transaction() as page:
                self._reservations.take_note(page)
                for engine, names in changed.items():
                    page.remember_volumes(engine, names)
            self._saved_volumes |= changed

    def _memory_of(self, container_id: str) -> Memory | None:
        inventory = self._fleet.inventory
        ghost = inventory.ghosts.get(container_id)
        container = ghost or inventory.containers.get(container_id)
        if container is None:
            return None
        facts = msgspec.json.encode(container.facts).decode()
        recipe = "" if ghost else container.recipe
        return Memory(container_id, container.engine, facts, recipe, int(ghost is not None))
