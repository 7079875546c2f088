"""`plan`, `explain` and `snapshot` against a gateway, and its reading of real containers."""

import json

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


def test_a_plan_holds_each_container_to_its_data(engines, compose_binary, tmp_path):
    gateway = LabGateway(engines)
    compose = Project(gateway, compose_binary, tmp_path)
    mounts = {
        "named": "kept:/data",
        "bound": "./own:/data",
        "anonymous": "/data",
        "cache": "spare:/c",
    }

    def write(*environment):
        services = {n: {"volumes": [m], "environment": [*environment]} for n, m in mounts.items()}
        services["cache"]["labels"] = {"roost.rules": "[move: stop-first]"}
        compose.write(volumes=["kept", "spare"], **services)

    def planned(*flags, files=("-f", compose.file, "-p", "ci")):
        source = () if "--cluster" in flags else ("-H", gateway.url)
        done = engines.roost("plan", *files, "-o", "json", *source, *flags, check=False)
        answer = json.loads(done.stdout)
        doubted = [each["rule"] for each in answer["warnings"] if "not known" in each["why"]]
        nodes = {each["name"]: each["nodes"] for each in answer["workloads"]}
        return {name.removeprefix("ci/"): [*on] for name, on in nodes.items()}, doubted

    write("constraint:node==~e3")
    compose("up", "-d")
    write()
    stranded = {"named": [], "bound": [], "anonymous": [], "cache": ["e1"]}
    assert planned("--down", "e3", "--down", "e2") == (stranded, [])
    assert planned("--down", "e3", "--down", "e2", files=()) == (stranded, [])
    # A second replica shares the named volume, and has a bind of its own.
    more = planned("--scale", "named=2", "--scale", "bound=2")[0]
    assert (more["named"], len(more["bound"])) == (["e3"], 2)

    compose("down")
    gateway.create(Env=["constraint:node==e3"])  # So that e3 is nobody's first choice.
    saved = engines.roost("snapshot", "-H", gateway.url).stdout
    assert str(tmp_path) not in saved
    (snapshot := tmp_path / "fleet.json").write_text(saved)
    at_home, doubted = planned()
    assert planned("--cluster", snapshot) == (at_home, doubted)
    compose("up", "-d")
    for name in ("named", "bound", "cache"):
        assert at_home[name] == compose.engines_of(name) == ["e3"]
    assert at_home["anonymous"] != ["e3"]

    earlier = json.loads(saved)
    del earlier["homes"], earlier["engines"][2]["volumes"]
    snapshot.write_text(json.dumps(earlier))
    assert sorted(planned("--cluster", snapshot)[1]) == [
        "volumes: ./own:/data",
        "volumes: kept:/data",
    ]

    compose("down")
    engines.docker("volume", "create", "ci_kept", node="e1")
    assert planned()[0]["named"] == ["e3"]
    engines.docker("volume", "rm", "ci_kept", node="e3")
    engines.docker("volume", "create", "ci_kept", node="e2")
    assert planned()[0]["named"] == []
    assert "e1 and e2 each have" in compose("up", "-d", "named", check=False).stderr
