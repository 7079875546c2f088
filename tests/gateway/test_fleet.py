"""Engines that hang, die, return, join and change."""

import json
import threading

import pytest

from tests.gateway.rivals import LABELS, race
from tests.labs import wait_for
from tests.labs.docker import IMAGE
from tests.labs.gateway import IDLE, LabGateway


def run(gateway, name, *flags, **options):
    return gateway.run("docker", "run", "-d", "--name", name, *flags, IMAGE, *IDLE, **options)


def test_what_was_started_behind_its_back_counts(engines):
    gateway = LabGateway(engines)
    for node in ("e1", "e3"):
        engines.docker("create", "--name", f"own-{node}", "--label", "kind=rival", IMAGE, node=node)
    assert gateway.request("GET", "/containers/own-e1/json")[0] == 200
    assert gateway.request("GET", "/containers/own-e3/json")[0] == 200
    assert gateway.create("own-e3")[0] == 409
    assert sorted(status for status, _ in race([gateway], 3)) == [201, 500, 500]
    engines.docker("rm", "own-e1", node="e1")
    assert gateway.create("last", Labels=LABELS)[0] == 201
    assert gateway.where()["last"] == "e1"


def test_links_shared_stacks_ports_and_images_decide(engines):
    gateway = LabGateway(engines)
    run(gateway, "db", "-e", "constraint:node==e3", "-p", "8080:80")
    short_id = gateway.docker("inspect", "-f", "{{.Id}}", "db")[:8]
    run(gateway, "linked", "--link", "db:database")
    run(gateway, "mounted", "--volumes-from", f"{short_id}:ro")
    run(gateway, "joined", "--network", "container:db")
    run(gateway, "near", "-l", "roost.rules=[colocate: db]")
    assert set(gateway.where().values()) == {"e3"}
    refused = run(gateway, "clash", "--volumes-from", "db", "-p", "8080:80", check=False).stderr
    assert "8080" in refused
    assert "e3" in refused

    engines.docker("tag", IMAGE, "lab/rare", node="e2")
    wait_for(
        lambda: not run(gateway, "rare", "-e", "affinity:image==lab/rare", check=False).returncode
    )
    run(gateway, "soft", "-e", "constraint:node==~nowhere", "-e", "affinity:container==~ra*")
    assert [gateway.where()[name] for name in ("rare", "soft")] == ["e2", "e2"]
    assert "Did you mean" in run(gateway, "typo", "-e", "constraint:node=e1", check=False).stderr


def test_a_hung_engine_stalls_nothing_else_and_rejoins(engines):
    gateway = LabGateway(engines)
    run(gateway, "far", "-e", "constraint:node==e2")
    run(gateway, "near", "-e", "constraint:node==e1")
    with engines.frozen("e2"):
        answers = []
        stuck = threading.Thread(
            target=lambda: answers.append(gateway.request("GET", "/containers/far/json"))
        )
        stuck.start()
        assert gateway.docker("exec", "near", "echo", "alive") == "alive"
        stuck.join()
        assert answers[0][0] == 503
        gateway.says("event=engine-down engine=e2")
        assert sorted(status for status, _ in race([gateway], 3)) == [201, 201, 500]
        assert "e2: the engine is down" in gateway.create(Labels=LABELS)[1]["message"]
    gateway.says("event=engine-up engine=e2", times=2)
    assert gateway.create(Labels=LABELS)[0] == 201


@pytest.mark.parametrize("ledger_is_lost", [False, True])
def test_rescheduling_leaves_no_double(engines, ledger_is_lost):
    gateway = LabGateway(engines, "--reschedule-after", 1)
    flags = ("-e", "constraint:node==~e2", "--restart", "always")
    run(gateway, "mobile", *flags, "-e", "reschedule:on-node-failure", "-e", "KEY=hush")
    run(gateway, "fixed", *flags)
    run(gateway, "unwanted", *flags)
    engines.stop("e2")
    gateway.says("event=reschedule ")
    wait_for(lambda: "mobile" in gateway.where(stopped_too=False))
    assert gateway.docker("exec", "mobile", "sh", "-c", "echo $KEY") == "hush"
    assert "hush" not in gateway.process.output()
    gateway.docker("rm", "-f", "unwanted")

    gateway.process.end()
    if ledger_is_lost:
        gateway.ledger.unlink()
    gateway.start()
    if not ledger_is_lost:
        assert gateway.create("fixed")[0] == 409
    engines.start("e2")
    gateway.says("event=engine-up engine=e2")
    places = gateway.where()
    assert (places["fixed"], "unwanted" in places) == ("e2", ledger_is_lost)
    assert places["mobile"] != "e2"


def test_the_cluster_file_adds_labels_taints_and_drains(engines, tmp_path):
    def declare(**nodes):
        listed = [{"name": name, "url": engines.url(name), **more} for name, more in nodes.items()]
        file.write_text(json.dumps({"nodes": listed}))

    def places(count, **fields):
        names = {gateway.create(**fields)[1]["Id"] for _ in range(count)}
        return {gateway.request("GET", f"/containers/{n}/json")[1]["Node"]["Name"] for n in names}

    file = tmp_path / "cluster.yml"
    declare(e1={})
    gateway = LabGateway(engines, engines=["--cluster", file])
    assert places(2) == {"e1"}

    declare(e1={"state": "drain"}, e2={"taints": ["gpu"]}, e3={"labels": {"disk": "ssd"}})
    for name in ("e2", "e3"):
        gateway.says(f"event=engine-up engine={name}")
    assert places(3) == {"e3"}
    tolerant = {"roost.rules": "[tolerate: gpu, node.labels.disk != ssd]"}
    assert places(1, Labels=tolerant) == {"e2"}

    file.write_text("nodes:\n  - {name: e1, url: 5, lables: {}}\n")
    gateway.says(f"{file}:2:")
    assert places(1) == {"e3"}


def test_an_engine_with_no_name_goes_by_its_hostname(engines):
    gateway = LabGateway(engines, engines=[f"--engine={engines.url(n)}" for n in engines.names])
    run(gateway, "one", "-e", "constraint:node==e2")
    assert gateway.request("GET", "/containers/one/json")[1]["Node"]["Name"] == "e2"


def test_an_unused_volume_on_a_down_engine_is_remembered_across_a_restart(engines):
    gateway = LabGateway(engines)
    on_e2 = ("-e", "constraint:node==e2", "-v", "kept:/data")
    gateway.docker("run", "--rm", *on_e2, IMAGE, "touch", "/data/file")
    wait_for(lambda: gateway.docker("volume", "ls", "-q") == "kept" and not gateway.where())
    gateway.process.terminate()
    gateway.process.wait()
    engines.stop("e2")
    gateway.start()
    assert "the engine is down" in run(gateway, "again", "-v", "kept:/data", check=False).stderr
