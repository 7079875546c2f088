"""Brings an image from one engine to another."""

import asyncio
from collections.abc import Collection, Iterable
from weakref import WeakValueDictionary

import msgspec

from roost.docker import DockerError, Unreachable
from roost.gateway.engines import Engine
from roost.gateway.errors import ApiError
from roost.gateway.fleet import Fleet
from roost.gateway.images.finding import (
    Holding,
    holdings,
    home,
    index_of,
    locate,
    platform_of,
    wanted_on,
)
from roost.runtime import log

_turns: WeakValueDictionary[tuple[Engine, str], asyncio.Lock] = WeakValueDictionary()


async def provide(fleet: Fleet, engine: Engine, reference: str) -> str:
    """Returns what to call the image on that engine."""
    wanted = await wanted_on(engine, await locate(fleet, reference))
    if wanted is None:
        raise ApiError(500, f"no engine has the image {reference} for {platform_of(engine)}")
    await bring(wanted, engine)
    # Only a pull gives an engine a digest. The ID names the same content.
    lacks_digest = "@" in wanted.name and wanted.name not in index_of(engine)
    return wanted.id if lacks_digest else reference


async def bring(wanted: Holding, engine: Engine) -> None:
    """With its tag, if it was found by one."""
    name = wanted.id if "@" in wanted.name else wanted.name

    def is_there() -> bool:
        return engine is wanted.engine or _id_on(engine, name) == wanted.id

    if is_there():
        return
    async with _turns.setdefault((engine, wanted.id), asyncio.Lock()):
        if is_there():
            return
        if _id_on(engine, wanted.id):
            repository, _, tag = name.rpartition(":")
            await engine.client.post(f"/images/{wanted.id}/tag", {"repo": repository, "tag": tag})
        else:
            await _copy(name, wanted.engine, engine)
        await engine.refresh("images")


async def align(
    fleet: Fleet, source: Engine, tags: Iterable[str], pulled: Collection[Engine] = ()
) -> None:
    """These tags were just set on `source`. No other engine may go on meaning an older image.

    The engine that builds gets them too, for a later `FROM`. Those that `pulled` have their own.
    """

    async def align_one(engine: Engine, wanted: Holding) -> None:
        has = _id_on(engine, wanted.name)
        if has == wanted.id or not (has or engine is home(fleet)):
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

    moved = [each for tag in tags for each in holdings(fleet, tag) if each.engine is source]
    await fleet.each(align_all, patience=None)


def failure_in(line: bytes) -> str:
    """What a line of an engine's progress says went wrong, if anything."""
    try:
        message = msgspec.json.decode(line)
        return str(message.get("error") or (message.get("errorDetail") or {}).get("message") or "")
    except (msgspec.DecodeError, AttributeError):
        return ""


def _id_on(engine: Engine, name: str) -> str:
    return str(index_of(engine).get(name, {}).get("Id", ""))


async def _copy(name: str, source: Engine, target: Engine) -> None:
    def failed(why: str) -> ApiError:
        return ApiError(500, f"can't copy {name} from {source.name} to {target.name}: {why}")

    async with source.link.open(None, path="/images/get", query={"names": name}) as saved:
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
