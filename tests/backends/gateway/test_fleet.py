"""Engines that hang, die, return, join and change."""

import json
import os
import signal
import threading

import pytest

from tests.backends.gateway.rivals import LABELS, race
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


def test_an_orderly_shutdown_reschedules_what_nobody_stopped(engines):
    gateway = LabGateway(engines, "--reschedule-after", 1)
    flags = ("-e", "constraint:node==~e2", "-e", "reschedule:on-node-failure")
    for name in ("mobile", "stopped"):
        run(gateway, name, *flags)
    gateway.docker("stop", "stopped")
    wait_for(lambda: gateway.docker("ps", "-q", "-f", "name=stopped") == "")
    os.kill(engines.pid_of("e2"), signal.SIGTERM)
    gateway.says("event=reschedule container=mobile")
    engines.stop("e2")
    assert list(gateway.where()) == ["mobile"]


def test_labels_of_an_image_or_a_client_replace_nothing(engines):
    gateway = LabGateway(engines)
    slot = {f"com.docker.compose.{key}": "1" for key in ("project", "service", "container-number")}
    model = gateway.create("model", Labels=slot)[1]["Id"]
    gateway.docker("commit", "model", "lab/committed")
    labels = {**LABELS, "roost.replaces": model}
    assert [gateway.create(Image="lab/committed", Labels=labels)[0] for _ in range(4)] == [
        *[201] * 3,
        500,
    ]
    assert gateway.request("GET", "/containers/model/json")[0] == 200


def test_one_engine_under_two_urls_counts_once(engines):
    alias = engines.folder / "alias.sock"
    alias.symlink_to(engines.socket_path())
    both = (f"--engine=a={engines.url()}", f"--engine=b=unix://{alias}")
    gateway = LabGateway(engines, engines=both)
    assert "the same engine" in gateway.process.output()
    assert sorted(status for status, _ in race([gateway], 2)) == [201, 500]


def test_a_volumes_options_are_not_lost_with_the_engine_that_was_told_of_it(engines):
    gateway = LabGateway(engines)
    gateway.docker("volume", "create", "-o", "type=tmpfs", "-o", "device=tmpfs", "odd")
    engines.stop("e1")
    gateway.says("event=engine-down")
    run(gateway, "user", "-v", "odd:/data")
    assert "tmpfs on /data" in gateway.docker("exec", "user", "mount")


def test_a_project_stays_together_over_networks_that_are_connected_later(engines):
    gateway = LabGateway(engines)
    for service, network in (("db", "back"), ("cache", "front")):
        gateway.docker("network", "create", network)
        labels = ("com.docker.compose.project=p", f"com.docker.compose.service={service}")
        run(gateway, service, "--network", network, "-l", labels[0], "-l", labels[1])
    assert len(set(gateway.where().values())) == 1
    run(gateway, "far", "-e", f"constraint:node!={gateway.where()['db']}")
    gateway.docker("network", "connect", "back", "far")
    gateway.says("can't reach db")


@pytest.mark.parametrize("fields", [{"Image": 5}, {"HostConfig": {"Mounts": [None]}}])
def test_a_malformed_create_is_refused(engines, fields):
    assert LabGateway(engines).create(**fields)[0] == 400
