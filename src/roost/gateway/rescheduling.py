"""`reschedule:on-node-failure`: makes a container again elsewhere once its engine stays down.

The new one names the old in a label. So the engines themselves say that the old one must go when
its engine returns, whatever has become of the ledger.
"""

import time
from collections.abc import Awaitable
from contextlib import suppress

import msgspec

from roost.docker import DockerError, Unreachable
from roost.gateway.creating import Body, Creator
from roost.gateway.engines import Engine
from roost.gateway.errors import ApiError
from roost.gateway.fleet import Fleet
from roost.gateway.http.messages import Reply, json_reply
from roost.gateway.inventory import REPLACES_LABEL, Container
from roost.runtime import log

_RETRY_AFTER = 10
_MOST_ANCESTORS = 16


class Rescheduler:
    def __init__(self, fleet: Fleet, creator: Creator, after: float) -> None:
        self._fleet, self._creator, self._after = fleet, creator, after
        self._not_before: dict[str, float] = {}

    async def step(self) -> None:
        fleet, now = self._fleet, time.monotonic()
        inventory = fleet.inventory
        self._not_before = {key: at for key, at in self._not_before.items() if at > now}
        for engine in list(fleet.engines.values()):
            if engine.is_up or now < engine.down_since + self._after or not fleet.up():
                continue
            for key in inventory.ids_on(engine.name):
                lost = inventory.containers.get(key)
                if lost and lost.recipe and not engine.is_up and key not in self._not_before:
                    await self._tolerantly(lost, self._replace(lost))
        for ghost in list(inventory.ghosts.values()):
            # A gateway may have died between making the new container and starting it.
            for heir in inventory.named(ghost.name):
                is_idle = heir.state == "created" and heir.id not in self._not_before
                if is_idle and ghost.id in heir.replaces:
                    await self._tolerantly(heir, self._start(heir))
        for engine in fleet.up() if inventory.ghosts else ():
            with suppress(DockerError, Unreachable):
                await engine.remove_ghosts()

    async def _tolerantly(self, container: Container, work: Awaitable[None]) -> None:
        try:
            await work
        except (ApiError, DockerError, Unreachable) as error:
            self._not_before[container.id] = time.monotonic() + _RETRY_AFTER
            log("reschedule-failed", container=container.name, why=str(error))

    async def _replace(self, lost: Container) -> None:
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

        body = msgspec.json.decode(lost.recipe)
        line = " ".join([*lost.replaces[-_MOST_ANCESTORS:], lost.id])
        body["Labels"] = {**(body.get("Labels") or {}), REPLACES_LABEL: line}
        reply = await self._creator.create(lost.name, body, send, replacing=lost.id)
        if reply.status != 201:
            raise ApiError(reply.status, reply.json()["message"])
        log("reschedule", container=lost.name, why=f"the engine {lost.engine} is down")

    async def _start(self, heir: Container) -> None:
        engine = self._fleet.engines[heir.engine]
        engine.insist_on_up()
        try:
            await engine.client.post(f"/containers/{heir.id}/start")
        except DockerError as error:
            if error.status != 304:  # Another gateway was first.
                raise
        await engine.look_up(heir.id)
