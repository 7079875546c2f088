"""Keeps in the ledger what a gateway would need to know of an engine that it can't ask."""

import asyncio
from collections.abc import Collection, Iterable, Sequence

import msgspec

from roost.backends.gateway import images
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.identities import Identities
from roost.backends.gateway.inventory import DeferredAction, KnownContainer, owner_of
from roost.backends.gateway.ledger import Homes, Ledger, Memory, Transaction
from roost.backends.gateway.membership import Members
from roost.backends.gateway.recipes import Recipe
from roost.backends.gateway.reservations import Reservations
from roost.backends.gateway.volumes import is_anonymous, names_on
from roost.formats.docker_json.containers import ContainerFacts
from roost.runtime import Coalesced

_MOST_AT_ONCE = 500  # Decisions wait for the same lock.


class _Details(msgspec.Struct, omit_defaults=True):
    """A stored format."""

    summary: str = ""
    binds: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    fingerprints: dict[str, str] = {}
    """Of the image that it is to be rescheduled with, which another store knows by another ID."""


class Memories:
    def __init__(self, fleet: Fleet, ledger: Ledger, reservations: Reservations) -> None:
        self.identities = Identities(fleet, ledger, reservations)
        self.save = Coalesced(self._save)
        self._fleet, self._ledger, self._reservations = fleet, ledger, reservations
        self._saved_as: object = None
        self._saved_volumes: dict[str, list[str]] = {}
        self._with_recipes: set[str] = set()
        self._holds_secrets = True  # An earlier gateway may have died before it erased them.
        self._turn = asyncio.Lock()
        reservations.on_made = self._write

    async def enlist(self, members: Members) -> None:
        """Makes these the fleet. What is remembered of a newcomer stands until it is listed."""
        fleet, inventory = self._fleet, self._fleet.inventory
        if fleet.engines:
            await self.save()
        async with self._turn:
            keys = self._ledger.keys
            try:
                members = await self.identities.admit(members)
                memories, volumes = await self._ledger.memories(), await self._ledger.volumes()
                deferred = await self._ledger.deferred()
            except BaseException:
                self._ledger.keys = keys
                raise
            # A name that now means another engine starts afresh too.
            known = {name for name in fleet.engines if keys[name] == self._ledger.keys.get(name)}
            fleet.declare([each for each in members if each[0].name in known])
            fleet.declare(members)
            newcomers = fleet.engines.keys() - known
            for memory in (each for each in memories if each.engine in newcomers):
                if memory.is_ghost:
                    inventory.doom(memory.id)
                inventory.put(_container_in(memory))
                inventory.changed.discard(memory.id)
                self._with_recipes.update([memory.id] * bool(memory.recipe))
            inventory.deferred = {key: DeferredAction(text) for key, text in deferred.items()}
            fleet.remembered_volumes = {k: v for k, v in volumes.items() if k in fleet.engines}

    async def recall_volumes(self) -> None:
        """Those of engines that are down, which other gateways may know better."""
        fleet = self._fleet
        if down := {name for name, engine in fleet.engines.items() if not engine.is_up}:
            volumes = await self._ledger.volumes()
            fleet.remembered_volumes |= {name: volumes[name] for name in down & volumes.keys()}

    async def recall_homes(self, sources: Sequence[str], owner: str) -> dict[str, Homes]:
        if any(any(_lasting(each)) for each in self._fleet.inventory.departed.values()):
            await self.save()
        await self.recall_volumes()
        return await self._ledger.homes(sources, owner)

    async def recall_all_homes(self) -> list[tuple[str, str, str]]:
        await self.save()
        await self.recall_volumes()
        return [each for each in await self._ledger.all_homes() if each[2] in self._fleet.engines]

    async def owe(self, container_id: str, action: DeferredAction | None) -> None:
        """For when its engine is back. `None` calls off what was owed."""
        async with self._turn, self._ledger.transaction() as transaction:
            self._reservations.take_note(transaction)
            transaction.owe(container_id, action and action.value)
            deferred = self._fleet.inventory.deferred
            deferred.pop(container_id, None)
            deferred |= {container_id: action} if action else {}

    async def _save(self) -> None:
        async with self._turn:
            await self.identities.review()
            await self._save_anew_if_lost()
            await self._save_volumes()
            await self._save_containers()
            await self._share_deferred()
        if self._holds_secrets:
            self._holds_secrets = not await self._ledger.erase_deleted()

    async def _save_anew_if_lost(self) -> None:
        inventory, state = self._fleet.inventory, (self._reservations.edition, self._ledger.keys)
        if self._saved_as not in (None, state):
            inventory.changed.update(inventory.containers, inventory.ghosts)
            self._saved_volumes.clear()
            async with self._ledger.transaction() as transaction:
                self._reservations.take_note(transaction)
                for container_id, action in inventory.deferred.items():
                    transaction.owe(container_id, action.value)
                for engine, names in self._fleet.remembered_volumes.items():
                    transaction.remember_volumes(engine, names, replace=False)
        self._saved_as = state

    async def _save_volumes(self) -> None:
        """Or a container would start on an empty volume while its data's engine was down."""
        current = {engine.name: names_on(engine) for engine in self._fleet.up()}
        self._fleet.remembered_volumes |= current
        if changed := {
            k: names for k, names in current.items() if names != self._saved_volumes.get(k)
        }:
            async with self._ledger.transaction() as transaction:
                self._reservations.take_note(transaction)
                for engine, names in changed.items():
                    transaction.remember_volumes(engine, names)
            self._saved_volumes |= changed

    async def _save_containers(self) -> None:
        changed = self._fleet.inventory.changed
        while changed:
            ids = [changed.pop() for _ in range(min(len(changed), _MOST_AT_ONCE))]
            try:
                async with self._ledger.transaction() as transaction:
                    self._reservations.take_note(transaction)
                    self._write(transaction, ids)
            except BaseException:
                changed.update(ids)
                raise
            for container_id in ids:
                self._fleet.inventory.departed.pop(container_id, None)

    async def _share_deferred(self) -> None:
        """Other gateways owe some too, and carry some out."""
        inventory = self._fleet.inventory
        if done := set(inventory.done_deferred):
            async with self._ledger.transaction() as transaction:
                self._reservations.take_note(transaction)
                for container_id in done:
                    transaction.owe(container_id, None)
            inventory.done_deferred -= done
        ghosts, owed = await self._ledger.memories(ghosts_only=True), await self._ledger.deferred()
        if inventory.deferred.keys() - owed.keys():
            await self._reservations.tend()  # They were done, or else lost with the ledger.
            if self._saved_as != (self._reservations.edition, self._ledger.keys):
                return
        inventory.deferred = {
            k: DeferredAction(v) for k, v in owed.items() if k not in inventory.done_deferred
        }
        for ghost in ghosts:
            if ghost.id in inventory.containers:
                inventory.doom(ghost.id)

    def _write(self, transaction: Transaction, ids: Collection[str]) -> None:
        inventory = self._fleet.inventory
        living = [inventory.containers[key] for key in ids if key in inventory.containers]
        ghosts = [inventory.ghosts[key] for key in ids if key in inventory.ghosts]
        transaction.remember(_memory_of(each, is_ghost=False) for each in living)
        transaction.remember(_memory_of(each, is_ghost=True) for each in ghosts)
        transaction.forget(set(ids).difference(each.id for each in (*living, *ghosts)))
        departed = [inventory.departed[key] for key in ids if key in inventory.departed]
        for each in (*departed, *living):
            transaction.settle(_lasting(each), owner_of(each.facts), each.engine)
        with_recipes = {each.id for each in living if each.recipe}
        if erased := self._with_recipes.intersection(ids) - with_recipes:
            self._holds_secrets = True
        self._with_recipes -= erased
        self._with_recipes |= with_recipes


def _lasting(container: KnownContainer) -> Iterable[str]:
    """The data that a later container may ask for by the same name."""
    named = (name for name in container.volumes if not is_anonymous(name))
    return () if container.facts.is_task else (*container.binds, *named)


def _memory_of(container: KnownContainer, *, is_ghost: bool) -> Memory:
    facts = msgspec.json.encode(container.facts).decode()
    recipe = "" if is_ghost else container.recipe
    marks = dict(images.known_of(Recipe(container).image_id)) if recipe else {}
    details = msgspec.json.encode(
        _Details(container.summary, container.binds, container.volumes, marks)
    )
    return Memory(container.id, container.engine, facts, recipe, int(is_ghost), details.decode())


def _container_in(memory: Memory) -> KnownContainer:
    facts = msgspec.json.decode(memory.facts, type=ContainerFacts)
    details = msgspec.json.decode(memory.details or "{}", type=_Details)
    container = KnownContainer(
        engine=memory.engine,
        facts=facts,
        recipe=memory.recipe,
        summary=details.summary,
        binds=details.binds,
        volumes=details.volumes or facts.volumes,
    )
    if details.fingerprints and container.recipe:
        images.learn(Recipe(container).image_id, details.fingerprints)
    return container
