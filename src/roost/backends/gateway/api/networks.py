"""Networks: each is shown once, however many engines have it."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import msgspec

from roost.backends.gateway import networks
from roost.backends.gateway.api.node_filters import filters_of, query_with
from roost.backends.gateway.api.shared import accepted, ask_all, checked_body, is_from_compose_1
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.http.routing import Route
from roost.backends.gateway.networks import DRIVER_LABEL, FleetNetwork
from roost.clients.docker import DockerError
from roost.runtime import log

_SECONDS_TO_DETACH = 5


class _Creation(msgspec.Struct, rename="pascal"):
    name: str
    driver: str | None = None
    labels: dict[str, str] | None = None
    ipam: dict[str, Any] | None = msgspec.field(default=None, name="IPAM")


class _Joining(msgspec.Struct, rename="pascal"):
    container: str
    endpoint_config: dict[str, Any] | None = None


async def list_all(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet, filters = gateway.fleet, filters_of(request)
    ids = filters.pop("id", None)
    query = query_with(request, filters)
    answers, _ = await asyncio.gather(ask_all(fleet, request, query), fleet.refresh("networks"))
    picked = {each["Id"]: each for listed in reversed(answers.values()) for each in listed or ()}
    # A network dangles only if it does on every engine.
    enough = all if {"true", "1"}.intersection(filters.get("dangling", ())) else any
    merged = []
    for network in networks.catalogue(fleet):
        hits = [
            any(each["Id"] == copy.id for each in answers.get(copy.engine) or ())
            for copy in network.copies
        ]
        if enough(hits) and (not ids or any(part in network.id for part in ids)):
            merged.append(network.shown(picked.get(network.first.id, network.first.listed)))
    return json_reply(merged)


async def inspect(gateway: Gateway, request: HttpRequest) -> Reply:
    network = await _found(gateway.fleet, request)
    answers = await _inspected(gateway.fleet, network, request)
    if not answers:
        network.first.engine.insist_on_up()
        raise _missing(request)
    whole = network.shown(answers.get(network.first.engine) or next(iter(answers.values())))
    whole["Containers"] = {
        key: each for answer in answers.values() for key, each in _members(answer).items()
    }
    if is_from_compose_1(request):
        # It refuses to use a network whose driver is not the one that it asked for.
        whole["Driver"] = network.first.labels.get(DRIVER_LABEL, whole["Driver"])
    return json_reply(whole)


async def create(gateway: Gateway, request: HttpRequest) -> Reply:
    async def send(engine: Engine, body: dict[str, Any]) -> Any:
        return accepted(await engine.link.ask(request, json=body))

    body = await checked_body(request, _Creation)
    return json_reply(await networks.create(gateway.fleet, body, send), 201)


async def connect(gateway: Gateway, request: HttpRequest) -> Reply:
    """Or disconnect."""
    fleet, body = gateway.fleet, await checked_body(request, _Joining)
    engine, container = await fleet.reach(body["Container"])
    verb, name = request.path.rpartition("/")[2], request.params["network"]
    if network := await networks.look_up(fleet, name):
        name = network.name
        if verb == "connect":
            await networks.provide(network, engine)
    (body.get("EndpointConfig") or {}).pop("NetworkID", None)
    body["Container"] = container.id
    reply = await engine.link.ask(request, path=f"/networks/{name}/{verb}", json=body)
    await engine.look_up(container.id)
    if network and network.can_be_copied and verb == "connect" and reply.status < 300:
        members = (c for c in fleet.inventory.containers.values() if name in c.facts.networks)
        if apart := next((each for each in members if each.engine != engine.name), None):
            # The answer to a connect has no place for a warning.
            why = f"it can't reach {apart.name}, since the network {name} doesn't span engines"
            log("warning", container=container.name, engine=engine.name, why=why)
    return reply


async def remove(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet = gateway.fleet
    network = await _found(fleet, request)
    try:
        await _remove(fleet, network, request)
    finally:
        await fleet.refresh("networks")
    return Reply(204)


async def prune(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet = gateway.fleet
    await fleet.refresh("networks")
    before = [network for network in networks.catalogue(fleet) if network.can_be_copied]
    answers = (await ask_all(fleet, request)).values()
    await fleet.refresh("networks")
    left = {network.name for network in networks.catalogue(fleet)}
    # What one engine still uses is put back on the others, whose stopped containers may need it.
    for network in before:
        for copy in network.copies if network.name in left else ():
            await networks.copy_to(network, copy.engine)
    names = {name for answer in answers for name in answer.get("NetworksDeleted") or ()}
    return json_reply({"NetworksDeleted": sorted(names - left)})


async def _remove(fleet: Fleet, network: FleetNetwork, request: HttpRequest) -> None:
    answers = await _inspected(fleet, network, None)
    for engine, answer in answers.items():
        if _members(answer) and network.name not in networks.PREDEFINED:
            raise ApiError(
                403,
                f"error while removing network: network {network.name} id {network.id} has active "
                f"endpoints on {engine.name}",
            )
    if network.spans_engines:
        await _remove_overlay(network, request)
        return
    for copy in network.copies:
        reply = await copy.engine.link.ask(request, path=f"/networks/{copy.id}")
        if reply.status != 404:
            accepted(reply)


async def _remove_overlay(network: FleetNetwork, request: HttpRequest) -> None:
    """The manager hears a moment late that the last container has left."""
    manager, deadline = network.first.engine, time.monotonic() + _SECONDS_TO_DETACH
    manager.insist_on_up()
    while True:
        reply = await manager.link.ask(request, path=f"/networks/{network.id}")
        if b"in use by task" not in reply.body or time.monotonic() > deadline:
            accepted(reply)
            break
        await asyncio.sleep(0.1)
    # And it goes on listing a network until that has given back its addresses.
    with suppress(DockerError):
        while time.monotonic() < deadline:
            await manager.client.get(f"/networks/{network.id}")
            await asyncio.sleep(0.05)


async def _found(fleet: Fleet, request: HttpRequest) -> FleetNetwork:
    fleet.any_up()
    await fleet.refresh("networks")
    if network := networks.matching(fleet, request.params["network"]):
        return network
    raise _missing(request)


def _missing(request: HttpRequest) -> ApiError:
    return ApiError(404, f"network {request.params['network']} not found")


async def _inspected(
    fleet: Fleet, network: FleetNetwork, request: HttpRequest | None
) -> dict[Engine, Any]:
    async def ask(engine: Engine) -> Any:
        if copy := network.on(engine):
            async with engine.link.open(request, path=f"/networks/{copy.id}") as answer:
                reply = await answer.whole()
            return None if reply.status == 404 else accepted(reply)
        return None

    return {engine: answer for engine, answer in (await fleet.each(ask)).items() if answer}


def _members(answer: dict[str, Any]) -> dict[str, Any]:
    """An overlay's own endpoint on each engine is no container."""
    members = answer.get("Containers") or {}
    return {key: each for key, each in members.items() if not key.startswith("lb-")}


ROUTES: list[Route[Gateway]] = [
    Route("GET", "/networks/?", list_all),
    Route("GET", "/networks/{network:path}", inspect),
    Route("POST", "/networks/create", create),
    Route("POST", "/networks/prune", prune),
    Route("POST", "/networks/{network:path}/(?:dis)?connect", connect),
    Route("DELETE", "/networks/{network:path}", remove),
]
