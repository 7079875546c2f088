"""Whichever engine is chosen has the image that the name means."""

import asyncio
import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import AsyncMock, Mock

import pytest

from roost.backends.gateway import images
from tests.labs import registry, wait_for
from tests.labs.docker import IMAGE, SCRIPT, Spawned, _unpacked_programs
from tests.labs.gateway import LabGateway

EDITION = ("sh", "-c", "echo $EDITION")


@pytest.fixture
def gateway(engines):
    return LabGateway(engines)


def run_on(gateway, node, image, *command):
    return gateway.docker("run", "--rm", "-e", f"constraint:node=={node}", image, *command)


def build(gateway, tag, *lines):
    return gateway.docker("build", "-q", "-t", tag, "-", input="\n".join((f"FROM {IMAGE}", *lines)))


def holders(lab, name):
    return [node for node in lab.names if lab.docker("images", "-q", name, node=node)]


@pytest.mark.parametrize(
    ("given", "listed"),
    [
        ("redis", "redis:latest"),
        ("docker.io/library/redis:7", "redis:7"),
        ("library/a/b", "library/a/b:latest"),
        ("host:5000/app", "host:5000/app:latest"),
        ("host:5000/app:1@sha256:ab", "host:5000/app@sha256:ab"),
    ],
)
def test_names_are_spelled_as_engines_list_them(given, listed):
    assert images.full_name(given) == listed


def test_an_image_goes_only_to_engines_of_its_architecture():
    """A lab's engines all have this machine's architecture, so these are made up."""

    def engine(name, machine, *held):
        listed = [{"Id": key, "RepoTags": [tag], "Created": 1} for tag, key in held]
        made = Mock(info={"OSType": "linux", "Architecture": machine}, images=listed)
        made.name, made.client.get = name, AsyncMock(side_effect=inspect)
        return made

    def inspect(path, _query):
        return {"Os": "linux", "Architecture": path.split("/")[2].partition("-")[0]}

    nuc = engine("nuc", "x86_64", ("only:1", "amd64-only"), ("both:1", "amd64-both"))
    pi, spare = engine("pi", "aarch64", ("both:1", "arm64-both")), engine("spare", "aarch64")
    fleet = Mock(up=lambda: [nuc, pi, spare, engine("rack", "x86_64")])

    (rule,) = asyncio.run(images.rules_for(fleet, "only:1", images.holdings(fleet, "only:1")))
    assert (rule.predicate.values, rule.weight) == ({"nuc", "rack"}, None)
    assert rule.why == "the image is for linux/amd64"
    assert asyncio.run(images.wanted_on(spare, images.holdings(fleet, "both:1"))).engine is pi


def test_a_tag_means_one_image_everywhere_even_when_it_is_moved_back(gateway, engines):
    old = build(gateway, "app", "ENV EDITION=1")
    assert run_on(gateway, "e2", "app", *EDITION) == "1"
    gateway.docker("tag", "app", "app:old")
    new = build(gateway, "app", "ENV EDITION=2")
    assert run_on(gateway, "e2", "app", *EDITION) == "2"
    listed = gateway.docker("images", "--no-trunc", "--format={{.Tag}} {{.ID}}", "app")
    assert sorted(listed.splitlines()) == [f"latest {new}", f"old {old}"]
    assert run_on(gateway, "e3", "app", *EDITION) == "2"

    gateway.docker("tag", "app:old", "app")
    assert gateway.docker("inspect", "-f={{.Id}}", "app") == old
    assert run_on(gateway, "e3", "app", *EDITION) == "1"
    assert run_on(gateway, "e3", new[7:19], *EDITION) == "2"

    user = gateway.create(Image="app", Env=["constraint:node==e3"])[1]["Id"]
    assert gateway.request("DELETE", "/images/app")[0] == 409
    assert holders(engines, "app:latest") == ["e1", "e2", "e3"]
    gateway.docker("rm", user)
    assert gateway.docker("rmi", "app") == "Untagged: app:latest"
    assert holders(engines, "app:latest") == []


def test_parallel_creates_copy_once_and_obey_the_images_own_labels(gateway):
    build(gateway, "pinned", """LABEL com.docker.swarm.constraints='["node==e3"]'""")
    with ThreadPoolExecutor(6) as pool:
        made = [pool.submit(gateway.create, Image="pinned") for _ in range(6)]
    assert [each.result()[0] for each in made] == [201] * 6
    assert set(gateway.where().values()) == {"e3"}
    assert gateway.process.output().count("event=copy ") == 1


def test_what_is_committed_saved_loaded_or_imported_runs_elsewhere(gateway, tmp_path):
    gateway.docker("run", "--name=maker", "-e", "constraint:node==e3", IMAGE, "touch", "/made")
    gateway.docker("commit", "-c", "ENV constraint:node=", "maker", "made:1")
    gateway.docker("save", "-o", tmp_path / "image.tar", "made")
    gateway.docker("rmi", "made:1")
    assert gateway.create(Image="made:1") == (404, {"message": "No such image: made:1"})
    assert gateway.docker("load", "-i", tmp_path / "image.tar") == "Loaded image: made:1"
    assert run_on(gateway, "e2", "made:1", "ls", "/made") == "/made"
    assert len(gateway.docker("history", "-q", "made:1").split()) == 2

    gateway.docker("export", "-o", tmp_path / "files.tar", "maker")
    gateway.docker("import", tmp_path / "files.tar", "flat")
    assert run_on(gateway, "e2", "flat", "ls", "/made") == "/made"


def test_a_buildkit_session_reaches_the_engine_that_builds(gateway, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nCOPY note /note")
    (tmp_path / "note").write_text("sent over the session")
    environ = gateway.environ() | {"DOCKER_BUILDKIT": "1"}
    # The lab's own client has BuildKit built in. Later ones need the buildx plugin.
    gateway.run(_unpacked_programs() / "docker", "build", "-t", "kit", tmp_path, env=environ)
    assert run_on(gateway, "e2", "kit", "cat", "/note") == "sent over the session"


def test_a_pull_reaches_every_engine_that_can_make_it(gateway, engines, tmp_path):
    host, password = f"127.0.0.1:{registry.PORT}", "hunter2-secret"
    auth = base64.b64encode(f"user:{password}".encode()).decode()
    (tmp_path / "config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))
    engines.docker("export", "-o", tmp_path / "rootfs", engines.docker("create", IMAGE, "true"))
    with ExitStack() as registries:
        for node in ("e1", "e3"):
            inside = (SCRIPT, "exec", engines.socket_path().parents[1], node, sys.executable, "-I")
            command = (*inside, registry.__file__, tmp_path / "rootfs", password)
            process = Spawned(list(map(str, command)), tmp_path / f"{node}.log")
            registries.callback(process.end)
            wait_for(lambda process=process: "ready" in process.output(), "the registry")
        assert gateway.run("docker", "pull", f"{host}/app", check=False).returncode == 1
        pulled = gateway.docker("--config", tmp_path, "pull", f"{host}/app")
    assert "Status: Downloaded newer image" in pulled
    assert "roost: e2 could not pull it" in pulled
    assert holders(engines, f"{host}/app") == ["e1", "e3"]
    digest = gateway.docker("inspect", "-f={{index .RepoDigests 0}}", f"{host}/app")
    assert run_on(gateway, "e2", digest, "echo", "ran") == "ran"
    kept = [gateway.process.log, *engines.folder.glob(f"{gateway.ledger.name}*")]
    assert not [path for path in kept if password.encode() in path.read_bytes()]
