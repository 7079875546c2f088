"""Engine 29's defaults: the containerd image store, images of several platforms, a newer API."""

import http.client
import json
import socket
import tarfile
import time
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from tests.backends.gateway.disguises import disguised
from tests.labs import DockerLab, LabUnavailable, wait_for
from tests.labs.docker import IMAGE
from tests.labs.gateway import LabGateway
from tests.labs.registry import FOREIGN, NATIVE

pytestmark = pytest.mark.lab
NODES = ("classic", "c1", "c2")
EITHER_BUILDS = pytest.mark.parametrize("order", [NODES, NODES[::-1]], ids=["classic", "c2"])


@pytest.fixture(scope="module")
def mixed_lab():
    try:
        with DockerLab(NODES, swarm=False, containerd=("c1", "c2")) as lab:
            yield lab
    except LabUnavailable as lack:
        pytest.skip(f"no Docker lab: {lack}")


@pytest.fixture
def lab(mixed_lab):
    mixed_lab.reset()
    for node in NODES:
        for image in mixed_lab.api(
            "/images/json?filters=" + quote('{"label":["made"]}'), node=node
        ):
            mixed_lab.docker("rmi", "-f", image["Id"], node=node, check=False)
    yield mixed_lab
    mixed_lab.print_logs()


@pytest.fixture
def multi(lab):
    """The name of an image of two platforms, which no engine has pulled yet."""
    with lab.registry("secret") as address:
        lab.login(address, "secret")
        yield f"{address}/app:multi"


@pytest.fixture
def disguise(lab):
    with ExitStack() as stack:
        yield lambda node, **how: stack.enter_context(
            disguised(lab.socket_path(node), lab.folder / f"as-{node}.sock", **how)
        )


def gateway_to(lab, *nodes, **urls):
    urls = {node: lab.url(node) for node in nodes} | urls
    return LabGateway(lab, engines=[f"--engine={node}={url}" for node, url in urls.items()])


def on(node):
    return f"--env=constraint:node=={node}"


def build(gateway, tag, base=IMAGE):
    recipe = f"FROM {base}\nLABEL made={tag}\nRUN echo {tag} > /{tag}"
    return gateway.docker("build", "-q", "-t", tag, "-", input=recipe)


def copies(gateway):
    return gateway.process.output().count("event=copy ")


def holders(lab, name):
    return {node for node in NODES if lab.docker("images", "-q", name, node=node)}


def built_for(gateway, *arguments):
    return gateway.docker("run", *arguments, "sh", "-c", "echo $BUILT_FOR")


@EITHER_BUILDS
def test_an_image_is_one_image_in_both_stores(lab, order, tmp_path):
    gateway = gateway_to(lab, *order)
    made = build(gateway, "app")
    for node in order * 2:
        assert gateway.create(Image="app", Env=[f"constraint:node=={node}"])[0] == 201
    ids = {lab.api("/images/app/json", node=node)["Id"] for node in NODES}
    assert len(ids) > 1
    assert copies(gateway) == 2

    gateway = gateway_to(lab, *order)  # This one saw none of the copying.
    for node in order:
        for image_id in ids:
            assert gateway.create(Image=image_id[7:19], Env=[f"constraint:node=={node}"])[0] == 201
    assert gateway.docker("images", "-aq", "--no-trunc", "app") == made
    assert gateway.docker("images", "-q", "-f=dangling=true", "-f=label=made=app") == ""
    gateway.docker("tag", "app", "app:again")
    assert holders(lab, "app:again") == set(NODES)
    gateway.docker("save", "-o", tmp_path / "both.tar", *ids, IMAGE)
    assert copies(gateway) == 0

    gateway.docker("rm", *gateway.where())
    gateway.docker("rmi", "-f", made)
    assert holders(lab, "app") == set()


