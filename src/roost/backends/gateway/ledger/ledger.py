"""One gateway's transactions on the ledger. All gateways' transactions take turns."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from roost.backends.gateway.ledger.databases import LedgerTrouble, database_at
from roost.backends.gateway.ledger.rows import (
    FORMAT,
    FROM_FORMAT_1,
    TABLES,
    Homes,
    KnownEngine,
    Memory,
    Reservation,
)
from roost.backends.gateway.ledger.transaction import Statement, Transaction
from roost.formats.docker_json.fleet_snapshot import digest

ALIVE_SECONDS = 10
_T = TypeVar("_T")
_MOST_VALUES = 500


class Ledger:
    """Raises `LedgerTrouble`, and connects again at the next use."""

    def __init__(self, place: str) -> None:
        self.keys: Mapping[str, str] = {}
        """By this gateway's name for it, each engine's key. Callers deal only in names."""
        self._database = database_at(place)
        self._gateway = secrets.token_hex(8)
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def transaction(self, *, with_engines: bool = False) -> AsyncIterator[Transaction]:
        """Also counts as this gateway's heartbeat. Nothing inside may wait for an engine."""
        async with self._turn:
            try:
                transaction = await self._in_thread(self._open)
                if with_engines:
                    transaction.engines = await self._in_thread(self._engines)
                yield transaction
            except BaseException:
                with suppress(RuntimeError):  # The ledger is closed, which has done that.
                    self._thread.submit(self._roll_back)
                raise
            await self._in_thread(lambda: self._commit(transaction.statements))

    async def memories(self, *, ghosts_only: bool = False) -> list[Memory]:
        listed = "SELECT * FROM roost_containers WHERE is_ghost >= ?"
        rows = await self._rows(listed, int(ghosts_only))
        return [Memory(row[0], self._name(row[1]), *row[2:]) for row in rows]

    async def volumes(self) -> dict[str, list[str]]:
        """The names of each engine's volumes, when it was last heard from."""
        rows = await self._rows("SELECT * FROM roost_volumes")
        return {self._name(key): json.loads(names) for key, names in rows}

    async def homes(self, sources: Sequence[str], owner: str) -> dict[str, Homes]:
        found = {digest(source): source for source in sources}
        homes, digests, own = (
            {source: Homes(set(), set()) for source in sources},
            [*found],
            digest(owner),
        )
        for start in range(0, len(digests), _MOST_VALUES):
            some = digests[start : start + _MOST_VALUES]
            listed = (
                "SELECT DISTINCT source, owner = ?, engine FROM roost_homes"
                f" WHERE source IN ({', '.join('?' * len(some))})"
            )
            for source, is_own, key in await self._rows(listed, own, *some):
                entry = homes[found[source]]
                (entry.own if is_own else entry.others).add(self._name(key))
        return homes

    async def all_homes(self) -> list[tuple[str, str, str]]:
        rows = await self._rows("SELECT source, owner, engine FROM roost_homes ORDER BY 1, 2")
        return [(source, owner, self._name(key)) for source, owner, key in rows]

    async def deferred(self) -> dict[str, str]:
        return dict(await self._rows("SELECT * FROM roost_errands"))

    async def erase_deleted(self) -> bool:
        """Says whether no file holds a deleted row any more."""
        async with self._turn:
            return await self._in_thread(self._database.erase_deleted)

    def close(self) -> None:
        self._thread.submit(self._database.close)
        self._thread.shutdown(wait=False)

    def _name(self, key: str) -> str:
        """One that is not among this gateway's engines must not pass for one that is."""
        return next((name for name, own in self.keys.items() if own == key), f"/{key}")

    async def _rows(self, sql: str, *values: object) -> list[Any]:
        async with self._turn:
            return await self._in_thread(lambda: self._read(sql, values))

    async def _in_thread(self, work: Callable[[], _T]) -> _T:
        def guarded() -> _T:
            try:
                return work()
            except self._database.errors as error:
                self._database.close()
                raise LedgerTrouble(self._database.explain(error)) from None

        # Shielded, or a commit that has yet to begin would be dropped with the lock still held.
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(guarded)))

    def _open(self) -> Transaction:
        try:
            return self._transaction(self._database.begin())
        except self._database.errors:
            # The connection may have been an old one, or the tables may be gone.
            self._database.close()
        now = self._database.begin()
        self._make_tables()
        return self._transaction(now)

    def _transaction(self, now: float) -> Transaction:
        run = self._database.run
        heads = run("SELECT version, edition FROM roost_ledger") or self._make_tables()
        version, edition = (self._make_tables() if heads[0][0] == 1 else heads)[0]
        if version != FORMAT:
            raise LedgerTrouble(f"the ledger has format {version}, from a later version of roost")
        alive = run("SELECT alive_until FROM roost_gateways WHERE id = ?", [self._gateway])
        transaction = Transaction(self._gateway, self.keys, now, edition, has_lapsed=not alive)
        if not alive or alive[0][0] < now + ALIVE_SECONDS - 1:
            run(
                "INSERT INTO roost_gateways VALUES (?, ?)"
                " ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until",
                [self._gateway, now + ALIVE_SECONDS],
            )
        rows = run("SELECT * FROM roost_reservations")
        transaction.reservations = [
            Reservation(row[0], self._name(row[1]), *row[2:]) for row in rows
        ]
        return transaction

    def _engines(self) -> list[KnownEngine]:
        return [
            KnownEngine(key, name, engine_id, hostname, tuple(json.loads(urls)), heard)
            for key, name, engine_id, hostname, urls, heard in self._database.run(
                "SELECT * FROM roost_engines ORDER BY engine"
            )
        ]

    def _make_tables(self) -> list[tuple[int, str]]:
        run, head = self._database.run, "SELECT version, edition FROM roost_ledger"
        existing = self._database.table_names()
        heads = run(head) if "roost_ledger" in existing else []
        missing = [table for table in TABLES if table.split()[0] not in existing]
        if heads and (heads[0][0] > FORMAT or not missing):
            return heads
        if heads and heads[0][0] == 1 and "roost_containers" in existing:
            run(FROM_FORMAT_1)
        for table in missing:
            run(f"CREATE TABLE {table}")
        run("DELETE FROM roost_ledger")
        run("INSERT INTO roost_ledger VALUES (?, ?)", [FORMAT, secrets.token_hex(8)])
        return run(head)

    def _read(self, sql: str, values: Sequence[object]) -> list[Any]:
        try:
            self._database.begin()
            rows = self._database.run(sql, values)
        except self._database.errors:  # As for a transaction, which knows how to mend that.
            self._database.close()
            self._database.begin()
            self._make_tables()
            rows = self._database.run(sql, values)
        self._database.run("COMMIT")
        return rows

    def _commit(self, statements: Sequence[Statement]) -> None:
        for sql, values in statements:
            self._database.run(sql, values)
        self._database.run("COMMIT")

    def _roll_back(self) -> None:
        with suppress(*self._database.errors):
            self._database.close()
