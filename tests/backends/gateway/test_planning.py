"""`plan`, `explain` and `snapshot` against a gateway, and its reading of real containers."""

import json

import pytest
import yaml
from msgspec.structs import replace

from roost.formats.docker_json.containers import facts_of_create, facts_of_inspect
from tests.backends.gateway.projects import Project
from tests.labs.docker import IMAGE
from tests.labs.gateway import IDLE, LabGateway

COMPOSE = f"""
services:
  web:
    image: {IMAGE}
    deploy: {{replicas: 2}}
    labels: {{roost.rules: "[separate: web]"}}
    ports: ["18080:80"]
"""


def test_a_create_and_its_inspection_give_the_same_facts(engines):
    def create(name, body):
        return engines.api(f"/containers/create?name={name}", method="POST", body=body)["Id"]

    plain = {"Image": IMAGE, "Cmd": IDLE}
    engines.docker("network", "create", "facts")
    engines.docker("start", base := create("base", plain))
    hosts = {
        "bridged": {
            "Memory": 2**26,
            "Links": ["base:db"],
            "VolumesFrom": ["base:ro"],
            "Binds": ["data:/data", "/tmp:/host:ro"],
            "Mounts": [{"Type": "volume", "Source": "more", "Target": "/more"}],
            "PortBindings": {
                "80/tcp": [{"HostPort": "18080"}, {"HostPort": ""}],
                "53/udp": [{"HostIp": "127.0.0.1", "HostPort": "18053-18055"}],
            },
        },
        "sharing": {"NetworkMode": f"container:{base}", "PidMode": f"container:{base}"},
        "networked": {"NetworkMode": "facts", "Links": ["base:db"]},
    }
    for name, host in hosts.items():
        body = {**plain, "Env": ["A=b", "affinity:x1!=y"], "Labels": {"a": ""}, "HostConfig": host}
        if name == "networked":
            body["NetworkingConfig"] = {"EndpointsConfig": {"facts": {"Links": ["base:db"]}}}
        expected = replace(facts_of_create(body, name), id=create(name, body))
        for command in (["inspect"], ["start"], ["kill"]):
            engines.docker(*command, name)
            assert facts_of_inspect(engines.api(f"/containers/{name}/json")) == expected, command


def test_plan_explain_and_snapshot(engines, tmp_path):
    gateway = LabGateway(engines)
    labels = {
        "com.docker.compose.project": "shop",
        "com.docker.compose.service": "web",
        "roost.rules": "[separate: web]",
        "traefik.basicauth": "admin:hunter2",
    }
    env = ["constraint:node==e3", "PASSWORD=hunter2"]
    assert gateway.create("shop-web-1", Labels=labels, Env=env)[0] == 201
    # It has the service's name, but is no replica of it.
    host = {"PortBindings": {"80/tcp": [{"HostPort": "18080"}]}}
    assert gateway.create("web", Env=["constraint:node==e1"], HostConfig=host)[0] == 201
    (tmp_path / "compose.yml").write_text(COMPOSE)
    files = ("-f", tmp_path / "compose.yml", "-p", "shop")

    def outcome(*flags):
        done = engines.roost("plan", *files, "-o", "json", *flags, env={"DOCKER_HOST": gateway.url})
        (web,) = (each for each in json.loads(done.stdout)["workloads"] if each["name"] == "web")
        return web

    live = outcome()
    assert live["nodes"] == {"e2": 1, "e3": 1}
    told = engines.roost(
        "explain", "web", *files, "--scale", "web=3", "-H", gateway.url, check=False
    )
    assert told.returncode == 1
    assert "host port 18080/tcp is taken by /web" in told.stdout
    assert "shop/web" in engines.roost("plan", "-H", gateway.url).stdout

    saved = engines.roost("snapshot", "-H", gateway.url)
    assert "Saved 3 engines and 2 containers." in saved.stderr
    assert "hunter2" not in saved.stdout
    assert "labels.traefik.basicauth" in json.loads(saved.stdout)["withheld"]
    (tmp_path / "fleet.json").write_text(saved.stdout)
    assert outcome("--cluster", tmp_path / "fleet.json") == live

    (tmp_path / "fleet.json").write_text(saved.stdout.replace("roost.fleet/1", "roost.fleet/9"))
    later = engines.roost("plan", "--cluster", tmp_path / "fleet.json", check=False)
    assert later.returncode == 2
    assert "fleet.json:1: This is `roost.fleet/9`" in later.stderr


