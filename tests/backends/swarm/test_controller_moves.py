"""The controller moves what gains by it, to where it gains, and nothing else."""

import time
from datetime import datetime

import pytest

from tests.backends.swarm.live import (
    IDLE,
    PREFERS_JETSON,
    Controller,
    create,
    create_on,
    sampled,
    settles,
    spec_of,
    tasks_of,
    versions,
    wait_for_state,
    wait_until_released,
)
from tests.labs import wait_for

SUBMARINE = """
version: "3.7"
services:
  submarineService:
    image: lab/busybox
    command: [sh, -c, "trap exit TERM; sleep %d & wait"]
    deploy:
      placement:
        constraints:
        - node.hostname ==~ jetson-nano
    networks: [overlay]
networks:
  overlay:
"""


def test_a_task_falls_back_and_comes_home(swarm, tmp_path):
    file, name, settle = tmp_path / "docker-compose.yml", "sub_submarineService", 3
    file.write_text(SUBMARINE % 9999)
    controller = Controller(swarm, settle=settle)
    swarm.roost("deploy", "-c", file, "sub")
    assert swarm.running(name) == {"jetson-nano": 1}
    at_rest = spec_of(swarm, name)
    assert at_rest["TaskTemplate"]["Placement"]["Constraints"] == [
        f"node.labels.roost.deny.{name} != yes"
    ]

    swarm.stop("jetson-nano")
    (refuge,) = wait_for(lambda: set(swarm.running(name)) - {"jetson-nano"})
    # The old node is asked first: if its container is gone, the new one must be there by now.
    with sampled(lambda: swarm.containers(refuge) or swarm.containers("jetson-nano")) as samples:
        swarm.start("jetson-nano")
        wait_for_state(swarm, "jetson-nano", "ready")
        back = datetime.fromisoformat(swarm.api("/nodes/jetson-nano")["UpdatedAt"])
        assert "jetson-nano" in controller.says("moved")
        wait_for(lambda: not swarm.containers(refuge))
    assert all(samples)
    (task,) = (t for t in tasks_of(swarm, name) if t["DesiredState"] == "running")
    # How long its container then takes to start is the benchmark's to say.
    waited = (datetime.fromisoformat(task["CreatedAt"]) - back).total_seconds()
    assert settle - 2 < waited < settle + 5
    assert "node.hostname ==~ jetson-nano" in controller.lines("move")[0]
    assert "node=jetson-nano" in controller.says("node-down")
    assert "nodes=jetson-nano for=3s" in controller.says("settling")

    home = swarm.task_ids(name)
    swarm.docker("service", "rollback", "-d", name)
    swarm.roost("deploy", "-c", file, "sub")
    assert swarm.task_ids(name) == home

    file.write_text(SUBMARINE % 8888)
    swarm.roost("deploy", "-c", file, "sub")
    assert swarm.running(name) == {"jetson-nano": 1}
    assert swarm.task_ids(name) != home
    assert len(controller.lines("move")) == 1


@pytest.mark.parametrize("order", ["start-first", "stop-first"])
def test_only_the_chosen_task_moves_even_to_the_fullest_node(swarm, order):
    rules = [*PREFERS_JETSON, {"move": order}, "node.hostname !=~ nuc"]
    create_on(swarm, "api", rules, {"jetson-nano": 2, "pi": 1, "nuc": 1})
    before, spec = swarm.task_ids("api"), spec_of(swarm, "api")
    swarm.roost("rebalance", "--apply", "--yes", "--max-moves", 1)
    assert swarm.running("api") == {"jetson-nano": 3, "pi": 1}
    assert len(before - swarm.task_ids("api")) == 1
    assert spec_of(swarm, "api") == spec
    assert {node["Spec"]["Availability"] for node in swarm.api("/nodes")} == {"active"}


def test_preferred_nodes_fill_up_and_no_further(swarm):
    cpus = swarm.api("/nodes/pi")["Description"]["Resources"]["NanoCPUs"] / 1e9
    rules = ["node.hostname !=~ pi"]
    create_on(
        swarm, "api", rules, {"pi": 2, "nuc": 2, "jetson-nano": 1}, f"--reserve-cpu={cpus / 2}"
    )
    controller = Controller(swarm)
    settles(swarm, "api", {"jetson-nano": 2, "nuc": 2, "pi": 1})
    controller.looks_again()
    assert len(controller.lines("move")) == 1


