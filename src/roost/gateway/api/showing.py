"""An engine's account of a container, as the gateway's clients see it."""

from typing import Any

from roost.gateway import networks
from roost.gateway.api.node_filters import NODE_LABEL
from roost.gateway.engines import Engine
from roost.gateway.fleet import Fleet


def as_inspected(fleet: Fleet, engine: Engine, container: dict[str, Any]) -> dict[str, Any]:
    """Its labels stay as they are, since tools copy them to the containers that they make."""
    container["Node"] = {"Name": engine.name, "Addr": str(engine.endpoint)}
    return networks.shown(fleet, engine, container)


def as_listed(fleet: Fleet, engine: Engine, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    entries = [each for each in entries if each["Id"] not in fleet.inventory.ghosts]
    for entry in entries:
        entry["Labels"] = {**(entry.get("Labels") or {}), NODE_LABEL: engine.name}
        networks.shown(fleet, engine, entry)
    return entries
