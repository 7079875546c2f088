"""The spec that `roost rollback` goes back to.

Every write to a service overwrites Swarm's own `PreviousSpec`, so roost saves it first. It holds
environment values, and so goes into a config's data, never into a label.
"""

import base64
import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from roost.backends.swarm.stored import decode_stored
from roost.clients.docker import DockerClient, DockerError
from roost.formats.docker_json.overlays import (
    Spec,
    UnreadableOverlay,
    authored,
    essence,
    same_to_user,
)

SAVED_LABEL = "roost.previous"  # Its value is the service's ID.
# Format 1 has it on a spec that was only a step of roost's, and so is nothing to roll back to.
INTERIM_LABEL = "roost.interim"
FORMAT = 1


class Saved(Struct, frozen=True):
    """A stored format."""

    version: int
    replaced_by: str
    """The digest of the spec that came after it."""
    spec: Spec


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def own_previous(service: dict[str, Any]) -> Spec | None:
    """Swarm's `PreviousSpec` as its user wrote it, unless a write of roost's replaced it."""
    previous = service.get("PreviousSpec")
    if previous is None or INTERIM_LABEL in (previous.get("Labels") or ()):
        return None
    try:
        if same_to_user(previous, service["Spec"]):
            return None
        return authored(previous)
    except UnreadableOverlay:
        return None


async def save(client: DockerClient, service_id: str, previous: Spec, current: Spec) -> None:
    """Notes that `current` took the place of `previous`."""
    saved = Saved(FORMAT, digest(essence(current)), authored(previous))
    name = f"roost-previous-{service_id}-{digest(saved)}"
    older = await saved_configs(client, service_id)
    if all(config["Spec"]["Name"] != name for config in older):
        data = base64.b64encode(msgspec.json.encode(saved)).decode()
        spec = {"Name": name, "Labels": {SAVED_LABEL: service_id}, "Data": data}
        try:
            await client.patiently(lambda: client.post("/configs/create", body=spec))
        except DockerError as error:
            if error.status != 409:  # The name says what it holds.
                raise
    for config in older:
        if config["Spec"]["Name"] != name:
            await discard(client, config["ID"])


async def previous_spec(client: DockerClient, service: dict[str, Any]) -> Spec | None:
    """What the user had before the current spec, if that is known."""
    own, saved = own_previous(service), await _saved_spec(client, service)
    # A deploy removes surplus tasks first, so Swarm's own has the count that came after.
    is_same = own and saved and same_to_user({**own, "Mode": saved.get("Mode")}, saved)
    return saved if is_same else own or saved


async def _saved_spec(client: DockerClient, service: dict[str, Any]) -> Spec | None:
    current = digest(essence(service["Spec"]))
    configs = await saved_configs(client, service["ID"])
    for config in sorted(configs, key=lambda each: -each["Version"]["Index"]):
        spec = config["Spec"]
        try:
            saved = decode_stored(base64.b64decode(spec["Data"]), Saved, FORMAT, spec["Name"])
        except (KeyError, ValueError, msgspec.DecodeError):
            continue
        if saved.replaced_by == current:
            return saved.spec
    return None


async def saved_configs(client: DockerClient, service_id: str = "") -> list[dict[str, Any]]:
    """Those of one service, or of all."""
    label = f"{SAVED_LABEL}={service_id}" if service_id else SAVED_LABEL
    return list(await client.get("/configs", {"filters": {"label": [label]}}) or ())


async def forget(client: DockerClient, service_id: str = "") -> None:
    """What is saved of one service, or of all."""
    for config in await saved_configs(client, service_id):
        await discard(client, config["ID"])


async def discard(client: DockerClient, config_id: str) -> None:
    try:
        await client.patiently(lambda: client.delete(f"/configs/{config_id}"))
    except DockerError as error:
        if error.status != 404:
            raise
