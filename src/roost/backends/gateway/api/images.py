"""Images: one list, and one image for each tag."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from roost.backends.gateway import images
from roost.backends.gateway.api.shared import accepted, ask_all
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.link import EngineAnswer
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.http.routing import Route
from roost.backends.gateway.images import Holding, Pull, align, bring, full_name, names_in
from roost.backends.gateway.images.platforms import from_json


async def list_all(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet = gateway.fleet
    answers, _ = await asyncio.gather(ask_all(fleet, request), fleet.refresh("images"))
    await images.study(fleet)
    entries = [image for listed in answers.values() for image in listed or ()]
    return json_reply(images.merged_list(fleet, entries))


async def inspect(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet = gateway.fleet
    meant = (await _asked_for(fleet, request, request.params["image"]))[0]
    reply = await meant.engine.link.ask(request, path=f"/images/{meant.id}/json")
    listed = [image for engine in fleet.up() if (image := images.copy_on(engine, meant.id))]
    return json_reply(images.with_all_names(fleet, meant.id, [accepted(reply), *listed]))


async def history(gateway: Gateway, request: HttpRequest) -> Reply:
    meant = (await _asked_for(gateway.fleet, request, request.params["image"]))[0]
    return await meant.engine.link.ask(request, path=f"/images/{meant.id}/history")


async def attestations(gateway: Gateway, request: HttpRequest) -> Reply:
    meant = await _fullest(gateway.fleet, request, request.params["image"])
    return await meant.engine.link.ask(request, path=f"/images/{meant.id}/attestations")


async def save(gateway: Gateway, request: HttpRequest) -> None:
    names = [*request.params.values()] or [value for key, value in request.pairs if key == "names"]
    engine, own_names = await _assembled(gateway.fleet, request, names)
    query = [pair for pair in request.pairs if pair[0] != "names"]
    query += [("names", name) for name in own_names]
    await engine.link.relay(request, path="/images/get", query=query)


async def push(gateway: Gateway, request: HttpRequest) -> None:
    name, tag = request.params["image"], request.query.get("tag")
    engine, _ = await _assembled(gateway.fleet, request, [f"{name}:{tag}" if tag else name])
    await engine.link.relay(request)


async def create(gateway: Gateway, request: HttpRequest) -> Reply | None:
    if request.query.get("fromImage"):
        reply = await Pull(gateway.fleet, request).run()
        images.note_bases(gateway.fleet)
        return reply
    await make(gateway, request)
    return None


async def build(gateway: Gateway, request: HttpRequest) -> None:
    await images.supply_bases(gateway.fleet)
    await make(gateway, request)


async def build_by_grpc(gateway: Gateway, request: HttpRequest) -> None:
    await images.supply_bases(gateway.fleet)
    await at_home(gateway, request)


async def make(gateway: Gateway, request: HttpRequest) -> None:
    """A build, a load or an import. Its answer ends once all engines agree on the tags."""

    async def pass_on(answer: EngineAnswer) -> None:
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


async def commit(gateway: Gateway, request: HttpRequest) -> Reply:
    engine, container = await gateway.fleet.reach(request.query.get("container", ""))
    query = [(key, container.id if key == "container" else value) for key, value in request.pairs]
    body = request.chunks() if request.has_body else None
    async with (
        _tagging(gateway.fleet, engine),
        engine.link.open(request, query=query, body=body) as answer,
    ):
        return await answer.whole()


async def tag(gateway: Gateway, request: HttpRequest) -> Reply:
    """On every engine that has the image, so that each platform's gets the new name too."""
    fleet = gateway.fleet
    await fleet.refresh("images")
    found = await images.locate(fleet, request.params["image"])
    for holding in found:
        wanted = await images.wanted_on(holding.engine, found)
        if wanted and images.is_same(wanted.id, holding.id):
            accepted(await holding.engine.link.ask(request, path=f"/images/{holding.id}/tag"))
    await fleet.refresh("images")
    name = ":".join(filter(None, (request.query.get("repo"), request.query.get("tag"))))
    ids = {holding.id for holding in found}
    done = [each.engine for each in images.holdings(fleet, name) if each.id in ids]
    variants = [e for e in done if images.platform_of(e) != images.platform_of(found[0].engine)]
    await align(fleet, found[0].engine, [name], variants)
    images.note_bases(fleet)
    return Reply(201)


async def remove(gateway: Gateway, request: HttpRequest) -> Reply:
    """The engine likeliest to refuse is asked first, so that a refusal removes nothing."""

    async def reluctance(holding: Holding) -> tuple[bool, bool, int]:
        query = {"all": "1", "filters": {"ancestor": [holding.id]}}
        users = await holding.engine.client.get("/containers/json", query)
        tags = names_in(images.index_of(holding.engine).get(holding.id, {}), "RepoTags")
        return any(each["State"] == "running" for each in users), bool(users), len(tags)

    fleet = gateway.fleet
    await fleet.refresh("images")
    found = await images.locate(fleet, request.params["image"])
    if platforms := [from_json(value) for key, value in request.pairs if key == "platforms"]:
        having = {each.engine for one in platforms for each in await images.built_for(found, one)}
        found = [each for each in found if each.engine in having] or found[:1]
    ranks = await asyncio.gather(*map(reluctance, found))
    done: list[dict[str, str]] = []
    try:
        for _, holding in sorted(zip(ranks, found, strict=True), key=lambda p: p[0], reverse=True):
            path = f"/images/{holding.id}" if holding.name == holding.id else None
            done += accepted(await holding.engine.link.ask(request, path=path)) or ()
    finally:
        await fleet.refresh("images")
    return json_reply(_removals(fleet, done))


