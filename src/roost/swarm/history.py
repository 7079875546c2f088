"""The spec that `roost rollback` goes back to.

Every write to a service overwrites Swarm's own `PreviousSpec`, so roost saves it first. It holds
environment values, and so goes into a config's data, never into a label.
"""

import base64
import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from roost.docker import DockerClient, DockerError
from roost.formats.docker_json.overlays import (
    Spec,
    UnreadableOverlay,
    authored,
    essence,
    same_to_user,
)
from roost.swarm.stored import decode_stored

SAVED_LABEL = "roost.previous"  # Its value is the service's ID.
# On a spec that is only a step of roost's, and so nothing to roll back to.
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
        await client.post("/configs/create", body=spec)
    for config in older:
        if config["Spec"]["Name"] != name:
            await discard(client, config["ID"])


async def previous_spec(client: DockerClient, service: dict[str, Any]) -> Spec | None:
    """What the user had before the current spec, if that is known."""
    if previous := own_previous(service):
        return previous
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


async def discard(client: DockerClient, config_id: str) -> None:
    try:
        await client.delete(f"/configs/{config_id}")
    except DockerError as error:
        if error.status != 404:
            raise
