"""A move costs no healthy task, keeps slots, takes peers along, and holds nobody up."""

import json

import pytest

from tests.backends.swarm.live import (
    Controller,
    sampled,
    settles,
    spec_of,
    tasks_of,
    wait_until_released,
)
from tests.backends.swarm.stacks import (
    containers_of,
    deploy,
    healthy_on,
    make_healthy,
    service,
    set_availability,
    status_of,
    update_state,
    version_of,
)
from tests.labs import wait_for

NODES = ("m", "a", "b")
PREFERS_A = ["node.hostname ==~ a"]


def deploy_away_from_home(swarm, **services):
    """On `b`, with `a` open again afterwards."""
    set_availability(swarm, "pause", "a", "m")
    deploy(swarm, **services)
    set_availability(swarm, "active", "a", "m")


def slots(swarm, name):
    return sorted(t["Slot"] for t in tasks_of(swarm, name) if t["DesiredState"] == "running")


@pytest.mark.parametrize("hostname", ["fixed", "api-{{.Task.Slot}}"])
def test_writes_to_its_nodes_cost_a_move_no_healthy_task(swarm, hostname):
    extra = healthy_on("b") | {"hostname": hostname}
    deploy_away_from_home(swarm, api=service(replicas=3, constraints=PREFERS_A, extra=extra))
    controller = Controller(swarm)
    with sampled(lambda: swarm.healthy("s_api").total()) as healthy:
        for moved in range(3):
            wait_for(lambda moved=moved: len(containers_of(swarm, "s_api", "a")) > moved)
            for node in ("a", "b"):
                swarm.docker("node", "update", f"--label-add=note={moved}", node)
            make_healthy(swarm, "s_api", "a")
            controller.says("moved", times=moved + 1)
        settles(swarm, "s_api", {"a": 3})
    assert min(healthy) == 3
    assert not controller.lines("move-dropped")
    if "Slot" in hostname:
        assert {task["Slot"] for task in tasks_of(swarm, "s_api")} == {1, 2, 3}
        assert slots(swarm, "s_api") == [1, 2, 3]


def test_a_move_that_is_dropped_takes_the_new_task_from_among_healthy_ones(swarm):
    api = {"constraints": PREFERS_A, "extra": healthy_on("b")}
    deploy_away_from_home(swarm, api=service(replicas=5, **api))
    controller = Controller(swarm)
    for moved in (1, 2):
        wait_for(lambda moved=moved: len(containers_of(swarm, "s_api", "a")) == moved)
        make_healthy(swarm, "s_api", "a")
        controller.says("moved", times=moved)
    controller.says("move", times=3)
    healthy = swarm.task_ids("s_api")
    swarm.roost("pause")
    controller.says("move-dropped")
    wait_until_released(swarm)
    assert swarm.task_ids("s_api") == healthy
    assert len(slots(swarm, "s_api")) == 5


def test_a_dropped_moves_task_stands_in_while_another_replica_starts(swarm):
    deploy_away_from_home(
        swarm, api=service(replicas=2, constraints=PREFERS_A, extra=healthy_on("b"))
    )
    controller = Controller(swarm)
    controller.says("move")
    set_availability(swarm, "pause", "b", "a")
    swarm.docker("kill", containers_of(swarm, "s_api", "b")[0], node="b")
    wait_for(lambda: containers_of(swarm, "s_api", "m"))
    swarm.roost("pause")
    controller.says("move-dropped")
    make_healthy(swarm, "s_api", "a")
    wait_for(lambda: len(swarm.task_ids("s_api")) == 2)
    controller.looks_again()
    assert len(slots(swarm, "s_api")) == 3
    with sampled(lambda: swarm.healthy("s_api").total()) as healthy:
        make_healthy(swarm, "s_api", "m")
        wait_until_released(swarm)
    assert min(healthy) == 2
    assert slots(swarm, "s_api") == [1, 2]


def test_a_user_who_scales_to_the_count_that_a_move_has_gets_that_count(swarm):
    deploy_away_from_home(swarm, api=service(constraints=PREFERS_A, extra=healthy_on("b")))
    controller = Controller(swarm)
    controller.says("move")
    swarm.docker("service", "scale", "-d", "s_api=2")
    assert "was scaled" in controller.says("move-dropped")
    swarm.roost("pause")
    wait_until_released(swarm)
    assert spec_of(swarm, "s_api")["Mode"] == {"Replicated": {"Replicas": 2}}


