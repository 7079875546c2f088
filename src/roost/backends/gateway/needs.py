"""What a new container needs of images, volumes and networks: before the decision, and after."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from roost.backends.gateway import images, networks, volumes
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.networks import FleetNetwork
from roost.model import On, OneOf, Origin, Rule, keys


class Needs(Struct, frozen=True):
    rules: Sequence[Rule] = ()
    """What follows from where its image can run and its networks reach."""
    local_networks: Sequence[str] = ()
    """The names of its user-defined networks that don't span engines."""
    image_labels: Mapping[str, str] = {}


async def gather(fleet: Fleet, body: dict[str, Any], platform: str) -> Needs:
    """An image that no engine has is a 404, which makes clients pull it."""
    rules: list[Rule] = []
    labels: Mapping[str, str] = {}
    if image := body.get("Image"):
        found = await images.locate_for(fleet, image, platform)
        labels = found[0].labels
        rules += await images.rules_for(fleet, image, found)
    for source in filter(None, map(_image_in, _mounts(body))):
        rules += await images.rules_for(fleet, source, await images.locate(fleet, source))
    joined = {each.name: each for each in (await _networks_of(fleet, body)).values()}
    rules += [_within_reach(fleet, each) for each in joined.values() if not each.can_be_copied]
    return Needs(rules, [name for name, each in joined.items() if each.can_be_copied], labels)


async def provide(
    fleet: Fleet, engine: Engine, body: dict[str, Any], platform: str
) -> dict[str, Any]:
    """Puts them on the chosen engine, and returns the body to send there."""
    if image := body.get("Image"):
        body = {**body, "Image": await images.provide(fleet, engine, image, platform)}
    if any(map(_image_in, _mounts(body))):
        mounts = [
            {**each, "Source": await images.provide(fleet, engine, source)}
            if (source := _image_in(each))
            else each
            for each in _mounts(body)
        ]
        body = {**body, "HostConfig": {**body["HostConfig"], "Mounts": mounts}}
    joined = await _networks_of(fleet, body)
    for network in joined.values():
        await networks.provide(network, engine)
    # Last, since a volume once made holds its containers to this engine.
    for mount in volumes.mounted_by(body):
        await volumes.provide(fleet, engine, mount.name)
    local = {ref: each.name for ref, each in joined.items() if not each.spans_engines}
    return _by_name(body, local) if local else body


def _mounts(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    return (body.get("HostConfig") or {}).get("Mounts") or []


def _image_in(mount: Mapping[str, Any]) -> str:
    source = mount.get("Source")
    return source if mount.get("Type") == "image" and isinstance(source, str) else ""


def _endpoints(body: Mapping[str, Any]) -> dict[str, Any]:
    return (body.get("NetworkingConfig") or {}).get("EndpointsConfig") or {}


async def _networks_of(fleet: Fleet, body: Mapping[str, Any]) -> dict[str, FleetNetwork]:
    """By what the body calls them. One that doesn't exist is left for the engine to refuse."""
    mode = (body.get("HostConfig") or {}).get("NetworkMode") or ""
    found = {}
    for reference in dict.fromkeys([mode, *_endpoints(body)]):
        is_own = reference not in ("", *networks.PREDEFINED) and ":" not in reference
        if is_own and (network := await networks.look_up(fleet, reference)):
            found[reference] = network
    return found


def _within_reach(fleet: Fleet, network: FleetNetwork) -> On:
    if network.spans_engines:
        engines = networks.swarm_mates(fleet, network.first.engine)
        why = f"the engine is not in the Swarm of the network {network.name}"
    else:
        engines = [copy.engine for copy in network.copies]
        why = f"the engine doesn't have the network {network.name}"
    names = frozenset(engine.name for engine in engines)
    return On(OneOf(keys.NODE_NAME, names), None, Origin(f"network {network.name}"), why)


def _by_name(body: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Each engine's copy of a network has an ID of its own, but they share the name."""
    body, host = dict(body), body.get("HostConfig") or {}
    if host.get("NetworkMode") in names:
        body["HostConfig"] = {**host, "NetworkMode": names[host["NetworkMode"]]}
    if endpoints := _endpoints(body):
        renamed = {
            names.get(ref, ref): {**(each or {}), "NetworkID": ""} if ref in names else each
            for ref, each in endpoints.items()
        }
        body["NetworkingConfig"] = {**body["NetworkingConfig"], "EndpointsConfig": renamed}
    return body
