"""Runs `roost` with one fault that can't be timed from outside. The first argument names it."""

import os
import signal
import sys

from roost.backends.gateway import needs
from roost.backends.gateway.http.link import Link
from roost.backends.gateway.ledger import Transaction
from roost.backends.gateway.reservations import Reservations
from roost.cli.main import main


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def blind(*_):
    pass


FAULTS = {
    "no-reservations": (Reservations, "_book", blind),
    "die-deciding": (Transaction, "reserve", die),
    "die-before-the-call": (needs, "provide", die),
    "die-in-the-call": (Link, "_answer", die),
    "die-after-the-call": (Reservations, "settle", die),
    "die-confirming": (Transaction, "confirm", die),
}

if __name__ == "__main__":
    owner, name, fault = FAULTS[sys.argv.pop(1)]
    assert hasattr(owner, name)
    setattr(owner, name, fault)
    main()