@EITHER_BUILDS
def test_an_untagged_image_is_found_by_the_id_of_an_engine_that_is_down(lab, order):
    gateway = gateway_to(lab, *order)
    made = build(gateway, "app")
    gateway.docker("create", on(order[0]), "app")
    gateway.docker("tag", IMAGE, "app")
    assert gateway.docker("run", on(order[2]), made, "cat", "/app") == "app"
    gateway.docker("rmi", "app")
    lab.stop(order[0])
    gateway.says("event=engine-down")
    assert gateway.docker("run", on(order[1]), made, "cat", "/app") == "app"


@EITHER_BUILDS
def test_a_build_finds_a_base_that_a_prune_left_on_another_engine(lab, order):
    gateway = gateway_to(lab, *order)
    build(gateway, "base")
    build(gateway, "unused")
    gateway.docker("create", on(order[2]), "base")
    pruned = gateway.docker("image", "prune", "-af", "--filter=label=made")
    assert "unused:latest" in pruned
    assert "base:latest" not in pruned
    assert holders(lab, "unused") == set()
    gateway = gateway_to(lab, *order)
    build(gateway, "top", "base")
    assert gateway.docker("run", "top", "cat", "/base", "/top").split() == ["base", "top"]


def test_a_build_finds_a_base_that_was_built_while_its_engine_was_down(lab):
    gateway = gateway_to(lab, *NODES)
    lab.stop("classic")
    gateway.says("event=engine-down")
    build(gateway, "base")
    lab.start("classic")
    gateway.says("event=engine-up", times=4)
    build(gateway, "top", "base")
    assert holders(lab, "top") == {"classic"}


def test_an_image_of_two_platforms_runs_on_both_architectures(lab, multi, disguise):
    lab.docker("pull", multi, node="c1")
    gateway = gateway_to(lab, "c1", c2=disguise("c2", machine=FOREIGN))
    refusal = gateway.run("docker", "create", on("c2"), multi, check=False)
    assert f"the image is for linux/{NATIVE}" in refusal.stderr

    lab.docker("pull", f"--platform=linux/{FOREIGN}", multi, node="c2")
    (listed,) = gateway.request(
        "GET", "/v1.51/images/json?manifests=1&filters=" + quote('{"label":["lab.registry"]}')
    )[1]
    assert [each["Available"] for each in listed["Manifests"]] == [True, True]
    for _ in range(4):
        assert gateway.create(Image=multi)[0] == 201
    assert sorted(gateway.where().values()) == ["c1", "c1", "c2", "c2"]
    for platform, node in ((FOREIGN, "c2"), (NATIVE, "c1")) * 2:
        name = f"{platform}-{len(gateway.where())}"
        gateway.docker("create", f"--name={name}", f"--platform=linux/{platform}", multi)
        assert gateway.where()[name] == node
    assert copies(gateway) == 0


def test_the_platform_that_is_asked_for_is_copied(lab, multi, tmp_path):
    foreign = f"--platform=linux/{FOREIGN}"
    gateway = gateway_to(lab, *NODES)
    gateway.docker("pull", multi)
    lab.docker("pull", foreign, multi, node="c2")
    gateway.docker("images")
    for node in NODES:
        assert built_for(gateway, "--pull=never", on(node), foreign, multi) == FOREIGN
        assert built_for(gateway, on(node), multi) == NATIVE
    assert copies(gateway) == 2

    gateway.docker("save", "-o", tmp_path / "all.tar", multi)
    with tarfile.open(tmp_path / "all.tar") as saved:
        files = b"".join(saved.extractfile(each).read() for each in saved if each.isfile())
    assert all(f"BUILT_FOR={each}".encode() in files for each in (NATIVE, FOREIGN))


def test_a_platform_that_no_engine_has_is_pulled(lab, multi):
    gateway = gateway_to(lab, *NODES)
    gateway.docker("pull", multi)
    assert built_for(gateway, f"--platform=linux/{FOREIGN}", multi) == FOREIGN


def test_a_mounted_image_is_brought_to_the_engine(lab):
    gateway = gateway_to(lab, "c1", "c2")
    build(gateway, "data")
    mount = {"Type": "image", "Source": "data", "Target": "/mnt"}
    body = {
        "Image": IMAGE,
        "Cmd": ["cat", "/mnt/data"],
        "Env": ["constraint:node==c2"],
        "HostConfig": {"Mounts": [mount]},
    }
    assert gateway.request("POST", "/v1.48/containers/create?name=reader", body)[0] == 201
    assert gateway.docker("start", "-a", "reader") == "data"
    mount["Source"] = "absent"
    missing = 404, {"message": "No such image: absent:latest"}
    assert gateway.request("POST", "/v1.48/containers/create", body) == missing


