"""One engine: whether it answers, what it holds, and what it is owed from while it was down."""

import asyncio
import itertools
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, TypeAlias

import msgspec

from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.http.link import Link
from roost.backends.gateway.inventory import DeferredAction, Inventory, KnownContainer
from roost.backends.gateway.mounts import written_paths
from roost.backends.gateway.recent import Recent
from roost.backends.gateway.recipes import recipe_for
from roost.backends.gateway.summaries import summary_of
from roost.clients.docker import DockerClient, DockerError, Endpoint, Unreachable
from roost.formats.docker_json.containers import ContainerFacts, facts_of_inspect
from roost.runtime import Coalesced, log
from roost.runtime.logs import why_failed

Kind: TypeAlias = Literal["containers", "images", "networks", "volumes"]

_PING_EVERY = 1
_PING_PATIENCE = 5
_LIST_EVERY = 30
_MOST_REMEMBERED_AS_GONE = 4096
_MOST_KEPT_WHOLE = 256
_REFERENCE = re.compile(r"/?\w[\w.-]*(?:/\w[\w.-]*)*", re.ASCII)  # A link has a slash.
_KINDS: dict[str, Kind] = {"image": "images", "network": "networks", "volume": "volumes"}
_CHANGES = ("create", "rename", "update", "start", "die", "destroy")
_STOCK_CHANGES = ("remove", "prune", "pull", "load", "import", "tag", "untag", "delete")
_COMPOSE_NETWORK = "com.docker.compose.network"


