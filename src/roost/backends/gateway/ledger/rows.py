"""The ledger's tables. They are a stored format, and so is the JSON in some of their columns."""

from typing import NamedTuple

FORMAT = 2
TABLES = (
    "roost_ledger (version INTEGER NOT NULL, edition TEXT NOT NULL)",
    "roost_gateways (id TEXT PRIMARY KEY, alive_until DOUBLE PRECISION NOT NULL)",
    "roost_reservations (token TEXT PRIMARY KEY, engine TEXT NOT NULL, name TEXT NOT NULL,"
    " facts TEXT NOT NULL, container TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL)",
    "roost_sightings (token TEXT NOT NULL, gateway TEXT NOT NULL, PRIMARY KEY (token, gateway))",
    "roost_containers (id TEXT PRIMARY KEY, engine TEXT NOT NULL, facts TEXT NOT NULL,"
    " recipe TEXT NOT NULL, is_ghost INTEGER NOT NULL, details TEXT NOT NULL)",
    "roost_volumes (engine TEXT PRIMARY KEY, names TEXT NOT NULL)",
    "roost_engines (engine TEXT PRIMARY KEY, name TEXT NOT NULL, id TEXT NOT NULL,"
    " hostname TEXT NOT NULL, urls TEXT NOT NULL, heard DOUBLE PRECISION NOT NULL)",
    "roost_homes (source TEXT NOT NULL, owner TEXT NOT NULL, engine TEXT NOT NULL,"
    " PRIMARY KEY (source, owner))",
    "roost_errands (container TEXT PRIMARY KEY, errand TEXT NOT NULL)",
)
FROM_FORMAT_1 = "ALTER TABLE roost_containers ADD COLUMN details TEXT NOT NULL DEFAULT ''"


class KnownEngine(NamedTuple):
    """All other tables call it by its `key`, which never changes."""

    key: str
    name: str = ""
    id: str = ""
    hostname: str = ""
    urls: tuple[str, ...] = ()
    heard: float = 0
    """When a gateway last said that it was up, by the ledger's clock."""


class Homes(NamedTuple):
    """The engines on which a volume or a path was last used: by one owner, and by all others."""

    own: set[str]
    others: set[str]


class Reservation(NamedTuple):
    """A name, and a place on an engine, held for a container that not every gateway has seen."""

    token: str
    engine: str
    name: str
    facts: str
    """Empty when only the name is held, for a rename."""
    container: str = ""
    """Its ID, once the engine has answered."""
    expires: float = 0
    """By the ledger's clock. The gateway that waits for the engine's answer keeps it ahead."""


class Memory(NamedTuple):
    """A container, for a gateway that starts while its engine is down."""

    id: str
    engine: str
    facts: str
    recipe: str
    """How to make it again, if it is to be rescheduled."""
    is_ghost: int = 0
    """It was replaced or removed while its engine was down, and must go when that is back."""
    details: str = ""
    """Its mounts, and the rest of what a list says. The first format has none."""
