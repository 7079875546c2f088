"""Carries out on an engine the stops and removals that were asked for while it was down."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from roost.docker import DockerError
from roost.gateway.inventory import Container, Errand, Inventory
from roost.runtime import log

if TYPE_CHECKING:
    from roost.gateway.engines import Engine

_COMPOSE_NETWORK = "com.docker.compose.network"


async def make_owed_stops(engine: "Engine", inventory: Inventory) -> None:
    """Once it counts as up, since a stop may take longer than a rescheduling waits."""
    owed = (key for key, errand in inventory.errands.items() if errand is Errand.STOP)
    stops = [key for key in owed if inventory.is_on(engine.name, key)]
    await asyncio.gather(*(_stop(engine, inventory, key) for key in stops))


async def remove_ghosts(engine: "Engine", inventory: Inventory) -> None:
    ghosts = [each for each in inventory.ghosts.values() if each.engine == engine.name]
    for ghost in ghosts:
        await _remove(engine, inventory, ghost)
    if ghosts:
        left = {name for each in inventory.on(engine.name) for name in each.facts.networks}
        await _remove_networks(engine, {n for each in ghosts for n in each.facts.networks} - left)


async def _stop(engine: "Engine", inventory: Inventory, container_id: str) -> None:
    try:
        await engine.client.post(f"/containers/{container_id}/stop")
    except DockerError as error:
        if error.status not in (304, 404):
            log("error", container=container_id[:12], why=f"it can't be stopped: {error.message}")
    inventory.errands.pop(container_id, None)
    inventory.done_errands.add(container_id)
    if found := await engine.look_up(container_id):
        log("stop", container=found.name, engine=engine.name, why="it was asked for meanwhile")


async def _remove(engine: "Engine", inventory: Inventory, ghost: Container) -> None:
    with_volumes = inventory.errands.get(ghost.id) is Errand.REMOVE_VOLUMES
    try:
        await engine.client.delete(
            f"/containers/{ghost.id}", {"force": "1", "v": f"{with_volumes:d}"}
        )
    except DockerError as error:
        if error.status not in (404, 409):  # Another gateway was first.
            raise
    engine.note_gone(ghost.id)
    why = "it was replaced or removed while its engine was down"
    log("remove", container=ghost.name, engine=engine.name, why=why)


async def _remove_networks(engine: "Engine", names: set[str]) -> None:
    """Those that `compose down` could not see. Compose makes them again when it needs them."""
    for listed in engine.networks:
        is_composes = _COMPOSE_NETWORK in (listed.get("Labels") or ())
        if listed["Name"] in names and listed["Driver"] == "bridge" and is_composes:
            with suppress(DockerError):
                await engine.client.delete(f"/networks/{listed['Id']}")
    await engine.refresh("networks")
