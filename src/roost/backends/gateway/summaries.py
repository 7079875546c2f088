"""What a list says of a container beyond its facts, for when its engine gives no list."""

from datetime import datetime
from typing import Any

import msgspec

_OF_A_MOUNT = ("Type", "Name", "Source", "Destination", "Driver", "Mode", "RW", "Propagation")
_OF_AN_ENDPOINT = ("NetworkID", "EndpointID", "Gateway", "IPAddress", "IPPrefixLen", "MacAddress")


def summary_of(found: dict[str, Any]) -> str:
    """JSON, from an inspect's answer. The ledger keeps it, so it has no command, nor any secret."""
    settings = found["NetworkSettings"]
    networks = settings.get("Networks") or {}
    summary = {
        "Created": int(datetime.fromisoformat(found["Created"]).timestamp()),
        "Image": found["Config"]["Image"],
        "ImageID": found["Image"],
        "Ports": [
            _port(exposed, binding)
            for exposed, bindings in (settings.get("Ports") or {}).items()
            for binding in bindings or [None]
        ],
        "HostConfig": {"NetworkMode": found["HostConfig"].get("NetworkMode")},
        "NetworkSettings": {
            "Networks": {name: _some(each, _OF_AN_ENDPOINT) for name, each in networks.items()}
        },
        "Mounts": sorted(
            (_some(each, _OF_A_MOUNT) for each in found.get("Mounts") or ()),
            key=lambda mount: mount.get("Destination", ""),
        ),
    }
    return msgspec.json.encode(summary).decode()


def _some(fields: dict[str, Any] | None, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in (fields or {}).items() if name in names}


def _port(exposed: str, binding: dict[str, str] | None) -> dict[str, Any]:
    number, _, protocol = exposed.partition("/")
    port = {"PrivatePort": int(number), "Type": protocol}
    if binding and binding["HostPort"].isdecimal():
        return {"IP": binding["HostIp"], "PublicPort": int(binding["HostPort"]), **port}
    return port
