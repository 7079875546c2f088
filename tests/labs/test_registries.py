"""The Docker lab's registries let in only those who have the password."""

import json

import pytest

from tests.labs import wait_for

NODES = ("m1", "m2", "m3")
MANAGERS = 3


def deploy(swarm, image, *flags):
    service = {"image": image, "command": "sleep 9999", "deploy": {"mode": "global"}}
    stack = json.dumps({"version": "3.8", "services": {"app": service}})
    swarm.docker("stack", "deploy", "-c", "-", *flags, "shop", input=stack)


def test_each_registry_wants_its_own_password(swarm):
    with swarm.registry("one") as first, swarm.registry("two", 5001) as second:
        swarm.login(first, "one")
        swarm.login(second, "one")
        swarm.docker("pull", f"{first}/some/name", node="m2")
        # Not `pull`, which would ask for another password when Engine 28 refuses.
        with pytest.raises(RuntimeError, match=r"(?i)unauthorized"):
            swarm.docker("create", f"{second}/some/name", node="m2")
        swarm.login(second, "two")
        swarm.docker("pull", f"{second}/some/name", node="m2")
        swarm.logout(first)
        with pytest.raises(RuntimeError, match="no basic auth credentials"):
            swarm.docker("pull", f"{first}/some/name", node="m3")
    assert [len(swarm.api("/images/json", node=node)) for node in NODES] == [1, 3, 1]


def test_tasks_run_only_once_the_login_is_sent(swarm):
    def refusing():
        return {task["NodeID"] for task in swarm.api("/tasks") if "Err" in task["Status"]}

    with swarm.registry("sesame") as address:
        swarm.login(address, "sesame")
        deploy(swarm, f"{address}/some/name:latest")
        wait_for(lambda: len(refusing()) == len(NODES), "every node to lack the image")
        assert not swarm.healthy("shop_app")
        deploy(swarm, f"{address}/some/name:latest", "--with-registry-auth")
        wait_for(lambda: swarm.healthy("shop_app") == dict.fromkeys(NODES, 1), "the tasks")
    swarm.reset()
    assert [len(swarm.api("/images/json", node=node)) for node in NODES] == [1, 1, 1]
