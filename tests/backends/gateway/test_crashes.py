"""A gateway, a client or a ledger may vanish at any moment of a create."""

import json
import socket
from contextlib import suppress

import pytest

from tests.backends.gateway.rivals import LABELS, ONE_EACH, race, sabotaged
from tests.labs import wait_for
from tests.labs.cables import cables_to
from tests.labs.docker import IMAGE
from tests.labs.gateway import LabGateway

SHORT_LIVED = ("--reservation-lifetime", 6)
ON_E2 = {**LABELS, "com.docker.swarm.constraints": '["node==e2"]'}


def send_create(gateway, name, labels=LABELS):
    body = json.dumps({"Image": IMAGE, "Labels": labels}).encode()
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(gateway.socket_path))
    head = f"POST /containers/create?name={name} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}"
    client.sendall(head.encode() + b"\r\n\r\n" + body)
    return client


def fill_up(gateway):
    """Rivals press for every place until there are three, and then nothing may be held."""

    def is_full():
        race([gateway], 4)
        places = sorted(gateway.where().values())
        assert len(set(places)) == len(places), places
        return places == ONE_EACH

    wait_for(is_full, "every place to be free or used", timeout=40)
    wait_for(lambda: not gateway.in_ledger("SELECT * FROM roost_reservations"), timeout=40)
    assert sorted(gateway.where().values()) == ONE_EACH
    gateway.request("DELETE", "/containers/victim")
    assert gateway.create("victim")[0] == 201


@pytest.mark.parametrize(
    "step", ["deciding", "before-the-call", "in-the-call", "after-the-call", "confirming"]
)
def test_killed_at_each_step_of_a_create(engines, step):
    gateway = LabGateway(engines, *SHORT_LIVED, program=sabotaged(f"die-{step}"))
    with send_create(gateway, "victim"):
        assert gateway.process.wait(30) == -9
    held = gateway.in_ledger("SELECT name FROM roost_reservations")
    assert held == ([] if step == "deciding" else [("victim",)])
    if step in ("deciding", "before-the-call"):
        assert not gateway.where()
    elif step != "in-the-call":  # An engine may drop a create whose caller has gone.
        assert "victim" in gateway.where()
    gateway.in_ledger("DELETE FROM roost_gateways")  # Saves waiting for the dead one to lapse.
    gateway.start()
    fill_up(gateway)


def test_a_create_that_a_hung_engine_makes_late_keeps_its_place(engines):
    gateway = LabGateway(engines, *SHORT_LIVED)
    with engines.frozen("e2"):
        with send_create(gateway, "victim", ON_E2) as client:
            assert b" 503 " in client.recv(100)
        gateway.process.end()
        gateway.start()
        assert gateway.create("victim")[0] == 409
    fill_up(gateway)


def test_a_forced_removal_frees_a_name_that_a_lost_engine_holds(engines):
    gateway = LabGateway(engines)
    with engines.frozen("e2"):
        with send_create(gateway, "held", {"roost.rules": "[assign: e2]"}) as client:
            assert b" 503 " in client.recv(100)
        assert gateway.create("held")[0] == 409
        gateway.docker("rm", "-f", "held")
        assert gateway.create("held")[0] == 201


def test_clients_that_hang_up_leave_nothing_held(engines):
    gateway = LabGateway(engines)
    for number in range(8):
        send_create(gateway, f"left{number}" if number else "victim").close()
    # Or the rivals could take every place before these are read.
    gateway.says("event=create ")
    fill_up(gateway)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_deleted_ledger_is_made_anew_from_the_engines(engines, restarts):
    cables = cables_to(engines)
    gateway = LabGateway(engines, engines=[f"--engine={n}={c.url}" for n, c in cables.items()])
    assert gateway.create("victim", Labels=LABELS, Env=["constraint:node==e1"])[0] == 201
    with cables["e2"].holding(r"POST \S*/containers/create\?name=in-flight"):
        client = send_create(gateway, "in-flight", ON_E2)
        wait_for(lambda: cables["e2"].delayed, "the create to leave the gateway", timeout=40)
        assert ("in-flight",) in gateway.in_ledger("SELECT name FROM roost_reservations")
        if restarts:
            gateway.process.end()
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                gateway.ledger.with_name(gateway.ledger.name + suffix).unlink()
        if not restarts:
            gateway.says("event=ledger-lost")
            # No engine can tell the new ledger that e2 is taken.
            assert sorted(status for status, _ in race([gateway], 3)) == [201, 500, 500]
    with client:
        wait_for(lambda: "in-flight" in gateway.where(), "the create to land", timeout=40)
        if restarts:
            gateway.start()
        else:
            assert b" 201 " in client.recv(100)
    assert gateway.create("victim")[0] == 409
    fill_up(gateway)
    wait_for(lambda: len(gateway.in_ledger("SELECT * FROM roost_containers")) == 3)
    assert gateway.ledger.stat().st_mode & 0o777 == 0o600


def test_a_ledger_of_a_later_format_or_another_kind_is_left_alone(engines):
    gateway = LabGateway(engines)
    gateway.process.end()
    gateway.in_ledger("UPDATE roost_ledger SET version = 3")
    other = engines.folder / "notes.txt"
    other.write_text("not a database, and long enough to be looked at\n")
    for ledger, why in ((gateway.ledger, "later version"), (other, "not a database")):
        flags = ("--listen", gateway.url, "--engine", engines.url(), "--ledger", ledger)
        done = engines.roost("gateway", *flags, check=False)
        assert (done.returncode, why in done.stderr) == (3, True), done.stderr
    assert gateway.in_ledger("SELECT version FROM roost_ledger") == [(3,)]
    assert other.read_text().startswith("not a database")
