"""Networks as clients see them: an overlay, or several engines' networks of one name."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet

OWN_LABELS = "roost.network."
ID_LABEL = OWN_LABELS + "id"  # On a copy: the ID of the network that it was copied from.
SUBNETS_LABEL = OWN_LABELS + "subnets"  # Present if the user chose them, and not the engine.
DRIVER_LABEL = OWN_LABELS + "driver"  # On an overlay: the driver that was asked for.
PREDEFINED = ("bridge", "host", "none", "default", "nat")


class NetworkCopy(NamedTuple):
    engine: Engine
    listed: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.listed["Id"])

    @property
    def labels(self) -> Mapping[str, str]:
        return self.listed.get("Labels") or {}


class FleetNetwork(NamedTuple):
    """The first of its copies speaks for it. For an overlay, that is a manager's."""

    copies: list[NetworkCopy]

    @property
    def first(self) -> NetworkCopy:
        return self.copies[0]

    @property
    def id(self) -> str:
        return self.first.labels.get(ID_LABEL, self.first.id)

    @property
    def name(self) -> str:
        return str(self.first.listed["Name"])

    @property
    def spans_engines(self) -> bool:
        return _spans(self.first.listed)

    @property
    def can_be_copied(self) -> bool:
        """Copies of a macvlan would hand out the same addresses on one wire."""
        return not self.spans_engines and self.first.listed["Driver"] == "bridge"

    def on(self, engine: Engine) -> NetworkCopy | None:
        return next((copy for copy in self.copies if copy.engine is engine), None)

    def shown(self, answer: Mapping[str, Any]) -> dict[str, Any]:
        """An engine's description of its copy, as that of the whole."""
        labels = answer.get("Labels") or {}
        own = {key: value for key, value in labels.items() if not key.startswith(OWN_LABELS)}
        return {**answer, "Id": self.id, "Labels": own}


def catalogue(fleet: Fleet) -> list[FleetNetwork]:
    """By the lists in hand. A manager that is down still vouches for its overlays."""
    managers = [engine for engine in fleet.engines.values() if engine.is_manager]
    managers = [engine for engine in managers if engine.is_up] or managers
    found: dict[tuple[bool, str], FleetNetwork] = {}
    for engine in managers:
        for listed in filter(_spans, engine.networks):
            found.setdefault((True, listed["Id"]), FleetNetwork([])).copies.append(
                NetworkCopy(engine, listed)
            )
    for engine in fleet.up():
        for listed in engine.networks:
            key = (True, listed["Id"]) if _spans(listed) else (False, listed["Name"])
            # A worker lists an overlay for a moment after it was removed.
            if not key[0] or (engine not in managers and (key in found or not managers)):
                found.setdefault(key, FleetNetwork([])).copies.append(NetworkCopy(engine, listed))
    return list(found.values())


def matching(fleet: Fleet, reference: str) -> FleetNetwork | None:
    """By Docker's order: a whole ID, a name, and then the start of an ID."""
    known = catalogue(fleet)
    found = (
        [each for each in known if reference in _ids(each)]
        or [each for each in known if each.name == reference]
        or [each for each in known if any(key.startswith(reference) for key in _ids(each))]
    )
    if len(found) > 1:
        raise ApiError(400, f"network {reference} is ambiguous ({len(found)} matches found)")
    return found[0] if found else None


async def look_up(fleet: Fleet, reference: str) -> FleetNetwork | None:
    if found := matching(fleet, reference):
        return found
    await fleet.refresh("networks")
    return matching(fleet, reference)


def shown(fleet: Fleet, engine: Engine, container: dict[str, Any]) -> dict[str, Any]:
    """Puts the IDs that clients know into a container's inspect answer or list entry, in place."""
    for name, endpoint in ((container.get("NetworkSettings") or {}).get("Networks") or {}).items():
        own = (endpoint or {}).get("NetworkID")
        if own and not any(each["Id"] == own and _spans(each) for each in engine.networks):
            endpoint["NetworkID"] = next(_local_ids(fleet, name), own)
    return container


def swarm_mates(fleet: Fleet, member: Engine) -> list[Engine]:
    """The engines of its Swarm, itself included. A worker knows its Swarm only by the managers."""
    managers = _managers_of(member)
    return [engine for engine in fleet.engines.values() if managers & _managers_of(engine)]


def _local_ids(fleet: Fleet, name: str) -> Iterator[str]:
    for engine in fleet.engines.values():
        for listed in engine.networks if engine.is_up else ():
            if listed["Name"] == name and not _spans(listed):
                yield FleetNetwork([NetworkCopy(engine, listed)]).id


def _ids(network: FleetNetwork) -> list[str]:
    return [network.id, *(copy.id for copy in network.copies)]


def _spans(listed: Mapping[str, Any]) -> bool:
    return listed.get("Scope") == "swarm"


def _managers_of(engine: Engine) -> set[str]:
    return {each["NodeID"] for each in engine.info.get("Swarm", {}).get("RemoteManagers") or ()}