@pytest.mark.parametrize("hostname", ["fixed", "api-{{.Task.Slot}}"])
def test_a_stock_rollback_during_a_move_is_made(swarm, hostname):
    api = {"constraints": PREFERS_A, "extra": healthy_on("b") | {"hostname": hostname}}
    deploy_away_from_home(swarm, api=service(**api))
    deploy_away_from_home(swarm, api=service(version=2, **api))
    controller = Controller(swarm)
    controller.says("move")
    swarm.docker("service", "rollback", "-d", "s_api")
    controller.says("move-dropped")
    controller.looks_again()
    assert version_of(spec_of(swarm, "s_api")) == 1
    assert sum("event=rollback" in line for line in controller.lines("rollback")) == 1


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_dead_controllers_move_forbids_nothing(swarm, replicas):
    api = service(replicas=replicas, constraints=PREFERS_A, extra=healthy_on("b", "m"))
    deploy_away_from_home(swarm, api=api)
    before, controller = spec_of(swarm, "s_api"), Controller(swarm)
    controller.says("move")
    controller.process.end()
    assert spec_of(swarm, "s_api")["TaskTemplate"] == before["TaskTemplate"]
    set_availability(swarm, "drain", "a", "b")
    settles(swarm, "s_api", {"m": replicas + 1})

    second = Controller(swarm)
    wait_for(lambda: second.metric("leftover_steering") or second.lines("unpin"))
    wait_until_released(swarm)
    assert spec_of(swarm, "s_api") == before
    wait_for(lambda: second.metric("passes_total") and not second.metric("leftover_steering"))


@pytest.mark.parametrize("db_moves", ["start-first", "stop-first"])
def test_a_pair_comes_home_together(swarm, db_moves):
    db = service(rules=[*PREFERS_A, {"move": db_moves}])
    deploy_away_from_home(swarm, db=db, app=service(replicas=2, rules=[{"colocate": "db"}]))
    moves = json.loads(swarm.roost("rebalance", "-o", "json").stdout)["moves"]
    assert [(m["workload"], m["to"], "with_previous" in m) for m in moves] == [
        ("s/db", "a", False),
        ("s/app", "a", True),
        ("s/app", "a", True),
    ]
    with sampled(lambda: swarm.healthy("s_app").total()) as healthy:
        controller = Controller(swarm)
        controller.says("moved", times=3)
        settles(swarm, "s_app", {"a": 2})
    assert swarm.running("s_db") == {"a": 1}
    assert min(healthy) == 2
    wait_until_released(swarm)
    wait_for(lambda: "roost.allow.s_db" not in swarm.api("/nodes/b")["Spec"]["Labels"])


def test_a_pair_stays_whole_where_one_of_them_cannot_start_at_home(swarm):
    app = service(rules=[{"colocate": "db"}], extra=healthy_on("b"))
    deploy_away_from_home(swarm, db=service(rules=PREFERS_A), app=app)
    before = swarm.task_ids("s_db"), swarm.task_ids("s_app")
    controller = Controller(swarm, "--move-timeout", 10)
    assert "service=s_app" in controller.says("move-failed")
    wait_until_released(swarm)
    controller.looks_again()
    assert (swarm.task_ids("s_db"), swarm.task_ids("s_app")) == before
    assert len(controller.lines("move")) == 2


def test_a_pause_stops_moves_and_not_failover(swarm):
    deploy(swarm, db=service(rules=PREFERS_A), app=service(rules=[{"colocate": "db"}]))
    controller = Controller(swarm)
    swarm.roost("pause")
    set_availability(swarm, "drain", "a")
    wait_for(lambda: set(swarm.running("s_db")) - {"a"} and set(swarm.running("s_app")) - {"a"})
    assert swarm.running("s_db") == swarm.running("s_app")
    set_availability(swarm, "active", "a")
    wait_for(lambda: "`roost resume`" in " ".join(controller.lines("wait")))
    controller.looks_again()
    assert not controller.lines("move")


def test_a_move_with_no_end_holds_up_no_failover_deploy_or_other_move(swarm):
    set_availability(swarm, "pause", "a", "m")
    deploy(swarm, slow=service(constraints=PREFERS_A, extra=healthy_on("b")))
    set_availability(swarm, "active", "a", "m")
    controller = Controller(swarm)
    controller.says("move")

    pair = {
        "db": service(rules=["node.hostname ==~ m"]),
        "app": service(rules=[{"colocate": "db"}]),
    }
    deploy(swarm, "--timeout", 30, to="t", **pair)
    set_availability(swarm, "drain", "m")
    wait_for(lambda: set(swarm.running("t_app")) - {"m"}, "the failover", timeout=30)
    set_availability(swarm, "active", "m")
    settles(swarm, "t_app", {"m": 1})
    assert status_of(swarm, "s_slow")[1]["pin"]


def test_a_service_whose_update_one_crash_has_paused_comes_home(swarm):
    deploy_away_from_home(swarm, api=service(constraints=PREFERS_A, update={"monitor": "1h"}))
    set_availability(swarm, "pause", "a", "m")
    first = swarm.task_ids("s_api")
    swarm.docker("service", "update", "-d", "--no-resolve-image", "--env-add=NEW=1", "s_api")
    second = wait_for(lambda: swarm.task_ids("s_api") - first)
    swarm.docker("kill", *containers_of(swarm, "s_api", "b"), node="b")
    wait_for(lambda: update_state(swarm, "s_api") == "paused" and swarm.task_ids("s_api") - second)
    assert "Swarm paused its last update" in status_of(swarm, "s_api")[1]["remarks"][0]
    set_availability(swarm, "active", "a")
    controller = Controller(swarm)
    settles(swarm, "s_api", {"a": 1})
    assert "update paused due to failure" in controller.says("clear-pause")
    wait_until_released(swarm)
    swarm.roost("rollback", "s_api")
    assert not spec_of(swarm, "s_api")["TaskTemplate"]["ContainerSpec"].get("Env")
