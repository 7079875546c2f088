"""Makes a container: decide and reserve under the lock, then call the engine outside it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypedDict

import msgspec
from msgspec.structs import replace

from roost.backends.gateway import data, needs
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError, insist_on_bounds
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.http.messages import Reply, json_reply
from roost.backends.gateway.inventory import NUMBER_LABEL, REPLACES_LABEL
from roost.backends.gateway.memory import Memories
from roost.backends.gateway.mounts import written_paths
from roost.backends.gateway.placing import Placer
from roost.backends.gateway.reservations import Reservations
from roost.formats.docker_json.containers import ContainerFacts, facts_of_create
from roost.model import InputError, Strategy
from roost.runtime import Monitor, log

Body: TypeAlias = dict[str, Any]
Send: TypeAlias = Callable[[Engine, Body], Awaitable[Reply]]

# Not ports, since a range of them comes as an entry for each.
_BOUNDED = (
    "Labels",
    "Env",
    "Volumes",
    "NetworkingConfig.EndpointsConfig",
    *(f"HostConfig.{field}" for field in ("Binds", "Mounts", "Links", "VolumesFrom")),
)


class _HostRead(TypedDict, total=False):
    Binds: list[str] | None
    Mounts: list[dict[str, Any]] | None
    NetworkMode: str | None
    Tmpfs: dict[str, Any] | None


class _Read(TypedDict, total=False):
    """The parts of a create that are read outside `facts_of_create`."""

    Image: str | None
    Volumes: dict[str, Any] | None
    HostConfig: _HostRead | None
    NetworkingConfig: dict[str, dict[str, dict[str, Any] | None] | None] | None


class Creator:
    def __init__(
        self,
        fleet: Fleet,
        reservations: Reservations,
        memories: Memories,
        strategy: Strategy,
        monitor: Monitor,
    ) -> None:
        self._fleet, self._reservations, self._memories = fleet, reservations, memories
        self._strategy, self._monitor = strategy, monitor

    async def create(
        self, name: str, body: Body, send: Send, replacing: str = "", platform: str = ""
    ) -> Reply:
        """`send` makes the call. `replacing` is the ID of a container that gives way to it."""
        fleet = self._fleet
        facts = await self._facts(name, body)
        wanted = await needs.gather(fleet, body, platform)
        if blanks := _false_claims(facts.labels, wanted.image_labels, is_own=bool(replacing)):
            body = {**body, "Labels": {**(body.get("Labels") or {}), **blanks}}
        facts = replace(facts, labels={**wanted.image_labels, **facts.labels, **blanks})
        try:
            held = await data.holds_for(fleet, self._memories, facts, body)
            rules, local = [*wanted.rules, *held.rules], wanted.local_networks
            placement = Placer(
                fleet, self._strategy, facts, rules, local, {replacing} - {""}, held.tie_breaks
            )
            reservation = await self._reservations.take(name, facts, placement.choose, replacing)
        except ApiError as refusal:
            self._count("refused")
            log("refuse", container=name, why=refusal.message)
            raise
        made: str | None = ""
        try:
            engine = fleet.engines.get(reservation.engine)
            if engine is None:
                raise ApiError(503, f"the engine {reservation.engine} has just left the fleet")
            body = await needs.provide(fleet, engine, body, platform)
            self._reservations.insist_on_held(reservation)
            made = None
            with engine.expecting(name):
                reply = await send(engine, body)
            answer = reply.json() if reply.status == 201 else {}
            made = answer.get("Id", "")
            if made:
                engine.note_made(
                    replace(facts, id=made), written_paths(body.get("HostConfig") or {})
                )
        finally:
            self._count("unknown" if made is None else "made" if made else "failed")
            await self._reservations.settle(reservation, made)
        if not made:
            return reply
        log("create", container=name, id=made[:12], engine=engine.name)
        warnings = [*(answer.get("Warnings") or ()), *placement.warnings]
        return json_reply({**answer, "Warnings": warnings}, 201)

    async def _facts(self, name: str, body: Body) -> ContainerFacts:
        """Containers that it refers to go by their whole IDs, as only the gateway can tell."""
        insist_on_bounds(body, _BOUNDED)
        try:
            facts = facts_of_create(body, name)
            msgspec.convert(body, _Read)
        except msgspec.ValidationError as error:
            raise ApiError(400, f"the container's configuration is malformed: {error}") from None
        except InputError as error:
            raise ApiError(400, error.problem) from None
        ids = {}
        for reference in facts.references():
            try:
                ids[reference] = (await self._fleet.find(reference))[1].id
            except ApiError as error:
                # A 404 would make the client pull the image.
                raise ApiError(400, error.message) from None
        return facts.resolved(ids)

    def _count(self, outcome: str) -> None:
        self._monitor.count("roost_gateway_creates_total", "Creates, by outcome.", outcome=outcome)


def _false_claims(own: Mapping[str, str], inherited: Mapping[str, str], *, is_own: bool) -> Body:
    """Empty values for labels that would pass it off as the successor of another container.

    An image made by `docker commit` has all the labels of its container.
    """
    claims = [NUMBER_LABEL] if NUMBER_LABEL in inherited.keys() - own.keys() else []
    if not is_own and REPLACES_LABEL in {*own, *inherited}:
        claims.append(REPLACES_LABEL)
    return dict.fromkeys(claims, "")
