"""Images: one list, and one image for each tag."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from roost.gateway import images
from roost.gateway.api.asking import accepted, ask_all
from roost.gateway.engines import Engine
from roost.gateway.fleet import Fleet
from roost.gateway.gateway import Gateway
from roost.gateway.http.link import Answer
from roost.gateway.http.messages import Reply, Request, json_reply
from roost.gateway.http.routing import Route
from roost.gateway.images import Holding, Pull, align, bring, full_name, names_in


async def list_all(gateway: Gateway, request: Request) -> Reply:
    fleet = gateway.fleet
    answers, _ = await asyncio.gather(ask_all(fleet, request), fleet.refresh("images"))
    copies: dict[str, list[dict[str, Any]]] = {}
    for listed in answers.values():
        for image in listed or ():
            copies.setdefault(image["Id"], []).append(image)
    tagged = {image_id for engine in fleet.up() for image_id in images.tags_on(engine).values()}
    merged = []
    for image_id, alike in copies.items():
        image = _merged(fleet, alike)
        # Else it has lost its tags to a newer image, or dangles only on some of the engines.
        if names_in(image, "RepoTags") or image_id not in tagged:
            merged.append(image)
    return json_reply(sorted(merged, key=lambda image: -image["Created"]))


async def inspect(gateway: Gateway, request: Request) -> Reply:
    fleet = gateway.fleet
    meant = await _meant(fleet, request.params["image"])
    reply = await meant.engine.link.ask(request, path=f"/images/{meant.id}/json")
    listed = [image for e in fleet.up() if (image := images.index_of(e).get(meant.id))]
    return json_reply(_merged(fleet, [accepted(reply), *listed]))


async def history(gateway: Gateway, request: Request) -> Reply:
    meant = await _meant(gateway.fleet, request.params["image"])
    return await meant.engine.link.ask(request, path=f"/images/{meant.id}/history")


async def save(gateway: Gateway, request: Request) -> None:
    names = [value for key, value in request.pairs if key == "names"]
    engine = await _assembled(gateway.fleet, [*request.params.values()] or names)
    await engine.link.relay(request)


async def push(gateway: Gateway, request: Request) -> None:
    name, tag = request.params["image"], request.query.get("tag")
    engine = await _assembled(gateway.fleet, [f"{name}:{tag}" if tag else name])
    await engine.link.relay(request)


async def create(gateway: Gateway, request: Request) -> Reply | None:
    if request.query.get("fromImage"):
        return await Pull(gateway.fleet, request).run()
    await make(gateway, request)
    return None


async def make(gateway: Gateway, request: Request) -> None:
    """A build, a load or an import. Its answer ends once all engines agree on the tags."""

    async def pass_on(answer: Answer) -> None:
        await request.start(answer.status, answer.headers)
        async for data in answer.chunks():
            await request.send(data)

    engine = images.home(gateway.fleet)
    async with (
        _tagging(gateway.fleet, engine),
        engine.link.open(request, body=request.chunks()) as answer,
    ):
        # A build stops when its client leaves.
        await (request.while_attended(pass_on(answer)) if request.is_read else pass_on(answer))
    await request.end()


async def commit(gateway: Gateway, request: Request) -> Reply:
    engine, container = await gateway.fleet.reach(request.query.get("container", ""))
    query = [(key, container.id if key == "container" else value) for key, value in request.pairs]
    body = request.chunks() if request.has_body else None
    async with (
        _tagging(gateway.fleet, engine),
        engine.link.open(request, query=query, body=body) as answer,
    ):
        return await answer.whole()


async def tag(gateway: Gateway, request: Request) -> Reply:
    """On every engine that has the image, so that each platform's gets the new name too."""
    fleet = gateway.fleet
    await fleet.refresh("images")
    found = await images.locate(fleet, request.params["image"])
    for holding in found:
        wanted = await images.wanted_on(holding.engine, found)
        if wanted and wanted.id == holding.id:
            accepted(await holding.engine.link.ask(request, path=f"/images/{holding.id}/tag"))
    await fleet.refresh("images")
    name = ":".join(filter(None, (request.query.get("repo"), request.query.get("tag"))))
    ids = {holding.id for holding in found}
    done = [each.engine for each in images.holdings(fleet, name) if each.id in ids]
    variants = [e for e in done if images.platform_of(e) != images.platform_of(found[0].engine)]
    await align(fleet, found[0].engine, [name], variants)
    return Reply(201)


