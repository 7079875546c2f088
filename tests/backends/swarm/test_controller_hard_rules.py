"""Hard rules on real nodes that die, join and change, with a controller and without."""

import json

from tests.backends.swarm.live import (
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

SPARE_NODES = ("late",)
STACK = """
version: "3.8"
x-idle: &idle
  image: lab/busybox
  command: [sh, -c, "trap exit TERM; sleep %d & wait"]
services:
  a:
    <<: *idle
    deploy:
      labels: {roost.rules: "[separate: b]"}
      placement: {constraints: [%s]}
  b:
    <<: *idle
    deploy:
      placement: {constraints: [node.hostname == pi]}
"""


def is_fenced(swarm, name):
    constraints = spec_of(swarm, name)["TaskTemplate"]["Placement"].get("Constraints", [])
    return any("roost.allow" in text for text in constraints)


def test_with_no_controller_soft_rules_fail_over_and_enemies_never_meet(swarm):
    create_on(swarm, "a", [{"separate": "b"}], {"jetson-nano": 1})
    create_on(swarm, "b", None, {"nuc": 1})
    create_on(swarm, "soft", PREFERS_JETSON, {"jetson-nano": 1})
    create_on(swarm, "stock", None, {"jetson-nano": 1})
    controller = Controller(swarm)
    wait_for(lambda: is_fenced(swarm, "a") and is_fenced(swarm, "b"))
    controller.looks_again(3)
    controller.process.end()
    assert spec_of(swarm, "soft")["TaskTemplate"] == spec_of(swarm, "stock")["TaskTemplate"]

    def has_been_replaced(name):
        states = {
            t["Status"]["State"] for t in tasks_of(swarm, name) if t["DesiredState"] == "running"
        }
        return len(tasks_of(swarm, name)) > 1 and states in ({"running"}, {"pending"})

    nodes = (*swarm.names, *SPARE_NODES)
    with sampled(lambda: [set(swarm.containers(node)) for node in nodes]) as samples:
        swarm.join("late")
        swarm.stop("jetson-nano")
        swarm.stop("nuc")
        wait_for(lambda: all(map(has_been_replaced, ("a", "b", "soft", "stock"))))
        wait_for(lambda: swarm.running("soft"))
        swarm.docker("node", "update", "--availability", "drain", "late")
        settles(swarm, "soft", {"pi": 1})
        assert (swarm.running("a") + swarm.running("b")).total() == 1
    assert not [held for sample in samples for held in sample if {"a", "b"} <= held]


def test_a_node_is_handed_over_only_once_the_moved_container_has_stopped(swarm):
    deaf = {"command": ("sh", "-c", "sleep 9999 & wait")}
    create_on(swarm, "a", [{"separate": "b"}], {"nuc": 1}, "--stop-grace-period", "4s", **deaf)
    create_on(swarm, "b", ["node.hostname ==~ nuc"], {"jetson-nano": 1})
    with sampled(lambda: set(swarm.containers("nuc"))) as samples:
        Controller(swarm)
        settles(swarm, "b", {"nuc": 1})
    assert {"a", "b"} not in samples


def test_a_pair_ends_on_one_node_again(swarm):
    create_on(swarm, "db", None, {"nuc": 1})
    create_on(swarm, "app", [{"colocate": "db"}], {"nuc": 1})
    controller = Controller(swarm)
    wait_for(lambda: is_fenced(swarm, "app") and is_fenced(swarm, "db"))
    swarm.stop("nuc")
    wait_for_state(swarm, "nuc", "down")
    wait_for(lambda: swarm.running("db") and swarm.running("app"), "both to run")
    assert swarm.running("app") == swarm.running("db")
    assert not controller.lines("move")


def test_a_breach_by_a_stock_deploy_is_mended_once_its_rollout_ends(swarm):
    def deploy(seconds, constraint=""):
        stack = STACK % (seconds, constraint)
        swarm.docker("stack", "deploy", "--resolve-image=never", "-c", "-", "s", input=stack)

    deploy(9999, "node.hostname == pi")
    settles(swarm, "s_a", {"pi": 1})
    settles(swarm, "s_b", {"pi": 1})
    status = swarm.roost("status", check=False)
    assert status.returncode == 1
    assert "broken separate: b" in status.stdout
    assert "s_b lacks the constraint" in status.stderr

    deploy(9999)
    controller = Controller(swarm)
    assert "service=s_a from=pi" in controller.says("moved")
    deploy(8888)
    wait_for(lambda: is_fenced(swarm, "s_a") and is_fenced(swarm, "s_b"))
    wait_for(lambda: set(swarm.running("s_a")) - {"pi"} and swarm.running("s_b"))
    wait_until_released(swarm)
    status = json.loads(swarm.roost("status", "-o", "json").stdout)
    assert status["controller"]
    assert all(rule["met"] for each in status["workloads"] for rule in each["rules"])


def test_relabelling_and_tainting_move_tasks_without_a_gap(swarm):
    def label(node, change):
        swarm.docker("node", "update", "--label-add", change, node)

    label("pi", "tier=gold")
    rule = "node.labels.tier == gold || node.labels.tier == silver*"
    create_on(swarm, "api", [rule], {"pi": 1})
    create(swarm, "agent", [rule], "--mode", "global")
    Controller(swarm)
    settles(swarm, "agent", {"pi": 1})
    with sampled(
        lambda: any("api" in swarm.containers(n) for n in ("pi", "nuc", "jetson-nano"))
    ) as up:
        label("nuc", "tier=silver2")
        settles(swarm, "agent", {"pi": 1, "nuc": 1})
        label("pi", "tier=tin")
        settles(swarm, "api", {"nuc": 1})
        settles(swarm, "agent", {"nuc": 1})
        label("jetson-nano", "tier=gold")
        label("nuc", "roost.taint.repair=yes:NoExecute")
        settles(swarm, "api", {"jetson-nano": 1})
        settles(swarm, "agent", {"jetson-nano": 1})
    assert all(up)


def test_a_node_that_joins_gets_one_task_and_a_second_run_moves_nothing(swarm):
    create_on(swarm, "web", None, {"pi": 2, "jetson-nano": 1, "nuc": 1})
    before = swarm.task_ids("web")
    swarm.join("late")
    refused = swarm.roost("rebalance", "--apply", check=False)
    assert swarm.url() in refused.stderr
    assert swarm.task_ids("web") == before

    swarm.roost("rebalance", "--apply", input="y\n")
    assert swarm.running("web") == {"pi": 1, "jetson-nano": 1, "nuc": 1, "late": 1}
    assert len(before - swarm.task_ids("web")) == 1
    settled = versions(swarm)
    swarm.roost("rebalance", "--apply", "--yes")
    assert versions(swarm) == settled


def test_a_pending_task_is_still_placed_after_roost_has_written_to_its_service(swarm):
    waiting = ("--constraint", "node.labels.disk==ssd")
    create(swarm, "api", ["node.hostname == p* || node.hostname == n*"], *waiting)
    wait_for(lambda: [t["Status"]["State"] for t in tasks_of(swarm, "api")] == ["pending"])
    controller = Controller(swarm)
    controller.says("fence")
    controller.looks_again(2)
    swarm.docker("node", "update", "--label-add", "disk=ssd", "nuc")
    settles(swarm, "api", {"nuc": 1})