class Engine:
    """`on_change` is called when its state, its description or its images have changed.

    `bridges` is shared by the fleet, and says which engine each default bridge's ID belongs to.
    """

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        inventory: Inventory,
        bridges: dict[str, str],
        on_change: Callable[[], None],
    ) -> None:
        self.name, self.endpoint = name, endpoint
        self.client = DockerClient(endpoint)
        """For the gateway's own questions."""
        self.link = Link(name, endpoint)
        """For clients' requests."""
        self.trouble: str | None = "it has not answered yet"
        self.down_since = time.monotonic()
        self.up_since = 0.0
        self.has_fallen = False
        """Whether it was seen to go down, and not only found so at the start."""
        self.was_tried = asyncio.Event()
        self.oldest_api = ""
        self.info: dict[str, Any] = {}
        self.images: list[dict[str, Any]] = []
        self.networks: list[dict[str, Any]] = []
        self.volumes: list[dict[str, Any]] = []
        self.listed_at = 0.0
        """When the last whole listing of its containers began, by the monotonic clock."""
        self._inventory, self._bridges, self._on_change = inventory, bridges, on_change
        # A client of its own, so that a queue of other questions doesn't look like a hang.
        self._pinger = DockerClient(endpoint, _PING_PATIENCE)
        self._listings: dict[Kind, Coalesced] = {
            "containers": Coalesced(self._list_containers),
            "images": Coalesced(self._list_images),
            "networks": Coalesced(self._list_networks),
            "volumes": Coalesced(self._list_volumes),
        }
        self.inspected: Recent[bytes] = Recent(_MOST_KEPT_WHOLE)
        """Containers of Compose 1, which can't take one down without inspecting it."""
        self._gone: Recent[bool] = Recent(_MOST_REMEMBERED_AS_GONE)
        self._turns = itertools.count()
        self._answered: dict[str, int] = {}
        self._expected: set[str] = set()
        self._unchecked: set[str] = set()

    @property
    def is_up(self) -> bool:
        return self.trouble is None

    @property
    def is_manager(self) -> bool:
        """Of a Swarm, when it was last heard from."""
        return bool(self.info.get("Swarm", {}).get("ControlAvailable"))

    def insist_on_up(self) -> None:
        if self.trouble is not None:
            raise ApiError(503, f"the engine {self.name} is down: {self.trouble}")

    async def turns_out_down(self) -> bool:
        """After a call that failed. A ping tells soon whether the engine has."""
        deadline = time.monotonic() + _PING_PATIENCE + 2 * _PING_EVERY
        while self.is_up and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return not self.is_up

    async def refresh(self, kind: Kind) -> None:
        """Returns once a listing that began after this call is done. Callers share listings."""
        await self._listings[kind]()

    async def look_up(self, reference: str) -> KnownContainer | None:
        """Asks the engine about one container, by its ID or name, and takes note."""
        if not _REFERENCE.fullmatch(reference):  # With `..`, the path would be another object's.
            return None
        turn = next(self._turns)
        try:
            found = await self.client.get(f"/containers/{reference}/json")
        except DockerError as error:
            if error.status != 404:
                raise
            if self._inventory.is_on(self.name, reference):
                self.note_gone(reference)
            return None
        facts = facts_of_inspect(found)
        state = found["State"]["Status"]
        recipe, known = recipe_for(found, facts), self._inventory.containers.get(facts.id)
        if known and known.recipe and not recipe and await self._is_shutting_down():
            recipe = known.recipe  # Nobody stopped it, so it is still to be rescheduled.
        mounts = found.get("Mounts") or ()
        container = KnownContainer(
            engine=self.name,
            facts=facts,
            state=state,
            recipe=recipe,
            summary=summary_of(found),
            binds=written_paths(found["HostConfig"]),
            volumes=tuple(sorted({each["Name"] for each in mounts if each["Type"] == "volume"})),
        )
        if facts.id in self._gone:
            return None
        if turn > self._answered.get(facts.id, -1):  # Answers may overtake each other.
            self._answered[facts.id] = turn
            self._unchecked.discard(facts.id)
            self._inventory.put(container)
            if facts.labels.get("com.docker.compose.version", "").startswith("1."):
                self.inspected.put(facts.id, msgspec.json.encode(found))
        return container

    def note_made(self, facts: ContainerFacts, binds: tuple[str, ...]) -> None:
        """Counts a new container by what it asked for, and looks it up soon, without hurry."""
        if facts.id not in self._gone and facts.id not in self._inventory.containers:
            made = KnownContainer(
                engine=self.name, facts=facts, state="created", binds=binds, volumes=facts.volumes
            )
            self._inventory.put(made)
            self._unchecked.add(facts.id)

    def note_gone(self, container_id: str) -> None:
        # An answer about it may still be on its way.
        self._gone.put(container_id, True)
        self._answered.pop(container_id, None)
        self._unchecked.discard(container_id)
        if self._inventory.is_on(self.name, container_id):
            self._inventory.drop(container_id)

    @contextmanager
    def expecting(self, name: str) -> Iterator[None]:
        """The caller will take note of this new container, so its event calls for no question."""
        self._expected.add(name)
        try:
            yield
        finally:
            self._expected.discard(name)

    async def watch(self) -> None:
        """Until it is cancelled. An engine that fails rejoins as soon as it answers again."""
        try:
            async with self.client, self._pinger:
                while True:
                    try:
                        await self._follow()
                    except* Exception as failures:
                        self._fall(failures.exceptions[0])
                    await asyncio.sleep(_PING_EVERY)
        finally:
            self.link.close()

    async def _follow(self) -> None:
        self.oldest_api = str((await self._pinger.get("/version")).get("MinAPIVersion") or "")
        await self._insist_on_being_distinct()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ping(tasks))
            tasks.create_task(self._follow_events(tasks))
            # What changed while nobody listened may not show in a listing.
            await asyncio.gather(*map(self.look_up, self._inventory.ids_on(self.name)))
            while True:
                info = await self.client.get("/info")
                await asyncio.gather(*map(self.refresh, self._listings))
                await remove_ghosts(self, self._inventory)
                self.info = info
                if self.trouble is not None:
                    self.up_since = time.monotonic()
                    log("engine-up", engine=self.name)
                self.trouble = None
                self._on_change()
                self.was_tried.set()
                await asyncio.sleep(_LIST_EVERY)

    async def _is_shutting_down(self) -> bool:
        """Docker stops taking connections first, and then stops its containers."""
        try:
            async with DockerClient(self.endpoint, _PING_PATIENCE) as newcomer:
                await newcomer.get_raw("/_ping")
        except (DockerError, Unreachable):
            return True
        return False

    async def _insist_on_being_distinct(self) -> None:
        """Cloned machines share an engine's ID, but each start makes a new default bridge."""
        await self.refresh("networks")
        for network in (each for each in self.networks if each["Name"] == "bridge"):
            if (first := self._bridges.setdefault(network["Id"], self.name)) != self.name:
                raise Unreachable(f"{self.endpoint} leads to the same engine as {first}")

    def _fall(self, error: Exception) -> None:
        why = why_failed(error, (DockerError, Unreachable))
        if not isinstance(error, DockerError | Unreachable):
            why = f"its answer was not understood ({why})"
        if self.is_up or not self.was_tried.is_set():
            self.down_since, self.has_fallen = time.monotonic(), self.is_up
            log("engine-down", engine=self.name, why=why)
        self.trouble = why
        self.link.close()
        self._on_change()
        self.was_tried.set()

    async def _ping(self, tasks: asyncio.TaskGroup) -> None:
        while True:
            await self._pinger.get_raw("/_ping")
            due = set(self._unchecked)  # Most are started, and so looked up, before the next round.
            await asyncio.sleep(_PING_EVERY)
            for container_id in due & self._unchecked:
                self._unchecked.discard(container_id)
                tasks.create_task(self._tolerantly(self.look_up(container_id)))

    async def _follow_events(self, tasks: asyncio.TaskGroup) -> None:
        filters = {"type": ["container", *_KINDS], "event": [*_CHANGES, *_STOCK_CHANGES]}
        async for event in self.client.events(filters):
            actor, action = event.get("Actor") or {}, event.get("Action")
            if event.get("Type") in _KINDS:
                tasks.create_task(self._tolerantly(self.refresh(_KINDS[event["Type"]])))
            elif action == "destroy":
                self.note_gone(actor["ID"])
            elif action == "create" and (
                actor["Attributes"].get("name") in self._expected or actor["ID"] in self._unchecked
            ):
                continue
            elif action in _CHANGES:
                tasks.create_task(self._tolerantly(self.look_up(actor["ID"])))
        raise Unreachable("it is shutting down")

    @staticmethod
    async def _tolerantly(question: Awaitable[object]) -> None:
        """One slow or refused answer doesn't make an engine down. A later listing makes up."""
        with suppress(DockerError, Unreachable):
            await question

    async def _list_containers(self) -> None:
        began, known = time.monotonic(), self._inventory.ids_on(self.name)
        listed = {
            each["Id"]: each for each in await self.client.get("/containers/json", {"all": "1"})
        }
        for container_id in known - listed.keys():
            self.note_gone(container_id)
        await asyncio.gather(*(self.look_up(key) for key in listed if self._is_news(listed[key])))
        self.listed_at = began

    def _is_news(self, entry: dict[str, Any]) -> bool:
        known = self._inventory.containers.get(entry["Id"])
        return not known or known.state != entry["State"] or f"/{known.name}" not in entry["Names"]

    async def _list_images(self) -> None:
        before, self.images = self.images, await self.client.get("/images/json") or []
        if self.images != before:
            self._on_change()

    async def _list_networks(self) -> None:
        self.networks = await self.client.get("/networks") or []

    async def _list_volumes(self) -> None:
        self.volumes = (await self.client.get("/volumes"))["Volumes"] or []


