"""The gateway's merged lists and events, and what it says of itself."""

import base64
import json
import os
import signal
import socket
import time
from urllib.parse import quote

import pytest

from roost import __version__
from roost.backends.gateway.api.node_filters import for_engine
from tests.labs import wait_for
from tests.labs.docker import IMAGE, Spawned
from tests.labs.gateway import LabGateway

PLACES = {"aa": "e2", "bb": "e1", "cc": "e3", "dd": "e1", "ee": "e3"}


@pytest.fixture(scope="module")
def gateway(engines_lab):
    """With the containers of `PLACES`, made in that order. Only `cc` runs."""
    gateway = LabGateway(engines_lab)
    gateway.began = int(time.time())
    for name, node in PLACES.items():
        labels = {"vowel": str(name[0] in "ae")}
        assert gateway.create(name, Env=[f"constraint:node=={node}"], Labels=labels)[0] == 201
    gateway.docker("start", "cc")
    return gateway


def listed(gateway, query="all=1", **filters):
    path = f"/v1.41/containers/json?{query}&filters={quote(json.dumps(filters))}"
    status, entries = gateway.request("GET", path)
    assert status == 200, entries
    return {each["Names"][0][1:]: each for each in entries}


@pytest.mark.parametrize(
    ("query", "filters", "names"),
    [
        ("all=1", {}, "edcba"),
        ("limit=-1", {}, "c"),
        ("limit=2", {}, "ed"),
        ("limit=2", {"before": ["dd"]}, "cb"),
        ("all=1", {"since": {"bb": True}}, "edc"),
        ("all=1&size=1", {"label": ["vowel=True"]}, "ea"),
        ("all=1", {"label": {"roost.node=e1": True}}, "db"),
        ("all=1", {"label": ["roost.node=e3", "vowel=False", "roost.node"]}, "c"),
        ("all=1", {"label": ["roost.node=nowhere"]}, ""),
        ("", {"status": ["created"]}, "edba"),
    ],
)
def test_one_list_newest_first(gateway, query, filters, names):
    assert "".join(name[0] for name in listed(gateway, query, **filters)) == names


@pytest.mark.parametrize(
    ("spared", "on_e1", "on_e2"),
    [(["roost.node=e1"], None, {}), (["roost.node=e1", "aa"], {"label!": ["aa"]}, {})],
)
def test_a_prune_can_spare_a_node(spared, on_e1, on_e2):
    assert [for_engine({"label!": spared}, name) for name in ("e1", "e2")] == [on_e1, on_e2]


@pytest.mark.parametrize("reference", [f"../images/{IMAGE}", "aa/../bb", "aa/json?"])
def test_a_reference_is_no_path(gateway, reference):
    assert gateway.request("GET", f"/containers/json?since={quote(reference)}")[0] == 404


def test_the_node_is_shown(gateway):
    assert {name: c["Labels"]["roost.node"] for name, c in listed(gateway).items()} == PLACES
    (found,) = json.loads(gateway.docker("inspect", "aa"))
    assert found["Node"] == {"Name": "e2", "Addr": gateway.lab.url("e2")}
    assert "roost.node" not in found["Config"]["Labels"]


def test_it_describes_itself_as_the_sum_of_its_engines(gateway):
    one, info = gateway.lab.api("/info"), gateway.request("GET", "/info")[1]
    assert (info["NCPU"], info["MemTotal"]) == (3 * one["NCPU"], 3 * one["MemTotal"])
    assert (info["Containers"], info["Swarm"]["LocalNodeState"]) == (5, "inactive")
    assert "e2: up, Docker" in gateway.docker("info")
    assert "roost:" in gateway.docker("version")
    assert "Containers 5 1" in " ".join(gateway.docker("system", "df").split())
    head = exchange(gateway, "HEAD /_ping")
    assert f"Roost-Gateway: {__version__}\r\n" in head
    assert "Builder-Version: 1\r\n" in head
    assert f"Api-Version: {gateway.lab.api('/version')['ApiVersion']}\r\n" in head


def exchange(gateway, call, header="X: y", body=""):
    with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as answer:
        client.settimeout(30)
        client.connect(str(gateway.socket_path))
        head = f"{call} HTTP/1.1\r\nHost: d\r\nConnection: close\r\n{header}\r\n"
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        return answer.read().decode()


def test_credentials_reach_no_log_and_no_ledger(gateway):
    registry = "127.0.0.1:1"  # In the lab engine's own network, where nothing listens.
    login = json.dumps({"username": "me", "password": "sesame", "serveraddress": registry})
    encoded = base64.urlsafe_b64encode(login.encode()).decode()
    pull = f"POST /images/create?fromImage={registry}/private&tag=1"
    assert registry in exchange(gateway, "POST /auth", "Content-Type: application/json", login)
    assert registry in exchange(gateway, pull, f"X-Registry-Auth: {encoded}")
    assert encoded not in exchange(gateway, pull, f"X-Registry-Auth {encoded}")
    files = [gateway.process.log, *gateway.ledger.parent.glob(f"{gateway.ledger.name}*")]
    kept = b"".join(file.read_bytes() for file in files)
    assert b"sesame" not in kept
    assert encoded.encode() not in kept


