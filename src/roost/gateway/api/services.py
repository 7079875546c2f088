"""Swarm's own API, which a manager answers. Services with rules are deployed as roost would."""

from weakref import WeakKeyDictionary

from roost.gateway.engines import Engine
from roost.gateway.errors import ApiError
from roost.gateway.gateway import Gateway
from roost.gateway.http.messages import Reply, Request, json_reply
from roost.gateway.http.routing import Route
from roost.gateway.services import Desk, ServiceWrite

# Docker's own words, which scripts and clients look for.
_NO_MANAGER = (
    'This node is not a swarm manager. Use "docker swarm init" or "docker swarm join" to connect '
    "this node to swarm and try again."
)
_desks: WeakKeyDictionary[Gateway, dict[str, Desk]] = WeakKeyDictionary()


async def relay(gateway: Gateway, request: Request) -> None:
    await _manager(gateway).link.relay(request)


async def distribution(gateway: Gateway, request: Request) -> None:
    """Any engine can ask a registry."""
    await (gateway.fleet.manager() or gateway.fleet.any_up()).link.relay(request)


async def refuse(gateway: Gateway, request: Request) -> Reply:
    raise ApiError(
        501,
        f"`swarm {request.path.rpartition('/')[2]}` is for one engine, and roost's gateway stands "
        "for several; ask that engine directly",
    )


async def read(gateway: Gateway, request: Request) -> Reply:
    manager = _manager(gateway)
    reply = await manager.link.ask(request)
    if reply.status != 200:
        return reply
    found, desk = reply.json(), _desk(gateway, manager)
    for service in found if isinstance(found, list) else filter(None, [found]):
        desk.show(service, remember=not request.flag("insertDefaults"))
    return Reply(200, json_reply(found).body, reply.headers)


async def create(gateway: Gateway, request: Request) -> Reply:
    return await _write(gateway, request).create(await request.json_object())


async def update(gateway: Gateway, request: Request) -> Reply:
    write = _write(gateway, request)
    return await write.update(request.params["service"], await request.json_object())


async def remove(gateway: Gateway, request: Request) -> Reply:
    manager = _manager(gateway)
    reply = await manager.link.ask(request)
    if reply.status < 300:
        _desk(gateway, manager).catch_up()  # Its labels on nodes and its saved spec go too.
    return reply


def _manager(gateway: Gateway) -> Engine:
    if manager := gateway.fleet.manager():
        return manager
    for engine in gateway.fleet.engines.values():
        if engine.is_manager:
            engine.insist_on_up()  # Advice to start a new Swarm would be wrong.
    raise ApiError(503, _NO_MANAGER)


def _desk(gateway: Gateway, manager: Engine) -> Desk:
    desks = _desks.setdefault(gateway, {})
    desk = desks.get(manager.name)
    if desk is None or desk.session.client.endpoint != manager.endpoint:
        desk = desks[manager.name] = Desk(manager.endpoint)
    return desk


def _write(gateway: Gateway, request: Request) -> ServiceWrite:
    manager = _manager(gateway)
    return ServiceWrite(_desk(gateway, manager), manager.link, request)


ROUTES: list[Route[Gateway]] = [
    Route("GET", "/services", read),
    Route("GET", "/services/{service}", read),
    Route("POST", "/services/create", create),
    Route("POST", "/services/{service}/update", update),
    Route("DELETE", "/services/{service}", remove),
    Route("GET", "/(services|tasks)/{id}/logs", relay),
    Route("GET", "/(tasks|nodes|secrets|configs|swarm|swarm/unlockkey)", relay),
    Route("GET", "/(tasks|nodes|secrets|configs)/{id}", relay),
    Route("POST", "/(secrets|configs)/create", relay),
    Route("POST", "/(nodes|secrets|configs)/{id}/update", relay),
    Route("DELETE", "/(nodes|secrets|configs)/{id}", relay),
    Route("POST", "/swarm/update", relay),
    Route("POST", "/swarm/(init|join|leave|unlock)", refuse),
    Route("GET", "/distribution/{image:path}/json", distribution),
]
