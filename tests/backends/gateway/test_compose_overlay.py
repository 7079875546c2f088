"""Where the engines are one Swarm, a project's network spans them."""

import json

import pytest

from tests.backends.gateway.test_compose import Project
from tests.labs import wait_for
from tests.labs.gateway import LabGateway


def on(node: str) -> dict:
    return {"environment": [f"constraint:node=={node}"]}


@pytest.mark.parametrize("program", ["compose_binary", "compose_1_binary"])
def test_services_find_each_other_across_engines(swarm, program, request, tmp_path):
    gateway = LabGateway(swarm)
    compose = Project(gateway, request.getfixturevalue(program), tmp_path)
    compose.write(web=on("jetson-nano"), db=on("nuc"))
    compose.file.write_text(compose.file.read_text() + "networks: {default: {driver: bridge}}\n")
    assert "roost:" not in compose("up", "-d").stderr
    names = {engine: name for name, engine in gateway.where().items()}
    web, db = names["jetson-nano"], names["nuc"]
    for source, target in ((web, "db"), (db, web)):
        ping = ("docker", "exec", source, "ping", "-c1", "-W1", target)
        wait_for(lambda ping=ping: gateway.run(*ping, check=False).returncode == 0, target)

    (network,) = json.loads(gateway.docker("network", "inspect", "ci_default"))
    assert (network["Driver"], network["Attachable"]) == ("overlay", True)
    assert {each["Name"] for each in network["Containers"].values()} == {web, db}
    assert gateway.docker("network", "ls", "--format={{.Name}}").split().count("ci_default") == 1

    before = compose.ids()
    compose("up", "-d")
    assert compose.ids() == before
    renamed = gateway.run("docker", "rename", web, "other", check=False)
    assert "while it runs on the overlay network ci_default" in renamed.stderr
    assert gateway.request("DELETE", "/networks/ci_default")[0] == 403

    compose("down")
    assert gateway.request("GET", "/networks/ci_default")[0] == 404


def test_no_bridge_is_made_in_place_of_an_overlay_while_the_manager_is_down(swarm):
    gateway = LabGateway(swarm)
    swarm.stop(swarm.manager)
    gateway.says("event=engine-down")
    status, answer = gateway.request("POST", "/networks/create", {"Name": "late"})
    assert status == 503
    assert "needs the Swarm's manager, and pi is down" in answer["message"]
