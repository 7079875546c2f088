"""Where volumes are, and what that means for a container that mounts them.

A local volume is created before anyone knows where it will be used. Until then only a *stand-in*
exists: an empty volume with its driver, options and labels. That has a name of its own, so no
container can mount it by mistake, and removing it can never lose data.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from roost.docker import DockerError, Unreachable
from roost.formats.docker_json.containers import VOLUMES
from roost.formats.storage import Storage, plugin_rule, storage_kind
from roost.gateway.engines import Engine
from roost.gateway.errors import ApiError
from roost.gateway.fleet import Fleet
from roost.model import Near, On, OneOf, Origin, Rule, equals, keys
from roost.model.wording import some_of

STAND_IN_LABEL = "roost.volume.stands-for"
STAND_IN_SUFFIX = ".roost-unused"


class Copy(NamedTuple):
    engine: Engine
    listed: dict[str, Any]

    @property
    def is_stand_in(self) -> bool:
        return is_stand_in(self.listed)

    @property
    def storage(self) -> Storage:
        return storage_of(self.listed["Driver"], self.listed.get("Options"))


class Mounted(NamedTuple):
    """`driver` and `options` are what the engine would use if it had no such volume."""

    name: str
    driver: str
    options: Mapping[str, str] | None = None


def is_stand_in(listed: Mapping[str, Any]) -> bool:
    stands_for = (listed.get("Labels") or {}).get(STAND_IN_LABEL)
    return stands_for is not None and listed["Name"] == stands_for + STAND_IN_SUFFIX


def shown(listed: dict[str, Any]) -> dict[str, Any]:
    if not is_stand_in(listed):
        return listed
    labels = dict(listed["Labels"])
    name = labels.pop(STAND_IN_LABEL)
    mountpoint = listed.get("Mountpoint", "").replace(listed["Name"], name)
    return {**listed, "Name": name, "Labels": labels, "Mountpoint": mountpoint}


def storage_of(driver: str, options: Mapping[str, str] | None) -> Storage:
    return storage_kind("volume", "", False, driver, (options or {}).get("type", ""))


def names_on(engine: Engine) -> list[str]:
    return sorted({shown(listed)["Name"] for listed in engine.volumes})


def copies_of(fleet: Fleet, name: str, *, every_stand_in: bool = False) -> list[Copy]:
    """By the lists in hand, with the real ones of engines that are down. Real ones come first."""
    found = [
        Copy(engine, listed)
        for engine in fleet.engines.values()
        for listed in engine.volumes
        if listed["Name"].startswith(name) and shown(listed)["Name"] == name
        if every_stand_in or engine.is_up or not is_stand_in(listed)
    ]
    return sorted(found, key=lambda copy: (copy.is_stand_in, not copy.engine.is_up))


def mounted_by(body: Mapping[str, Any]) -> list[Mounted]:
    """The volumes that a create names. Compose names the anonymous ones that it carries over."""
    host = body.get("HostConfig") or {}
    found = {}
    for bind in host.get("Binds") or ():
        source, colon, _ = bind.partition(":")
        if colon and len(source) > 1 and not {"/", "\\"}.intersection(source):
            found[source] = Mounted(source, host.get("VolumeDriver") or "local")
    for mount in host.get("Mounts") or ():
        if mount.get("Type") == "volume" and (source := mount.get("Source")):
            config = (mount.get("VolumeOptions") or {}).get("DriverConfig") or {}
            found[source] = Mounted(source, config.get("Name") or "local", config.get("Options"))
    return list(found.values())


async def rules_for(fleet: Fleet, mounts: Sequence[Mounted]) -> list[Rule]:
    if not all(_real(copies_of(fleet, mount.name)) for mount in mounts):
        await fleet.refresh("volumes")  # To miss one would start the container on an empty volume.
    return [rule for mount in mounts for rule in _rules(fleet, mount)]


async def provide(fleet: Fleet, engine: Engine, name: str) -> None:
    """One that nobody has declared is left for the engine to make, as it does by itself."""
    copies = copies_of(fleet, name, every_stand_in=True)
    if not copies or any(copy.engine is engine for copy in _real(copies)):
        return
    first = copies[0]
    if first.storage is Storage.LOCAL and not first.is_stand_in:
        raise ApiError(
            503, f"the volume {name} has just been made on {first.engine.name}; try again"
        )
    model = shown(first.listed)
    body = {"Name": name, "Driver": model["Driver"], "Labels": model.get("Labels")}
    try:
        await engine.client.post("/volumes/create", body={**body, "DriverOpts": model["Options"]})
    except DockerError as error:
        # Its own status might be 404, which would make the client pull the image.
        why = f"can't make the volume {name} on {engine.name}: {error.message}"
        raise ApiError(500, why) from None
    await engine.refresh("volumes")
    for copy in copies:
        if copy.is_stand_in and copy.engine.is_up:
            with suppress(DockerError, Unreachable):
                await copy.engine.client.delete(f"/volumes/{copy.listed['Name']}")


def _real(copies: Sequence[Copy]) -> list[Copy]:
    return [copy for copy in copies if not copy.is_stand_in]


def _rules(fleet: Fleet, mount: Mounted) -> Iterator[Rule]:
    copies = copies_of(fleet, mount.name, every_stand_in=True)
    origin = Origin(f"volume {mount.name}")
    kinds = {copy.storage for copy in _real(copies) or copies}
    kinds = kinds or {storage_of(mount.driver, mount.options)}
    driver = copies[0].listed["Driver"] if copies else mount.driver
    if driver != "local":
        yield plugin_rule("Volume", driver, origin)
    if kinds == {Storage.SHARED}:
        return
    holders = {copy.engine.name for copy in _real(copies)} | set(_remembered(fleet, mount.name))
    if holders and Storage.LOCAL in kinds:
        why = f"the data of the volume {mount.name} is on {some_of(sorted(holders), 10)}"
        yield On(OneOf(keys.NODE_NAME, frozenset(holders)), None, origin, why)
    else:
        yield Near(equals(VOLUMES, mount.name), origin=origin, may_start=True)


def _remembered(fleet: Fleet, name: str) -> Iterator[str]:
    """Engines that have been down since the gateway started, and had it or a user of it."""
    inventory = fleet.inventory
    for engine in fleet.engines.values():
        if not engine.info and name in fleet.remembered_volumes.get(engine.name, ()):
            yield engine.name
        for key in () if engine.is_up else inventory.ids_on(engine.name):
            container = inventory.containers.get(key) or inventory.ghosts[key]
            if name in container.facts.volumes:
                yield engine.name
                break
