"""The two databases, behind one blocking interface. SQL is written with `?` for values."""

import os
import re
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

_LOCK_SECONDS = 10
_ADVISORY_LOCK = 0x726F6F7374  # "roost"
_MALFORMED = "the ledger's postgresql:// address is malformed"


class LedgerTrouble(Exception):
    """The ledger can't be used just now. The message holds no password."""


class Database(Protocol):
    errors: tuple[type[Exception], ...]

    def begin(self) -> float:
        """Connects if need be, takes the one lock, and returns the database's time."""

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Any]: ...

    def table_names(self) -> set[str]: ...

    def erase_deleted(self) -> bool:
        """Outside a transaction. False if it must be tried again."""

    def close(self) -> None:
        """Drops any transaction. `begin` may follow."""

    def explain(self, error: Exception) -> str: ...


def database_at(place: str) -> Database:
    if place.startswith(("postgresql://", "postgres://")):
        return _Postgres(place)
    if re.search(r"://|\b(dbname|host|user|password)=", place):
        raise LedgerTrouble("the ledger is the path of a file, or a postgresql:// address")
    return _Sqlite(place)


class _Sqlite:
    def __init__(self, path: str) -> None:
        self.errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
        self._path = os.path.abspath(path)
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def begin(self) -> float:
        # A deleted file would go on working for this process alone.
        if self._connection is None or self._inode != _inode_of(self._path):
            self.close()
            self._connect()
        self.run("BEGIN IMMEDIATE")
        return time.time()

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        assert self._connection is not None
        return self._connection.execute(sql, values).fetchall()

    def table_names(self) -> set[str]:
        return {name for (name,) in self.run("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def erase_deleted(self) -> bool:
        """`secure_delete` blanks the database, but the log keeps earlier copies of its pages."""
        return (
            self._connection is not None and not self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        )

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def explain(self, error: Exception) -> str:
        return f"{self._path}: {getattr(error, 'strerror', None) or error}"

    def _connect(self) -> None:
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        # Only a new file is opened here: closing any handle drops this process's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
            for leftover in ("-wal", "-shm"):
                with suppress(FileNotFoundError):
                    os.unlink(self._path + leftover)
        self._inode = _inode_of(self._path)
        self._connection = sqlite3.connect(self._path, timeout=_LOCK_SECONDS, isolation_level=None)
        self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA secure_delete = ON")


def _inode_of(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return -1


class _Postgres:
    def __init__(self, url: str) -> None:
        # libpq would take a piece of such a password for the host, and quote it in its errors.
        authority, _, path = url.partition("://")[2].partition("/")
        if authority.count("@") > 1 or "@" in path.partition("?")[0]:
            raise LedgerTrouble(f"{_MALFORMED}; in a password, write @ as %40 and / as %2F")
        try:
            import psycopg
        except ImportError:
            raise LedgerTrouble(
                "a PostgreSQL ledger needs libpq and psycopg. Run `pip install psycopg` where "
                "roost is installed, or `pipx inject roost psycopg`"
            ) from None
        self.errors: tuple[type[Exception], ...] = (psycopg.Error,)
        try:
            self._settings = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            # Its own message would quote the address, with the password.
            raise LedgerTrouble(_MALFORMED) from None
        self._connection: psycopg.Connection[Any] | None = None

    def begin(self) -> float:
        if self._connection is None:
            self._connect()
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        locked = "SELECT extract(epoch FROM clock_timestamp()) FROM pg_advisory_xact_lock(?)"
        return float(self.run(locked, [_ADVISORY_LOCK])[0][0])

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        assert self._connection is not None
        cursor = self._connection.execute(sql.replace("?", "%s"), values)
        return cursor.fetchall() if cursor.description else []

    def table_names(self) -> set[str]:
        listed = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {name for (name,) in self.run(listed)}

    def erase_deleted(self) -> bool:
        return True  # The server's files are its administrator's.

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def explain(self, error: Exception) -> str:
        return "PostgreSQL: " + " ".join(str(error).split())

    def _connect(self) -> None:
        import psycopg

        patience = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
        settings: dict[str, Any] = {**patience, **self._settings}
        self._connection = psycopg.connect(**settings, autocommit=True)
        # A gateway that freezes with the lock must not stop the others.
        self.run(f"SET idle_in_transaction_session_timeout = {_LOCK_SECONDS * 500}")
        self.run(f"SET lock_timeout = {_LOCK_SECONDS * 1000}")