def test_an_image_is_in_use_if_it_is_on_any_engine(lab):
    gateway = gateway_to(lab, "c1", "c2")
    user = gateway.docker("create", on("c2"), IMAGE)
    listed = gateway.request("GET", "/v1.51/images/json?manifests=1")[1]
    (image,) = [each for each in listed if f"{IMAGE}:latest" in each["RepoTags"]]
    assert image["Containers"] == 1
    assert image["Manifests"][0]["ImageData"]["Containers"] == [user]
    assert gateway.request("GET", "/info")[1]["DriverStatus"][0][0] == "driver-type"


def test_disk_usage_lists_an_image_once_whatever_its_ids(lab):
    gateway = gateway_to(lab, *NODES)
    for node in NODES:
        gateway.docker("create", on(node), IMAGE)
    listed = gateway.request("GET", "/system/df")[1]["Images"]
    counts = [
        each["Containers"] for each in listed if f"{IMAGE}:latest" in (each["RepoTags"] or ())
    ]
    assert counts == [3]


def test_a_newer_api_is_answered_as_one_engine_would(lab, disguise):
    gateway = gateway_to(lab, **{node: disguise(node, is_newer=True) for node in ("c1", "c2")})
    began = int(time.time())
    made = [gateway.docker("create", on(node), IMAGE) for node in ("c1", "c2")]

    count = len(gateway.request("GET", "/v1.53/images/json")[1])
    brief = gateway.request("GET", "/v1.53/system/df")[1]
    assert brief.keys() == {"ImageUsage", "ContainerUsage", "VolumeUsage"}
    assert brief["ImageUsage"] == {"TotalCount": count, "ActiveCount": 1, "TotalSize": 200}
    full = gateway.request("GET", "/v1.53/system/df?verbose=1")[1]
    assert len(full["ImageUsage"]["Items"]) == count
    nodes = [set(each["Labels"].values()) for each in full["ContainerUsage"]["Items"]]
    assert nodes == [{"c1"}, {"c2"}]

    connection = http.client.HTTPConnection("docker")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(gateway.socket_path))
        connection.sock.settimeout(20)
        accept = {"Accept": "application/x-ndjson;q=0.5, application/json-seq"}
        connection.request("GET", f"/v1.53/events?since={began}&until={time.time()}", None, accept)
        answer = connection.getresponse()
        assert answer.getheader("Content-Type") == "application/json-seq"
        events = [json.loads(each) for each in answer.read().split(b"\x1e")[1:]]
    assert [each["Actor"]["ID"] for each in events if each["Action"] == "create"][-2:] == made

    report = gateway.request("POST", "/v1.53/containers/prune?stream=1")[1]
    assert sorted(report["ContainersDeleted"]) == sorted(made)


def test_a_container_is_rescheduled_onto_the_other_store_after_a_restart(lab):
    engines = [f"--engine={node}={lab.url(node)}" for node in ("classic", "c1")]
    gateway = LabGateway(lab, "--reschedule-after=2", engines=engines)
    build(gateway, "mobile")
    rules = ("--env=constraint:node==~classic", "--env=reschedule:on-node-failure")
    gateway.docker("run", "-d", "--name=web", *rules, "mobile", "sleep", "999")
    gateway.says("event=copy image")
    asked = "SELECT 1 FROM roost_containers WHERE details LIKE '%fingerprints%'"
    wait_for(lambda: gateway.in_ledger(asked), "the ledger to know the image")
    gateway.process.end()
    lab.stop("classic")
    gateway.start()
    wait_for(lambda: gateway.where(stopped_too=False) == {"web": "c1"}, timeout=40)
    assert gateway.docker("exec", "web", "cat", "/mobile") == "mobile"
