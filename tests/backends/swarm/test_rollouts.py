"""A rollout is Swarm's own: its delay, its rollbacks and its registry logins."""

import json
import signal
from datetime import datetime

import pytest

from tests.backends.swarm.live import Controller, Tripwire, spec_of, steering_in, tasks_of
from tests.backends.swarm.stacks import (
    containers_of,
    deploy,
    healthy_on,
    make_healthy,
    service,
    set_availability,
    spawn_deploy,
    stack,
    status_of,
    stock_deploy,
    update_state,
    version_of,
)
from tests.labs import wait_for
from tests.labs.docker import ROOST
from tests.labs.gateway import LabGateway

NODES = ("m", "a", "b")
PREFERS_A = ["node.hostname ==~ a"]


def web(**options):
    return service(constraints=PREFERS_A, **options)


def versions_running(swarm, name):
    running = swarm.task_ids(name)
    return sorted(version_of(t["Spec"]) for t in tasks_of(swarm, name) if t["ID"] in running)


def count_of(swarm, name):
    return spec_of(swarm, name)["Mode"]["Replicated"]["Replicas"]


@pytest.mark.parametrize("replicas", [1, 2, 3])
def test_a_stock_rollback_after_a_deploy_brings_back_the_earlier_version(swarm, replicas):
    deploy(swarm, web=web(replicas=2), plain=service(replicas=2))
    later = {"replicas": replicas, "version": 2}
    deploy(swarm, web=web(**later), plain=service(**later))
    assert swarm.running("s_web") == {"a": replicas}
    for name in ("s_web", "s_plain"):
        swarm.docker("service", "rollback", "-d", name)
        wait_for(lambda name=name: versions_running(swarm, name) == [1, 1], f"{name} to go back")


def test_past_the_timeout_a_rollout_keeps_its_delay_and_rolls_back(swarm):
    update = {"delay": "6s", "monitor": "30s", "failure_action": "rollback"}
    deploy(swarm, web=web(replicas=3, update=update))
    # The second of the new tasks fails.
    once = ["sh", "-c", "mkdir /shared/first || exit 1; exec sleep $$0", "10002"]
    (shared := swarm.folder / "shared").mkdir()
    extra = {"command": once, "volumes": [f"{shared}:/shared"]}
    done = deploy(
        swarm, "--timeout", 1, check=False, web=web(replicas=3, update=update, extra=extra)
    )
    assert (done.returncode, "not done after 1 s" in done.stderr) == (1, True)
    assert not steering_in(swarm)

    wait_for(lambda: (update_state(swarm, "s_web") or "").startswith("rollback"), "the rollback")
    new = [task for task in tasks_of(swarm, "s_web") if version_of(task["Spec"]) == 2]
    first, second, *_ = sorted(datetime.fromisoformat(task["CreatedAt"]) for task in new)
    assert (second - first).total_seconds() >= 6
    wait_for(lambda: versions_running(swarm, "s_web") == [1, 1, 1])


def test_a_slow_rollout_holds_up_no_failover_and_no_other_stack(swarm):
    pair = {
        "db": service(rules=["node.hostname ==~ b"]),
        "app": service(rules=[{"colocate": "db"}]),
    }
    deploy(swarm, to="pair", **pair)
    deploy(swarm, web=web(replicas=2, update={"delay": "1h"}))
    Controller(swarm)
    rolling = spawn_deploy(swarm, web=web(replicas=2, version=2, update={"delay": "1h"}))
    wait_for(lambda: versions_running(swarm, "s_web") == [1, 2])
    set_availability(swarm, "drain", "b")
    wait_for(lambda: set(swarm.running("pair_app")) - {"b"}, "the failover", timeout=30)
    deploy(swarm, "--timeout", 30, to="third", other=web())
    assert rolling.poll() is None

    deploy(swarm, web=web(replicas=2, version=3))
    assert rolling.wait(30) == 1
    assert "another deploy has taken it over" in rolling.output()
    assert swarm.running("s_web") == {"a": 2}


def test_a_stock_rollback_that_a_move_has_emptied_is_made_by_the_controller(swarm):
    set_availability(swarm, "pause", "a")
    for version in (1, 2):
        deploy(swarm, web=web(version=version))
    set_availability(swarm, "active", "a")
    controller = Controller(swarm)
    controller.says("moved")
    swarm.docker("service", "rollback", "-d", "s_web")
    wait_for(lambda: versions_running(swarm, "s_web") == [1], "the rollback")
    controller.looks_again()
    assert len(controller.lines("rollback")) == 1


@pytest.mark.parametrize("way", ["roost", "gateway", "after a write"])
def test_a_rollback_to_another_private_registry_runs(swarm, way):
    with swarm.registry("one") as first, swarm.registry("two", 5001) as second:
        for address, password in ((first, "one"), (second, "two")):
            swarm.login(address, password)
            text = stack(web=web(extra={"image": f"{address}/web"}))
            swarm.roost("deploy", "-c", "-", "--with-registry-auth", "s", input=text)
            swarm.logout(address)
        before = swarm.task_ids("s_web")
        swarm.docker("container", "prune", "--force", node="a")
        images = swarm.docker(
            "images", "--digests", "--format={{.Repository}}@{{.Digest}}", node="a"
        )
        swarm.docker("rmi", *(each for each in images.split() if first in each), node="a")
        if way == "after a write":
            set_availability(swarm, "drain", "a")
            settles_off_a = wait_for(lambda: set(swarm.running("s_web")) - {"a"})
            set_availability(swarm, "active", "a")
            swarm.roost("rebalance", "--apply", "--yes")
            assert set(swarm.running("s_web")) != settles_off_a
            before, refused = swarm.task_ids("s_web"), swarm.roost("rollback", "s_web", check=False)
            assert (refused.returncode, f"docker login {first}" in refused.stderr) == (3, True)
            swarm.login(first, "one")
        if way == "gateway":
            LabGateway(swarm).docker("service", "rollback", "-d", "s_web")
        else:
            swarm.roost("rollback", "s_web")
        wait_for(lambda: swarm.task_ids("s_web") - before, "the earlier image to run", timeout=30)
        assert first in spec_of(swarm, "s_web")["TaskTemplate"]["ContainerSpec"]["Image"]