def test_replicas_that_prefer_to_be_apart_part_again(swarm):
    create(swarm, "web", [{"separate": "web", "weight": 10}], replicas=3)
    settles(swarm, "web", {"pi": 1, "jetson-nano": 1, "nuc": 1})
    controller = Controller(swarm)
    swarm.stop("nuc")
    wait_for(lambda: sorted(swarm.running("web").values()) == [1, 2], "2 and 1")
    swarm.start("nuc")
    settles(swarm, "web", {"pi": 1, "jetson-nano": 1, "nuc": 1})
    controller.says("moved")
    assert len(controller.lines("move")) == 1


def test_a_settled_swarm_gets_no_write_and_two_controllers_make_one_move(swarm):
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1})
    create_on(swarm, "plain", None, {"pi": 2})
    create_on(swarm, "data", PREFERS_JETSON, {"pi": 1}, "--mount=type=bind,src=/tmp,dst=/data")
    untouched = {name: swarm.api(f"/services/{name}")["Version"] for name in ("plain", "data")}
    pair = Controller(swarm), Controller(swarm)
    settles(swarm, "api", {"jetson-nano": 1})
    wait_until_released(swarm)
    settled = versions(swarm)
    for controller in pair:
        controller.looks_again(3)
    assert versions(swarm) == settled
    assert sum(len(controller.lines("move")) for controller in pair) == 1
    assert untouched == {name: swarm.api(f"/services/{name}")["Version"] for name in untouched}
    assert pair[0].page("/healthz").split()[1] == "200"
    assert "`move: never`" in swarm.roost("status").stdout

    everything = Controller(swarm, "--balance-all")
    assert "service=plain" in everything.says("moved")


def test_a_dry_run_writes_nothing(swarm):
    create_on(swarm, "api", [*PREFERS_JETSON, "node.hostname != n*"], {"pi": 1})
    before = versions(swarm)
    controller = Controller(swarm, "--dry-run")
    assert "to=jetson-nano" in controller.says("would-move")
    controller.looks_again(2)
    assert len(controller.lines("would-move")) == 1
    assert versions(swarm) == before
    assert not swarm.api("/configs")


def test_a_node_that_flaps_causes_no_move(swarm):
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1})
    swarm.stop("jetson-nano")
    wait_for_state(swarm, "jetson-nano", "down")
    before = swarm.api("/services/api")["Version"]
    controller = Controller(swarm, settle=15)
    # The flapping goes on for longer than the settle time, but no stretch of it is that long.
    end = time.monotonic() + 20
    while time.monotonic() < end:
        swarm.start("jetson-nano")
        wait_for_state(swarm, "jetson-nano", "ready")
        controller.looks_again(1)
        swarm.stop("jetson-nano")
        wait_for_state(swarm, "jetson-nano", "down")
    assert swarm.api("/services/api")["Version"] == before


@pytest.mark.parametrize("fault", ["image", "health"])
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_target_that_cannot_start_the_task_costs_nothing(swarm, fault, replicas):
    if fault == "image":
        swarm.docker("tag", "lab/busybox", "lab/only-on-pi")
        create_on(swarm, "api", PREFERS_JETSON, {"pi": replicas}, image="lab/only-on-pi")
    else:
        check = ("--health-cmd", '[ "$NODE" = pi ]', "--env", "NODE={{.Node.Hostname}}")
        often = ("--health-interval", "300ms", "--health-retries", 2)
        create_on(swarm, "api", PREFERS_JETSON, {"pi": replicas}, *check, *often)
    swarm.docker("node", "update", "--availability", "pause", "nuc")
    before, spec = swarm.task_ids("api"), spec_of(swarm, "api")
    first = Controller(swarm)
    assert "retry_in=300s" in first.says("move-failed")
    wait_until_released(swarm)
    first.process.terminate()
    assert first.process.wait() == 0

    second = Controller(swarm)
    second.looks_again(2)
    assert not second.lines("move")
    assert swarm.task_ids("api") == before
    assert spec_of(swarm, "api") == spec
    assert "A move to jetson-nano failed" in swarm.roost("status").stdout


def test_a_task_that_crashes_soon_after_its_move_is_not_moved_there_again(swarm):
    command = ("sh", "-c", f'if [ "$NODE" = jetson-nano ]; then sleep 2; exit 1; fi; {IDLE[2]}')
    env = ("--env", "NODE={{.Node.Hostname}}")
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1}, *env, command=command)
    controller = Controller(swarm)
    assert "non-zero exit" in controller.says("move-failed")
    assert len(controller.lines("moved")) == 1
