"""Networks over engines in no Swarm."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.labs.docker import IMAGE
from tests.labs.gateway import IDLE, LabGateway


@pytest.fixture
def gateway(engines):
    return LabGateway(engines)


def copies(lab, name):
    return [
        (node, each)
        for node in lab.names
        for each in lab.api("/networks", node=node)
        if each["Name"] == name
    ]


def run_on(gateway, node, *flags):
    return gateway.docker("run", "-d", "-e", f"constraint:node=={node}", *flags, IMAGE, *IDLE)


def test_a_network_is_copied_on_demand_and_keeps_one_id(gateway, engines):
    net = gateway.docker("network", "create", "--subnet=10.9.0.0/24", "--label=a=b", "back")
    assert len(copies(engines, "back")) == 1
    far = run_on(gateway, "e2", "--network", net[:12], "--ip=10.9.0.7")
    joined = run_on(gateway, "e3")
    gateway.docker("network", "connect", net, joined)

    restarted = LabGateway(engines)
    assert restarted.docker("network", "ls", "-q", "--no-trunc", "-f", "label=a=b") == net
    assert restarted.docker("network", "ls", "--format={{.Name}}", "-f", f"id={net}") == "back"
    (shown,) = json.loads(restarted.docker("network", "inspect", "back"))
    assert (shown["Id"], shown["Labels"]) == (net, {"a": "b"})
    assert set(shown["Containers"]) == {far, joined}
    ids = restarted.docker(
        "inspect", "-f={{.NetworkSettings.Networks.back.NetworkID}}", far, joined
    )
    assert ids.split() == [net, net]

    gateway.docker("network", "disconnect", net, joined)
    assert "active endpoints" in gateway.run("docker", "network", "rm", net, check=False).stderr
    assert gateway.docker("network", "prune", "-f", "--filter=label=a=b") == ""
    assert [node for node, _ in copies(engines, "back")] == ["e1", "e2", "e3"]
    assert gateway.docker("network", "inspect", "-f={{.Id}}", "back") == net
    gateway.docker("rm", "-f", far)
    gateway.docker("network", "rm", net)
    assert copies(engines, "back") == []


def test_racing_creates_through_two_gateways_make_one_copy(gateway, engines):
    gateways = [gateway, LabGateway(engines)] * 3
    with ThreadPoolExecutor(len(gateways)) as pool:
        for name in ("race1", "race2", "race3"):
            asked = ("POST", "/networks/create", {"Name": name})
            made = [pool.submit(each.request, *asked) for each in gateways]
            assert sorted(each.result()[0] for each in made) == [201] + [409] * 5
            fields = {"Env": ["constraint:node==e3"], "HostConfig": {"NetworkMode": name}}
            made = [pool.submit(each.create, **fields) for each in gateways]
            assert [each.result()[0] for each in made] == [201] * 6
            assert [node for node, _ in copies(engines, name)] == ["e1", "e3"]


def test_bad_requests_are_refused(gateway):
    assert gateway.request("POST", "/networks/create", {"Name": 5})[0] == 400
    assert gateway.request("POST", "/networks/create", {"Name": "bridge"})[0] == 403
    assert gateway.request("DELETE", "/networks/bridge")[0] == 403
    assert gateway.request("DELETE", "/networks/absent") == (
        404,
        {"message": "network absent not found"},
    )


def test_a_container_beside_only_some_of_its_peers_is_told_so(gateway):
    gateway.docker("network", "create", "split")

    def create(name, engine):
        flags = ("--name", name, "--network=split", "-e", f"constraint:node=={engine}")
        return gateway.run("docker", "create", *flags, IMAGE, "true").stderr

    assert create("one", "e1") == ""
    assert "away from the other services" in create("two", "e2")
    assert "away from some containers" in create("three", "e1")
