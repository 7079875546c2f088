"""One list of the containers of all engines."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.backends.gateway.api.events import events
from roost.backends.gateway.api.node_filters import (
    NODE_LABEL,
    Filters,
    filters_of,
    for_engine,
    query_with,
)
from roost.backends.gateway.api.shared import as_listed, is_from_compose_1
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import PATIENCE, Fleet
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.http.routing import Route
from roost.backends.gateway.inventory import KnownContainer
from roost.backends.gateway.recent import Recent
from roost.clients.docker import DockerError, Unreachable
from roost.model.patterns import PatternPastLimit, compile_regex
from roost.runtime import time_limit

_MOST_PATTERNS = 100
_RUNNING = ("running", "paused", "restarting")
_commands: Recent[str] = Recent(1 << 14)  # They may hold secrets, so the ledger has none.
_MOST_QUESTIONS = 64  # For one list. The next one goes on from there.
_PATIENCE = 1
_exact: Recent[float] = Recent(1 << 16)


async def list_containers(gateway: Gateway, request: HttpRequest) -> Reply:
    fleet, filters, limit = gateway.fleet, filters_of(request), _limit_of(request)
    before = await _times_of(fleet, filters.pop("before", None), request.query.get("before"))
    since = await _times_of(fleet, filters.pop("since", None), request.query.get("since"))
    if "network" in filters:
        filters["network"] += _network_names(fleet, filters["network"])
    wants_all = request.flag("all") or limit > 0 or "status" in filters
    # An engine's newest may all be too new, or be ghosts.
    each_limit = limit + len(fleet.inventory.ghosts) if limit and not before else 0
    paging = {"all": str(int(wants_all)), "limit": str(each_limit)}
    paging |= dict.fromkeys(request.query.keys() & {"before", "since"}, "")
    asked = {
        engine: own
        for engine in fleet.engines.values()
        if (own := for_engine(filters, engine.name)) is not None
    }

    async def ask(engine: Engine) -> Reply | None:
        if engine not in asked:
            return None
        return await engine.link.ask(request, query=query_with(request, asked[engine]) | paging)

    # Sizes take as long as they take. An engine that hangs is found out by its pings.
    answers = await fleet.each(ask, None if request.flag("size") else PATIENCE)
    replies = {engine: reply for engine, reply in answers.items() if reply}
    refusals = [reply for reply in replies.values() if reply.status != 200]
    if refusals and (len(refusals) == len(replies) or refusals[0].status < 500):
        return refusals[0]
    entries: list[dict[str, Any]] = []
    for engine, own in asked.items():
        if engine in replies and replies[engine].status == 200:
            found = replies[engine].json()
            for each in found:
                _commands.put(each["Id"], each.get("Command") or "")
        else:
            found = _remembered(fleet, engine, own, wants_all, is_from_compose_1(request))
        entries += as_listed(fleet, engine, found)
    entries = await newest_first(fleet, entries, [*before, *since])
    if before or since:
        entries = [each for each in entries if _is_between(age_of(each), since, before)]
    return json_reply(entries[: limit or None])


def _limit_of(request: HttpRequest) -> int:
    try:
        return max(0, int(request.query.get("limit") or 0))
    except ValueError:
        raise ApiError(400, f"the limit {request.query['limit']} is not a number") from None


async def _times_of(fleet: Fleet, references: list[str] | None, older: str | None) -> list[float]:
    """`older` is the same filter as old clients give it."""
    times = []
    for reference in references or ([older] if older else []):
        engine, container = await fleet.reach(reference)
        times.append(await made_at(engine, container.id))
    return times


def _is_between(made: float, since: list[float], before: list[float]) -> bool:
    return all(made > each for each in since) and all(made < each for each in before)


def _network_names(fleet: Fleet, references: list[str]) -> set[str]:
    """Each engine has an ID of its own for a network."""
    networks = [each for engine in fleet.engines.values() for each in engine.networks]
    ids = tuple(set(references) - {"", *(each["Name"] for each in networks)})
    return {each["Name"] for each in networks if each["Id"].startswith(ids)}


def _remembered(
    fleet: Fleet, engine: Engine, filters: Filters, wants_all: bool, is_compose_1: bool
) -> list[dict[str, Any]]:
    """For an engine that gave no list. Left out, its containers would be made a second time."""
    inventory = fleet.inventory
    known = (inventory.containers.get(key) for key in sorted(inventory.ids_on(engine.name)))
    known = (
        replace(each, state="exited") if each and each.id in inventory.deferred else each
        for each in known
    )
    may_run = engine.is_up or is_compose_1  # That stops only what is listed as running.
    status = f"Unknown (engine {engine.name} is {'not answering' if engine.is_up else 'down'})"
    return [
        _entry(each, status)
        for each in known
        if each and (wants_all or (may_run and each.state in (*_RUNNING, "")))
        if _passes(each, filters)
    ]


def _passes(container: KnownContainer, filters: Filters) -> bool:
    """A filter that only the engine could judge lets nothing pass: the list may feed `rm`."""
    labels, names = container.facts.labels, (container.name, f"/{container.name}")
    terms = {*labels, *(f"{key}={value}" for key, value in labels.items())}
    for name, values in filters.items():
        match name:
            case "label":
                passes = terms.issuperset(values)
            case "id":
                passes = container.id.startswith(tuple(values))
            case "name":
                passes = _finds(values, names)
            case "status":
                passes = container.state in values
            case "volume":
                passes = not {*container.volumes}.isdisjoint(values)
            case "network":
                passes = not {*container.facts.networks}.isdisjoint(values)
            case _:
                passes = False
        if not passes:
            return False
    return True


def _finds(patterns: list[str], names: tuple[str, ...]) -> bool:
    if len(patterns) > _MOST_PATTERNS:
        raise ApiError(400, f"the name filter has more than {_MOST_PATTERNS} values")
    try:
        return any(compile_regex(pattern)(name) for pattern in patterns for name in names)
    except PatternPastLimit as error:
        raise ApiError(400, f"the name filter is past a limit: {error}") from None
    except ValueError:
        return False


def _entry(container: KnownContainer, status: str) -> dict[str, Any]:
    """Compose carries over the volumes that this names, so it is whole or there is no list."""
    if not container.summary:
        raise ApiError(
            503,
            f"the engine {container.engine} doesn't answer, and the mounts of its container "
            f"{container.name} are not known. Wait for it, or give that container up with "
            f"`docker rm -f {container.name}`",
        )
    return {
        "Id": container.id,
        "Names": [f"/{container.name}"],
        "Command": _commands.get(container.id) or "",
        "Labels": container.facts.labels,
        "State": container.state or "unknown",
        "Status": status,
        **msgspec.json.decode(container.summary),
    }


ROUTES: list[Route[Gateway]] = [
    Route("GET", "/containers/json", list_containers),
    Route("GET", "/events", events),
]


async def made_at(engine: Engine, container_id: str) -> float:
    if (known := _exact.get(container_id)) is None:
        found = await engine.client.get(f"/containers/{container_id}/json")
        known = datetime.fromisoformat(found["Created"]).timestamp()
        _exact.put(container_id, known)
    return known


def age_of(entry: dict[str, Any]) -> float:
    """As exactly as is known."""
    return _exact.get(entry["Id"]) or float(entry["Created"])


async def newest_first(
    fleet: Fleet, entries: list[dict[str, Any]], landmarks: list[float]
) -> list[dict[str, Any]]:
    """Each engine's entries are in order already. `landmarks` are times to be compared with."""
    by_second: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    for entry in entries:
        by_second[entry["Created"]].append(entry)
    marked = set(map(int, landmarks))
    groups = sorted(by_second.items(), reverse=True)
    tied = {
        second: group
        for second, group in groups
        if second in marked or len({each["Labels"][NODE_LABEL] for each in group}) > 1
    }
    unsure = [each for group in tied.values() for each in group if not _exact.get(each["Id"])]
    if unsure:
        asked = unsure if marked else unsure[:_MOST_QUESTIONS]
        await asyncio.gather(*(_learn(fleet, each) for each in asked))
    for group in tied.values():
        group.sort(key=age_of, reverse=True)
    return [each for _, group in groups for each in group]


async def _learn(fleet: Fleet, entry: dict[str, Any]) -> None:
    engine = fleet.engines.get(entry["Labels"][NODE_LABEL])
    if engine and engine.is_up:
        with suppress(DockerError, Unreachable, TimeoutError):
            async with time_limit(_PATIENCE):
                await made_at(engine, entry["Id"])
