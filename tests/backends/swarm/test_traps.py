"""Five writes that look innocent, and that a real Swarm punishes."""

import json

from tests.backends.swarm.live import (
    IDLE,
    PREFERS_JETSON,
    Controller,
    create,
    create_on,
    settles,
    spec_of,
    tasks_of,
    wait_until_released,
)
from tests.backends.swarm.stacks import set_availability, update_state
from tests.labs import wait_for
from tests.labs.docker import IMAGE


def create_bare(swarm):
    """Through the API, with no placement and none of the defaults that `docker` adds."""
    spec = {
        "Name": "bare",
        "Labels": {"roost.rules": json.dumps(PREFERS_JETSON)},
        "TaskTemplate": {"ContainerSpec": {"Image": IMAGE, "Command": IDLE}},
    }
    for node in ("jetson-nano", "nuc"):
        swarm.docker("node", "update", "--availability", "pause", node)
    swarm.api("/services/create", method="POST", body=spec)
    settles(swarm, "bare", {"pi": 1})
    swarm.docker("node", "update", "--availability", "active", "jetson-nano")
    return spec_of(swarm, "bare")


def test_no_spec_without_a_placement_is_written_or_left_to_roll_back_to(swarm):
    assert "Placement" not in create_bare(swarm)["TaskTemplate"]
    Controller(swarm).says("moved")
    service = swarm.api("/services/bare")
    assert service["Spec"]["TaskTemplate"]["Placement"] == {}
    assert service["PreviousSpec"]["TaskTemplate"]["Placement"] == {}
    swarm.docker("service", "rollback", "-d", "bare")
    assert swarm.running("bare") == {"jetson-nano": 1}


def test_defaults_are_not_written_back(swarm):
    before = create_bare(swarm)
    Controller(swarm).says("moved")
    before["TaskTemplate"] |= {"Placement": {}}
    assert spec_of(swarm, "bare") == before
    assert {task["Slot"] for task in tasks_of(swarm, "bare")} <= {1, 2}


def test_a_node_is_not_written_while_a_constraint_excludes_its_tasks(swarm):
    create_on(swarm, "leaving", None, {"jetson-nano": 2})
    slowly = ("--update-delay", "1h", "--constraint-add", "node.hostname!=jetson-nano")
    swarm.docker("service", "update", "-d", "--no-resolve-image", *slowly, "leaving")
    wait_for(lambda: len(swarm.running("leaving")) == 2, "one of its tasks to leave")
    leaving = swarm.task_ids("leaving")
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1})
    create_on(swarm, "picky", ["node.hostname == pi || node.hostname == jet*"], {"pi": 1})

    controller = Controller(swarm)
    controller.says("moved")
    assert "leaving" in controller.says("warning")
    assert swarm.task_ids("leaving") == leaving


def test_a_job_is_never_written(swarm):
    rules = [*PREFERS_JETSON, "node.hostname == p* || node.hostname == n*"]
    create(swarm, "job", rules, "--mode", "replicated-job", command=["true"])
    wait_for(lambda: [t["Status"]["State"] for t in tasks_of(swarm, "job")] == ["complete"])
    create(swarm, "api", [{"separate": "job"}])
    before = swarm.api("/services/job")["Version"]
    controller = Controller(swarm)
    controller.looks_again()
    controller.process.terminate()
    controller.process.wait()
    assert swarm.roost("rollback", "job", check=False).returncode
    assert "is a job" in swarm.roost("uninstall", "--yes", check=False).stderr
    assert swarm.api("/services/job")["Version"] == before


def test_a_paused_rollout_is_not_resumed(swarm):
    create_on(swarm, "api", [*PREFERS_JETSON, "node.hostname != n*"], {"pi": 3})
    swarm.docker("service", "update", "-d", "--no-resolve-image", "--image", "lab/missing", "api")
    wait_for(lambda: swarm.api("/services/api").get("UpdateStatus", {}).get("State") == "paused")
    before, healthy = swarm.api("/services/api")["Version"], swarm.task_ids("api")
    Controller(swarm).looks_again()
    assert swarm.api("/services/api")["Version"] == before

    swarm.roost("rollback", "api")
    assert spec_of(swarm, "api")["TaskTemplate"]["ContainerSpec"]["Image"].startswith(IMAGE)
    assert healthy <= swarm.task_ids("api")
    settles(swarm, "api", {"jetson-nano": 3})
    wait_until_released(swarm)


def test_a_failing_release_is_not_resumed_to_call_its_task_back(swarm):
    create_on(swarm, "api", ["node.hostname != n*"], {"pi": 3})
    swarm.docker("node", "update", "--label-add=roost.allow.api=yes", "pi")
    set_availability(swarm, "pause", "pi", "jetson-nano")
    failing = ("--args=false", "--restart-delay=1h")
    swarm.docker("service", "update", "-d", "--no-resolve-image", *failing, "api")
    wait_for(lambda: update_state(swarm, "api") == "paused")
    wait_for(lambda: "ready" in {task["Status"]["State"] for task in tasks_of(swarm, "api")})
    set_availability(swarm, "active", "pi", "jetson-nano")
    before = swarm.api("/services/api")["Version"]
    Controller(swarm).looks_again(8)
    assert swarm.api("/services/api")["Version"] == before


def test_a_node_is_not_written_while_a_finished_job_overbooks_it(swarm):
    """Last in this file, since the job's task outlives it."""
    cpus = swarm.api("/nodes/pi")["Description"]["Resources"]["NanoCPUs"] / 1e9
    heavy = (f"--reserve-cpu={cpus * 0.6}", "--constraint", "node.hostname==jetson-nano")
    create(swarm, "job", None, "--mode", "replicated-job", *heavy, command=["true"])
    wait_for(lambda: [t["Status"]["State"] for t in tasks_of(swarm, "job")] == ["complete"])
    create(swarm, "tenant", None, *heavy)
    settles(swarm, "tenant", {"jetson-nano": 1})
    tenant, version = swarm.task_ids("tenant"), swarm.api("/nodes/jetson-nano")["Version"]
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 1})

    Controller(swarm).says("moved")
    assert swarm.running("api") == {"jetson-nano": 1}
    assert swarm.api("/nodes/jetson-nano")["Version"] == version
    assert swarm.task_ids("tenant") == tenant
