"""Swarm's own API, which a manager answers. Services with rules are deployed as roost would."""

from weakref import WeakKeyDictionary

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.http.routing import Route
from roost.backends.gateway.services import PendingDeploys, ServiceWrite

# Docker's own words, which scripts and clients look for.
_NO_MANAGER = (
    'This node is not a swarm manager. Use "docker swarm init" or "docker swarm join" to connect '
    "this node to swarm and try again."
)
_pending: WeakKeyDictionary[Gateway, dict[str, PendingDeploys]] = WeakKeyDictionary()


async def relay(gateway: Gateway, request: HttpRequest) -> None:
    await _manager(gateway).link.relay(request)


async def distribution(gateway: Gateway, request: HttpRequest) -> None:
    """Any engine can ask a registry."""
    await (gateway.fleet.manager() or gateway.fleet.any_up()).link.relay(request)


async def refuse(gateway: Gateway, request: HttpRequest) -> Reply:
    raise ApiError(
        501,
        f"`swarm {request.path.rpartition('/')[2]}` is for one engine, and roost's gateway stands "
        "for several; ask that engine directly",
    )


async def read(gateway: Gateway, request: HttpRequest) -> Reply:
    manager = _manager(gateway)
    reply = await manager.link.ask(request)
    if reply.status != 200:
        return reply
    found, deploys = reply.json(), _deploys(gateway, manager)
    for service in found if isinstance(found, list) else filter(None, [found]):
        deploys.show(service, remember=not request.flag("insertDefaults"))
    return Reply(200, json_reply(found).body, reply.headers)


async def create(gateway: Gateway, request: HttpRequest) -> Reply:
    return await _write(gateway, request).create(await request.json_object())


async def update(gateway: Gateway, request: HttpRequest) -> Reply:
    write = _write(gateway, request)
    return await write.update(request.params["service"], await request.json_object())


async def remove(gateway: Gateway, request: HttpRequest) -> Reply:
    manager = _manager(gateway)
    reply = await manager.link.ask(request)
    if reply.status < 300:
        _deploys(gateway, manager).catch_up()  # Its labels on nodes and its saved spec go too.
    return reply


def _manager(gateway: Gateway) -> Engine:
    if manager := gateway.fleet.manager():
        return manager
    for engine in gateway.fleet.engines.values():
        if engine.is_manager:
            engine.insist_on_up()  # Advice to start a new Swarm would be wrong.
    raise ApiError(503, _NO_MANAGER)


def _deploys(gateway: Gateway, manager: Engine) -> PendingDeploys:
    desks = _pending.setdefault(gateway, {})
    deploys = desks.get(manager.name)
    if deploys is None or deploys.session.client.endpoint != manager.endpoint:
        deploys = desks[manager.name] = PendingDeploys(manager.endpoint)
    return deploys


def _write(gateway: Gateway, request: HttpRequest) -> ServiceWrite:
    manager = _manager(gateway)
    return ServiceWrite(_deploys(gateway, manager), manager.link, request)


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
