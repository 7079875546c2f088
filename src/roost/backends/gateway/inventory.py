"""Every container on every engine, indexed for routing and kept compiled for placement."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from roost.backends.gateway.naming import is_made_up
from roost.engine.state.live import LiveState
from roost.formats.docker_json.containers import (
    ContainerFacts,
    is_one_off,
    project_and_service,
    read_container,
    slot_of,
)

REPLACES_LABEL = "roost.replaces"  # The IDs of the containers that it was rescheduled from.
NUMBER_LABEL = "com.docker.compose.container-number"

Slot = tuple[str, str, str]


class DeferredAction(Enum):
    """What is owed to a container whose engine is down. The ledger stores the values."""

    STOP = "stop"
    REMOVE_VOLUMES = "remove-volumes"


class KnownContainer(Struct, frozen=True, kw_only=True):
    engine: str
    facts: ContainerFacts
    state: str = ""
    """As Docker says it. Empty for a container that is only remembered."""
    recipe: str = ""
    """How to make it again, if it runs and asks to be rescheduled."""
    summary: str = ""
    """Empty until its engine has described it."""
    binds: tuple[str, ...] = ()
    """The paths on the host that it writes data to."""
    volumes: tuple[str, ...] = ()
    """The anonymous ones too, once they are known."""

    @property
    def id(self) -> str:
        return self.facts.id

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def replaces(self) -> list[str]:
        return self.facts.labels.get(REPLACES_LABEL, "").split()


def owner_of(facts: ContainerFacts) -> str:
    """What stays the same when a container is removed and made again. Empty if nothing does."""
    is_nameless = is_one_off(facts) or is_made_up(facts.name)
    return "" if is_nameless else "/".join(slot_of(facts) or [facts.name])


def data_owner_of(facts: ContainerFacts) -> str:
    """Whose data it is meant to find: a one-off's is that of its service's first replica."""
    project, service = project_and_service(facts)
    return f"{project}/{service}/1" if project and is_one_off(facts) else owner_of(facts)


class Inventory:
    """A container's key is its ID. One that is only reserved goes by the reservation's token.

    A *ghost* was replaced or removed while its engine was down. It has no name and no place.
    """

    def __init__(self) -> None:
        self.compiled = LiveState[str]()
        self.containers: dict[str, KnownContainer] = {}
        self.reserved: dict[str, KnownContainer] = {}
        self.ghosts: dict[str, KnownContainer] = {}
        self.changed: set[str] = set()
        """IDs that the ledger has yet to hear about."""
        self.departed: dict[str, KnownContainer] = {}
        """Those that were removed before it heard where their data is."""
        self.deferred: dict[str, DeferredAction] = {}
        self.done_deferred: set[str] = set()
        self._doomed: set[str] = set()
        self._by_engine: defaultdict[str, set[str]] = defaultdict(set)
        self._by_name: dict[str, list[str]] = {}
        self._by_slot: dict[Slot, list[str]] = {}
        self._crowded_slots: set[Slot] = set()

    def put(self, container: KnownContainer) -> None:
        key = container.id
        known = self.containers.get(key) or self.ghosts.get(key)
        if known and known.engine != container.engine:  # Two engines have changed places.
            self._by_engine[known.engine].discard(key)
            known = None
        if known is None or replace(known, state=container.state) != container:
            self.changed.add(key)
        self._by_engine[container.engine].add(key)
        if key in self._doomed:
            self.ghosts[key] = container
            return
        if known is None or known.facts != container.facts:
            self._unlist(key)
            self._by_name.setdefault(container.name, []).append(key)
            self._place(key, container)
        self.containers[key] = container
        for replaced in container.replaces:
            self.doom(replaced)

    def drop(self, container_id: str) -> None:
        """The container is gone from its engine."""
        if container_id in self.changed and container_id in self.containers:
            self.departed[container_id] = self.containers[container_id]
        known = self._unlist(container_id) or self.ghosts.pop(container_id, None)
        if known is not None:
            self._by_engine[known.engine].discard(container_id)
            self._doomed.discard(container_id)
            self.changed.add(container_id)

    def doom(self, container_id: str) -> None:
        """Makes it a ghost, now or whenever it is seen."""
        self._doomed.add(container_id)
        if known := self._unlist(container_id):
            self.ghosts[container_id] = known
            self.changed.add(container_id)

    def reserve(self, token: str, container: KnownContainer) -> None:
        self.reserved[token] = container
        self._place(token, container)

    def unreserve(self, token: str) -> None:
        self._unplace(token, self.reserved.pop(token))

    def on(self, engine: str) -> list[KnownContainer]:
        """Ghosts too."""
        return [self.containers.get(key) or self.ghosts[key] for key in self._by_engine[engine]]

    def is_on(self, engine: str, container_id: str) -> bool:
        return container_id in self._by_engine[engine]

    def ids_on(self, engine: str) -> frozenset[str]:
        """Ghosts too."""
        return frozenset(self._by_engine[engine])

    def named(self, name: str) -> list[KnownContainer]:
        """More than one only if they were made behind the gateway's back."""
        return [self.containers[key] for key in self._by_name.get(name, ())]

    def matching(self, reference: str) -> list[KnownContainer]:
        """By Docker's order: a whole ID, a name, and then the start of an ID."""
        if reference in self.containers:
            return [self.containers[reference]]
        return self.named(reference.removeprefix("/")) or [
            each for key, each in self.containers.items() if reference and key.startswith(reference)
        ]

    def in_slot(self, slot: Slot | None) -> dict[str, KnownContainer]:
        keys = self._by_slot.get(slot, ()) if slot else ()
        return {key: self.containers.get(key) or self.reserved[key] for key in keys}

    def superseded(self) -> Iterator[str]:
        """Those that a newer container of the same slot, on the same engine, is replacing."""
        for slot in self._crowded_slots:
            holders = self.in_slot(slot)
            newest = {each.engine: key for key, each in holders.items()}
            yield from holders.keys() - newest.values()

    def _unlist(self, container_id: str) -> KnownContainer | None:
        known = self.containers.pop(container_id, None)
        if known is not None:
            self._by_name[known.name].remove(container_id)
            if not self._by_name[known.name]:
                del self._by_name[known.name]
            self._unplace(container_id, known)
        return known

    def _place(self, key: str, container: KnownContainer) -> None:
        self.compiled.define(key, read_container(container.facts).workload, {container.engine: 1})
        if slot := slot_of(container.facts):
            self._by_slot.setdefault(slot, []).append(key)
            if len(self._by_slot[slot]) > 1:
                self._crowded_slots.add(slot)

    def _unplace(self, key: str, container: KnownContainer) -> None:
        self.compiled.forget(key)
        if slot := slot_of(container.facts):
            self._by_slot[slot].remove(key)
            if len(self._by_slot[slot]) < 2:
                self._crowded_slots.discard(slot)
            if not self._by_slot[slot]:
                del self._by_slot[slot]
