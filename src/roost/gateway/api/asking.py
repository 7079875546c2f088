"""What the calls about images, networks and volumes share."""

from typing import Any

import msgspec

from roost.gateway.engines import Engine
from roost.gateway.errors import ApiError
from roost.gateway.fleet import PATIENCE, Fleet
from roost.gateway.http.link import Query
from roost.gateway.http.messages import Reply, Request


def accepted(reply: Reply) -> Any:
    """Its JSON. An engine's refusal becomes the gateway's."""
    if reply.status >= 300:
        raise ApiError(reply.status, reply.json()["message"])
    return reply.json() if reply.body.strip() else None


def is_from_compose_1(request: Request) -> bool:
    return request.header("user-agent").startswith("docker-compose/1.")


async def ask_all(fleet: Fleet, request: Request, query: Query | None = None) -> dict[Engine, Any]:
    """A reading leaves out engines that are slow. A prune takes as long as it takes."""

    async def ask(engine: Engine) -> Any:
        return accepted(await engine.link.ask(request, query=query))

    fleet.any_up()
    return await fleet.each(ask, PATIENCE if request.method == "GET" else None)


async def checked_body(request: Request, shape: type[msgspec.Struct]) -> dict[str, Any]:
    """All of it, once the fields that the gateway reads are known to have this shape."""
    body = await request.json_object()
    try:
        msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise ApiError(400, f"the body is not valid: {error}") from None
    return body
