"""Holds a name and a place from the moment of a decision until every gateway has seen the result.

That is the cure for creates that race: each decision is made under the ledger's lock, and counts
the reservations of all before it.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import PATIENCE, Fleet
from roost.backends.gateway.inventory import KnownContainer
from roost.backends.gateway.ledger import Ledger, LedgerTrouble, Reservation, Transaction
from roost.clients.docker import DockerError, Unreachable
from roost.formats.docker_json.containers import ContainerFacts
from roost.runtime import Coalesced, log, time_limit
from roost.runtime.timing import Deadline

TEND_EVERY = 1.0
# Long enough for every other gateway to write its reservations into a ledger that was made anew.
_QUARANTINE = 2.5 * TEND_EVERY
_MOST_ATTEMPTS = 4


class NoPlace(ApiError):
    """The name or every place is taken, as far as this gateway knows."""


@dataclass
class _Claim:
    name: str
    facts: ContainerFacts | None
    choose: Callable[[], str]
    own: str
    outcome: Reservation | Exception | None = None
    """`None` if this gateway's view was too old to decide on."""


class Reservations:
    """`lifetime` is how many seconds a create whose outcome is unknown keeps its place at least."""

    def __init__(self, fleet: Fleet, ledger: Ledger, lifetime: float) -> None:
        self.edition = ""
        self.count = 0
        self.on_made: Callable[[Transaction, Collection[str]], None] = lambda transaction, ids: None
        """Writes what must be known of new containers, before their reservations can end."""
        self._fleet, self._ledger, self._lifetime = fleet, ledger, lifetime
        self._in_hand: dict[str, Reservation] = {}
        self._usable: dict[str, Deadline] = {}
        self._sighted: set[str] = set()
        self._trust_lists_from = 0.0
        self._decide_from = 0.0
        self._claims: list[_Claim] = []
        self._settled: list[tuple[Reservation, str]] = []
        self._catch_up = Coalesced(self._look_afresh)
        self._transact = Coalesced(self._write_all)

    async def take(
        self, name: str, facts: ContainerFacts | None, choose: Callable[[], str], own: str = ""
    ) -> Reservation:
        """Reserves the name, and with `facts` a place on the engine that `choose` names.

        `own` is the ID of a container that may have the name already. The caller owes `settle`.
        """
        refusal = None
        for _ in range(_MOST_ATTEMPTS):
            if (quarantine := self._decide_from - time.monotonic()) > 0:
                await asyncio.sleep(quarantine)
            self._claims.append(claim := _Claim(name, facts, choose, own))
            await self._transact()
            outcome = claim.outcome
            if isinstance(outcome, Reservation):
                return outcome
            if outcome and (refusal or not isinstance(outcome, NoPlace)):
                raise outcome
            # What stands in the way may have been removed a moment ago, through another gateway.
            refusal = outcome or refusal
            await self._catch_up()
        raise ApiError(503, "the gateway can't get a fresh view of its engines")

    def insist_on_held(self, reservation: Reservation) -> None:
        """For just before the engine is called, in case this process stood still for long."""
        if self._usable[reservation.token].has_passed:
            raise ApiError(503, "the reservation ran out before it was used; try again")

    async def settle(self, reservation: Reservation, container_id: str | None) -> None:
        """The engine made this container, which is in the inventory by now; or, for "", none.

        With `None` nobody knows, and the reservation stays until `tend` has asked the engine.
        """
        del self._in_hand[reservation.token], self._usable[reservation.token]
        if container_id is not None:
            self._settled.append((reservation, container_id))
            await self._transact()

    async def give_up(self, name: str) -> bool:
        """Frees a name that is held on an engine which is down. Says whether one was."""
        down = {key for key, engine in self._fleet.engines.items() if not engine.is_up}
        if not down:
            return False
        async with self._ledger.transaction() as transaction:
            self.take_note(transaction)
            held = [r for r in transaction.reservations if r.name == name and r.engine in down]
            for reservation in held:
                transaction.release(reservation.token)
        return bool(held)

    async def tend(self) -> None:
        """Renews this gateway's reservations, and asks the engines about all the others."""
        async with self._ledger.transaction() as transaction:
            usable, renewing = Deadline(self._lifetime / 2), list(self._in_hand.values())
            self.take_note(transaction)
            for reservation in renewing:
                transaction.reserve(reservation, self._lifetime)
            self._sight(transaction, self._sighted)
        self._usable |= {each.token: usable for each in renewing if each.token in self._usable}
        others = [
            r for r in transaction.reservations if r.token not in {*self._in_hand, *self._sighted}
        ]
        answers = await asyncio.gather(*map(self._inquire, others))
        if any(answer is not None for answer in answers):
            await self._record(others, answers, transaction.now)

    async def _write_all(self) -> None:
        """One transaction serves all who wait, and decides their claims one after another."""
        claims, settled, self._claims, self._settled = self._claims, self._settled, [], []
        if not claims and not settled:
            return
        try:
            async with self._ledger.transaction() as transaction:
                began, usable = time.monotonic(), Deadline(self._lifetime / 2)
                self.take_note(transaction)
                done = self._sighted | self._write_settled(transaction, settled)
                if claims and self._is_fresh(began):
                    pending = [each for each in transaction.reservations if each.token not in done]
                    for claim in claims:
                        self._decide(transaction, claim, pending)
        except LedgerTrouble as trouble:  # What was settled is left for `tend`.
            for claim in claims:
                claim.outcome = trouble
        for claim in claims:
            if isinstance(held := claim.outcome, Reservation):
                self._in_hand[held.token], self._usable[held.token] = held, usable

    def _write_settled(
        self, transaction: Transaction, settled: Sequence[tuple[Reservation, str]]
    ) -> set[str]:
        listed = {each.token for each in transaction.reservations}
        for reservation, container_id in settled:
            if not container_id:
                transaction.release(reservation.token)
                continue
            if reservation.token not in listed:  # The ledger was lost meanwhile.
                transaction.reserve(reservation, self._lifetime)
            transaction.confirm(reservation.token, container_id)
        if made := [reservation.token for reservation, container_id in settled if container_id]:
            self.on_made(transaction, [container_id for _, container_id in settled if container_id])
            self._sight(transaction, made)
        return {reservation.token for reservation, _ in settled}

    def _is_fresh(self, now: float) -> bool:
        listings = (engine.listed_at for engine in self._fleet.up())
        return now >= self._decide_from and min(listings, default=now) >= self._trust_lists_from

    def _decide(self, transaction: Transaction, claim: _Claim, pending: list[Reservation]) -> None:
        try:
            self._book(pending)
            self._insist_on_free(claim.name, claim.own, pending)
            engine = claim.choose()
        except Exception as error:  # It is raised to that claim's caller alone.
            claim.outcome = error
            return
        facts = "" if claim.facts is None else msgspec.json.encode(claim.facts).decode()
        claim.outcome = reservation = Reservation(secrets.token_hex(12), engine, claim.name, facts)
        transaction.reserve(reservation, self._lifetime)
        pending.append(reservation)

    def take_note(self, transaction: Transaction) -> None:
        """Of what the ledger says about this gateway. Every transaction must."""
        if transaction.has_lapsed or transaction.edition != self.edition:
            self._trust_lists_from = time.monotonic()
        if self.edition not in ("", transaction.edition):
            log("ledger-lost", why="it is made anew from the engines")
            self._trust_lists_from = self._decide_from = time.monotonic() + _QUARANTINE
        self.edition, self.count = transaction.edition, len(transaction.reservations)
        self._sighted &= {each.token for each in transaction.reservations}

    def _book(self, pending: Sequence[Reservation]) -> None:
        """Lets reservations stand in for the containers that this gateway has yet to see."""
        inventory = self._fleet.inventory
        standing = {}
        for reservation in filter(lambda each: each.facts, pending):
            container = inventory.reserved.get(reservation.token) or KnownContainer(
                engine=reservation.engine,
                facts=msgspec.json.decode(reservation.facts, type=ContainerFacts),
            )
            has_arrived = reservation.container in inventory.containers or any(
                seen.engine == container.engine
                and container.facts.labels.items() <= seen.facts.labels.items()
                for seen in inventory.named(container.name)
            )
            if not has_arrived:
                standing[reservation.token] = container
        for token in inventory.reserved.keys() - standing.keys():
            inventory.unreserve(token)
        for token in standing.keys() - inventory.reserved.keys():
            inventory.reserve(token, standing[token])

    def _insist_on_free(self, name: str, own: str, pending: Sequence[Reservation]) -> None:
        holders = [each.id for each in self._fleet.inventory.named(name)]
        holders += [each.container or each.token for each in pending if each.name == name]
        if holder := next((each for each in holders if each != own), None):
            raise NoPlace(
                409,
                f"{'Error when allocating new name: ' if own else ''}"
                f'Conflict. The container name "/{name}" is already in use by container '
                f'"{holder}". You have to remove (or rename) that container to be able to reuse '
                "that name.",
            )

    async def _look_afresh(self) -> None:
        await asyncio.gather(self.tend(), self._fleet.refresh("containers"))

    async def _inquire(self, reservation: Reservation) -> str | None:
        """The ID of its container, "" if there is none, or `None` if the engine can't say."""
        engine = self._fleet.engines.get(reservation.engine)
        if engine is None:
            return ""  # Another gateway's, or one that was taken out of the fleet.
        if engine.is_up:
            with suppress(DockerError, Unreachable, TimeoutError):
                async with time_limit(PATIENCE):
                    found = await engine.look_up(reservation.container or reservation.name)
                is_it = found and (reservation.container or found.name == reservation.name)
                return found.id if found and is_it else ""
        return None

    async def _record(
        self, asked: Sequence[Reservation], answers: Sequence[str | None], asked_at: float
    ) -> None:
        async with self._ledger.transaction() as transaction:
            self.take_note(transaction)
            current = {each.token: each for each in transaction.reservations}
            sighted = []
            for reservation, answer in zip(asked, answers, strict=True):
                if answer is None or reservation.token not in current:
                    continue
                if answer and not reservation.container:
                    transaction.confirm(reservation.token, answer)
                if answer or reservation.container:
                    sighted.append(reservation.token)
                    self.on_made(transaction, [answer] if answer else [])
                elif current[reservation.token] == reservation and reservation.expires < asked_at:
                    transaction.release(reservation.token)
                    why = "its create never reached the engine"
                    log("release", name=reservation.name, engine=reservation.engine, why=why)
            self._sight(transaction, sighted)

    def _sight(self, transaction: Transaction, tokens: Iterable[str]) -> None:
        for token in list(tokens):
            self._sighted.add(token)
            transaction.sight(token)
        transaction.sweep()
