"""What one transaction on the ledger reads and writes."""

import json
from collections.abc import Iterable, Mapping, Sequence

from roost.backends.gateway.ledger.rows import KnownEngine, Memory, Reservation
from roost.formats.docker_json.fleet_snapshot import digest

Statement = tuple[str, Sequence[object]]


class Transaction:
    """The ledger as a transaction found it. Changes are written when the transaction ends."""

    def __init__(
        self, gateway: str, keys: Mapping[str, str], now: float, edition: str, has_lapsed: bool
    ) -> None:
        self.now = now
        self.edition = edition
        """Another one means that the ledger was lost, and made anew."""
        self.has_lapsed = has_lapsed
        """The others didn't count this gateway as alive, so it may have missed reservations."""
        self.reservations: list[Reservation] = []
        self.statements: list[Statement] = []
        self.engines: list[KnownEngine] = []
        """Read only if the transaction asks for them."""
        self._gateway, self._keys = gateway, keys

    def reserve(self, reservation: Reservation, seconds: float) -> None:
        """Makes it, or renews it."""
        self._add(
            "INSERT INTO roost_reservations VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (token) DO UPDATE SET expires = excluded.expires",
            *reservation._replace(engine=self._key(reservation.engine), expires=self.now + seconds),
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
                "INSERT INTO roost_containers VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
                " SET engine = excluded.engine, facts = excluded.facts, details = excluded.details,"
                " recipe = CASE roost_containers.is_ghost WHEN 1 THEN '' ELSE excluded.recipe END,"
                " is_ghost = CASE roost_containers.is_ghost WHEN 1 THEN 1"
                " ELSE excluded.is_ghost END",
                *memory._replace(engine=self._key(memory.engine)),
            )

    def remember_volumes(self, engine: str, names: Sequence[str], *, replace: bool = True) -> None:
        action = "UPDATE SET names = excluded.names" if replace else "NOTHING"
        add = f"INSERT INTO roost_volumes VALUES (?, ?) ON CONFLICT (engine) DO {action}"
        self._add(add, self._key(engine), json.dumps(names))

    def settle(self, sources: Iterable[str], owner: str, engine: str) -> None:
        """Notes where the owner has these volumes and paths. That outlasts its container."""
        for source in sources:
            self._add(
                "INSERT INTO roost_homes VALUES (?, ?, ?)"
                " ON CONFLICT (source, owner) DO UPDATE SET engine = excluded.engine",
                digest(source),
                digest(owner),
                self._key(engine),
            )

    def owe(self, container_id: str, action: str | None) -> None:
        self._add("DELETE FROM roost_errands WHERE container = ?", container_id)
        if action:
            self._add("INSERT INTO roost_errands VALUES (?, ?)", container_id, action)

    def know(self, engine: KnownEngine) -> None:
        self._add("DELETE FROM roost_engines WHERE engine = ?", engine.key)
        row = (*engine[:4], json.dumps(engine.urls), engine.heard)
        self._add("INSERT INTO roost_engines VALUES (?, ?, ?, ?, ?, ?)", *row)

    def hear(self, engines: Iterable[str]) -> None:
        for key in map(self._key, engines):
            self._add("UPDATE roost_engines SET heard = ? WHERE engine = ?", self.now, key)

    def forget(self, container_ids: Iterable[str]) -> None:
        for container_id in container_ids:
            self._add("DELETE FROM roost_containers WHERE id = ?", container_id)
            self._add("DELETE FROM roost_reservations WHERE container = ?", container_id)
            self.owe(container_id, None)

    def leave(self) -> None:
        self._add("DELETE FROM roost_gateways WHERE id = ?", self._gateway)

    def _key(self, engine: str) -> str:
        return self._keys.get(engine, engine)

    def _add(self, sql: str, *values: object) -> None:
        self.statements.append((sql, values))
