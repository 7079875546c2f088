"""Today's gateway knows all that the release's ledger says of two engines that are down."""

import sqlite3
import time
from contextlib import closing

import pytest

from tests.labs import wait_for
from tests.labs.gateway import LabGateway
from tests.stored.swarms import SAMPLES


@pytest.fixture
def gateway(engines, tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        ledger.executescript((SAMPLES / "ledger.sql").read_text())
        with ledger:  # The reservation would have run out long ago.
            ledger.execute("UPDATE roost_reservations SET expires = ?", [time.time() + 3600])
    engines.stop("e2")
    engines.stop("e3")
    return LabGateway(engines, "--reschedule-after=1", ledger=tmp_path / "ledger.db")


def test_names_and_volumes_are_remembered(gateway):
    assert gateway.create("db")[0] == 409
    assert gateway.create("unanswered")[0] == 409
    assert gateway.create("removed")[0] == 201
    _, refusal = gateway.create(HostConfig={"Binds": ["kept:/data"]})
    assert "the engine is down" in refusal["message"]


def test_labels_and_limits_are_remembered(gateway):
    known = [each["facts"] for each in gateway.request("GET", "/roost/cluster")[1]["containers"]]
    [db] = [facts for facts in known if facts["name"] == "db"]
    assert db["labels"] == {"tier": "data"}
    assert db["memory"] == 64 * 2**20
    assert db["ports"] == [{"first": 8080, "last": 8080, "protocol": "tcp"}]


def test_a_container_is_made_again_from_its_recipe(gateway):
    assert wait_for(lambda: gateway.where(stopped_too=False)) == {"mobile": "e1"}
    assert gateway.lab.docker("exec", "mobile", "sh", "-c", "echo $EDITION") == "1"
