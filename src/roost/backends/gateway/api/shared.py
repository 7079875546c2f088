"""What several kinds of call share: asking the engines, and showing what they say."""

from typing import Any

import msgspec

from roost.backends.gateway import networks
from roost.backends.gateway.api.node_filters import NODE_LABEL
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import PATIENCE, Fleet
from roost.backends.gateway.http.link import Query
from roost.backends.gateway.http.messages import HttpRequest, Reply


def accepted(reply: Reply) -> Any:
    """Its JSON. An engine's refusal becomes the gateway's."""
    if reply.status >= 300:
        raise ApiError(reply.status, reply.json()["message"])
    return reply.json() if reply.body.strip() else None


def is_from_compose_1(request: HttpRequest) -> bool:
    return request.header("user-agent").startswith("docker-compose/1.")


async def ask_all(
    fleet: Fleet, request: HttpRequest, query: Query | None = None
) -> dict[Engine, Any]:
    """A reading leaves out engines that are slow. A prune takes as long as it takes."""

    async def ask(engine: Engine) -> Any:
        return accepted(await engine.link.ask(request, query=query))

    fleet.any_up()
    return await fleet.each(ask, PATIENCE if request.method == "GET" else None)


async def checked_body(request: HttpRequest, shape: type[msgspec.Struct]) -> dict[str, Any]:
    """All of it, once the fields that the gateway reads are known to have this shape."""
    body = await request.json_object()
    try:
        msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise ApiError(400, f"the body is not valid: {error}") from None
    return body


def as_inspected(fleet: Fleet, engine: Engine, container: dict[str, Any]) -> dict[str, Any]:
    """Its labels stay as they are, since tools copy them to the containers that they make."""
    container["Node"] = {"Name": engine.name, "Addr": str(engine.endpoint)}
    return networks.shown(fleet, engine, container)


def as_listed(fleet: Fleet, engine: Engine, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    entries = [each for each in entries if each["Id"] not in fleet.inventory.ghosts]
    for entry in entries:
        entry["Labels"] = {**(entry.get("Labels") or {}), NODE_LABEL: engine.name}
        networks.shown(fleet, engine, entry)
    return entries
