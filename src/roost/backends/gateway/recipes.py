"""How to make a container again on another engine."""

from typing import Any

import msgspec

from roost.backends.gateway.inventory import KnownContainer
from roost.backends.gateway.mounts import new_anonymous, written_paths
from roost.formats.docker_json.containers import ContainerFacts, read_container

_IMAGE_ID = "ImageID"  # Beside the fields of a create. A ledger of the first format has none.


class Recipe:
    def __init__(self, container: KnownContainer) -> None:
        self.body: dict[str, Any] = msgspec.json.decode(container.recipe)
        self.image_id: str = self.body.pop(_IMAGE_ID, self.body["Image"])
        self.may_leave_data = read_container(container.facts).may_leave_data

    def data_in_the_way(self) -> list[str]:
        """What it would leave behind, beside named volumes, unless its `move` allows that."""
        if self.may_leave_data:
            return []
        return [*written_paths(self.body["HostConfig"]), *new_anonymous(self.body)]


def recipe_for(found: dict[str, Any], facts: ContainerFacts) -> str:
    """A create's body as JSON, from an inspect's answer. Empty unless it is to be rescheduled."""
    if not found["State"]["Running"] or read_container(facts).reschedule != "on-node-failure":
        return ""
    config, short_id = dict(found["Config"]), found["Id"][:12]
    if config.get("Hostname") == short_id:
        del config["Hostname"]
    endpoints = {
        name: {
            "Aliases": [alias for alias in endpoint.get("Aliases") or () if alias != short_id],
            "IPAMConfig": endpoint.get("IPAMConfig"),
            "Links": endpoint.get("Links"),
        }
        for name, endpoint in (found["NetworkSettings"].get("Networks") or {}).items()
    }
    body = {
        **config,
        _IMAGE_ID: found["Image"],
        "HostConfig": found["HostConfig"],
        "NetworkingConfig": {"EndpointsConfig": endpoints},
    }
    return msgspec.json.encode(body).decode()