EVENT = '--format={{.Actor.Attributes.name}} {{index .Actor.Attributes "roost.node"}}'
CREATES = ("--filter=type=container", "--filter=event=create")


def test_past_events_come_in_order(gateway):
    past = ("events", f"--since={gateway.began}", f"--until={time.time()}", EVENT, *CREATES)
    assert gateway.docker(*past).splitlines() == [" ".join(each) for each in PLACES.items()]
    assert gateway.docker(*past, "--filter=label=roost.node=e2") == "aa e2"


def pid_of_engine(lab, name):
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(lab.socket_path(name)))
        return int.from_bytes(
            probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], "little"
        )


def test_a_hung_engine_keeps_its_containers_listed_and_its_events_resume(gateway, tmp_path):
    command = ["docker", "events", f"--since={gateway.began}", EVENT, *CREATES]
    follower = Spawned(command, tmp_path / "events", env=gateway.environ())
    engine = pid_of_engine(gateway.lab, "e3")
    assert engine > 1
    # One that was never started is looked up only after a while, unless it is changed.
    gateway.docker("update", "--restart=no", "ee")
    try:
        wait_for(lambda: "e e3" in follower.output(), "the past events")
        os.kill(engine, signal.SIGSTOP)
        try:
            assert listed(gateway, "")["cc"]["Status"] == "Unknown (engine e3 is not answering)"
            gateway.says("event=engine-down")
            assert listed(gateway, "") == {}
            known = listed(gateway, label=["vowel=True"])
            assert known.keys() == {"aa", "ee"}
            assert known["ee"]["Status"] == "Unknown (engine e3 is down)"
            assert listed(gateway, name=["^/cc$"]).keys() == {"cc"}
            assert listed(gateway, name=["(((.*)*)*){40}x", "("]) == {}
            assert listed(gateway, ancestor=["other"]) == {}
            assert (
                "the engine e3 is down" in gateway.run("docker", "logs", "cc", check=False).stderr
            )
            assert "e3: down" in gateway.docker("info")
            gateway.docker("rm", "--force", "ee")
            assert listed(gateway, label=["vowel=True"]).keys() == {"aa"}
        finally:
            os.kill(engine, signal.SIGCONT)
        gateway.lab.docker("create", "--name=late", IMAGE, "true", node="e3")
        wait_for(lambda: "late e3" in follower.output(), "the event from the engine that is back")
        assert len(follower.output().splitlines()) == len(PLACES) + 1
    finally:
        follower.end()


def test_prune_covers_the_engines_that_it_is_told_to(gateway):
    gateway.docker("container", "prune", "-f", "--filter=label=roost.node=e1")
    assert {"aa", "bb", "dd"} & gateway.where().keys() == {"aa"}
    gateway.docker("container", "prune", "-f")
    assert gateway.where() == {"cc": "e3"}


def test_an_engine_that_joins_is_heard_and_a_swarm_event_comes_once(docker_lab, tmp_path):
    def declare(*names):
        nodes = [{"name": name, "url": lab.url(name)} for name in names]
        (tmp_path / "next").write_text(json.dumps({"nodes": nodes}))
        (tmp_path / "next").replace(tmp_path / "cluster.yml")

    def mark(name, node):
        lab.docker("create", f"--name={name}", IMAGE, "true", node=node)
        wait_for(
            lambda: f'"{name}","roost.node":"{node}"' in follower.output(), f"the event from {node}"
        )

    lab = docker_lab(("m1", "m2"))
    lab.docker("node", "promote", "m2")
    wait_for(lambda: lab.api("/info", node="m2")["Swarm"]["ControlAvailable"], "a second manager")
    declare("m1")
    gateway = LabGateway(lab, engines=["--cluster", tmp_path / "cluster.yml"])
    assert gateway.request("GET", "/info")[1]["Swarm"]["ControlAvailable"]
    command = ["docker", "events", f"--since={time.time()}", "--format={{.Action}} {{json .Actor}}"]
    follower = Spawned(command, tmp_path / "events", env=gateway.environ())
    try:
        mark("first", "m1")
        declare("m1", "m2")
        gateway.says("event=engine-up engine=m2")
        mark("second", "m2")
        lab.docker("config", "create", "setting", "-", input="x")
        lab.docker("config", "rm", "setting")
        wait_for(lambda: not lab.api("/configs", node="m2"), "the second manager to catch up")
        mark("third", "m1")
        mark("fourth", "m2")
        told = [line.split()[0] for line in follower.output().splitlines() if "setting" in line]
        assert told == ["create", "remove"]
    finally:
        follower.end()
