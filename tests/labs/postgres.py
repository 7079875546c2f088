"""A real PostgreSQL server of the tests' own, on a unix socket."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Self

import psycopg

from tests.labs.programs import installing, require_commands, require_linux, run
from tests.labs.waiting import wait_for


def _programs() -> Path:
    """Debian's, or else conda-forge's."""
    with installing("postgres") as prefix:
        for server in (
            *Path("/usr/lib/postgresql").glob("*/bin/postgres"),
            prefix / "bin/postgres",
        ):
            if server.exists():
                return server.parent
        require_commands("micromamba")
        run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", "postgresql")
    return prefix / "bin"


class PostgresLab:
    def __enter__(self) -> Self:
        require_linux()
        self._programs = _programs()
        # PostgreSQL refuses to be root. In a namespace of its own, root can be someone else.
        self._as_user = ("unshare", "--map-user=65534") if os.geteuid() == 0 else ()
        self._folder = Path(tempfile.mkdtemp(prefix="pg-"))
        self.url = f"postgresql://lab:ledger-secret@/postgres?host={self._folder}"
        settings = ("--no-sync", "--username=lab", "--auth=trust")
        run(*self._as_user, self._programs / "initdb", *settings, self._folder / "data")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        settings = ("-D", self._folder / "data", "-k", self._folder, "-c", "listen_addresses=")
        command = [*self._as_user, self._programs / "postgres", *settings]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_for(self._answers, "PostgreSQL")

    def stop(self) -> None:
        self._server.send_signal(signal.SIGINT)
        self._server.wait()

    def run(self, sql: str) -> list[tuple]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def wipe(self) -> None:
        self.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    def _answers(self) -> bool:
        assert self._server.poll() is None, "PostgreSQL ended"
        try:
            return bool(self.run("SELECT 1"))
        except psycopg.OperationalError:
            return False
