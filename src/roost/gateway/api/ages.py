"""When containers were made. A list says it only to the second, which can't order two engines'."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import Any

from roost.docker import DockerError, Unreachable
from roost.gateway.api.node_filters import NODE_LABEL
from roost.gateway.engines import Engine
from roost.gateway.fleet import Fleet
from roost.gateway.recent import Recent
from roost.runtime import time_limit

_MOST_QUESTIONS = 64  # For one list. The next one goes on from there.
_PATIENCE = 1
_exact: Recent[float] = Recent(1 << 16)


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
