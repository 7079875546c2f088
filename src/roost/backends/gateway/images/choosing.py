"""Which of a name's images an engine should run, and which engines can run one."""

from collections.abc import Sequence

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.images.contents import variants
from roost.backends.gateway.images.finding import Holding, locate
from roost.backends.gateway.images.platforms import best_fit, platform_of, spelled
from roost.backends.gateway.images.stored import has_containerd_store
from roost.model import On, OneOf, Origin, keys


async def built_for(found: Sequence[Holding], platform: str) -> list[Holding]:
    return [
        holding._replace(platform=fit)
        for holding in found
        if (fit := best_fit(platform, await variants(holding.engine, holding.id)))
    ]


async def locate_for(fleet: Fleet, reference: str, platform: str) -> list[Holding]:
    """With no image for that platform it is a 404, which makes clients pull one."""
    found, platform = await locate(fleet, reference), spelled(platform)
    if "/" in platform and not (found := await built_for(found, platform)):
        why = f"was found but does not provide the specified platform ({platform})"
        raise ApiError(404, f"image with reference {reference} {why}")
    return found


async def wanted_on(engine: Engine, found: Sequence[Holding]) -> Holding | None:
    """The image that this engine should run. One tag may have an image for each platform."""
    if found[0].platform:
        return found[0]
    own = platform_of(engine)
    alike = [holding for holding in found if platform_of(holding.engine) == own]
    if len(alike) == len(found) and not any(has_containerd_store(each.engine) for each in found):
        return found[0]
    for holding in found:
        if best_fit(own, await variants(holding.engine, holding.id)):
            return holding
    return alike[0] if alike else None


async def rules_for(fleet: Fleet, reference: str, found: Sequence[Holding]) -> list[On]:
    """None are needed among engines of one platform."""
    platforms = {engine.name: platform_of(engine) for engine in fleet.up()}
    if len(set(platforms.values())) < 2:
        return []
    built: set[str] = set()
    for each in found:
        built.update([each.platform] if each.platform else await variants(each.engine, each.id))
    if not built:
        return []
    native = frozenset(name for name, platform in platforms.items() if best_fit(platform, built))
    origin, why = Origin(f"image {reference}"), f"the image is for {', '.join(sorted(built))}"
    # An engine that was given a foreign image may be able to emulate it.
    able = native | {holding.engine.name for holding in found}
    rules = [On(OneOf(keys.NODE_NAME, able), None, origin, why)]
    if native and native != able:
        rules.append(On(OneOf(keys.NODE_NAME, native), 1, origin, why))
    return rules
