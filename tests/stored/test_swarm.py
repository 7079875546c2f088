"""Today's roost takes over a Swarm that the release left, as its commands and Docker show."""

import json

import pytest

from tests.backends.swarm.live import Controller, sampled
from tests.labs import wait_for
from tests.stored import swarms
from tests.stored.swarms import SAMPLES, let_in, rebuild

NODES = swarms.NODES


@pytest.fixture
def at_rest(swarm):
    return rebuild(swarm, "swarm-at-rest.json")


@pytest.fixture
def in_mid_move(swarm):
    sample = rebuild(swarm, "swarm-in-mid-move.json")
    wait_for(lambda: len(containers(swarm)) == 5, "the move's new task")
    assert swarm.healthy("moving_web") == sample["services"]["moving_web"]["running"]
    assert leftovers(swarm) == {"moving_web", "nuc"}
    return sample


def containers(swarm, status=""):
    return {
        each["Id"]
        for node in NODES
        for each in swarm.api("/containers/json", node=node)
        if status in each["Status"]
    }


def tasks(swarm, service=None):
    """Also those that have failed, or have yet to start."""
    only = service and swarm.api(f"/services/{service}")["ID"]
    return {
        t["ID"]: t["DesiredState"] for t in swarm.api("/tasks") if only in (None, t["ServiceID"])
    }


def leftovers(swarm):
    def is_held(spec):
        return spec["Availability"] != "active" or "roost.held" in spec["Labels"]

    specs = [service["Spec"] for service in swarm.api("/services")]
    return {spec["Name"] for spec in specs if "roost.steering" in spec["Labels"]} | {
        node["Description"]["Hostname"] for node in swarm.api("/nodes") if is_held(node["Spec"])
    }


def assert_unsteered(swarm, sample):
    spec = swarm.api("/services/moving_web")["Spec"]
    authored = sample["services"]["moving_web"]["PreviousSpec"]
    assert not leftovers(swarm)
    assert spec["Mode"] == authored["Mode"]
    assert spec["TaskTemplate"]["Placement"] == authored["TaskTemplate"]["Placement"]
    assert spec.get("UpdateConfig") == authored.get("UpdateConfig")


def test_status_the_controller_and_a_deploy_restart_nothing(swarm, at_rest):
    before = tasks(swarm), containers(swarm)
    status = json.loads(swarm.roost("status", "-o", "json").stdout)
    shown = {service["name"]: service for service in status["workloads"]}
    assert {f"shop/{name}" for name in ("web", "api", "sidecar", "db")} <= shown.keys()
    assert [name for name, each in shown.items() if each["paused"]] == ["shop/paused"]
    assert "unhealthy container" in str(shown["shop/picky"])

    controller = Controller(swarm)
    controller.looks_again(6)
    assert (tasks(swarm), containers(swarm)) == before
    swarm.roost("deploy", "--resolve-image=never", "-c", SAMPLES / "shop.yml", "shop")
    controller.looks_again(6)
    assert (tasks(swarm), containers(swarm)) == before
    assert not controller.metric("errors_total"), controller.process.output()
    swarm.roost("status")


def test_hard_rules_still_hold_once_taken_over(swarm, at_rest):
    controller = Controller(swarm)
    controller.looks_again(6)
    controller.process.end()
    swarm.docker("service", "scale", "-d", "shop_api=4", "shop_sidecar=3")
    for name, replicas in ("shop_api", 4), ("shop_sidecar", 3):
        wait_for(lambda name=name, replicas=replicas: swarm.running(name).total() == replicas)
    assert not swarm.running("shop_api").keys() & swarm.running("shop_cache").keys()
    assert swarm.running("shop_sidecar").keys() == swarm.running("shop_app").keys()


def test_a_pause_lasts_until_resumed_and_a_failed_move_is_not_retried(swarm, at_rest):
    paused, picky = tasks(swarm, "shop_paused"), tasks(swarm, "shop_picky")
    controller = Controller(swarm)
    controller.looks_again(6)
    assert tasks(swarm, "shop_paused") == paused
    # Both want the same move, so this shows that only the board held them back.
    swarm.roost("resume", "shop_paused")
    wait_for(lambda: swarm.healthy("shop_paused") == {"nuc": 1}, "the move")
    wait_for(lambda: not leftovers(swarm), "its end")
    controller.looks_again(6)
    assert tasks(swarm, "shop_picky") == picky


@pytest.mark.parametrize("taken_over", [False, True])
def test_rollback_finds_the_spec_that_the_release_saved(swarm, at_rest, taken_over):
    def edition(which):
        return swarm.api("/services/shop_web")[which]["TaskTemplate"]["ContainerSpec"]["Env"]

    if taken_over:
        Controller(swarm).looks_again(6)
    assert edition("Spec") == edition("PreviousSpec") == ["EDITION=2"]
    swarm.roost("rollback", "shop_web")
    assert edition("Spec") == ["EDITION=1"]


def test_unpin_undoes_the_steering_and_keeps_every_healthy_task(swarm, in_mid_move):
    healthy = containers(swarm, "(healthy)")
    swarm.roost("unpin", "moving_web")
    wait_for(lambda: len(containers(swarm)) == 4, "the new task to go")
    assert containers(swarm, "(healthy)") == healthy
    assert_unsteered(swarm, in_mid_move)


def test_the_controller_clears_up_and_ends_the_move_with_no_gap(swarm, in_mid_move):
    def has_ended():
        let_in(swarm)
        return swarm.healthy("moving_web") == {"jetson-nano": 4} and not leftovers(swarm)

    healthy = containers(swarm, "(healthy)")
    with sampled(lambda: swarm.healthy("moving_web").total()) as counts:
        controller = Controller(swarm)
        wait_for(lambda: "nuc" not in leftovers(swarm), "the held node to be let go")
        controller.looks_again()
        assert containers(swarm, "(healthy)") == healthy
        wait_for(has_ended, "every task to be on the preferred node")
        controller.looks_again()
    assert min(counts) >= 4
    assert_unsteered(swarm, in_mid_move)
