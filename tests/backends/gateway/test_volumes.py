"""Data stays with its volume, and a volume with no data holds nothing in place."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.labs.docker import IMAGE
from tests.labs.gateway import LabGateway


@pytest.fixture
def gateway(engines):
    engines.remove_volumes()
    return LabGateway(engines)


def stored(lab):
    return {
        (node, each["Name"]): each
        for node in lab.running_nodes()
        for each in lab.api("/volumes", node=node)["Volumes"] or ()
    }


def mounting(name, node=None):
    return {"HostConfig": {"Binds": [f"{name}:/v"]}, "Env": [f"constraint:node=={node or '*'}"]}


def test_data_stays_with_its_volume(gateway, engines):
    gateway.docker("volume", "create", "--label=a=b", "data")
    shown = ("volume", "ls", "-f", "name=^data$", "--format={{.Name}} {{.Labels}}")
    assert gateway.docker(*shown) == "data a=b"
    run = ("run", "--rm", "-v", "data:/v")
    gateway.docker(*run, "-e", "constraint:node==e3", IMAGE, "sh", "-c", "echo kept > /v/file")
    assert {key: each["Labels"] for key, each in stored(engines).items()} == {
        ("e3", "data"): {"a": "b"}
    }
    assert gateway.docker(*shown) == "data a=b"
    assert LabGateway(engines).docker(*run, IMAGE, "cat", "/v/file") == "kept"

    status, answer = gateway.create(**mounting("data", "e1"))
    assert status == 500
    assert "the data of the volume data is on e3" in answer["message"]

    user = gateway.create(**mounting("data"))[1]["Id"]
    assert gateway.request("DELETE", "/volumes/data") == (
        409,
        {"message": f"remove data: volume is in use - [{user}]"},
    )
    gateway.docker("rm", user)
    gateway.docker("volume", "rm", "data")
    assert stored(engines) == {}


@pytest.mark.parametrize("is_declared", [True, False])
def test_creates_in_flight_that_share_a_new_volume_land_together(gateway, engines, is_declared):
    if is_declared:
        gateway.docker("volume", "create", "fresh")
    with ThreadPoolExecutor(9) as pool:
        made = [pool.submit(gateway.create, **mounting("fresh")) for _ in range(9)]
    assert [each.result()[0] for each in made] == [201] * 9
    (engine,) = set(gateway.where().values())
    assert list(stored(engines)) == [(engine, "fresh")]


def test_a_network_filesystem_is_made_wherever_it_is_needed(gateway, engines):
    options = {"type": "nfs", "o": "addr=127.0.0.1", "device": ":/export"}
    gateway.request("POST", "/volumes/create", {"Name": "share", "DriverOpts": options})
    # Without NoCopy the engine would mount it at once.
    mount = {"Type": "volume", "Source": "share", "Target": "/v", "VolumeOptions": {"NoCopy": True}}
    for node in ("e2", "e3"):
        fields = {"HostConfig": {"Mounts": [mount]}, "Env": [f"constraint:node=={node}"]}
        assert gateway.create(**fields)[0] == 201
        assert stored(engines)[node, "share"]["Options"] == options
    assert gateway.docker("volume", "ls", "-q") == "share"
    assert gateway.docker("volume", "ls", "-q", "-f", "dangling=true") == ""
    assert gateway.request("DELETE", "/volumes/share")[0] == 409
    assert len(stored(engines)) == 3


def test_prune_names_volumes_as_they_are_shown(gateway, engines):
    gateway.docker("volume", "create", "unused")
    engines.docker("volume", "create", "direct", node="e2")
    assert gateway.request("POST", "/v1.41/volumes/prune")[1]["VolumesDeleted"] == [
        "direct",
        "unused",
    ]
    assert stored(engines) == {}


def test_a_volume_on_an_engine_that_is_down_is_not_made_again_empty(gateway, engines):
    assert gateway.create(**mounting("precious", "e2"))[0] == 201
    engines.stop("e2")
    gateway.says("event=engine-down")
    assert gateway.create(**mounting("precious"))[0] == 500
    assert gateway.request("DELETE", "/volumes/precious")[0] == 503

    gateway.process.terminate()
    gateway.process.wait()
    gateway.start()
    gateway.docker("volume", "create", "precious")
    status, answer = gateway.create(**mounting("precious"))
    assert status == 500
    assert "the data of the volume precious is on e2" in answer["message"]