def first_stack():
    return {
        "db": service(rules=PREFERS_A),
        "app": service(replicas=2, rules=[{"colocate": "db"}]),
        "web": service(replicas=4),
    }


def has_its_counts(swarm):
    running = {name: swarm.running(f"s_{name}").total() for name in first_stack()}
    return running == {"db": 1, "app": 2, "web": 4} and not steering_in(swarm)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGHUP, 130), (signal.SIGKILL, -9)])
def test_a_first_deploy_that_is_killed_still_ends_with_its_counts(swarm, number, code):
    # If the suite runs under `nohup`, the deploy would inherit its deafness.
    process = spawn_deploy(swarm, program=("env", "--default-signal=HUP", *ROOST), **first_stack())
    wait_for(lambda: swarm.api("/services"), "the first service", longest_pause=0.01)
    process.send_signal(number)
    assert process.wait(60) == code, process.output()
    wait_for(lambda: has_its_counts(swarm), "the counts in the file", timeout=60)


@pytest.mark.parametrize("write", [2, 3, 5])
def test_a_deploy_that_loses_its_connection_is_finished_by_the_controller(swarm, write):
    def cut_off():
        process.kill()
        wire.close()

    wire = Tripwire(swarm, write, cut_off)
    process = spawn_deploy(swarm, "-H", wire.url, **first_stack())
    assert process.wait(60) == -signal.SIGKILL, process.output()
    assert steering_in(swarm)
    if not all(swarm.running(f"s_{name}") for name in first_stack()):
        assert swarm.roost("status", check=False).returncode == 1
    Controller(swarm)
    wait_for(lambda: has_its_counts(swarm), "the counts in the file", timeout=60)


def test_status_counts_only_tasks_that_have_passed_their_health_check(swarm):
    sick = web(replicas=2, extra=healthy_on())
    assert deploy(swarm, "--timeout", 2, check=False, web=sick).returncode == 1
    code, found = status_of(swarm, "s_web")
    assert (code, found["wanted"], found["running"], found["nodes"]) == (1, 2, 0, {})
    assert [rule["met"] for rule in found["rules"]] == [False]
    table = swarm.roost("status", check=False).stdout
    assert "s_web: 0/2" in table
    assert "pass their health check" in table
    assert " met " not in table

    deploy(swarm, to="t", web=service(constraints=["node.hostname ==~ nowhere"]))
    controller = Controller(swarm)
    controller.looks_again(1)
    page = controller.page("/metrics")
    assert 'roost_controller_pending_replicas{service="s_web"} 2' in page
    assert 'roost_controller_pending_replicas{service="t_web"} 0' in page
    assert 'roost_controller_unmet_rules{service="t_web"} 1' in page
    assert 'roost_controller_broken_rules{service="t_web"} 0' in page


def test_status_names_a_service_whose_rules_a_stock_deploy_has_dropped(swarm):
    ruled = service(rules=["node.hostname == a || node.hostname == b"])
    deploy(swarm, web=ruled)
    for _ in range(2):
        stock_deploy(swarm, web=ruled)
        code, found = status_of(swarm, "s_web")
        assert (code, found["lost_rules"]) == (1, True)
    controller = Controller(swarm)
    assert "dropped its rules" in controller.says("warning")
    assert 'roost_controller_lost_rules{service="s_web"} 1' in controller.page("/metrics")
    deploy(swarm, web=ruled)
    assert status_of(swarm, "s_web")[0] == 0

    deploy(swarm, web=service())
    assert json.loads(swarm.roost("status", "-o", "json").stdout)["workloads"] == []
    deploy(swarm, web=ruled)
    stock_deploy(swarm, web=ruled)
    swarm.roost("resume", "s_web")
    assert swarm.roost("status").returncode == 0


def test_a_deploy_in_mid_rollout_lets_the_new_task_become_healthy(swarm):
    options = {"update": {"order": "start-first"}, "constraints": ["node.hostname == a"]}
    deploy(swarm, web=service(extra=healthy_on("a"), **options))
    first, later = swarm.task_ids("s_web"), {"version": 2, "extra": healthy_on(), **options}
    stock_deploy(swarm, web=service(**later))
    wait_for(lambda: len(containers_of(swarm, "s_web", "a")) == 2)
    process = spawn_deploy(swarm, web=service(labels={"team": "a"}, **later))
    wait_for(lambda: "Waiting for the rollout" in process.output() or not swarm.task_ids("s_web"))
    assert swarm.task_ids("s_web") == first
    make_healthy(swarm, "s_web", "a")
    assert process.wait(60) == 0
    assert versions_running(swarm, "s_web") == [2]
