"""Keeps on a second engine what a container would need there, while its own can still be asked."""

import time

from roost.backends.gateway import images, networks, volumes
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.inventory import KnownContainer
from roost.backends.gateway.recent import Recent
from roost.backends.gateway.recipes import Recipe
from roost.clients.docker import DockerError, Unreachable
from roost.formats.storage import Storage
from roost.runtime import log

_LOOK_AGAIN_AFTER = 10


class Standby:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._not_before: dict[str, float] = {}
        self._noted: Recent[object] = Recent(4096)
        """What the ledger has been told of each container's image."""

    async def step(self) -> None:
        fleet, now = self._fleet, time.monotonic()
        self._not_before = {key: at for key, at in self._not_before.items() if at > now}
        for container in [each for each in fleet.inventory.containers.values() if each.recipe]:
            engine = fleet.engines.get(container.engine)
            if engine and engine.is_up and container.id not in self._not_before:
                self._not_before[container.id] = now + _LOOK_AGAIN_AFTER
                try:
                    await self._prepare(engine, container)
                except (ApiError, DockerError, Unreachable) as error:
                    log("copy-failed", container=container.name, why=str(error))

    async def _prepare(self, own: Engine, container: KnownContainer) -> None:
        """One other engine will do, since any that is chosen can be served from there."""
        fleet, recipe = self._fleet, Recipe(container)
        alike = [each for each in fleet.up() if images.platform_of(each) == images.platform_of(own)]
        spare = next((each for each in alike if each is not own), None)
        copies = (copy for name in container.volumes for copy in volumes.copies_of(fleet, name))
        is_held = not recipe.may_leave_data and any(c.storage is Storage.LOCAL for c in copies)
        if spare is None or is_held or recipe.data_in_the_way():
            return
        found = await images.locate(fleet, recipe.image_id)
        if not any(each.engine in alike and each.engine is not own for each in found):
            await images.bring(found[0], spare)
        if self._noted.get(container.id) != (known := images.known_of(recipe.image_id)):
            self._noted.put(container.id, known)
            fleet.inventory.changed.add(container.id)
        for name in container.facts.networks:
            network = networks.matching(fleet, name)
            if network and network.can_be_copied and len(network.copies) < 2:
                await networks.provide(network, spare)
