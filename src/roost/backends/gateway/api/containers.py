"""The calls about a container that exists, each passed to the engine that has it."""

import re
import secrets
from collections.abc import Callable

import msgspec

from roost.backends.gateway.api.node_filters import filters_of, for_engine, query_with
from roost.backends.gateway.api.shared import as_inspected, is_from_compose_1
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.http.routing import Route
from roost.backends.gateway.recent import Recent

# Where Docker's errors quote a container as the client named it. Elsewhere they give its ID.
_AS_NAMED = re.compile(
    rb"((?:annot (?:kill|stop|restart) container:?|No such container:|in container) "
    rb'|annot remove container \\")([0-9a-f]{64})'
    rb"|(Container )([0-9a-f]{64})(?= is paused, unpause the container before exec)"
)
_exec_engines: Recent[str] = Recent(4096)


async def inspect(gateway: Gateway, request: HttpRequest) -> Reply:
    engine, container = await gateway.fleet.find(request.params["container"])
    container_id, is_compose_1 = container.id, is_from_compose_1(request)
    if not engine.is_up and is_compose_1 and (last := engine.inspected.get(container_id)):
        found = msgspec.json.decode(last)
        if container_id in gateway.fleet.inventory.deferred:
            found["State"] |= {"Status": "exited", "Running": False}
        return json_reply(as_inspected(gateway.fleet, engine, found))
    engine.insist_on_up()
    reply = await engine.link.ask(request, path=f"/containers/{container_id}/json")
    if reply.status == 404:
        engine.note_gone(container_id)
    if reply.status != 200:
        return reworded(reply, request, container_id)
    return json_reply(as_inspected(gateway.fleet, engine, reply.json()))


async def relay(gateway: Gateway, request: HttpRequest) -> None:
    await _relay(request, *await _find(gateway.fleet, request))


async def kill(gateway: Gateway, request: HttpRequest) -> None:
    try:
        engine, container_id = await _find(gateway.fleet, request)
    except ApiError as error:
        if error.status != 404:
            raise
        # Each version of Docker words this refusal in its own way, so one is asked for it.
        engine, container_id = gateway.fleet.any_up(), secrets.token_hex(32)
    await _relay(request, engine, container_id)


async def create_exec(gateway: Gateway, request: HttpRequest) -> Reply:
    engine, container_id = await _find(gateway.fleet, request)
    path, body = f"/containers/{container_id}/exec", await request.json_object()
    reply = await engine.link.ask(request, path=path, json=body)
    if reply.status != 201:
        return reworded(reply, request, container_id)
    _exec_engines.put(reply.json()["Id"], engine.name)
    return reply


async def start_exec(gateway: Gateway, request: HttpRequest) -> None:
    # Sent on in one piece, or Docker would take what it had not yet read of it for input.
    body = await request.json_object()
    engine = await _engine_of_exec(gateway.fleet, request.params["exec"])
    await engine.link.relay(request, json=body)


async def relay_exec(gateway: Gateway, request: HttpRequest) -> None:
    engine = await _engine_of_exec(gateway.fleet, request.params["exec"])
    await engine.link.relay(request)


async def prune(gateway: Gateway, request: HttpRequest) -> Reply:
    async def ask(engine: Engine) -> Reply | None:
        own = for_engine(filters, engine.name)
        if own is None:
            return None
        return await engine.link.ask(request, query=query_with(request, own))

    filters = filters_of(request)
    gateway.fleet.any_up()
    deleted, space, refusal = [], 0, None
    for engine, reply in (await gateway.fleet.each(ask, patience=None)).items():
        if reply and reply.status != 200:
            refusal = reply
        elif reply:
            report = reply.json()
            space += report["SpaceReclaimed"]
            for container_id in report["ContainersDeleted"] or ():
                engine.note_gone(container_id)
                deleted.append(container_id)
    return refusal or json_reply({"ContainersDeleted": deleted or None, "SpaceReclaimed": space})


async def _find(fleet: Fleet, request: HttpRequest) -> tuple[Engine, str]:
    engine, container = await fleet.reach(request.params["container"])
    return engine, container.id


async def _relay(request: HttpRequest, engine: Engine, container_id: str) -> None:
    path = f"/containers/{container_id}/{request.path.rpartition('/')[2]}"
    await engine.link.relay(request, path=path, reword=_rewording(request, container_id))


def _rewording(request: HttpRequest, container_id: str) -> Callable[[bytes], bytes]:
    def as_named(found: re.Match[bytes]) -> bytes:
        if (found[2] or found[4]) != container_id.encode():
            return found[0]
        return (found[1] or found[3]) + msgspec.json.encode(request.params["container"])[1:-1]

    return lambda refusal: _AS_NAMED.sub(as_named, refusal)


def reworded(refusal: Reply, request: HttpRequest, container_id: str) -> Reply:
    return Reply(refusal.status, _rewording(request, container_id)(refusal.body), refusal.headers)


async def _engine_of_exec(fleet: Fleet, exec_id: str) -> Engine:
    engine = fleet.engines.get(_exec_engines.get(exec_id) or "")
    if engine is None:  # It is old, or was made through another gateway.
        replies = await fleet.each(lambda e: _status_of(e, f"/exec/{exec_id}/json"))
        engine = next((each for each, status in replies.items() if status == 200), None)
        if engine is None:
            raise ApiError(404, f"No such exec instance: {exec_id}")
        _exec_engines.put(exec_id, engine.name)
    engine.insist_on_up()
    return engine


async def _status_of(engine: Engine, path: str) -> int:
    async with engine.link.open(None, path=path) as answer:
        return (await answer.whole()).status


_ONE = "/containers/{container:path}"

ROUTES: list[Route[Gateway]] = [
    Route("GET", f"{_ONE}/json", inspect),
    Route("POST", f"{_ONE}/(pause|unpause|wait|attach|resize)", relay),
    Route("GET", f"{_ONE}/(logs|stats|top|changes|export)", relay),
    Route("HEAD GET PUT", f"{_ONE}/archive", relay),
    Route("POST", f"{_ONE}/kill", kill),
    Route("POST", f"{_ONE}/exec", create_exec),
    Route("POST", "/exec/{exec}/start", start_exec),
    Route("POST", "/exec/{exec}/resize", relay_exec),
    Route("GET", "/exec/{exec}/json", relay_exec),
    Route("POST", "/containers/prune", prune),
]