async def make_owed_stops(engine: Engine, inventory: Inventory) -> None:
    """Once it counts as up, since a stop may take longer than a rescheduling waits."""
    owed = (key for key, action in inventory.deferred.items() if action is DeferredAction.STOP)
    stops = [key for key in owed if inventory.is_on(engine.name, key)]
    await asyncio.gather(*(_stop(engine, inventory, key) for key in stops))


async def remove_ghosts(engine: Engine, inventory: Inventory) -> None:
    ghosts = [each for each in inventory.ghosts.values() if each.engine == engine.name]
    for ghost in ghosts:
        await _remove(engine, inventory, ghost)
    if ghosts:
        left = {name for each in inventory.on(engine.name) for name in each.facts.networks}
        await _remove_networks(engine, {n for each in ghosts for n in each.facts.networks} - left)


async def _stop(engine: Engine, inventory: Inventory, container_id: str) -> None:
    try:
        await engine.client.post(f"/containers/{container_id}/stop")
    except DockerError as error:
        if error.status not in (304, 404):
            log("error", container=container_id[:12], why=f"it can't be stopped: {error.message}")
    inventory.deferred.pop(container_id, None)
    inventory.done_deferred.add(container_id)
    if found := await engine.look_up(container_id):
        log("stop", container=found.name, engine=engine.name, why="it was asked for meanwhile")


async def _remove(engine: Engine, inventory: Inventory, ghost: KnownContainer) -> None:
    with_volumes = inventory.deferred.get(ghost.id) is DeferredAction.REMOVE_VOLUMES
    try:
        await engine.client.delete(
            f"/containers/{ghost.id}", {"force": "1", "v": f"{with_volumes:d}"}
        )
    except DockerError as error:
        if error.status not in (404, 409):  # Another gateway was first.
            raise
    engine.note_gone(ghost.id)
    why = "it was replaced or removed while its engine was down"
    log("remove", container=ghost.name, engine=engine.name, why=why)


async def _remove_networks(engine: Engine, names: set[str]) -> None:
    """Those that `compose down` could not see. Compose makes them again when it needs them."""
    for listed in engine.networks:
        is_composes = _COMPOSE_NETWORK in (listed.get("Labels") or ())
        if listed["Name"] in names and listed["Driver"] == "bridge" and is_composes:
            with suppress(DockerError):
                await engine.client.delete(f"/networks/{listed['Id']}")
    await engine.refresh("networks")
