"""What the gateway has under way on one Swarm, and how services look to clients meanwhile."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from roost.backends.gateway.recent import Recent
from roost.backends.gateway.services.deploy_job import SECONDS_TO_ROLL_OUT, DeployJob
from roost.backends.swarm.deploy import Session
from roost.backends.swarm.errors import TROUBLES
from roost.backends.swarm.history import digest
from roost.clients.docker import ELECTION, DockerClient, Endpoint
from roost.formats.docker_json.overlays import Spec, UnreadableOverlay, essence
from roost.runtime import log

_MOST_VERSIONS_REMEMBERED = 1 << 14
_LONGEST_PAUSE = 2


class PendingDeploys:
    """Its tasks undo their steering when they are cancelled, as they are when the loop ends."""

    def __init__(self, endpoint: Endpoint) -> None:
        # A client of its own, which outlasts the fleet's.
        self.session = Session(DockerClient(endpoint, patience=ELECTION), "gateway")
        self.admission = asyncio.Lock()
        """Held from the check of a client's version until its spec is written."""
        self._jobs: dict[str, DeployJob] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._shown: Recent[str] = Recent(_MOST_VERSIONS_REMEMBERED)
        """Fingerprints, by a service's ID and version."""
        self._catching_up: asyncio.Task[None] | None = None
        self._catch_up_until = 0.0
        self._is_behind = False

    def is_busy_with(self, name: str) -> bool:
        return name in self._jobs

    async def begin(self, job: DeployJob) -> None:
        """Returns once the manager has answered its spec."""
        self._tasks.add(job.task)
        job.task.add_done_callback(lambda _: self._end(job))
        if await job.written() and not job.task.done():
            self._jobs[job.name] = job

    def show(self, service: dict[str, Any], *, remember: bool = True) -> None:
        """Makes it say what was promised, or a client that waits would be done too soon."""
        name, version = service["Spec"].get("Name", ""), service["Version"]["Index"]
        status, job = service.get("UpdateStatus") or {}, self._jobs.get(name)
        if job and status.get("State") == "completed":
            service["UpdateStatus"] = {**status, "State": "updating"}
        if job and job.replicas is not None:
            service["Spec"]["Mode"] = {"Replicated": {"Replicas": job.replicas}}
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

    def _end(self, job: DeployJob) -> None:
        self._tasks.discard(job.task)
        if self._jobs.get(job.name) is job:
            del self._jobs[job.name]
        if not job.task.cancelled():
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
