"""Where volumes are, and what that means for a container that mounts them.

A local volume is created before anyone knows where it will be used. Until then only a *stand-in*
exists: an empty volume with its driver, options and labels. That has a name of its own, so no
container can mount it by mistake, and removing it can never lose data.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.clients.docker import DockerError, Unreachable
from roost.formats.storage import Storage, storage_kind
from roost.model.wording import some_of

STAND_IN_LABEL = "roost.volume.stands-for"
STAND_IN_SUFFIX = ".roost-unused"
_RANDOM_NAME = re.compile("[0-9a-f]{64}")
_SECONDS_FOR_A_LIST = 10


class VolumeCopy(NamedTuple):
    engine: Engine
    listed: dict[str, Any]

    @property
    def is_stand_in(self) -> bool:
        return is_stand_in(self.listed)

    @property
    def storage(self) -> Storage:
        return storage_of(self.listed["Driver"], self.listed.get("Options"))


class MountedVolume(NamedTuple):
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
    kind = storage_kind("volume", "", False, driver, (options or {}).get("type", ""))
    return Storage.LOCAL if kind is Storage.UNKNOWN else kind  # Waiting loses nothing.


def names_on(engine: Engine) -> list[str]:
    return sorted(listed["Name"] for listed in engine.volumes)


def is_anonymous(name: str) -> bool:
    return _RANDOM_NAME.fullmatch(name) is not None


def copies_of(fleet: Fleet, name: str, *, every_stand_in: bool = False) -> list[VolumeCopy]:
    """By the lists in hand, with the real ones of engines that are down. Real ones come first."""
    found = [
        VolumeCopy(engine, listed)
        for engine in fleet.engines.values()
        for listed in engine.volumes
        if listed["Name"].startswith(name) and shown(listed)["Name"] == name
        if every_stand_in or engine.is_up or not is_stand_in(listed)
    ]
    return sorted(found, key=lambda copy: (copy.is_stand_in, not copy.engine.is_up))


def mounted_by(body: Mapping[str, Any]) -> list[MountedVolume]:
    """The volumes that a create names. Compose names the anonymous ones that it carries over."""
    host = body.get("HostConfig") or {}
    found = {}
    for bind in host.get("Binds") or ():
        source, colon, _ = bind.partition(":")
        if colon and len(source) > 1 and not {"/", "\\"}.intersection(source):
            found[source] = MountedVolume(source, host.get("VolumeDriver") or "local")
    for mount in host.get("Mounts") or ():
        if mount.get("Type") == "volume" and (source := mount.get("Source")):
            config = (mount.get("VolumeOptions") or {}).get("DriverConfig") or {}
            found[source] = MountedVolume(
                source, config.get("Name") or "local", config.get("Options")
            )
    return list(found.values())


def holders_of(fleet: Fleet, name: str) -> set[str]:
    """The engines that have it, and those that are down and had it or a user of it."""
    copies = copies_of(fleet, name, every_stand_in=True)
    holders = {copy.engine.name for copy in real(copies)}
    # With no other copy in hand, only that engine's stand-in knows its options.
    names = {name} if copies else {name, name + STAND_IN_SUFFIX}
    for engine in fleet.engines.values():
        if not engine.is_up and (
            names.intersection(fleet.remembered_volumes.get(engine.name, ()))
            or any(name in each.volumes for each in fleet.inventory.on(engine.name))
        ):
            holders.add(engine.name)
    return holders


def _known_names(fleet: Fleet, engine: Engine) -> set[str]:
    remembered = () if engine.is_up else fleet.remembered_volumes.get(engine.name, ())
    return {*names_on(engine), *remembered}


def local_names(fleet: Fleet) -> dict[str, tuple[str, ...]]:
    """The named local volumes of each engine that has ever been seen."""
    listed = [each for engine in fleet.engines.values() for each in engine.volumes]
    shared = {
        v["Name"] for v in listed if storage_of(v["Driver"], v.get("Options")) is not Storage.LOCAL
    }
    found = {}
    for engine in set(fleet.engines.values()).difference(fleet.unseen()):
        names = _known_names(fleet, engine) - shared
        named = (n for n in names if not (is_anonymous(n) or n.endswith(STAND_IN_SUFFIX)))
        found[engine.name] = tuple(sorted(named))
    return found


def doubles(fleet: Fleet) -> set[str]:
    """The names of the local volumes that several engines have, each with its own data."""
    counts: Counter[str] = Counter()
    local = set()
    for engine in fleet.engines.values():
        counts.update(_known_names(fleet, engine))
        local |= {
            v["Name"] for v in engine.volumes if VolumeCopy(engine, v).storage is Storage.LOCAL
        }
    return {name for name in local if counts[name] > 1 and not name.endswith(STAND_IN_SUFFIX)}


async def list_afresh(fleet: Fleet) -> None:
    """Before a volume is taken not to exist. To miss one would hand out an empty one."""
    answers = await fleet.each(lambda engine: engine.refresh("volumes"), _SECONDS_FOR_A_LIST)
    for engine in fleet.up():
        if engine not in answers and not await engine.turns_out_down():
            raise ApiError(503, f"the engine {engine.name} doesn't list its volumes; try again")


def insist_on_all_seen(fleet: Fleet, what: str) -> None:
    if unseen := [engine.name for engine in fleet.unseen()]:
        raise ApiError(
            503,
            f"{what} may be on {some_of(unseen, 10)}, which is down and which this gateway has "
            "never seen. Start it, or take it off the gateway's list of engines",
        )


async def provide(fleet: Fleet, engine: Engine, name: str) -> None:
    """One that nobody has declared is left for the engine to make, as it does by itself."""
    copies = copies_of(fleet, name, every_stand_in=True)
    if not copies or any(copy.engine is engine for copy in real(copies)):
        return
    first = copies[0]
    if first.storage is Storage.LOCAL and not first.is_stand_in and first.engine.is_up:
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


def real(copies: Sequence[VolumeCopy]) -> list[VolumeCopy]:
    return [copy for copy in copies if not copy.is_stand_in]
