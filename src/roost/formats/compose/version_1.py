"""Respells the keys that only version 1 of the Compose format has."""

from collections.abc import Collection
from typing import Any

from roost.formats.compose.writing import section


def upgrade(document: dict[str, Any]) -> None:
    """Its services are under `services` already."""
    services = document["services"]
    for service in services.values():
        _upgrade_service(service, services)
        for volume in service.get("volumes") or ():
            source, colon, _ = str(volume).partition(":")
            if colon and source[:1].isalnum() and "/" not in source:
                # Version 1 put no project's name before a volume's, and its data must be found.
                driver = {"driver": service["volume_driver"]} if "volume_driver" in service else {}
                section(document, "volumes").setdefault(source, {"name": source, **driver})


def _upgrade_service(service: dict[str, Any], names: Collection[str]) -> None:
    if net := service.pop("net", None):
        target = str(net).removeprefix("container:")
        service["network_mode"] = f"service:{target}" if target != net and target in names else net
    for old, new in (("log_driver", "driver"), ("log_opt", "options")):
        if old in service:
            section(service, "logging")[new] = service.pop(old)
    if "dockerfile" in service:
        context = service.get("build", ".")
        service["build"] = {"context": context, "dockerfile": service.pop("dockerfile")}
    if sources := service.get("volumes_from"):
        known = (*names, "container", "service")
        service["volumes_from"] = [
            each if str(each).partition(":")[0] in known else f"container:{each}"
            for each in sources
        ]