async def prune(gateway: Gateway, request: HttpRequest) -> Reply:
    """An image that is in use on any engine stays on the one that builds, with all its tags."""
    fleet = gateway.fleet
    await fleet.refresh("images")
    await images.study(fleet)
    images.note_bases(fleet)
    home = images.home(fleet)
    before = images.tags_on(home)
    answers = (await ask_all(fleet, request)).values()
    await fleet.refresh("images")
    left = set(images.index_of(home))
    await images.restore_bases(fleet, before)
    done = [each for answer in answers for each in answer.get("ImagesDeleted") or ()]
    space = sum(answer["SpaceReclaimed"] for answer in answers)
    space -= sum(image["Size"] for image in home.images if image["Id"] not in left)
    return json_reply({"ImagesDeleted": _removals(fleet, done), "SpaceReclaimed": max(space, 0)})


async def at_home(gateway: Gateway, request: HttpRequest) -> None:
    await images.home(gateway.fleet).link.relay(request)


async def _asked_for(fleet: Fleet, request: HttpRequest, reference: str) -> list[Holding]:
    """Those that have every platform that the request names. If none has, an engine says so."""
    found = fitting = await images.locate(fleet, reference)
    for platform in (value for key, value in request.pairs if key == "platform" and value):
        fitting = await images.built_for(fitting, from_json(platform))
    return fitting or found


async def _fullest(fleet: Fleet, request: HttpRequest, reference: str) -> Holding:
    """The copy with the most platforms. The classic store has one, and no attestations."""
    found = await _asked_for(fleet, request, reference)
    counts = {
        each.engine: len(await images.variants(each.engine, each.id))
        for each in found
        if images.has_containerd_store(each.engine) and images.is_same(each.id, found[0].id)
    }
    return max(found, key=lambda each: counts.get(each.engine, 0))


def _removals(fleet: Fleet, done: Iterable[dict[str, str]]) -> list[dict[str, str]]:
    """Each once, and only what no engine has any more."""
    pairs = dict.fromkeys(pair for each in done for pair in each.items())
    left = {name for engine in fleet.up() for name in images.index_of(engine)}
    gone = [
        {verb: name}
        for verb, name in pairs
        if left.isdisjoint([*images.aliases(name), full_name(name)])
    ]
    return sorted(gone, key=lambda each: "Deleted" in each)


async def _assembled(
    fleet: Fleet, request: HttpRequest, references: Sequence[str]
) -> tuple[Engine, list[str]]:
    """An engine that has them all, and its names for them. A bare repository is all its tags."""
    await fleet.refresh("images")
    tags = sorted({tag for engine in fleet.up() for tag in images.tags_on(engine)})
    wanted = []
    for reference in references:
        is_bare = ":" not in reference.rpartition("/")[2]
        repository = full_name(reference).rpartition(":")[0]
        within = [tag for tag in tags if is_bare and tag.rpartition(":")[0] == repository]
        for name in within or [reference]:
            wanted.append((reference, await _fullest(fleet, request, name)))
    holders = [holding.engine for _, holding in wanted] or [fleet.any_up()]
    engine = max(holders, key=images.has_containerd_store)
    names = {}
    for reference, holding in wanted:
        own_id = await bring(holding, engine)
        is_named = holding.name != holding.id and holding.name in images.index_of(engine)
        names[reference] = reference if is_named else own_id
    return engine, list(dict.fromkeys(names.values()))


@asynccontextmanager
async def _tagging(fleet: Fleet, engine: Engine) -> AsyncIterator[None]:
    """Around a call that may set tags on one engine."""
    await engine.refresh("images")
    before = images.tags_on(engine)
    yield
    await fleet.refresh("images")
    moved = [tag for tag, image_id in images.tags_on(engine).items() if before.get(tag) != image_id]
    await align(fleet, engine, moved)
    images.note_bases(fleet)


ROUTES: list[Route[Gateway]] = [
    Route("GET", "/images/json", list_all),
    Route("GET", "/images/search", at_home),
    Route("GET", "/images/get", save),
    Route("GET", "/images/{image:path}/get", save),
    Route("GET", "/images/{image:path}/json", inspect),
    Route("GET", "/images/{image:path}/history", history),
    Route("GET", "/images/{image:path}/attestations", attestations),
    Route("POST", "/images/create", create),
    Route("POST", "/images/load", make),
    Route("POST", "/images/prune", prune),
    Route("POST", "/images/{image:path}/tag", tag),
    Route("POST", "/images/{image:path}/push", push),
    Route("DELETE", "/images/{image:path}", remove),
    Route("POST", "/commit", commit),
    Route("POST", "/build", build),
    Route("POST", "/build/cancel", at_home),
    Route("POST", "/build/prune", at_home),
    Route("POST", "/session", at_home),
    Route("POST", "/grpc", build_by_grpc),
]
