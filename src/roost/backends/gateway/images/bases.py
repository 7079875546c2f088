"""Keeps the engine that builds supplied with the images that a `FROM` may name."""

from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.images.choosing import wanted_on
from roost.backends.gateway.images.contents import study
from roost.backends.gateway.images.copying import bring
from roost.backends.gateway.images.finding import Holding, holdings, home
from roost.backends.gateway.images.stored import index_of, tags_on
from roost.clients.docker import DockerError, Unreachable
from roost.runtime import log

_bases: WeakKeyDictionary[Fleet, set[str]] = WeakKeyDictionary()


def note_bases(fleet: Fleet) -> None:
    """What the engine that builds has now, any later build may count on."""
    if not fleet.up():
        return
    # An engine that is down may return with a tag, so its last list counts too.
    existing = {tag for engine in fleet.engines.values() for tag in tags_on(engine)}
    _bases[fleet] = _bases.get(fleet, set()) & existing | tags_on(home(fleet)).keys()


async def supply_bases(fleet: Fleet) -> None:
    """Before a build. The engine may have lost some, been down, or be standing in for another."""
    await study(fleet)
    engine = home(fleet)
    note_bases(fleet)
    missing = sorted(_bases[fleet] - index_of(engine).keys())
    await _bring_home(fleet, [holdings(fleet, tag) for tag in missing])


async def restore_bases(fleet: Fleet, before: Mapping[str, str]) -> None:
    """After a prune, which takes from one engine what is in use on another. IDs are by tag."""
    lost = sorted(before.keys() - index_of(home(fleet)).keys())
    await _bring_home(
        fleet, [[each._replace(name=tag) for each in holdings(fleet, before[tag])] for tag in lost]
    )


async def _bring_home(fleet: Fleet, images: Iterable[list[Holding]]) -> None:
    engine = home(fleet)
    for found in filter(None, images):
        try:
            if wanted := await wanted_on(engine, found):
                await bring(wanted, engine)
        except (ApiError, DockerError, Unreachable) as error:
            log("copy-failed", image=found[0].name, engine=engine.name, why=str(error))
