"""Today's gateway knows all that the release's ledger says of two engines that are down."""

import sqlite3
import time
from contextlib import closing

import pytest

from tests.labs import wait_for
from tests.labs.gateway import LabGateway
from tests.stored.swarms import SAMPLES


@pytest.fixture(params=["sqlite", "postgres"])
def gateway(engines, tmp_path, request):
    # The reservation would have run out long ago.
    renewal = f"UPDATE roost_reservations SET expires = {time.time() + 3600};"
    script, place = (SAMPLES / "ledger.sql").read_text() + renewal, tmp_path / "ledger.db"
    if request.param == "sqlite":
        with closing(sqlite3.connect(place)) as ledger:
            ledger.executescript(script)
    else:
        server = request.getfixturevalue("postgres_lab")
        server.wipe()
        server.run(script)
        place = server.url
    engines.stop("e2")
    engines.stop("e3")
    return LabGateway(engines, "--reschedule-after=1", ledger=place)


def test_names_volumes_limits_and_recipes_are_remembered(gateway):
    assert gateway.create("db")[0] == 409
    assert gateway.create("unanswered")[0] == 409
    assert gateway.create("removed")[0] == 201
    _, refusal = gateway.create(HostConfig={"Binds": ["kept:/data"]})
    assert "the engine is down" in refusal["message"]

    # It never kept mounts, and a list without them would cost Compose its volumes.
    assert gateway.request("GET", "/containers/json?all=1")[0] == 503

    known = [each["facts"] for each in gateway.request("GET", "/roost/cluster")[1]["containers"]]
    [db] = [facts for facts in known if facts["name"] == "db"]
    assert db["labels"] == {"tier": "data"}
    assert db["memory"] == 64 * 2**20
    assert db["ports"] == [{"first": 8080, "last": 8080, "protocol": "tcp"}]

    assert wait_for(lambda: gateway.where(stopped_too=False)) == {"mobile": "e1"}
    assert gateway.lab.docker("exec", "mobile", "sh", "-c", "echo $EDITION") == "1"
