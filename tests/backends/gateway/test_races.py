"""Creates that arrive together. ROOST_RACE_ROUNDS makes more rounds."""

import os
from collections import Counter

import pytest

from tests.backends.gateway.rivals import LABELS, ONE_EACH, at_once, race, sabotaged
from tests.labs import wait_for
from tests.labs.gateway import LabGateway

ROUNDS = int(os.environ.get("ROOST_RACE_ROUNDS", "20"))


def run_rounds(gateways, rounds):
    for number in range(rounds):
        answers = race(gateways, 24)
        assert Counter(status for status, _ in answers) == {201: 3, 500: 21}, (number, answers)
        assert sorted(gateways[0].where().values()) == ONE_EACH
        for status, answer in answers:
            if status == 201:
                gateway = gateways[number % len(gateways)]
                assert gateway.request("DELETE", f"/containers/{answer['Id']}")[0] == 204
            else:
                assert "kind!=rival" in answer["message"]
                assert all(engine in answer["message"] for engine in ONE_EACH)


def pair(engines, postgres_lab):
    postgres_lab.wipe()
    return [LabGateway(engines, ledger=postgres_lab.url) for _ in range(2)]


def test_exactly_three_of_24_win(engines):
    run_rounds([LabGateway(engines)], ROUNDS)


def test_exactly_three_win_through_two_gateways(engines, postgres_lab):
    gateways = pair(engines, postgres_lab)
    run_rounds(gateways, ROUNDS)
    for table in ("reservations", "sightings", "containers"):
        wait_for(lambda table=table: not postgres_lab.run(f"SELECT * FROM roost_{table}"), table)


def test_without_reservations_more_win(engines):
    gateway = LabGateway(engines, program=sabotaged("no-reservations"))
    with pytest.raises(AssertionError, match="201"):
        run_rounds([gateway], 3)
    assert len(gateway.where()) > 3


def test_a_name_goes_to_one_create_or_rename(engines, postgres_lab):
    one, other = pair(engines, postgres_lab)
    for number in range(5):
        name, old = f"wanted{number}", one.create()[1]["Id"]
        calls = [lambda g=g, name=name: g.create(name) for g in (one, other) * 3]
        rename = f"/containers/{old}/rename?name={name}"
        calls.insert(number, lambda rename=rename: other.request("POST", rename))
        statuses = sorted(status for status, _ in at_once(calls))
        assert statuses[0] in (201, 204)
        assert statuses[1:] == [409] * 6
        assert name in one.where()


def test_memory_is_filled_exactly(engines):
    gateway = LabGateway(engines)
    third = engines.api("/info")["MemTotal"] // 3
    answers = at_once([lambda: gateway.create(HostConfig={"Memory": third})] * 12)
    assert Counter(status for status, _ in answers) == {201: 9, 500: 3}
    assert Counter(gateway.where().values()) == dict.fromkeys(ONE_EACH, 3)


def test_a_failed_create_frees_its_place_and_name(engines):
    gateway = LabGateway(engines)
    for _ in range(4):
        assert gateway.create("one", Labels=LABELS, HostConfig={"Memory": 1})[0] == 400
    assert gateway.create("one", Labels=LABELS)[0] == 201


def test_a_gateway_outlives_its_database_and_its_tables(engines, postgres_lab):
    gateways = pair(engines, postgres_lab)
    assert gateways[0].create("first", Labels=LABELS)[0] == 201
    postgres_lab.stop()
    try:
        status, answer = gateways[0].create(Labels=LABELS)
        assert (status, "ledger" in answer["message"]) == (503, True)
        assert gateways[1].request("GET", "/containers/first/json")[0] == 200
    finally:
        postgres_lab.start()
    postgres_lab.wipe()
    assert Counter(status for status, _ in race(gateways, 12)) == {201: 2, 500: 10}
    assert sorted(gateways[0].where().values()) == ONE_EACH
    assert not [each for each in gateways if "ledger-secret" in each.process.output()]
