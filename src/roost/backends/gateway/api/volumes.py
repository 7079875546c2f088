"""Volumes: each is shown once, and one that is still unused is on no engine in particular."""

import asyncio
import re
import secrets
from contextlib import suppress
from typing import Any

import msgspec

from roost.backends.gateway import versions, volumes
from roost.backends.gateway.api.node_filters import NODE_LABEL, filters_of, query_with
from roost.backends.gateway.api.shared import accepted, ask_all, checked_body
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.http.routing import Route
from roost.backends.gateway.volumes import STAND_IN_LABEL, STAND_IN_SUFFIX, VolumeCopy
from roost.clients.docker import DockerError
from roost.formats.storage import Storage
from roost.model.wording import some_of

_ANONYMOUS = "com.docker.volume.anonymous"
_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_.-]+")


class _Creation(msgspec.Struct, rename="pascal"):
    name: str | None = None
    driver: str | None = None
    driver_opts: dict[str, str] | None = None
    labels: dict[str, str] | None = None


async def list_all(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet, filters = gateway.fleet, filters_of(request)
    for pattern in [each for each in filters.get("name", ()) if each.endswith("$")]:
        filters["name"].append(f"{pattern[:-1]}{STAND_IN_SUFFIX}$")
    query = query_with(request, filters)
    answers, _ = await asyncio.gather(ask_all(fleet, request, query), fleet.refresh("volumes"))
    picked = {e: {each["Name"]: each for each in a["Volumes"] or ()} for e, a in answers.items()}
    real = {each["Name"] for engine in fleet.engines.values() for each in engine.volumes}
    merged: dict[tuple[str, str], dict[str, Any]] = {}
    doubles = volumes.doubles(fleet)
    for engine, listed in picked.items():
        for each in listed.values():
            volume = volumes.shown(each)
            if each["Name"] in doubles:
                merged[each["Name"], engine.name] = _with_engine(volume, engine)
            elif volume is each or volume["Name"] not in real:
                merged.setdefault((volume["Name"], ""), volume)
    if {"true", "1"}.intersection(filters.get("dangling", ())):
        busy = _in_use(fleet)
        merged = {key: volume for key, volume in merged.items() if key[0] not in busy}
    warnings = [each for answer in answers.values() for each in answer.get("Warnings") or ()]
    return json_reply({"Volumes": list(merged.values()), "Warnings": warnings or None})


async def inspect(gateway: Gateway, request: HttpRequest) -> Reply:
    copies = await _copies(gateway.fleet, request.params["volume"])
    if not volumes.real(copies):
        _insist_on_holders(gateway.fleet, request.params["volume"])
    if not copies:
        return await gateway.fleet.any_up().link.ask(request)
    engine, listed = copies[0]
    if engine.is_up:
        listed = accepted(await engine.link.ask(request, path=f"/volumes/{listed['Name']}"))
    if listed["Name"] in volumes.doubles(gateway.fleet):
        listed = _with_engine(listed, engine)
    return json_reply(volumes.shown(listed))


async def create(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet, body = gateway.fleet, await checked_body(request, _Creation)
    name, driver = body.get("Name") or secrets.token_hex(32), body.get("Driver") or "local"
    if copies := await _copies(fleet, name):
        listed = volumes.shown(copies[0].listed)
        if body.get("Driver") and listed["Driver"] not in (driver, f"{driver}:latest"):
            why = f"a volume named {name} already exists with the {listed['Driver']} driver"
            raise ApiError(409, why)
        return json_reply(listed, 201)
    body["Name"] = name
    is_local = volumes.storage_of(driver, body.get("DriverOpts")) is Storage.LOCAL
    if is_local:
        await gateway.memories.recall_volumes()
        volumes.insist_on_all_seen(fleet, f"a volume {name}")
    if is_local and _NAME.fullmatch(name):  # The engine words the refusal of any other name.
        body["Name"] = name + STAND_IN_SUFFIX
        body["Labels"] = {**(body.get("Labels") or {}), STAND_IN_LABEL: name}
    engine = _with_driver(fleet, driver, is_cluster_volume=bool(body.get("ClusterVolumeSpec")))
    reply = await engine.link.ask(request, json=body)
    if reply.status >= 300:
        raise ApiError(reply.status, reply.json()["message"].replace(body["Name"], name))
    await engine.refresh("volumes")
    return json_reply(volumes.shown(reply.json()), 201)


async def remove(gateway: Gateway, request: HttpRequest) -> Reply:
    """A shared one goes from every engine, or from none while any container has it."""

    async def users_on(engine: Engine) -> Any:
        query = {"all": "1", "filters": {"volume": [name]}}
        return await engine.client.get("/containers/json", query)

    fleet, reference = gateway.fleet, request.params["volume"]
    copies = await _copies(fleet, reference)
    holders = sorted(volumes.holders_of(fleet, reference))
    if not volumes.real(copies):
        _insist_on_holders(fleet, reference)
    if not copies:
        return await fleet.any_up().link.ask(request)
    name = volumes.shown(copies[0].listed)["Name"]
    if reference in volumes.doubles(fleet):
        raise ApiError(
            409,
            f"{some_of(holders, 10)} each have a volume {name}, with data of its own. Say which is "
            f"to go, as in `docker volume rm {holders[0]}/{name}`",
        )
    for copy in copies:
        if copy.storage is Storage.LOCAL or copy is copies[0]:
            copy.engine.insist_on_up()
    copies = [copy for copy in copies if copy.engine.is_up]
    listings = await asyncio.gather(*map(users_on, {copy.engine for copy in copies}))
    users = [container["Id"] for listed in listings for container in listed]
    for each in fleet.inventory.containers.values() if name == reference else ():
        users += [each.id] * (name in each.volumes and not fleet.engines[each.engine].is_up)
    if users:
        raise ApiError(409, f"remove {name}: volume is in use - [{', '.join(users)}]")
    try:
        for engine, listed in copies:
            reply = await engine.link.ask(request, path=f"/volumes/{listed['Name']}")
            if reply.status != 404:  # A plugin's volume goes from all engines at once.
                accepted(reply)
    finally:
        await fleet.refresh("volumes")
    return Reply(204)


async def prune(gateway: Gateway, request: HttpRequest) -> Reply:
    """A volume stays while any container has one of that name, on whichever engine."""

    async def prune_on(engine: Engine) -> Any:
        own = {name for each in fleet.inventory.on(engine.name) for name in each.volumes}
        if spared := (busy - own) & {volumes.shown(each)["Name"] for each in engine.volumes}:
            return await _prune_singly(engine, request, spared)
        return accepted(await engine.link.ask(request))

    fleet = gateway.fleet
    fleet.any_up()
    await gateway.memories.recall_volumes()
    volumes.insist_on_all_seen(fleet, "a container that has one of these volumes")
    await fleet.refresh("containers", "volumes")
    busy = _in_use(fleet)
    answers = (await fleet.each(prune_on, None)).values()
    await fleet.refresh("volumes")
    names = {name for answer in answers for name in answer.get("VolumesDeleted") or ()}
    stand_ins = {n.removesuffix(STAND_IN_SUFFIX) for n in names if n.endswith(STAND_IN_SUFFIX)}
    gone = {name for name in names if not name.endswith(STAND_IN_SUFFIX)}
    gone |= {name for name in stand_ins if not volumes.copies_of(fleet, name)}
    space = sum(answer["SpaceReclaimed"] for answer in answers)
    return json_reply({"VolumesDeleted": sorted(gone), "SpaceReclaimed": space})


async def _prune_singly(engine: Engine, request: HttpRequest, spared: set[str]) -> dict[str, Any]:
    """As the engine would, whose own filters can't spare a volume by its name."""

    async def unused(labels: list[str]) -> dict[str, Any]:
        query = {"filters": {"dangling": ["true"], "driver": ["local"], "label": labels}}
        listed = (await engine.client.get("/volumes", query))["Volumes"] or ()
        return {each["Name"]: each for each in listed if not each.get("Options")}

    filters = filters_of(request)
    if unknown := filters.keys() - {"label", "label!", "all"}:
        raise ApiError(400, f"invalid filter '{min(unknown)}'")
    spoken = versions.numbers(request.version.removeprefix("/v")) or versions.newest_of(engine)
    takes_named = spoken < (1, 42) or {"true", "1"}.intersection(filters.get("all", ()))
    doomed = await unused([*filters.get("label", ()), *([] if takes_named else [_ANONYMOUS])])
    kept = await unused(filters["label!"]) if "label!" in filters else {}
    deleted = []
    for name in doomed.keys() - kept.keys():
        if volumes.shown(doomed[name])["Name"] not in spared:
            with suppress(DockerError):  # It has come into use.
                await engine.client.delete(f"/volumes/{name}")
                deleted.append(name)
    return {"VolumesDeleted": deleted, "SpaceReclaimed": 0}


def _insist_on_holders(fleet: Fleet, name: str) -> None:
    """Of a volume that is only remembered, which must not pass for one that doesn't exist."""
    if holders := volumes.holders_of(fleet, name):
        where = some_of(sorted(holders), 10)
        raise ApiError(503, f"the volume {name} is on {where}, which is down; start it again")


def _in_use(fleet: Fleet) -> set[str]:
    inventory = fleet.inventory
    users = (*inventory.containers.values(), *inventory.reserved.values())
    return {name for each in users for name in (*each.volumes, *each.facts.volumes)}


def _with_engine(volume: dict[str, Any], engine: Engine) -> dict[str, Any]:
    return {**volume, "Labels": {**(volume.get("Labels") or {}), NODE_LABEL: engine.name}}


async def _copies(fleet: Fleet, reference: str) -> list[VolumeCopy]:
    """`ENGINE/NAME` is the one on that engine."""
    await fleet.refresh("volumes")
    engine, _, name = reference.rpartition("/")
    if engine in fleet.engines:
        return [copy for copy in volumes.copies_of(fleet, name) if copy.engine.name == engine]
    return volumes.copies_of(fleet, reference)


def _with_driver(fleet: Fleet, driver: str, is_cluster_volume: bool) -> Engine:
    if is_cluster_volume and (manager := fleet.manager()):
        return manager
    for engine in fleet.up():
        if {driver, f"{driver}:latest"}.intersection(engine.info["Plugins"].get("Volume") or ()):
            return engine
    return fleet.any_up()


ROUTES: list[Route[Gateway]] = [
    Route("GET", "/volumes/?", list_all),
    Route("GET", "/volumes/{volume:path}", inspect),
    Route("POST", "/volumes/create", create),
    Route("POST", "/volumes/prune", prune),
    Route("DELETE", "/volumes/{volume:path}", remove),
]
