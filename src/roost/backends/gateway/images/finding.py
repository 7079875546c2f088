"""Which engines have an image, and which image a name means when they disagree."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.images.contents import copy_on, study
from roost.backends.gateway.images.stored import index_of
from roost.clients.docker import DockerError

_REFERENCE = re.compile(r"(?!.*\.\.)[\w\[][\w.:/@+\[\]-]*", re.ASCII)
_ID = re.compile(r"(?:sha256:)?([0-9a-f]{1,64})")
_HUB = re.compile(r"^(?:(?:index\.)?docker\.io/)?(?:library/(?=[^/]+$))?")


class Holding(NamedTuple):
    """An image on one engine. `name` is the tag or digest that it was found by, or else its ID."""

    engine: Engine
    id: str
    name: str
    created: int
    labels: Mapping[str, str]
    platform: str = ""
    """Set when one of its platforms was asked for."""


def full_name(reference: str) -> str:
    """As an engine lists it: `docker.io/library/redis` is `redis:latest`."""
    name, _, digest = reference.partition("@")
    name = _HUB.sub("", name)
    has_tag = ":" in name.rpartition("/")[2]
    if digest:
        return f"{name.rpartition(':')[0] if has_tag else name}@{digest}"
    return name if has_tag else f"{name}:latest"


def holdings(fleet: Fleet, reference: str) -> list[Holding]:
    """By the lists in hand. The first is what the name means: the image that was made last.

    An ID finds the same image under the other store's ID too, as far as `study` has told.
    """
    name = reference if reference.startswith("sha256:") else full_name(reference)
    found = list(_named(fleet, name))
    if not found and (start := _ID.fullmatch(reference)):
        prefix = f"sha256:{start[1]}"
        ids = {each["Id"] for e in fleet.up() for each in e.images if each["Id"].startswith(prefix)}
        if len(ids) > 1:
            raise ApiError(404, f"No such image: {reference}: several IDs start with that")
        name = ids.pop() if ids else name
        found = list(_named(fleet, name))
    return sorted(found, key=lambda holding: (holding.id != name, -holding.created))


async def locate(fleet: Fleet, reference: str) -> list[Holding]:
    """Like `holdings`, but asks the engines before it gives Docker's own 404."""

    async def inspect(engine: Engine) -> Holding | None:
        try:
            image = await engine.client.get(f"/images/{reference}/json")
        except DockerError as error:
            if error.status != 404:
                raise
            return None
        await engine.refresh("images")
        labels = (image.get("Config") or {}).get("Labels") or {}
        return Holding(engine, image["Id"], image["Id"], 0, labels)

    if not _REFERENCE.fullmatch(reference):
        raise ApiError(400, "invalid reference format")
    await study(fleet)
    if found := holdings(fleet, reference):
        return found
    fleet.any_up()
    answers = await fleet.each(inspect)
    await study(fleet)
    # A build's inner steps are images that no list has.
    if found := holdings(fleet, reference) or list(filter(None, answers.values())):
        return found
    is_id = reference.startswith("sha256:")
    raise ApiError(404, f"No such image: {reference if is_id else full_name(reference)}")


def home(fleet: Fleet) -> Engine:
    """Builds, loads and imports all go to one engine, so that each finds what the last one left."""
    return fleet.any_up()


def _named(fleet: Fleet, name: str) -> Iterator[Holding]:
    is_id = name.startswith("sha256:")
    for engine in fleet.up():
        if image := copy_on(engine, name) if is_id else index_of(engine).get(name):
            own_name = image["Id"] if is_id else name
            labels = image.get("Labels") or {}
            yield Holding(engine, image["Id"], own_name, image["Created"], labels)
