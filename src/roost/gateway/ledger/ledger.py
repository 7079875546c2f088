"""One gateway's transactions on the ledger. All gateways' transactions take turns."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from roost.gateway.ledger.databases import LedgerTrouble, database_at
from roost.gateway.ledger.rows import FORMAT, TABLES, Memory, Reservation

ALIVE_SECONDS = 10
_T = TypeVar("_T")
_Statement = tuple[str, Sequence[object]]


class Page:
    """The ledger as a transaction found it. Changes are written when the transaction ends."""

    def __init__(self, gateway: str, now: float, edition: str, has_lapsed: bool) -> None:
        self.now = now
        self.edition = edition
        """Another one means that the ledger was lost, and made anew."""
        self.has_lapsed = has_lapsed
        """The others didn't count this gateway as alive, so it may have missed reservations."""
        self.reservations: list[Reservation] = []
        self.statements: list[_Statement] = []
        self._gateway = gateway

    def reserve(self, reservation: Reservation, seconds: float) -> None:
        """Makes it, or renews it."""
        self._add(
            "INSERT INTO roost_reservations VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (token) DO UPDATE SET expires = excluded.expires",
            *reservation._replace(expires=self.now + seconds),
        )

    def confirm(self, token: str, container: str) -> None:
        self._add("UPDATE roost_reservations SET container = ? WHERE token = ?", container, token)

    def sight(self, token: str) -> None:
        """This gateway has asked the engine about the container, and needs no stand-in for it."""
        add = "INSERT INTO roost_sightings VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._add(add, token, self._gateway)

    def release(self, token: str) -> None:
        self._add("DELETE FROM roost_reservations WHERE token = ?", token)

    def sweep(self) -> None:
        """Forgets dead gateways, and reservations that every live one has sighted."""
        self._add("DELETE FROM roost_gateways WHERE alive_until < ?", self.now)
        self._add(
            "DELETE FROM roost_reservations WHERE container <> '' AND NOT EXISTS"
            " (SELECT 1 FROM roost_gateways g WHERE NOT EXISTS (SELECT 1 FROM roost_sightings s"
            " WHERE s.token = roost_reservations.token AND s.gateway = g.id))"
        )
        self._add(
            "DELETE FROM roost_sightings WHERE token NOT IN (SELECT token FROM roost_reservations)"
        )

    def remember(self, memories: Iterable[Memory]) -> None:
        for memory in memories:
            self._add(
                "INSERT INTO roost_containers VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
                " SET facts = excluded.facts, recipe = excluded.recipe, is_ghost = CASE"
                " WHEN roost_containers.is_ghost = 1 THEN 1 ELSE excluded.is_ghost END",
                *memory,
            )

    def remember_volumes(self, engine: str, names: Sequence[str]) -> None:
        self._add(
            "INSERT INTO roost_volumes VALUES (?, ?)"
            " ON CONFLICT (engine) DO UPDATE SET names = excluded.names",
            engine,
            json.dumps(names),
        )

    def forget(self, container_ids: Iterable[str]) -> None:
        for container_id in container_ids:
            self._add("DELETE FROM roost_containers WHERE id = ?", container_id)
            self._add("DELETE FROM roost_reservations WHERE container = ?", container_id)

    def leave(self) -> None:
        self._add("DELETE FROM roost_gateways WHERE id = ?", self._gateway)

    def _add(self, sql: str, *values: object) -> None:
        self.statements.append((sql, values))


class Ledger:
    """Raises `LedgerTrouble`, and connects again at the next use."""

    def __init__(self, place: str) -> None:
        self._database = database_at(place)
        self._gateway = secrets.token_hex(8)
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Page]:
        """Also counts as this gateway's heartbeat. Nothing inside may wait for an engine."""
        async with self._turn:
            try:
                page = await self._in_thread(self._open)
                yield page
            except BaseException:
                self._thread.submit(self._roll_back)
                raise
            await self._in_thread(lambda: self._commit(page.statements))

    async def memories(self, *, ghosts_only: bool = False) -> list[Memory]:
        listed = "SELECT * FROM roost_containers WHERE is_ghost >= ?"
        async with self._turn:
            rows = await self._in_thread(lambda: self._read(listed, [int(ghosts_only)]))
        return [Memory(*row) for row in rows]

    async def volumes(self) -> dict[str, list[str]]:
        """The names of each engine's volumes, when it was last heard from."""
        async with self._turn:
            rows = await self._in_thread(lambda: self._read("SELECT * FROM roost_volumes", []))
        return {engine: json.loads(names) for engine, names in rows}

    def close(self) -> None:
        self._thread.submit(self._database.close)
        self._thread.shutdown(wait=False)

    async def _in_thread(self, work: Callable[[], _T]) -> _T:
        def guarded() -> _T:
            try:
                return work()
            except self._database.errors as error:
                self._database.close()
                raise LedgerTrouble(self._database.explain(error)) from None

        # Shielded, or a commit that has yet to begin would be dropped with the lock still held.
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(guarded)))

    def _open(self) -> Page:
        try:
            return self._page(self._database.begin())
        except self._database.errors:
            # The connection may have been an old one, or the tables may be gone.
            self._database.close()
        now = self._database.begin()
        self._make_tables()
        return self._page(now)

    def _page(self, now: float) -> Page:
        run = self._database.run
        heads = run("SELECT version, edition FROM roost_ledger") or self._make_tables()
        version, edition = heads[0]
        if version != FORMAT:
            raise LedgerTrouble(f"the ledger has format {version}, from a later version of roost")
        alive = run("SELECT alive_until FROM roost_gateways WHERE id = ?", [self._gateway])
        page = Page(self._gateway, now, edition, has_lapsed=not alive)
        if not alive or alive[0][0] < now + ALIVE_SECONDS - 1:
            run(
                "INSERT INTO roost_gateways VALUES (?, ?)"
                " ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until",
                [self._gateway, now + ALIVE_SECONDS],
            )
        page.reservations = [Reservation(*row) for row in run("SELECT * FROM roost_reservations")]
        return page

    def _make_tables(self) -> list[tuple[int, str]]:
        run, head = self._database.run, "SELECT version, edition FROM roost_ledger"
        existing = self._database.table_names()
        heads = run(head) if "roost_ledger" in existing else []
        missing = [table for table in TABLES if table.split()[0] not in existing]
        if heads and (heads[0][0] != FORMAT or not missing):
            return heads
        for table in missing:
            run(f"CREATE TABLE {table}")
        run("DELETE FROM roost_ledger")
        run("INSERT INTO roost_ledger VALUES (?, ?)", [FORMAT, secrets.token_hex(8)])
        return run(head)

    def _read(self, sql: str, values: Sequence[object]) -> list[Any]:
        self._database.begin()
        rows = self._database.run(sql, values)
        self._database.run("COMMIT")
        return rows

    def _commit(self, statements: Sequence[_Statement]) -> None:
        for sql, values in statements:
            self._database.run(sql, values)
        self._database.run("COMMIT")

    def _roll_back(self) -> None:
        with suppress(*self._database.errors):
            self._database.close()
