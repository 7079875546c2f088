"""Which engines have an image, and which image a name means when they disagree."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from roost.docker import DockerError
from roost.gateway.engines import Engine
from roost.gateway.errors import ApiError
from roost.gateway.fleet import Fleet
from roost.gateway.recent import Recent
from roost.model import On, OneOf, Origin, keys

_REFERENCE = re.compile(r"(?!.*\.\.)[\w\[][\w.:/@+\[\]-]*", re.ASCII)
_ID = re.compile(r"(?:sha256:)?([0-9a-f]{1,64})")
_HUB = re.compile(r"^(?:(?:index\.)?docker\.io/)?(?:library/(?=[^/]+$))?")
_GO_NAMES = {"x86_64": "amd64", "aarch64": "arm64", "i386": "386", "i686": "386"}
_platforms: Recent[str] = Recent(4096)  # By image ID, which fixes its content.
_indexes: WeakKeyDictionary[Engine, tuple[object, dict[str, dict[str, Any]]]] = WeakKeyDictionary()


class Holding(NamedTuple):
    """An image on one engine. `name` is the tag or digest that it was found by, or else its ID."""

    engine: Engine
    id: str
    name: str
    created: int
    labels: Mapping[str, str]


def full_name(reference: str) -> str:
    """As an engine lists it: `docker.io/library/redis` is `redis:latest`."""
    name, _, digest = reference.partition("@")
    name = _HUB.sub("", name)
    has_tag = ":" in name.rpartition("/")[2]
    if digest:
        return f"{name.rpartition(':')[0] if has_tag else name}@{digest}"
    return name if has_tag else f"{name}:latest"


def names_in(image: Mapping[str, Any], field: str) -> list[str]:
    return [name for name in image.get(field) or () if not name.startswith("<none>")]


def index_of(engine: Engine) -> Mapping[str, dict[str, Any]]:
    """Its images by ID, tag and digest."""
    listed, index = _indexes.get(engine, (None, {}))
    if listed is not engine.images:
        index = {
            name: image
            for image in engine.images
            for name in (image["Id"], *names_in(image, "RepoTags"), *names_in(image, "RepoDigests"))
        }
        _indexes[engine] = engine.images, index
    return index


def tags_on(engine: Engine) -> dict[str, str]:
    return {tag: image["Id"] for image in engine.images for tag in names_in(image, "RepoTags")}


def holdings(fleet: Fleet, reference: str) -> list[Holding]:
    """By the lists in hand. The first is what the name means: the image that was made last."""
    name = reference if reference.startswith("sha256:") else full_name(reference)
    found = list(_named(fleet, name))
    if not found and (start := _ID.fullmatch(reference)):
        prefix = f"sha256:{start[1]}"
        ids = {each["Id"] for e in fleet.up() for each in e.images if each["Id"].startswith(prefix)}
        if len(ids) > 1:
            raise ApiError(404, f"No such image: {reference}: several IDs start with that")
        found = list(_named(fleet, ids.pop())) if ids else []
    return sorted(found, key=lambda holding: -holding.created)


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
    if found := holdings(fleet, reference):
        return found
    fleet.any_up()
    answers = await fleet.each(inspect)
    # A build's inner steps are images that no list has.
    if found := holdings(fleet, reference) or list(filter(None, answers.values())):
        return found
    is_id = reference.startswith("sha256:")
    raise ApiError(404, f"No such image: {reference if is_id else full_name(reference)}")


def home(fleet: Fleet) -> Engine:
    """Builds, loads and imports all go to one engine, so that each finds what the last one left."""
    return fleet.any_up()


def platform_of(engine: Engine) -> str:
    machine = engine.info.get("Architecture", "")
    arch = "arm" if machine.startswith("armv") else _GO_NAMES.get(machine, machine)
    return f"{engine.info.get('OSType', '')}/{arch}"


async def built_for(holding: Holding) -> str:
    if (platform := _platforms.get(holding.id)) is None:
        image = await holding.engine.client.get(f"/images/{holding.id}/json")
        _platforms.put(holding.id, platform := f"{image.get('Os')}/{image.get('Architecture')}")
    return platform


async def wanted_on(engine: Engine, found: Sequence[Holding]) -> Holding | None:
    """The image that this engine should run. One tag may have an image for each platform."""
    own = platform_of(engine)
    alike = [holding for holding in found if platform_of(holding.engine) == own]
    if len(alike) == len(found):
        return found[0]
    for holding in found:
        if await built_for(holding) == own:
            return holding
    return alike[0] if alike else None


async def rules_for(fleet: Fleet, reference: str, found: Sequence[Holding]) -> list[On]:
    """None are needed among engines of one platform."""
    platforms = {engine.name: platform_of(engine) for engine in fleet.up()}
    if len(set(platforms.values())) < 2:
        return []
    built = {await built_for(holding) for holding in found}
    native = frozenset(name for name, platform in platforms.items() if platform in built)
    origin, why = Origin(f"image {reference}"), f"the image is for {', '.join(sorted(built))}"
    # An engine that was given a foreign image may be able to emulate it.
    able = native | {holding.engine.name for holding in found}
    rules = [On(OneOf(keys.NODE_NAME, able), None, origin, why)]
    if native and native != able:
        rules.append(On(OneOf(keys.NODE_NAME, native), 1, origin, why))
    return rules


def _named(fleet: Fleet, name: str) -> Iterator[Holding]:
    for engine in fleet.up():
        if image := index_of(engine).get(name):
            yield Holding(engine, image["Id"], name, image["Created"], image.get("Labels") or {})