async def remove(gateway: Gateway, request: Request) -> Reply:
    """The engine likeliest to refuse is asked first, so that a refusal removes nothing."""

    async def reluctance(holding: Holding) -> tuple[bool, bool, int]:
        query = {"all": "1", "filters": {"ancestor": [holding.id]}}
        users = await holding.engine.client.get("/containers/json", query)
        tags = names_in(images.index_of(holding.engine).get(holding.id, {}), "RepoTags")
        return any(each["State"] == "running" for each in users), bool(users), len(tags)

    fleet = gateway.fleet
    await fleet.refresh("images")
    found = await images.locate(fleet, request.params["image"])
    ranks = await asyncio.gather(*map(reluctance, found))
    done: list[dict[str, str]] = []
    try:
        for _, holding in sorted(zip(ranks, found, strict=True), key=lambda p: p[0], reverse=True):
            done += accepted(await holding.engine.link.ask(request)) or ()
    finally:
        await fleet.refresh("images")
    return json_reply(_removals(fleet, done))


async def prune(gateway: Gateway, request: Request) -> Reply:
    answers = (await ask_all(gateway.fleet, request)).values()
    await gateway.fleet.refresh("images")
    done = [each for answer in answers for each in answer.get("ImagesDeleted") or ()]
    space = sum(answer["SpaceReclaimed"] for answer in answers)
    return json_reply({"ImagesDeleted": _removals(gateway.fleet, done), "SpaceReclaimed": space})


async def at_home(gateway: Gateway, request: Request) -> None:
    await images.home(gateway.fleet).link.relay(request)


async def _meant(fleet: Fleet, reference: str) -> Holding:
    return (await images.locate(fleet, reference))[0]


def _merged(fleet: Fleet, copies: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One image, with the names that it has on any engine and no newer image has on another."""
    image = dict(copies[0])
    for field in ("RepoTags", "RepoDigests"):
        names = dict.fromkeys(name for copy in copies for name in names_in(copy, field))
        if names:
            image[field] = [
                name
                for name in names
                if all(first.id == image["Id"] for first in images.holdings(fleet, name)[:1])
            ]
    return image


def _removals(fleet: Fleet, done: Iterable[dict[str, str]]) -> list[dict[str, str]]:
    """Each once, and only what no engine has any more."""
    pairs = dict.fromkeys(pair for each in done for pair in each.items())
    left = {name for engine in fleet.up() for name in images.index_of(engine)}
    gone = [{verb: name} for verb, name in pairs if name not in left]
    return sorted(gone, key=lambda each: "Deleted" in each)


async def _assembled(fleet: Fleet, references: Sequence[str]) -> Engine:
    """An engine that has them all. A repository with no tag stands for all its tags."""
    await fleet.refresh("images")
    tags = sorted({tag for engine in fleet.up() for tag in images.tags_on(engine)})
    wanted = []
    for reference in references:
        is_bare = ":" not in reference.rpartition("/")[2]
        repository = full_name(reference).rpartition(":")[0]
        within = [tag for tag in tags if is_bare and tag.rpartition(":")[0] == repository]
        wanted += [await _meant(fleet, name) for name in within or [reference]]
    engine = wanted[0].engine if wanted else fleet.any_up()
    for holding in wanted:
        await bring(holding, engine)
    return engine


@asynccontextmanager
async def _tagging(fleet: Fleet, engine: Engine) -> AsyncIterator[None]:
    """Around a call that may set tags on one engine."""
    await engine.refresh("images")
    before = images.tags_on(engine)
    yield
    await fleet.refresh("images")
    moved = [tag for tag, image_id in images.tags_on(engine).items() if before.get(tag) != image_id]
    await align(fleet, engine, moved)


ROUTES: list[Route[Gateway]] = [
    Route("GET", "/images/json", list_all),
    Route("GET", "/images/search", at_home),
    Route("GET", "/images/get", save),
    Route("GET", "/images/{image:path}/get", save),
    Route("GET", "/images/{image:path}/json", inspect),
    Route("GET", "/images/{image:path}/history", history),
    Route("POST", "/images/create", create),
    Route("POST", "/images/load", make),
    Route("POST", "/images/prune", prune),
    Route("POST", "/images/{image:path}/tag", tag),
    Route("POST", "/images/{image:path}/push", push),
    Route("DELETE", "/images/{image:path}", remove),
    Route("POST", "/commit", commit),
    Route("POST", "/build", make),
    Route("POST", "/build/cancel", at_home),
    Route("POST", "/build/prune", at_home),
    Route("POST", "/session", at_home),
    Route("POST", "/grpc", at_home),
]
