"""Makes a network once, and again on each engine where a container needs it."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.networks.finding import (
    DRIVER_LABEL,
    ID_LABEL,
    PREDEFINED,
    SUBNETS_LABEL,
    FleetNetwork,
    catalogue,
    swarm_mates,
)
from roost.clients.docker import DockerError
from roost.runtime import log

_COPIED = ("Name", "Driver", "Options", "Internal", "Attachable", "EnableIPv4", "EnableIPv6")
_MOST_ATTEMPTS = 6
_turns: WeakValueDictionary[tuple[Engine | None, str], asyncio.Lock] = WeakValueDictionary()


async def create(
    fleet: Fleet, body: dict[str, Any], send: Callable[[Engine, dict[str, Any]], Awaitable[Any]]
) -> Any:
    """`send` makes the client's call, and returns the engine's answer."""
    name = body["Name"]
    async with _turns.setdefault((None, name), asyncio.Lock()):
        await fleet.refresh("networks")
        engine, body = _planned(fleet, {**body, "CheckDuplicate": True})
        is_taken = any(network.name == name for network in catalogue(fleet))
        if name in PREDEFINED:
            return await send(engine, body)  # For the engine's own refusal.
        if not is_taken and (made := await _make_once(engine, name, lambda: send(engine, body))):
            return made
    raise ApiError(409, f"network with name {name} already exists")


async def provide(network: FleetNetwork, engine: Engine) -> None:
    if network.spans_engines or network.on(engine):
        return
    if not network.can_be_copied:
        raise ApiError(409, f"{engine.name} doesn't have the network {network.name}")
    await copy_to(network, engine)


async def copy_to(network: FleetNetwork, engine: Engine) -> None:
    body = _body_of_copy(network)
    async with _turns.setdefault((engine, network.name), asyncio.Lock()):
        try:
            if await _make_once(
                engine, network.name, lambda: engine.client.post("/networks/create", body=body)
            ):
                log("copy", network=network.name, engine=engine.name)
        except DockerError as error:
            why = f"can't make the network {network.name} on {engine.name}: {error.message}"
            raise ApiError(500, why) from None


def _planned(fleet: Fleet, body: dict[str, Any]) -> tuple[Engine, dict[str, Any]]:
    driver, labels = body.get("Driver") or "", dict(body.get("Labels") or {})
    if driver == "overlay" or body.get("Scope") == "swarm":
        return _manager(fleet) or fleet.any_up(), body
    is_plain = driver in ("", "bridge") and not (body.get("Scope") or body.get("ConfigOnly"))
    is_one_swarm = set(fleet.up()) <= set(swarm_mates(fleet, fleet.any_up()))
    if is_plain and is_one_swarm and (manager := _manager(fleet)):
        labels |= {DRIVER_LABEL: driver} if driver else {}
        return manager, {**body, "Driver": "overlay", "Attachable": True, "Labels": labels}
    if (body.get("IPAM") or {}).get("Config"):
        body = {**body, "Labels": {**labels, SUBNETS_LABEL: "chosen"}}
    return fleet.any_up(), body


def _manager(fleet: Fleet) -> Engine | None:
    """A bridge made while the manager is away would cut its containers off for good."""
    if manager := fleet.manager():
        return manager
    if swarm_mates(fleet, fleet.any_up()):
        for engine in fleet.engines.values():
            if not engine.info or engine.is_manager:
                why = f"an overlay network needs the Swarm's manager, and {engine.name} is down"
                raise ApiError(503, why)
    return None


def _body_of_copy(network: FleetNetwork) -> dict[str, Any]:
    listed, labels = network.first.listed, network.first.labels
    # A subnet that one engine found free may be another's office network.
    ipam = {**listed["IPAM"], **({} if SUBNETS_LABEL in labels else {"Config": []})}
    return {
        **{field: listed[field] for field in _COPIED if field in listed},
        "IPAM": ipam,
        "Labels": {**labels, ID_LABEL: network.id},
        "CheckDuplicate": True,
    }


async def _make_once(engine: Engine, name: str, make: Callable[[], Awaitable[Any]]) -> Any:
    """The engine's answer, or `None` if another gateway's network of that name stands.

    Engines before 25 let racing calls make two networks with one name. So whoever then sees two
    takes back its own, and tries again if the other did the same.
    """

    def namesakes() -> int:
        return sum(listed["Name"] == name for listed in engine.networks)

    for attempt in range(_MOST_ATTEMPTS):
        if namesakes():
            return None
        try:
            made = await make()
        except (ApiError, DockerError):
            await engine.refresh("networks")
            if namesakes():
                return None
            raise
        await engine.refresh("networks")
        if namesakes() < 2:
            return made
        with suppress(DockerError):
            await engine.client.delete(f"/networks/{made['Id']}")
        await asyncio.sleep(random.uniform(0, 0.1 * 2**attempt))
        await engine.refresh("networks")
    raise ApiError(503, f"others keep making the network {name} on {engine.name}; try again")
