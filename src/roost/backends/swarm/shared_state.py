"""What all roost processes on one Swarm share, kept in the label of a config that nothing mounts.

Writing a config touches no task, which can't be said of a service or a node.
"""

import base64
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from roost.backends.swarm.errors import Outdated, Unsafe
from roost.backends.swarm.stored import decode_stored
from roost.clients.docker import DockerClient, DockerError

STATE_NAME = "roost-board"
STATE_LABEL = "roost.board"
FORMAT = 1
EVERYTHING = "*"
_NOTE = b"roost keeps its lease, pauses and failed moves in this config's labels.\n"
_ATTEMPTS = 20
_LONGEST_HEARTBEAT = 300


class Ownership(Struct, frozen=True):
    """Times in the shared state are by the writer's manager's clock, in seconds since the epoch."""

    holder: str
    until: float
    """Managers' clocks differ, so a lease goes by whether this changes, and not by what it says."""
    services: tuple[str, ...] = ()


class FailedMove(Struct, frozen=True):
    """A move that didn't work, and is not tried again before `until`."""

    service: str
    """Its ID."""
    node: str
    """Its ID."""
    why: str
    attempts: int
    until: float
    template: str
    """A digest of the task's spec. Another spec may well start there."""


class ErasedTask(Struct, frozen=True):
    """One that Swarm no longer lists, and whose container may run until `until`. All go by ID."""

    id: str
    service: str
    node: str
    until: float


class SharedState(Struct, frozen=True, kw_only=True):
    """A stored format."""

    version: int = FORMAT
    lease: Ownership | None = None
    claims: tuple[Ownership, ...] = ()
    """Of the processes that are deploying or moving services."""
    controller: Ownership | None = None
    """The latest heartbeat of any controller."""
    settling: tuple[str, ...] = ()
    """The nodes that the controller moves nothing to yet, by name."""
    ruled: dict[str, bool] = {}
    """By a service's ID, whether it should have rules. A stock deploy drops those in `x-roost`."""
    rolled_back: dict[str, float] = {}
    """By its digest, a spec that a controller has gone back to, and until when that is news."""
    paused: tuple[str, ...] = ()
    """Names of services as Docker has them, or `EVERYTHING`."""
    failures: tuple[FailedMove, ...] = ()
    erased: tuple[ErasedTask, ...] = ()

    def is_paused(self, service_name: str) -> bool:
        return EVERYTHING in self.paused or service_name in self.paused

    def has_controller(self, now: float) -> bool:
        # A heartbeat far in the future was made before the manager's clock was set back.
        return self.controller is not None and 0 < self.controller.until - now < _LONGEST_HEARTBEAT


async def read_shared_state(client: DockerClient) -> SharedState:
    return _decoded(await _find(client))


async def change_shared_state(
    client: DockerClient, edit: Callable[[SharedState], SharedState]
) -> SharedState:
    """Applies `edit` to the latest state, again if another process wrote first."""
    for _ in range(_ATTEMPTS):
        config = await _find(client)
        before = _decoded(config)
        after = edit(before)
        if after == before:
            return after
        labels = {STATE_LABEL: msgspec.json.encode(after).decode()}
        try:
            if config is None:
                data = base64.b64encode(_NOTE).decode()
                spec = {"Name": STATE_NAME, "Labels": labels, "Data": data}
                await client.post("/configs/create", body=spec)
            else:
                path, version = f"/configs/{config['ID']}/update", config["Version"]["Index"]
                await client.post(path, {"version": version}, {**config["Spec"], "Labels": labels})
        except DockerError as error:
            if not (error.is_stale or error.is_leaderless or error.status in (404, 409)):
                raise
        else:
            return after
    raise Outdated(f"others kept writing to the config {STATE_NAME}")


async def remove_shared_state(client: DockerClient) -> None:
    if config := await _find(client):
        await client.delete(f"/configs/{config['ID']}")


async def _find(client: DockerClient) -> dict[str, Any] | None:
    configs = await client.get("/configs", {"filters": {"name": [STATE_NAME]}})
    return next((each for each in configs or () if each["Spec"]["Name"] == STATE_NAME), None)


def _decoded(config: dict[str, Any] | None) -> SharedState:
    if config is None:
        return SharedState()
    try:
        text = (config["Spec"]["Labels"] or {})[STATE_LABEL]
        return decode_stored(text, SharedState, FORMAT, STATE_NAME)
    except (KeyError, msgspec.DecodeError):
        raise Unsafe(
            f"the config {STATE_NAME} is damaged, or not roost's; "
            f"`docker config rm {STATE_NAME}` clears it, with any pauses"
        ) from None
