"""`roost drain --apply` on real engines. `ROOST_KILL_EVERY=1` kills it at each of its writes."""

import json
import os
import signal
from contextlib import closing

import pytest

from tests.backends.swarm.drill import reboot_command, serving
from tests.backends.swarm.live import (
    Controller,
    Tripwire,
    create,
    create_on,
    sampled,
    settles,
    spec_of,
    steering_in,
    wait_for_state,
)
from tests.backends.swarm.stacks import (
    containers_of,
    deploy,
    healthy_on,
    make_healthy,
    service,
    set_availability,
)
from tests.labs import wait_for

NODES = ("m", "a", "b", "c")
APPLY = ("drain", "--apply", "--yes")
WRITES = range(2, 13, int(every)) if (every := os.environ.get("ROOST_KILL_EVERY")) else [3]


def settings(swarm):
    specs = {node["Description"]["Hostname"]: node["Spec"] for node in swarm.api("/nodes")}
    return {
        name: (spec["Availability"], "roost.drain" in spec["Labels"])
        for name, spec in specs.items()
        if spec["Availability"] != "active" or "roost.drain" in spec["Labels"]
    }


def deploy_on_a(swarm, **services):
    set_availability(swarm, "pause", "m", "b", "c")
    deploy(swarm, **services)
    set_availability(swarm, "active", "b", "c")


def test_a_rolling_reboot_fails_no_request(swarm):
    engines = {node: swarm.pid_of(node) for node in NODES}
    with serving(swarm) as answers:
        flags = "--selector=node.role=worker", "--rolling", "--exec", reboot_command(swarm)
        process = swarm.spawn_roost(*APPLY, *flags)
        wait_for(
            lambda: swarm.restart_those_left_down() or process.poll() is not None,
            "the drain to end",
            timeout=600,
            longest_pause=1,
        )
        assert process.returncode == 0, process.output()
    print(answers)
    assert [node for node in NODES if swarm.pid_of(node) != engines[node]] == ["a", "b", "c"]
    assert list(answers) == ["ok"]
    assert answers["ok"] > 100
    assert (settings(swarm), steering_in(swarm)) == ({}, [])
    assert swarm.running("s_app") == swarm.running("s_db")


def test_data_blocks_or_waits_and_a_failed_command_is_gone_on_from(swarm):
    db = service(extra={"volumes": ["data:/data"]})
    deploy_on_a(swarm, db=db)
    create_on(swarm, "stock", None, {"a": 1}, "--mount", "source=own,target=/data")
    blocked = swarm.roost(*APPLY, "a", "--allow-downtime", "-o", "json", check=False)
    (found,) = json.loads(blocked.stdout)["blocked"]
    assert (blocked.returncode, found["workload"], settings(swarm)) == (
        1,
        "stock",
        {"m": ("pause", False)},
    )
    assert "would start on" in found["why"]
    swarm.docker("service", "rm", "stock")

    Controller(swarm)
    log, mended = swarm.folder / "log", swarm.folder / "mended"
    command = f'echo "$ROOST_NODE" >>{log}; test "$ROOST_NODE" = b -o -e {mended}'
    words = *APPLY, "[ab]", "--rolling", "--allow-downtime", "--exec", command
    stopped = swarm.roost(*words, check=False)
    assert (stopped.returncode, "exited with 1 for a" in stopped.stderr) == (3, True)
    assert settings(swarm)["a"] == ("drain", True)
    assert not swarm.running("s_db")
    mended.touch()
    swarm.roost(*words)
    assert log.read_text().split() == ["b", "a", "a"]
    assert (swarm.running("s_db"), settings(swarm)) == ({"a": 1}, {"m": ("pause", False)})


def test_a_targets_death_and_an_interruption_cost_no_task(swarm):
    deploy_on_a(swarm, api=service(extra=healthy_on("a")))
    with sampled(lambda: swarm.healthy("s_api").total()) as healthy:
        process = swarm.spawn_roost(*APPLY, "a")
        target = wait_for(lambda: next((n for n in "bc" if containers_of(swarm, "s_api", n)), None))
        swarm.stop(target)
        (other,) = {"b", "c"} - {target}
        wait_for(lambda: containers_of(swarm, "s_api", other), "another try", timeout=90)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert (steering_in(swarm), settings(swarm)["a"]) == ([], ("pause", False))
        wait_for(lambda: not containers_of(swarm, "s_api", other))
        process = swarm.spawn_roost(*APPLY, "a")
        make_healthy(swarm, "s_api", other)
        assert process.wait(90) == 0, process.output()
    assert min(healthy) == 1
    assert (swarm.running("s_api"), settings(swarm)["a"]) == ({other: 1}, ("drain", False))
    swarm.start(target)
    wait_for_state(swarm, target, "ready")


@pytest.mark.parametrize("write", WRITES)
def test_it_goes_on_after_being_killed(swarm, write):
    """There is no room to spare, so a killed move's extra task would block the next plan."""
    create_on(swarm, "web", None, {"a": 2, "c": 2}, "--replicas-max-per-node", "2")
    create(swarm, "agent", None, "--mode", "global")
    settles(swarm, "agent", dict.fromkeys(NODES, 1))
    set_availability(swarm, "pause", "m")
    with (
        sampled(lambda: swarm.running("web").total()) as running,
        closing(Tripwire(swarm, write, lambda: doomed.kill())) as wire,
    ):
        doomed = swarm.spawn_roost(*APPLY, "a", "--rolling", "-H", wire.url)
        assert doomed.wait(60) == -signal.SIGKILL, doomed.output()
        if not every:
            assert spec_of(swarm, "web")["Mode"]["Replicated"]["Replicas"] == 5
        swarm.roost(*APPLY, "a", "--rolling")
    assert min(running) == 4
    assert swarm.running("web") == {"b": 2, "c": 2}
    assert (settings(swarm), steering_in(swarm)) == ({"m": ("pause", False)}, [])
    settles(swarm, "agent", dict.fromkeys(NODES, 1))


def test_a_service_that_is_not_at_rest_is_waited_for_by_name(swarm):
    deploy_on_a(swarm, api=service(extra=healthy_on("a")))
    swarm.docker("service", "scale", "--detach", "s_api=2")
    stopped = swarm.roost(*APPLY, "a", "--timeout", "1", check=False)
    assert (stopped.returncode, swarm.running("s_api")) == (3, {"a": 1})
    said = " ".join(stopped.stderr.split())
    assert "will have to wait for s/api on a: not all its tasks are running" in said


def test_the_only_manager_is_blocked(swarm):
    create_on(swarm, "web", None, {"a": 1})
    done = swarm.roost(*APPLY, "m", check=False)
    assert (done.returncode, settings(swarm)) == (1, {})
    assert "promote 2 workers" in done.stdout
