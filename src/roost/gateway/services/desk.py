"""What the gateway has under way on one Swarm, and how services look to clients meanwhile."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from roost.docker import ELECTION, DockerClient, Endpoint
from roost.formats.docker_json.overlays import Spec, UnreadableOverlay, essence
from roost.gateway.recent import Recent
from roost.gateway.services.errands import SECONDS_TO_ROLL_OUT, Errand
from roost.runtime import log
from roost.swarm.deploy import Session
from roost.swarm.errors import TROUBLES
from roost.swarm.history import digest

_MOST_VERSIONS_REMEMBERED = 1 << 14
_LONGEST_PAUSE = 2


class Desk:
    """Its tasks undo their steering when they are cancelled, as they are when the loop ends."""

    def __init__(self, endpoint: Endpoint) -> None:
        # A client of its own, which outlasts the fleet's.
        self.session = Session(DockerClient(endpoint, patience=ELECTION), "gateway")
        self.admission = asyncio.Lock()
        """Held from the check of a client's version until its spec is written."""
        self._errands: dict[str, Errand] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._shown: Recent[str] = Recent(_MOST_VERSIONS_REMEMBERED)
        """Fingerprints, by a service's ID and version."""
        self._catching_up: asyncio.Task[None] | None = None
        self._catch_up_until = 0.0
        self._is_behind = False

    def is_busy_with(self, name: str) -> bool:
        return name in self._errands

    async def begin(self, errand: Errand) -> None:
        """Returns once the manager has answered its spec."""
        self._tasks.add(errand.task)
        errand.task.add_done_callback(lambda _: self._end(errand))
        if await errand.written() and not errand.task.done():
            self._errands[errand.name] = errand

    def show(self, service: dict[str, Any], *, remember: bool = True) -> None:
        """Makes it say what was promised, or a client that waits would be done too soon."""
        name, version = service["Spec"].get("Name", ""), service["Version"]["Index"]
        status, errand = service.get("UpdateStatus") or {}, self._errands.get(name)
        if errand and status.get("State") == "completed":
            service["UpdateStatus"] = {**status, "State": "updating"}
        if errand and errand.replicas is not None:
            service["Spec"]["Mode"] = {"Replicated": {"Replicas": errand.replicas}}
        if remember and (key := f"{service['ID']} {version}") not in self._shown:
            self._shown.put(key, fingerprint(service["Spec"]))

    def is_current(self, service: dict[str, Any], version: str) -> bool:
        """Whether no user has changed the service since a client read that version.

        A stack deploy reads every version first, and roost may fence one service for another.
        """
        if version == str(service["Version"]["Index"]):
            return True
        promised = {**service, "Spec": dict(service["Spec"])}
        self.show(promised, remember=False)
        return self._shown.get(f"{service['ID']} {version}") == fingerprint(promised["Spec"])

    def catch_up(self) -> None:
        self._is_behind, self._catch_up_until = True, time.monotonic() + SECONDS_TO_ROLL_OUT
        if self._catching_up is None or self._catching_up.done():
            self._catching_up = asyncio.create_task(self._keep_catching_up())

    def _end(self, errand: Errand) -> None:
        self._tasks.discard(errand.task)
        if self._errands.get(errand.name) is errand:
            del self._errands[errand.name]
        if not errand.task.cancelled():
            self.catch_up()

    async def _keep_catching_up(self) -> None:
        pause, said = 0.05, ""
        while self._is_behind and time.monotonic() < self._catch_up_until:
            await asyncio.sleep(pause)
            self._is_behind, pause = False, min(pause * 1.5, _LONGEST_PAUSE)
            try:
                if await self.session.catch_up():
                    self._is_behind = True
            except TROUBLES as error:
                self._is_behind = True
                if said != str(error):
                    log("warning", chore="fences", why=(said := str(error)))


def fingerprint(spec: Spec) -> str:
    """Of all that a user decides. The spec itself holds environment values, and is not kept."""
    with suppress(UnreadableOverlay):
        return digest([essence(spec), spec["TaskTemplate"].get("ForceUpdate") or 0])
    return digest(spec)
