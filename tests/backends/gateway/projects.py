"""A Compose project that is run through a gateway."""

from pathlib import Path

import yaml

from tests.labs.docker import IMAGE
from tests.labs.gateway import LabGateway

GREETS = 'sh -c "echo hello from $$(hostname); trap exit TERM; sleep 9999 & wait"'


class Project:
    def __init__(self, gateway: LabGateway, program: Path, folder: Path) -> None:
        self.gateway, self._program, self.file = gateway, program, folder / "docker-compose.yml"

    def write(self, volumes=(), **services) -> None:
        services = {
            name: {"image": IMAGE, "command": GREETS, **fields} for name, fields in services.items()
        }
        self.file.write_text(yaml.dump({"services": services, "volumes": dict.fromkeys(volumes)}))

    def __call__(self, *arguments, check=True):
        command = (self._program, "-p", "ci", "-f", self.file, *arguments)
        return self.gateway.run(*command, check=check)

    def ids(self) -> set[str]:
        return set(self.gateway.docker("ps", "-aq").split())

    def engines_of(self, service: str) -> list[str]:
        running = self.gateway.where(stopped_too=False)
        return sorted(engine for name, engine in running.items() if name[3:].startswith(service))
