"""The calls that change what the gateway keeps of a container, from its create to its removal."""

from contextlib import suppress

from roost.backends.gateway.api.containers import relay, reworded
from roost.backends.gateway.api.shared import is_from_compose_1
from roost.backends.gateway.creating import Body
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply
from roost.backends.gateway.http.routing import Route
from roost.backends.gateway.inventory import DeferredAction, KnownContainer
from roost.backends.gateway.naming import checked_name, new_name
from roost.clients.docker import DockerError, Unreachable
from roost.formats.docker_json.containers import project_and_service
from roost.runtime import log

_AT_REST = ("created", "exited", "dead")


async def create(gateway: Gateway, request: HttpRequest) -> Reply:
    async def send(engine: Engine, body: Body) -> Reply:
        return await engine.link.ask(request, query={**request.query, "name": name}, json=body)

    name = checked_name(request.query["name"]) if request.query.get("name") else new_name()
    body, platform = await request.json_object(), request.query.get("platform", "")
    return await gateway.creator.create(name, body, send, platform=platform)


async def rename(gateway: Gateway, request: HttpRequest) -> Reply:
    if is_from_compose_1(request):  # It stops a container before it makes the successor.
        await _call_off_stop(gateway, request)
    engine, container = await gateway.fleet.reach(request.params["container"])
    name = checked_name(request.query.get("name", ""))
    await _insist_on_renameable(engine, container)
    reservation = await gateway.reservations.take(name, None, lambda: engine.name, container.id)
    outcome = None
    try:
        reply = await engine.link.ask(request, path=f"/containers/{container.id}/rename")
        if reply.status < 300:
            await engine.look_up(container.id)
        outcome = container.id if reply.status < 300 else ""
    finally:
        await gateway.reservations.settle(reservation, outcome)
    return reply


async def update(gateway: Gateway, request: HttpRequest) -> Reply:
    """New limits count from now on. They are not checked, since the container can't move."""
    engine, container = await gateway.fleet.reach(request.params["container"])
    path, body = f"/containers/{container.id}/update", await request.json_object()
    reply = await engine.link.ask(request, path=path, json=body)
    with suppress(DockerError, Unreachable):
        await engine.look_up(container.id)
    return reply


async def remove(gateway: Gateway, request: HttpRequest) -> Reply:
    reference = request.params["container"]
    if request.flag("link"):  # Removes only the link `PARENT/ALIAS`.
        engine, _ = await gateway.fleet.find(reference.strip("/").partition("/")[0])
        return await engine.link.ask(request)
    try:
        engine, container = await gateway.fleet.find(reference)
    except ApiError:
        # A create that its engine never answered would hold the name until that came back.
        if request.flag("force") and await gateway.reservations.give_up(reference):
            return Reply(204)
        raise
    reply = await _unless_down(engine, request, f"/containers/{container.id}")
    if reply is None:
        has_stopped = (
            container.id in gateway.fleet.inventory.deferred or container.state in _AT_REST
        )
        if not (request.flag("force") or has_stopped):
            engine.insist_on_up()
        # Frees its name now. The container itself goes when its engine is back.
        if request.flag("v"):
            await gateway.memories.owe(container.id, DeferredAction.REMOVE_VOLUMES)
        gateway.fleet.inventory.doom(container.id)
        await gateway.memories.save()
        return Reply(204)
    if reply.status in (204, 404):
        engine.note_gone(container.id)
    return reworded(reply, request, container.id)


async def stop(gateway: Gateway, request: HttpRequest) -> Reply | None:
    """A project's is owed to a dead engine, so that `compose down` gets to the other engines."""
    engine, container = await gateway.fleet.find(request.params["container"])
    if not project_and_service(container.facts)[0]:
        await relay(gateway, request)
        return None
    reply = await _unless_down(engine, request, f"/containers/{container.id}/stop")
    if reply is not None:
        return reworded(reply, request, container.id)
    await gateway.memories.owe(container.id, DeferredAction.STOP)
    log("stop-owed", container=container.name, engine=engine.name)
    return Reply(204)


async def start(gateway: Gateway, request: HttpRequest) -> None:
    await _call_off_stop(gateway, request)
    await relay(gateway, request)


async def _call_off_stop(gateway: Gateway, request: HttpRequest) -> None:
    """Whoever goes on to start or replace it has not meant it to stay stopped."""
    if deferred := gateway.fleet.inventory.deferred:
        _, container = await gateway.fleet.find(request.params["container"])
        if container.id in deferred:
            await gateway.memories.owe(container.id, None)


async def _unless_down(engine: Engine, request: HttpRequest, path: str) -> Reply | None:
    try:
        return await engine.link.ask(request, path=path) if engine.is_up else None
    except ApiError as error:
        if error.status != 503 or not await engine.turns_out_down():
            raise
        return None


async def _insist_on_renameable(engine: Engine, container: KnownContainer) -> None:
    found = await engine.client.get(f"/containers/{container.id}/json")
    overlays = {each["Name"] for each in engine.networks if each["Driver"] == "overlay"}
    attached = overlays.intersection(found["NetworkSettings"]["Networks"] or ())
    if found["State"]["Running"] and attached:
        raise ApiError(
            409,
            f"Docker can't rename {container.name} while it runs on the overlay network "
            f"{min(attached)}: the rename fails, and other engines lose its name. Stop it first",
        )


ROUTES: list[Route[Gateway]] = [
    Route("POST", "/containers/create", create),
    Route("POST", "/containers/{container}/rename", rename),
    Route("POST", "/containers/{container}/update", update),
    Route("POST", "/containers/{container:path}/stop", stop),
    Route("POST", "/containers/{container:path}/(start|restart)", start),
    Route("DELETE", "/containers/{container:path}", remove),
]
