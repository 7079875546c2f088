"""What gateways must agree on, and what must outlast one: SQLite for one, PostgreSQL for many."""

from roost.gateway.ledger.databases import LedgerTrouble
from roost.gateway.ledger.ledger import Ledger
from roost.gateway.ledger.page import Page
from roost.gateway.ledger.rows import Homes, KnownEngine, Memory, Reservation

__all__ = ["Homes", "KnownEngine", "Ledger", "LedgerTrouble", "Memory", "Page", "Reservation"]