class Planned(Project):
    """Its services go to e3 when they are first brought up, and have no such rule afterwards."""

    def up_on_e3(self, **mounts):
        self.mount("constraint:node==~e3", **mounts)
        self("up", "-d")
        self.mount(**mounts)

    def mount(self, *environment, **mounts):
        services = {
            name: {"volumes": [mount] * bool(mount), "environment": [*environment]}
            | ({"labels": {"roost.rules": "[move: stop-first]"}} if "cache" in name else {})
            for name, mount in mounts.items()
        }
        self.write(**services)
        folder = {"type": "none", "o": "bind", "device": "/etc"}
        volumes = {"kept": None, "spare": None, "folder": {"driver_opts": folder}}
        self.file.write_text(
            yaml.dump(yaml.safe_load(self.file.read_text()) | {"volumes": volumes})
        )

    def plan(self, lab, *flags, with_file=True):
        """Each service's engines, and the rules that are warned of."""
        flags += () if "--cluster" in flags else ("-H", self.gateway.url)
        flags += ("-f", self.file, "-p", "ci") * with_file
        answer = json.loads(lab.roost("plan", "-o", "json", *flags, check=False).stdout)
        nodes = {each["name"].removeprefix("ci/"): [*each["nodes"]] for each in answer["workloads"]}
        return nodes, sorted(w["rule"] for w in answer["warnings"] if w["rule"] not in lab.names)


@pytest.fixture
def compose(engines, compose_binary, tmp_path):
    engines.remove_volumes()
    return Planned(LabGateway(engines), compose_binary, tmp_path)


def test_a_plan_holds_each_container_to_its_data(engines, compose):
    compose.up_on_e3(
        named="kept:/d", bound="./own:/d", anonymous="/d", cache="spare:/d", cache2="/d"
    )
    only_e1 = ("--down", "e3", "--down", "e2")
    stranded = {"named": [], "bound": [], "anonymous": [], "cache": ["e1"], "cache2": ["e1"]}
    assert compose.plan(engines, *only_e1) == (stranded, [])
    assert compose.plan(engines, *only_e1, with_file=False) == (stranded, [])
    # A second replica shares the named volume, and has a bind of its own.
    more = compose.plan(engines, "--scale", "named=2", "--scale", "bound=2")[0]
    assert (more["named"], len(more["bound"])) == (["e3"], 2)
    flags = ("-f", compose.file, "-p", "ci", "-H", compose.gateway.url, "--survive", "node")
    advice = " ".join(engines.roost("check", *flags, check=False).stdout.split())
    assert advice.count("give it storage that another node can reach") == 3

    for mount, nodes, warned in (
        ("./own:/d:ro", [], []),
        ("./other:/d", ["e1"], ["volumes: ./other:/d"]),
        ("", ["e1"], []),
    ):
        compose.mount(bound=mount)
        found = compose.plan(engines, *only_e1)
        assert (found[0]["bound"], found[1]) == (nodes, warned)


def test_a_plan_after_down_finds_the_data_that_the_gateway_does(engines, compose, tmp_path):
    compose.up_on_e3(named="kept:/d", bound="./own:/d", anonymous="/d", folder="folder:/d")
    compose("down")
    engines.docker("volume", "rm", "ci_folder", node="e3")
    compose.gateway.create(Env=["constraint:node==e3"])  # So that e3 is nobody's first choice.
    saved = engines.roost("snapshot", "-H", compose.gateway.url).stdout
    assert str(tmp_path) not in saved
    (snapshot := tmp_path / "fleet.json").write_text(saved)
    at_home, warned = compose.plan(engines)
    assert compose.plan(engines, "--cluster", snapshot) == (at_home, warned) == (at_home, [])
    compose("up", "-d")
    for name in ("named", "bound", "folder"):
        assert at_home[name] == compose.engines_of(name) == ["e3"]
    assert at_home["anonymous"] != ["e3"]

    snapshot.write_text(json.dumps(json.loads(saved) | {"homes": None}))
    warned = compose.plan(engines, "--cluster", snapshot)[1]
    assert warned == ["volumes: ./own:/d", "volumes: folder:/d"]

    compose("down")
    engines.docker("volume", "create", "ci_kept", node="e1")
    assert compose.plan(engines)[0]["named"] == ["e3"]
    engines.docker("volume", "rm", "ci_kept", node="e3")
    engines.docker("volume", "create", "ci_kept", node="e2")
    assert compose.plan(engines)[0]["named"] == []
    assert "e1 and e2 each have" in compose("up", "-d", "named", check=False).stderr


def test_a_bind_is_found_from_a_folder_that_a_link_leads_to(
    engines, compose, tmp_path, monkeypatch
):
    (tmp_path / "real").mkdir()
    (link := tmp_path / "link").symlink_to("real")
    compose.file = link / compose.file.name
    compose.up_on_e3(bound="./own:/d")
    compose("down")
    compose.gateway.create(Env=["constraint:node==e3"])
    monkeypatch.chdir(link)
    monkeypatch.setenv("PWD", str(link))
    compose.file = compose.file.name
    assert compose.plan(engines) == ({"bound": ["e3"]}, [])


def test_new_data_is_left_out_while_an_engine_has_never_been_seen(engines, compose):
    compose.gateway.process.end()
    engines.stop("e3")
    compose.gateway = LabGateway(engines)
    compose.mount(named="kept:/d", bound="./own:/d", anonymous="/d", cache="/d", plain="")
    for name, nodes in compose.plan(engines)[0].items():
        is_refused = compose("up", "-d", name, check=False).returncode != 0
        assert (not nodes) == is_refused == (name not in ("cache", "plain")), name
