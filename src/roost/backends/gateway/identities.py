"""Tells which of the ledger's engines each of a gateway's is, whatever it is called today."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from roost.backends.gateway.fleet import PATIENCE, Fleet
from roost.backends.gateway.ledger import KnownEngine, Ledger
from roost.backends.gateway.membership import Members, distinct
from roost.backends.gateway.reservations import Reservations
from roost.clients.docker import DockerClient, DockerError, Endpoint, Unreachable
from roost.runtime import log

_MOST_URLS = 8  # Gateways may reach one engine in different ways.


class Candidate(NamedTuple):
    """An engine that hasn't answered has no `id` and no `hostname`."""

    name: str
    url: str
    id: str = ""
    hostname: str = ""


# From the surest sign down. Cloned machines share an ID, and a wiped engine gets a new one.
_SIGNS: tuple[Callable[[Candidate, KnownEngine], object], ...] = (
    lambda new, old: new.id and new.id == old.id and new.url in old.urls,
    lambda new, old: new.id and (new.id, new.hostname) == (old.id, old.hostname),
    lambda new, old: new.url in old.urls and not (new.id and old.id),
    lambda new, old: new.id and new.id == old.id,
    lambda new, old: new.url in old.urls and new.hostname == old.hostname,
    lambda new, old: new.name == old.name and not (new.id and old.id),
)


def recognised(
    candidates: Sequence[Candidate], known: Sequence[KnownEngine]
) -> list[KnownEngine | None]:
    found: list[KnownEngine | None] = [None] * len(candidates)
    for sign in _SIGNS:
        for index, new in enumerate(candidates):
            alike = (old for old in known if old not in found and sign(new, old))
            found[index] = found[index] or next(alike, None)
    return found


class Identities:
    def __init__(self, fleet: Fleet, ledger: Ledger, reservations: Reservations) -> None:
        self._fleet, self._ledger, self._reservations = fleet, ledger, reservations
        self._noted: tuple[str, list[Candidate]] = "", []

    async def admit(self, members: Members) -> Members:
        """Returns them with a name each."""
        candidates = await asyncio.gather(*(self._ask(each.name, at) for each, at in members))
        names = await self._note(candidates, [at.address.host or at.url for _, at in members])
        named = zip(members, names, strict=True)
        return distinct([(replace(each, name=name), at) for (each, at), name in named])

    async def review(self) -> None:
        """An engine that was silent may turn out to be another, and a ledger may be lost."""
        engines = self._fleet.engines.values()
        candidates = [_candidate(each.name, each.endpoint, each.info) for each in engines]
        if (self._reservations.edition, candidates) != self._noted:
            await self._note(candidates, [each.name for each in engines])

    async def vouch_for(self, names: Collection[str]) -> dict[str, float]:
        """Says that those are up. Returns for each engine how long ago any gateway said so."""
        async with self._ledger.transaction(with_engines=True) as transaction:
            self._reservations.take_note(transaction)
            transaction.hear(names)
        heard = {each.key: transaction.now - each.heard for each in transaction.engines}
        return {name: heard[key] for name, key in self._ledger.keys.items() if key in heard}

    async def _ask(self, name: str, endpoint: Endpoint) -> Candidate:
        for engine in self._fleet.engines.values():
            if engine.endpoint == endpoint:
                return _candidate(name, endpoint, engine.info)
        try:
            async with DockerClient(endpoint, PATIENCE) as client:
                return _candidate(name, endpoint, await client.get("/info"))
        except (DockerError, Unreachable):
            return Candidate(name, endpoint.url)

    async def _note(self, candidates: Sequence[Candidate], fallbacks: Sequence[str]) -> list[str]:
        keys: list[tuple[str, str]] = []
        async with self._ledger.transaction(with_engines=True) as transaction:
            self._reservations.take_note(transaction)
            olds, taken = (
                recognised(candidates, transaction.engines),
                {each.key for each in transaction.engines},
            )
            for new, old, fallback in zip(candidates, olds, fallbacks, strict=True):
                name = new.name or (old.name if old else fallback)
                if not (new.name or old):
                    why = f"{new.url} goes by {name} until a restart; NAME=URL avoids that"
                    log("warning", why=why)
                if old is None:
                    # A ledger of the first format has its engines' names as their keys.
                    key = self._ledger.keys.get(name, name)
                    old = KnownEngine(f"{name}-{secrets.token_hex(4)}" if key in taken else key)
                taken.add(old.key)
                keys.append((name, old.key))
                others = {each.url for each in candidates}
                urls = (*(url for url in old.urls if url not in others), new.url)[-_MOST_URLS:]
                identity = (new.id, new.hostname) if new.id else (old.id, old.hostname)
                transaction.know(KnownEngine(old.key, name, *identity, urls, old.heard))
        self._ledger.keys, self._noted = dict(keys), (transaction.edition, list(candidates))
        return [name for name, _ in keys]


def _candidate(name: str, endpoint: Endpoint, info: Mapping[str, Any]) -> Candidate:
    hostname = str(info.get("Name") or "")
    return Candidate(name or hostname, endpoint.url, str(info.get("ID") or ""), hostname)
