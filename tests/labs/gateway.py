"""A real `roost gateway` in front of a lab's engines."""

import itertools
import json
import sqlite3
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from typing import Any

from tests.labs.docker import IMAGE, ROOST, DockerLab, request_at
from tests.labs.waiting import wait_for

IDLE = ("sh", "-c", "trap exit TERM; sleep 9999 & wait")
_numbers = itertools.count()


class LabGateway:
    """It is ready when this returns, and ends with the lab's next `reset`.

    `engines` replaces the flags that name all the lab's engines.
    """

    def __init__(
        self,
        lab: DockerLab,
        *flags: object,
        engines: Sequence[object] | None = None,
        ledger=None,
        program=ROOST,
    ) -> None:
        self.lab, number = lab, next(_numbers)
        self.socket_path = lab.folder / f"gateway-{number}.sock"
        self.url = f"unix://{self.socket_path}"
        self.ledger = ledger or lab.folder / f"ledger-{number}.db"
        if engines is None:
            engines = [f"--engine={name}={lab.url(name)}" for name in lab.names]
        self._arguments = ("--listen", self.url, "--ledger", self.ledger, *engines, *flags)
        self.start(program)

    def start(self, program: Sequence[str] = ROOST) -> None:
        self.process = self.lab.spawn_roost("gateway", *self._arguments, program=program)
        self.says("event=ready")

    def says(self, text: str, times: int = 1) -> None:
        def has_said() -> bool:
            assert self.process.poll() is None, self.process.output()
            return self.process.output().count(text) >= times

        wait_for(has_said, f"the gateway to say {text}", timeout=40)

    def seconds_since(self, text: str) -> float:
        """Since it last said that."""
        line = [each for each in self.process.output().splitlines() if text in each][-1]
        said = datetime.fromisoformat(line.split()[0].removeprefix("time="))
        return time.time() - said.timestamp()

    def in_ledger(self, sql: str) -> list[tuple]:
        with closing(sqlite3.connect(self.ledger)) as ledger, ledger:
            return ledger.execute(sql).fetchall()

    def recipes(self) -> int:
        return len(self.in_ledger("SELECT id FROM roost_containers WHERE recipe <> ''"))

    def environ(self) -> dict[str, str]:
        return {**self.lab.environ(), "DOCKER_HOST": self.url}

    def run(self, *command: object, check: bool = True, **options: Any):
        """Any client, pointed at the gateway."""
        options = {"input": "", "text": True, "timeout": 120, "env": self.environ(), **options}
        done = subprocess.run(list(map(str, command)), capture_output=True, **options)
        assert not (check and done.returncode), f"{command}:\n{done.stdout}{done.stderr}"
        return done

    def docker(self, *arguments: object, **options: Any) -> str:
        return self.run("docker", *arguments, **options).stdout.strip()

    def request(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        status, answer = request_at(self.socket_path, method, path, body)
        return status, json.loads(answer) if answer.strip() else None

    def create(self, name: str = "", **fields: Any) -> tuple[int, Any]:
        body = {"Image": IMAGE, "Cmd": IDLE, **fields}
        return self.request("POST", f"/v1.41/containers/create?name={name}", body)

    def where(self, *, stopped_too: bool = True) -> dict[str, str]:
        """Each container's engine, by name, as the engines that run say it themselves."""
        found = [
            (each["Names"][0].removeprefix("/"), node)
            for node in self.lab.running_nodes()
            for each in self.lab.api(f"/containers/json?all={int(stopped_too)}", node=node)
        ]
        assert len(dict(found)) == len(found), f"a name is used twice: {found}"
        return dict(found)
