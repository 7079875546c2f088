"""What gateways must agree on, and what must outlast one: SQLite for one, PostgreSQL for many."""

from roost.backends.gateway.ledger.databases import LedgerTrouble as LedgerTrouble
from roost.backends.gateway.ledger.ledger import Ledger as Ledger
from roost.backends.gateway.ledger.rows import (
    Homes as Homes,
    KnownEngine as KnownEngine,
    Memory as Memory,
    Reservation as Reservation,
)
from roost.backends.gateway.ledger.transaction import Transaction as Transaction
