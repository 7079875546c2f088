"""`reschedule:on-node-failure`: makes a container again elsewhere once its engine stays down.

The new one names the old in a label. So the engines themselves say that the old one must go when
its engine returns, whatever has become of the ledger.
"""

import math
import time
from collections.abc import Awaitable

from roost.backends.gateway import images
from roost.backends.gateway.creating import Body, Creator
from roost.backends.gateway.engines import Engine
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.http.messages import Reply, json_reply
from roost.backends.gateway.identities import Identities
from roost.backends.gateway.inventory import REPLACES_LABEL, KnownContainer
from roost.backends.gateway.outages import seconds_lost
from roost.backends.gateway.recent import Recent
from roost.backends.gateway.recipes import Recipe
from roost.clients.docker import DockerError, Unreachable
from roost.model.wording import some_of
from roost.runtime import log

_RETRY_AFTER = 10
_MOST_ANCESTORS = 16


class Rescheduler:
    def __init__(
        self, fleet: Fleet, creator: Creator, identities: Identities, after: float
    ) -> None:
        self._fleet, self._creator, self._identities, self._after = (
            fleet,
            creator,
            identities,
            after,
        )
        self._not_before: dict[str, float] = {}
        self._said: Recent[str] = Recent(1024)

    async def step(self) -> None:
        fleet, now = self._fleet, time.monotonic()
        inventory = fleet.inventory
        self._not_before = {key: at for key, at in self._not_before.items() if at > now}
        mobile = [each for each in inventory.containers.values() if each.recipe]
        up = [engine.name for engine in fleet.up()]
        silences = await self._identities.vouch_for(up) if mobile else {}
        for lost in mobile:
            engine = fleet.engines.get(lost.engine)
            is_wanted = lost.id in inventory.containers and lost.id not in inventory.deferred
            if engine and not engine.is_up and is_wanted and lost.id not in self._not_before:
                # Another gateway may still reach it.
                silence = min(seconds_lost(fleet, engine), silences.get(engine.name, math.inf))
                if silence > self._after:
                    await self._tolerantly(lost, self._replace(lost))
                elif now - engine.down_since > 2 * self._after + _RETRY_AFTER:
                    self._say_once("reschedule-wait", lost, "it may be the gateway that is cut off")
        for ghost in list(inventory.ghosts.values()):
            # A gateway may have died between making the new container and starting it.
            for heir in inventory.named(ghost.name):
                is_idle = heir.state == "created" and heir.id not in self._not_before
                if is_idle and ghost.id in heir.replaces:
                    await self._tolerantly(heir, self._start(heir))

    async def _tolerantly(self, container: KnownContainer, work: Awaitable[None]) -> None:
        try:
            await work
        except (ApiError, DockerError, Unreachable) as error:
            self._not_before[container.id] = time.monotonic() + _RETRY_AFTER
            self._say_once("reschedule-failed", container, str(error))

    def _say_once(self, event: str, container: KnownContainer, why: str) -> None:
        if self._said.get(container.id) != why:
            self._said.put(container.id, why)
            log(event, container=container.name, why=why)

    async def _replace(self, lost: KnownContainer) -> None:
        async def send(engine: Engine, body: Body) -> Reply:
            # Before API 1.44 a create takes only one network.
            endpoints = body["NetworkingConfig"]["EndpointsConfig"]
            first = dict(list(endpoints.items())[:1])
            body = {**body, "NetworkingConfig": {"EndpointsConfig": first}}
            try:
                made = await engine.client.post("/containers/create", {"name": lost.name}, body)
            except DockerError as error:
                return json_reply({"message": error.message}, error.status)
            for network, endpoint in list(endpoints.items())[1:]:
                joining = {"Container": made["Id"], "EndpointConfig": endpoint}
                await engine.client.post(f"/networks/{network}/connect", body=joining)
            return json_reply(made, 201)

        recipe = Recipe(lost)
        if data := recipe.data_in_the_way():
            why = (
                f"it has data on {lost.engine} ({some_of(data)}), and no `move` rule to leave that"
            )
            raise ApiError(409, why)
        body = {**recipe.body, "Image": await self._image_of(recipe)}
        line = " ".join([*lost.replaces[-_MOST_ANCESTORS:], lost.id])
        body["Labels"] = {**(body.get("Labels") or {}), REPLACES_LABEL: line}
        reply = await self._creator.create(lost.name, body, send, replacing=lost.id)
        if reply.status != 201:
            raise ApiError(reply.status, reply.json()["message"])
        log("reschedule", container=lost.name, why=f"the engine {lost.engine} is down")

    async def _image_of(self, recipe: Recipe) -> str:
        """The one that it ran: by its name, if that has not come to mean another."""
        name, same = recipe.body["Image"], await images.locate(self._fleet, recipe.image_id)
        places = {(each.engine, each.id) for each in same}
        named = images.holdings(self._fleet, name)
        is_same = named and all((each.engine, each.id) in places for each in named)
        return str(name) if is_same else same[0].id

    async def _start(self, heir: KnownContainer) -> None:
        engine = self._fleet.engines[heir.engine]
        engine.insist_on_up()
        try:
            await engine.client.post(f"/containers/{heir.id}/start")
        except DockerError as error:
            if error.status != 304:  # Another gateway was first.
                raise
        await engine.look_up(heir.id)
