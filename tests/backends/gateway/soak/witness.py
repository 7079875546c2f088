"""What the engines and their containers say themselves, with no gateway between."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.backends.gateway.soak.projects import SERVICES
from tests.labs import wait_for
from tests.labs.docker import DockerLab


class Container(NamedTuple):
    id: str
    name: str
    engine: str
    service: str
    number: int
    is_running: bool


class Start(NamedTuple):
    """`container` is None if it was gone before anyone could list it."""

    service: str
    container: Container | None
    tokens: dict[str, str]


class Witness:
    """Containers report through a pipe, which unlike their logs outlasts them and their engine."""

    def __init__(self, lab: DockerLab) -> None:
        # A bind from anywhere but a system folder would itself hold each container to its engine.
        self.lab, self.folder = lab, Path(tempfile.mkdtemp(prefix="soak-", dir="/dev/shm"))
        self.silent: set[str] = set()
        os.mkfifo(self.folder / "starts")
        self._pipe = os.open(self.folder / "starts", os.O_RDWR | os.O_NONBLOCK)
        self._listings: dict[str, list[Container]] = {}
        self._known: dict[str, Container] = {}
        self._reported: set[str] = set()

    def close(self) -> None:
        os.close(self._pipe)
        shutil.rmtree(self.folder)

    def containers(self) -> list[Container]:
        """Those of a silent engine are as they were last seen."""
        for engine in set(self.lab.names) - self.silent:
            listed = self.lab.api("/containers/json?all=1", node=engine)
            self._listings[engine] = [_container(engine, each) for each in listed]
        found = [each for listing in self._listings.values() for each in listing]
        self._known |= {each.id: each for each in found}
        return sorted(found, key=lambda each: (each.service, each.number, each.name))

    def starts(self) -> list[Start]:
        """Those since the last call. It waits for each running container's first report."""
        lines: list[list[str]] = []

        def all_have_reported() -> bool:
            running = {
                each.id
                for each in self.containers()
                if each.is_running and each.engine not in self.silent
            }
            with suppress(BlockingIOError):
                lines.extend(map(str.split, os.read(self._pipe, 1 << 20).decode().splitlines()))
            self._reported.update(line[0] for line in lines)
            return running <= self._reported

        wait_for(all_have_reported, "the containers to report their tokens")
        if any(line[0] not in self._known for line in lines):
            self.containers()
        return [
            Start(service, self._known.get(key), dict(pair.split("=") for pair in pairs))
            for key, service, *pairs in lines
        ]

    def forget_the_removed(self) -> None:
        self._known = {each.id: each for each in self.containers()}
        self._reported &= self._known.keys()

    def tokens_on_disk(self, container: Container) -> Iterator[tuple[str, str | None]]:
        root = f"/proc/{self.lab.pid_of(container.engine)}/root"
        mounts = self.lab.api(f"/containers/{container.id}/json", node=container.engine)["Mounts"]
        sources = {mount["Destination"]: mount["Source"] for mount in mounts}
        for kind in SERVICES[container.service].kinds:
            file = Path(root + sources[f"/{kind}"], "token")
            yield kind, file.read_text().strip() if file.exists() else None


def _container(engine: str, listed: dict) -> Container:
    labels = listed["Labels"]
    return Container(
        id=listed["Id"][:12],
        name="".join(listed["Names"] or ()).removeprefix("/"),
        engine=engine,
        service=labels["com.docker.compose.service"],
        number=int(labels["com.docker.compose.container-number"]),
        is_running=listed["State"] == "running",
    )
