"""The ledger's tables. They are a stored format, and so is the JSON in some of their columns."""

from typing import NamedTuple

FORMAT = 1
TABLES = (
    "roost_ledger (version INTEGER NOT NULL, edition TEXT NOT NULL)",
    "roost_gateways (id TEXT PRIMARY KEY, alive_until DOUBLE PRECISION NOT NULL)",
    "roost_reservations (token TEXT PRIMARY KEY, engine TEXT NOT NULL, name TEXT NOT NULL,"
    " facts TEXT NOT NULL, container TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL)",
    "roost_sightings (token TEXT NOT NULL, gateway TEXT NOT NULL, PRIMARY KEY (token, gateway))",
    "roost_containers (id TEXT PRIMARY KEY, engine TEXT NOT NULL, facts TEXT NOT NULL,"
    " recipe TEXT NOT NULL, is_ghost INTEGER NOT NULL)",
    "roost_volumes (engine TEXT PRIMARY KEY, names TEXT NOT NULL)",
)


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
