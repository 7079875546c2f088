"""Brings an image from one engine to another."""

import asyncio
from collections.abc import Collection, Iterable
from weakref import WeakValueDictionary

import msgspec

from roost.backends.gateway import versions
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.images.choosing import locate_for, wanted_on
from roost.backends.gateway.images.contents import aliases, is_same, study, study_engine, variants
from roost.backends.gateway.images.finding import Holding, holdings, home
from roost.backends.gateway.images.platforms import as_json, best_fit, platform_of
from roost.backends.gateway.images.stored import has_containerd_store, id_on, index_of
from roost.clients.docker import DockerError, Unreachable
from roost.runtime import log

_SAVES_BY_PLATFORM = (1, 48)
_turns: WeakValueDictionary[tuple[Engine, str], asyncio.Lock] = WeakValueDictionary()


async def provide(fleet: Fleet, engine: Engine, reference: str, platform: str = "") -> str:
    """Returns what to call the image on that engine."""
    wanted = await wanted_on(engine, await locate_for(fleet, reference, platform))
    if wanted is None:
        raise ApiError(500, f"no engine has the image {reference} for {platform_of(engine)}")
    # A foreign image comes without its tag, which means the engine's own platform to others.
    is_foreign = wanted.platform and not best_fit(platform_of(engine), [wanted.platform])
    own_id = await bring(wanted._replace(name=wanted.id) if is_foreign else wanted, engine)
    # Nor does a copy always carry a digest, or keep its ID.
    if wanted.name == wanted.id:
        is_valid = own_id.removeprefix("sha256:").startswith(reference.removeprefix("sha256:"))
    else:
        is_valid = id_on(engine, wanted.name) == own_id
    return reference if is_valid else own_id


async def bring(wanted: Holding, engine: Engine) -> str:
    """With its tag, if it was found by one. Returns the ID that it has there."""
    tag = "" if "@" in wanted.name or wanted.name == wanted.id else wanted.name

    def is_named(own_id: str) -> bool:
        return bool(own_id) and (not tag or id_on(engine, tag) == own_id)

    if engine is wanted.engine and is_named(wanted.id):
        return wanted.id
    if is_named(own_id := await _usable_copy(wanted, engine)):
        return own_id
    async with _turns.setdefault((engine, min(aliases(wanted.id))), asyncio.Lock()):
        if not (own_id := await _usable_copy(wanted, engine)):
            has_tag = tag and id_on(wanted.engine, tag) == wanted.id
            await _copy(tag if has_tag else wanted.id, wanted, engine)
            await engine.refresh("images")
            own_id = await _usable_copy(wanted, engine) or id_on(engine, tag) or wanted.id
        if not is_named(own_id):
            repository, _, version = tag.rpartition(":")
            await engine.client.post(f"/images/{own_id}/tag", {"repo": repository, "tag": version})
            await engine.refresh("images")
    return own_id


async def align(
    fleet: Fleet, source: Engine, tags: Iterable[str], pulled: Collection[Engine] = ()
) -> None:
    """These tags were just set on `source`. No other engine may go on meaning an older image.

    The engine that builds gets them too, for a later `FROM`. Those that `pulled` have their own.
    """

    async def align_one(engine: Engine, wanted: Holding) -> None:
        has = id_on(engine, wanted.name)
        if is_same(has, wanted.id) or not (has or engine is home(fleet)):
            return
        if await wanted_on(engine, [wanted]):
            await bring(wanted, engine)
        elif has and not pulled:
            await engine.client.delete(f"/images/{wanted.name}", {"force": "1", "noprune": "1"})
            await engine.refresh("images")

    async def align_all(engine: Engine) -> None:
        for wanted in moved if engine not in pulled else ():
            try:
                await align_one(engine, wanted)
            except (ApiError, DockerError, Unreachable) as error:
                log("copy-failed", image=wanted.name, engine=engine.name, why=str(error))

    await study(fleet)
    moved = [each for tag in tags for each in holdings(fleet, tag) if each.engine is source]
    await fleet.each(align_all, patience=None)


def failure_in(line: bytes) -> str:
    """What a line of an engine's progress says went wrong, if anything."""
    try:
        message = msgspec.json.decode(line)
        return str(message.get("error") or (message.get("errorDetail") or {}).get("message") or "")
    except (msgspec.DecodeError, AttributeError):
        return ""


async def _usable_copy(wanted: Holding, engine: Engine) -> str:
    """Its ID on that engine, if the content is there too: an index may lack any platform."""
    if not (has_containerd_store(engine) or has_containerd_store(wanted.engine)):
        return id_on(engine, wanted.id)
    needed = await _platform_for(wanted, engine)
    tagged = id_on(engine, wanted.name)
    if tagged != wanted.id:
        await study_engine(engine)
    for own_id in sorted(aliases(wanted.id), key=lambda each: each != tagged):
        if own_id in index_of(engine) and (
            not needed or best_fit(needed, await variants(engine, own_id))
        ):
            return own_id
    return ""


async def _platform_for(wanted: Holding, engine: Engine) -> str:
    held = await variants(wanted.engine, wanted.id)
    return wanted.platform or best_fit(platform_of(engine), held) or next(iter(held), "")


async def _copy(name: str, wanted: Holding, target: Engine) -> None:
    def failed(why: str) -> ApiError:
        return ApiError(500, f"can't copy {name} from {source.name} to {target.name}: {why}")

    source, query = wanted.engine, {"names": name}
    # The classic store takes one platform, and by default it would be the source's own.
    if (
        has_containerd_store(source)
        and not has_containerd_store(target)
        and versions.newest_of(source) >= _SAVES_BY_PLATFORM
        and (platform := await _platform_for(wanted, target))
    ):
        query["platform"] = as_json(platform)
    async with source.link.open(None, path="/images/get", query=query) as saved:
        if saved.status != 200:
            raise failed((await saved.whole()).json()["message"])
        async with target.link.open(
            None, method="POST", path="/images/load", query={"quiet": "1"}, body=saved.chunks()
        ) as loaded:
            if loaded.status != 200:
                raise failed((await loaded.whole()).json()["message"])
            failures = [why async for line in loaded.lines() if (why := failure_in(line))]
    if failures:
        raise failed(failures[0])
    log("copy", image=name, source=source.name, engine=target.name)
