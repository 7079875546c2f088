"""What gateways must agree on, and what must outlast one: SQLite for one, PostgreSQL for many."""

from roost.gateway.ledger.databases import LedgerTrouble
from roost.gateway.ledger.ledger import Ledger, Page
from roost.gateway.ledger.rows import Memory, Reservation

__all__ = ["Ledger", "LedgerTrouble", "Memory", "Page", "Reservation"]
