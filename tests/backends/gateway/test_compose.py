"""Real Compose, old and new, through a gateway over three engines in no Swarm."""

import json
from collections import Counter

import pytest
import yaml

from tests.backends.gateway.projects import GREETS, Project
from tests.labs import wait_for
from tests.labs.docker import IMAGE
from tests.labs.gateway import LabGateway

VERSION_1_FILE = f"""
consul:
    image: {IMAGE}
    restart: always
    mem_limit: 128m
    ports:
      - 8500
    dns:
      - 127.0.0.1
    labels:
      - triton.cns.services=jenkins-consul
      - com.example.type=jenkins-consul
      - com.docker.swarm.affinities=["com.example.type!=jenkins-consul"]
    command: >
      {GREETS}
"""
RULE = "com.example.type!=jenkins-consul"


@pytest.fixture
def compose(engines, compose_binary, tmp_path):
    return Project(LabGateway(engines), compose_binary, tmp_path)


def avoiding(service: str) -> dict:
    return {"environment": [f"affinity:com.docker.compose.service!={service}"]}


def test_compose_1_scales_in_parallel_onto_three_engines(engines, compose_1_binary, tmp_path):
    compose = Project(LabGateway(engines), compose_1_binary, tmp_path)
    compose.file.write_text(VERSION_1_FILE)
    compose("scale", "consul=3")
    assert compose.engines_of("consul") == ["e1", "e2", "e3"]

    refused = compose("scale", "consul=4", check=False)
    assert refused.returncode != 0
    assert RULE in refused.stderr
    assert "e1, e2" in refused.stderr
    assert len(compose.ids()) == 3

    before, places = compose.ids(), compose.gateway.where()
    compose.file.write_text(VERSION_1_FILE.replace("128m", "96m"))
    compose("up", "-d", "--scale", "consul=3")
    assert compose.gateway.where(stopped_too=False) == places
    assert not compose.ids() & before
    compose("down", "-v")
    assert compose.gateway.where() == {}


def test_compose_5_from_up_to_down(compose, engines):
    consul = yaml.safe_load(VERSION_1_FILE)["consul"]
    compose.write(consul=consul, store={"volumes": ["data:/data"]}, volumes=["data"])
    up = ("up", "-d", "--scale", "consul=3")
    compose(*up)
    assert compose.engines_of("consul") == ["e1", "e2", "e3"]
    first, places = compose.ids(), compose.gateway.where()

    listed = [json.loads(line) for line in compose("ps", "--format", "json").stdout.splitlines()]
    assert {each["Name"]: each["State"] for each in listed} == dict.fromkeys(places, "running")
    wait_for(lambda: all(f"hello from {key}" in compose("logs").stdout for key in first), "logs")
    hosts = {compose("exec", f"--index={n}", "consul", "hostname").stdout.strip() for n in "123"}
    assert len(hosts & first) == 3
    compose("exec", "store", "sh", "-c", "echo kept > /data/file")

    compose(*up)
    assert compose.ids() == first

    refused = compose("up", "-d", "--scale", "consul=4", check=False)
    assert refused.returncode != 0
    assert RULE in refused.stderr
    assert compose.ids() == first

    changed = {"environment": ["EDITION=2"]}
    store = {"volumes": ["data:/data"], **changed}
    compose.write(consul=consul | changed, store=store, volumes=["data"])
    compose(*up)
    assert compose.gateway.where(stopped_too=False) == places
    assert not compose.ids() & first
    assert compose("exec", "store", "cat", "/data/file").stdout == "kept\n"

    compose("down", "-v")
    assert compose.gateway.where() == {}
    for node in engines.names:
        assert not engines.api("/volumes", node=node)["Volumes"]
        assert "ci_default" not in {each["Name"] for each in engines.api("/networks", node=node)}


def test_containers_that_publish_one_host_port_get_an_engine_each(compose):
    compose.write(web={"ports": ["8080:80"]})
    compose("up", "-d", "--scale", "web=3")
    assert compose.engines_of("web") == ["e1", "e2", "e3"]


def test_a_rule_binds_the_service_that_comes_later(compose):
    compose.write(a=avoiding("b"), b={})
    compose("up", "-d", "--scale", "a=2", "a")
    (free,) = {"e1", "e2", "e3"} - set(compose.engines_of("a"))
    done = compose("up", "-d", "--scale", "b=3", "b")
    assert compose.engines_of("b") == [free] * 3
    assert "away from the other services of the network ci_default" in done.stderr


def test_services_that_share_a_bridge_share_an_engine(compose):
    compose.write(web={}, db={}, cache={})
    assert "roost:" not in compose("up", "-d").stderr
    assert len(set(compose.gateway.where().values())) == 1
    compose("exec", "web", "ping", "-c1", "db")


@pytest.mark.parametrize("program", ["compose_binary", "compose_1_binary"])
def test_a_new_image_replaces_each_container_where_it_is(engines, program, request, tmp_path):
    gateway = LabGateway(engines, engines=[f"--engine={n}={engines.url(n)}" for n in ("e1", "e2")])
    compose = Project(gateway, request.getfixturevalue(program), tmp_path)
    # The anonymous volume is carried over from each container to its replacement.
    compose.write(web={"image": "app", "build": ".", "volumes": ["/state"], **avoiding("web")})
    places = None
    for edition in "12":
        (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nENV EDITION={edition}-{program}")
        compose("up", "-d", "--build", "--scale", "web=2")
        places = places or gateway.where()
        assert gateway.where(stopped_too=False) == places
        for name in places:
            script = "echo $EDITION >> /state/seen; tail -1 /state/seen; wc -l < /state/seen"
            seen = gateway.docker("exec", name, "sh", "-c", script)
            assert seen.split() == [f"{edition}-{program}", edition]
    assert compose.engines_of("web") == ["e1", "e2"]
    compose("down", "-v")


def test_the_sixth_of_a_service_that_avoids_itself_on_five_engines(
    docker_lab, compose_binary, tmp_path
):
    lab = docker_lab([f"n{number}" for number in range(5)], swarm=False)
    compose = Project(LabGateway(lab), compose_binary, tmp_path)
    compose.write(web=avoiding("web"))
    refused = compose("up", "-d", "--scale", "web=6", check=False)
    assert refused.returncode != 0
    assert "com.docker.compose.service!=web" in refused.stderr
    # Compose hangs up on the other creates at the first refusal, and they go on without it.
    wait_for(lambda: len(compose.gateway.where()) == 5, "five containers")
    assert Counter(compose.gateway.where().values()) == dict.fromkeys(lab.names, 1)
