"""Today's roost reads the release's cluster file and snapshots, and misses nothing in them."""

import json
import subprocess

import pytest

from tests.labs.docker import ROOST
from tests.stored.swarms import SAMPLES

RACKS = {"rack-1", "rack-2"}
OPEN = {"pi", "windows", *RACKS}


def roost(command, sample, *flags):
    """Its answers, by workload."""
    words = [*ROOST, command, "--cluster", SAMPLES / sample, "-o", "json", *flags]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode < 2, done.stderr
    answer = json.loads(done.stdout)
    assert answer["warnings"] == []
    return {workload["name"]: workload for workload in answer["workloads"]}


def admitted(sample, *flags):
    return {name: set(each["admitted"]) for name, each in roost("explain", sample, *flags).items()}


def placed(sample, *flags):
    return {name: each["before"] for name, each in roost("plan", sample, *flags).items()}


@pytest.fixture
def compose(tmp_path):
    def write(**services):
        services = {name: {"image": "example/app", **each} for name, each in services.items()}
        (tmp_path / "compose.yml").write_text(json.dumps({"services": services}))
        return "-f", tmp_path / "compose.yml"

    return write


def reserving(**amounts):
    return {"deploy": {"resources": {"reservations": amounts}}}


def test_the_cluster_file(compose):
    gpu = [{"discrete_resource_spec": {"kind": "gpu", "value": 2}}]
    probes = {
        "resident": ({}, OPEN),
        "role": ({"x-roost": ["node.role == manager"]}, {"pi"}),
        "arch": ({"x-roost": ["node.platform.arch == armv7l"]}, {"pi"}),
        "os": ({"x-roost": ["node.platform.os == windows"]}, {"windows"}),
        "ip": ({"x-roost": ["node.ip == 10.0.0.0/24"]}, {"pi"}),
        "images": ({"x-roost": ["node.images == example/cached"]}, {"pi"}),
        "engine": ({"x-roost": ["engine.labels.storage == zfs"]}, {"pi"}),
        "labels": ({"x-roost": ["node.labels.disk == ssd"]}, RACKS),
        "zone": ({"x-roost": ["node.labels.zone == east", "node.labels.region == north"]}, RACKS),
        "taints": ({"x-roost": [{"tolerate": "dedicated=ml"}]}, {"tainted", *OPEN}),
        "cpus": (reserving(cpus="3"), RACKS),
        "memory": (reserving(memory="3g"), RACKS),
        "gpus": (reserving(generic_resources=gpu), RACKS),
    }
    file = compose(**{name: service for name, (service, _) in probes.items()})
    assert admitted("cluster.yml", *file) == {name: nodes for name, (_, nodes) in probes.items()}
    assert placed("cluster.yml", *file)["resident"] == dict.fromkeys(RACKS, 1)


def test_the_snapshot_of_a_swarm():
    services = json.loads((SAMPLES / "swarm-at-rest.json").read_text())["services"]
    ran = {name.replace("_", "/"): service["running"] for name, service in services.items()}
    assert placed("swarm-snapshot.json") == ran
    nodes = admitted("swarm-snapshot.json")
    assert nodes["shop/api"] == {"jetson-nano", "nuc"}
    assert nodes["shop/cache"] == {"pi"}
    assert nodes["shop/sidecar"] == {"jetson-nano"}
    assert nodes["shop/app"] == {"pi", "jetson-nano", "nuc"}  # Its fence is no rule of the user's.
    [unmet] = roost("plan", "swarm-snapshot.json")["shop/picky"]["unmet"]
    assert unmet["rule"] == "node.labels.fast ==~ yes"


def test_the_snapshot_of_a_gateway(compose):
    sample = "gateway-snapshot.json"
    assert placed(sample) == {"db": {"e2": 1}, "mobile": {"e2": 1}, "removed": {"e3": 1}}
    assert admitted(sample) == {"db": {"e2"}, "mobile": {"e1", "e2", "e3"}, "removed": {"e3"}}
    file = compose(
        port={"ports": ["8080:80"]},
        image={
            "environment": ["affinity:image==lab/busybox", "constraint:storagedriver==overlay2"]
        },
    )
    nodes = admitted(sample, *file, "-p", "new")
    assert (nodes["port"], nodes["image"]) == ({"e1", "e3"}, {"e1", "e2", "e3"})


def test_what_a_gateways_snapshot_leaves_unsaid_of_data_is_not_taken_for_none(compose, tmp_path):
    fleet = json.loads((SAMPLES / "gateway-snapshot.json").read_text())
    fleet["containers"][1]["facts"]["volumes"] = ["shop_kept"]
    (saved := tmp_path / "fleet.json").write_text(json.dumps(fleet))
    services = {"named": "kept:/d", "bound": "./own:/d", "anonymous": "/d"}
    file = compose(**{name: {"volumes": [mount]} for name, mount in services.items()})[1]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"volumes": {"kept": None}}))
    flags = "--cluster", saved, "-f", file, "-p", "shop", "-o", "json"
    answer = json.loads(subprocess.check_output([*ROOST, "plan", *flags]))
    assert {each["name"]: each["nodes"] for each in answer["workloads"]}["named"] == {"e2": 1}
    warned = {each["rule"] for each in answer["warnings"]}
    assert warned == {f"volumes: {mount}" for mount in services.values()}
    assert "doesn't say where data is" in " ".join(answer["notes"])


def test_the_snapshot_of_kubernetes():
    sample = "kubernetes-snapshot.json"
    assert placed(sample) == {"shop/web": {"n1": 1, "n2": 1}, "shop/db": {"n2": 1}}
    answers = roost("explain", sample)
    assert answers["shop/web"]["unplaced"] == 1
    refused = answers["shop/web"]["refused"]
    assert "podAntiAffinity" in refused["n1"][0]["rule"]
    assert "dedicated=ml" in refused["n3"][0]["why"]
    assert answers["shop/db"]["admitted"] == ["n2"]
    assert "disk=ssd" in answers["shop/db"]["refused"]["n1"][0]["rule"]
