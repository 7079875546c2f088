"""The Docker lab with several managers does what the tests of elections rely on."""

import pytest

from tests.labs import wait_for
from tests.labs.docker import IMAGE

NODES = ("m1", "m2", "m3", "w")
MANAGERS = 3


def create(swarm, name, node, *flags):
    swarm.docker(
        *("service", "create", "-d", "--no-resolve-image", "--name", name, *flags),
        *("--constraint", f"node.hostname == {node}", IMAGE, "sleep", 9999),
    )


def reachable(swarm):
    return sorted(
        node["Description"]["Hostname"]
        for node in swarm.api("/nodes")
        if node.get("ManagerStatus", {}).get("Reachability") == "reachable"
    )


def test_reads_wait_out_an_election(swarm):
    create(swarm, "web", "w")
    tasks = wait_for(lambda: swarm.task_ids("web"))
    leader = swarm.lead_elsewhere()
    assert leader == swarm.leader() != swarm.manager
    assert reachable(swarm) == ["m1", "m2", "m3"]
    swarm.stop(leader)
    assert swarm.docker("service", "ls", "--format={{.Name}}") == "web"
    assert swarm.task_ids("web") == tasks
    assert swarm.wait_for_leader() in set(swarm.managers) - {leader}


def test_reset_brings_back_the_quorum(swarm):
    swarm.stop("m2")
    swarm.stop("m3")
    with pytest.raises(RuntimeError):
        swarm.docker("node", "update", "--label-add=a=b", "w")
    swarm.reset()
    assert reachable(swarm) == ["m1", "m2", "m3"]
    create(swarm, "web", "m3")
    assert wait_for(lambda: swarm.running("web")) == {"m3": 1}


def test_reset_removes_volumes(swarm):
    create(swarm, "db", "w", "--mount=src=data,dst=/data")
    wait_for(lambda: swarm.running("db"))
    assert swarm.docker("volume", "ls", "-q", node="w") == "data"
    swarm.reset()
    assert swarm.docker("volume", "ls", "-q", node="w") == ""


def test_only_containers_that_pass_their_check_are_healthy(swarm):
    create(swarm, "plain", "m2")
    check = ("--health-cmd=test -e /tmp/ok", "--health-interval=200ms", "--health-start-period=1h")
    create(swarm, "checked", "w", *check)
    assert wait_for(lambda: swarm.healthy("plain")) == {"m2": 1}
    container = wait_for(lambda: swarm.docker("ps", "-q", node="w"))
    assert not swarm.healthy("checked")
    swarm.docker("exec", container, "touch", "/tmp/ok", node="w")
    assert wait_for(lambda: swarm.healthy("checked")) == {"w": 1}
