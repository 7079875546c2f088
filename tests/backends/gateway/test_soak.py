"""Random trouble for Compose projects behind a gateway, none of which may lose its data.

ROOST_SOAK_SEED and ROOST_SOAK_SECONDS make it another, or a longer one. ROOST_SOAK_GATEWAYS=2
runs two gateways on one PostgreSQL ledger.
"""

import os
import time
from contextlib import closing
from random import Random

from tests.backends.gateway.soak import actions, projects
from tests.backends.gateway.soak.actions import Operator, deck
from tests.backends.gateway.soak.blows import RESCHEDULE_AFTER, Blows
from tests.backends.gateway.soak.witness import Witness
from tests.labs.cables import Cable
from tests.labs.gateway import LabGateway

SEED = int(os.environ.get("ROOST_SOAK_SEED", "1"))
SECONDS = float(os.environ.get("ROOST_SOAK_SECONDS", "0"))
GATEWAYS = int(os.environ.get("ROOST_SOAK_GATEWAYS", "1"))
# With less than this, the checks would have had nothing to find.
FEWEST = {
    "refusals": 3,
    **{f"starts with data: {kind}": 2 for kind in projects.KINDS},
    **dict.fromkeys((*actions.COMMANDS, *actions.SCALED_COMMANDS, *actions.PRUNES), 1),
}


def start_gateway(lab, number, ledger):
    """It has cables of its own, and is told the name of the first engine only."""
    cables = {
        name: Cable(lab.socket_path(name), lab.folder / f"cable-{number}-{name}.sock")
        for name in lab.names
    }
    first, *others = lab.names
    engines = [f"--engine={first}={cables[first].url}"]
    engines += [f"--engine={cables[name].url}" for name in others]
    flags = ("--reschedule-after", RESCHEDULE_AFTER, "--reservation-lifetime", 15)
    return LabGateway(lab, *flags, engines=engines, ledger=ledger), cables


def soak(op, blows):
    end = time.monotonic() + SECONDS
    op.settle()
    for played, kind in enumerate(deck(op.dice, list(blows.kinds))):
        if played >= len(blows.kinds) and time.monotonic() > end:
            break
        blows.play(kind)


def test_no_container_starts_without_its_data_and_none_is_lost(engines, compose_binary, request):
    postgres = request.getfixturevalue("postgres_lab") if GATEWAYS > 1 else None
    ledger = postgres.url if postgres else engines.folder / "soak.db"

    def wipe_ledger():
        if postgres:
            postgres.wipe()
        for file in engines.folder.glob("soak.db*"):
            file.unlink()

    projects.make_image_with_volume(engines)
    cables = dict(start_gateway(engines, number, ledger) for number in range(GATEWAYS))
    with closing(Witness(engines)) as witness:
        op = Operator(list(cables), witness, compose_binary, Random(SEED))
        blows = Blows(op, cables, wipe_ledger)
        try:
            soak(op, blows)
        finally:
            op.say(f"seed {SEED}, {GATEWAYS} gateway(s)")
            print(*(f"{count:7} {what}" for what, count in sorted(op.seen.items())), sep="\n")
    logs = engines.folder.glob("roost-*.log")
    assert not [log.name for log in logs if "a fault in roost" in log.read_text()]
    fewest = FEWEST | dict.fromkeys(blows.kinds, 1)
    assert not {what: op.seen[what] for what, least in fewest.items() if op.seen[what] < least}
