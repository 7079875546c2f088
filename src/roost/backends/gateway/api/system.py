"""What the gateway says of itself, as an engine and as a fleet."""

import socket
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from roost import __version__
from roost.backends.gateway import images, versions, volumes
from roost.backends.gateway.api.disk_usage import disk_usage
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.http.routing import BEFORE_ALL, Route
from roost.backends.gateway.ledger import LedgerTrouble
from roost.formats.docker_json.fleet_snapshot import FleetContainer, FleetSnapshot
from roost.formats.docker_json.fleets import SCHEMA, engine_of
from roost.runtime import time_limit

_SECONDS_FOR_A_VERSION = 3
_SECONDS_FOR_THE_LEDGER = 5
_NO_SWARM = {
    "NodeID": "",
    "NodeAddr": "",
    "LocalNodeState": "inactive",
    "ControlAvailable": False,
    "Error": "",
    "RemoteManagers": None,
}


async def describe_fleet(gateway: Gateway, request: HttpRequest) -> Reply:
    """What `roost plan`, `explain` and `snapshot` read of a gateway."""
    fleet, homes = gateway.fleet, None
    await fleet.refresh("containers", "volumes")
    with suppress(LedgerTrouble, TimeoutError):
        async with time_limit(_SECONDS_FOR_THE_LEDGER):
            homes = await gateway.memories.recall_all_homes()
    local = volumes.local_names(fleet)
    engines = [
        engine_of(node, local.get(node.name), is_down=not fleet.engines[node.name].is_up)
        for node in fleet.nodes()
    ]
    containers = [
        FleetContainer(
            each.engine,
            each.facts,
            bool(each.binds),
            any(map(volumes.is_anonymous, each.volumes)),
        )
        for each in sorted(fleet.inventory.containers.values(), key=lambda each: each.name)
        if not each.facts.is_spent
    ]
    return json_reply(
        FleetSnapshot(schema=SCHEMA, engines=engines, containers=containers, homes=homes)
    )


async def agree_on_version(gateway: Gateway, request: HttpRequest) -> None:
    spoken = versions.offered(gateway.fleet)
    request.stamps = [(b"Api-Version", spoken.encode()), (b"Roost-Gateway", __version__.encode())]
    asked = request.version.removeprefix("/v")
    if asked and asked != spoken and versions.numbers(asked) > versions.numbers(spoken):
        raise ApiError(
            400, f"client version {asked} is too new. Maximum supported API version is {spoken}"
        )
    if not asked and versions.must_be_named(gateway.fleet):
        request.version = f"/v{spoken}"
    if request.path.endswith("/prune") and request.path != "/build/prune":
        # The engines' reports are merged, and a client that asks for a stream takes a report too.
        request.drop_from_query("stream")


async def ping(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet = gateway.fleet
    system = next((each.info["OSType"] for each in fleet.engines.values() if each.info), "linux")
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Cache-Control": "no-cache, no-store, must-revalidate",
        "Ostype": system,
        # BuildKit's session and its build are two calls that must reach one engine.
        "Builder-Version": "1",
        "Swarm": "active/manager" if fleet.manager() else "inactive",
    }
    return Reply(200, b"OK", [(key.encode(), value.encode()) for key, value in headers.items()])


async def version(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet = gateway.fleet
    reply = None
    for engine in sorted(fleet.up(), key=versions.newest_of):
        with suppress(TimeoutError, ApiError):
            async with time_limit(_SECONDS_FOR_A_VERSION):
                reply = await engine.link.ask(request)
            break
    if reply is None:
        raise ApiError(503, "no engine answers")
    if reply.status != 200:
        return reply
    found = reply.json()
    components = [*(found.get("Components") or ()), {"Name": "roost", "Version": __version__}]
    apis = {"ApiVersion": versions.offered(fleet), "MinAPIVersion": versions.oldest_taken(fleet)}
    return json_reply({**found, **apis, "Components": components})


async def info(gateway: Gateway, request: HttpRequest) -> Reply:
    """From what is known already, so no engine can hold it up. Only those that are up count."""
    fleet = gateway.fleet
    up, manager = fleet.up(), fleet.manager()
    names = {engine.name for engine in up}
    states = Counter(c.state for c in fleet.inventory.containers.values() if c.engine in names)
    status = [
        ["Engines", f"{len(up)} of {len(fleet.engines)} up"],
        *([f" {name}", _status(engine)] for name, engine in fleet.engines.items()),
    ]
    # Clients look for this row before they build for several platforms.
    store = [images.CONTAINERD_STORE] if up and images.has_containerd_store(up[0]) else []
    running = states["running"] + states["restarting"]
    return json_reply(
        {
            **(min(up, key=versions.newest_of).info if up else {}),
            "ID": "roost-gateway",
            "Name": socket.gethostname(),
            "Labels": [],
            "SystemTime": datetime.now(UTC).isoformat(),
            "NCPU": sum(engine.info["NCPU"] for engine in up),
            "MemTotal": sum(engine.info["MemTotal"] for engine in up),
            "Containers": states.total(),
            "ContainersRunning": running,
            "ContainersPaused": states["paused"],
            "ContainersStopped": states.total() - running - states["paused"],
            "Images": len({images.shown_id(fleet, each["Id"]) for e in up for each in e.images}),
            "DriverStatus": [*store, *status],  # Newer clients show only this one.
            "SystemStatus": status,
            "Swarm": manager.info["Swarm"] if manager else _NO_SWARM,
        }
    )


async def auth(gateway: Gateway, request: HttpRequest) -> None:
    await gateway.fleet.any_up().link.relay(request)


async def no_plugin(gateway: Gateway, request: HttpRequest) -> Reply:
    """`docker inspect` tries each kind of object in turn, and goes on only after a 404."""
    name = request.params["plugin"]
    raise ApiError(404, f'plugin "{name}" not found: roost\'s gateway shows no plugins')


def _status(engine: Engine) -> str:
    if not engine.is_up:
        return f"down: {engine.trouble}"
    known = engine.info
    memory = f"{known['MemTotal'] / (1 << 30):.1f} GiB"
    return f"up, Docker {known['ServerVersion']}, {known['NCPU']} CPUs, {memory}"


ROUTES: list[Route[Gateway]] = [
    Route(BEFORE_ALL, "", agree_on_version),
    Route("GET HEAD", "/_ping", ping),
    Route("GET", "/version", version),
    Route("GET", "/roost/cluster", describe_fleet),
    Route("GET", "/info", info),
    Route("POST", "/auth", auth),
    Route("GET", "/system/df", disk_usage),
    Route("GET", "/plugins/{plugin:path}/json", no_plugin),
]
