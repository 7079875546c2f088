"""How to make a container again on another engine."""

from typing import Any

import msgspec

from roost.formats.docker_json.containers import ContainerFacts, read_container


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
        "HostConfig": found["HostConfig"],
        "NetworkingConfig": {"EndpointsConfig": endpoints},
    }
    return msgspec.json.encode(body).decode()
