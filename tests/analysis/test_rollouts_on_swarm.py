"""What `check` says of a live service's update, beside what Swarm then does."""

import json

import pytest

from tests.analysis.rollouts import found_in
from tests.backends.swarm.live import create, tasks_of
from tests.labs import wait_for

NODES = ("one", "two")
CAP = ("--replicas-max-per-node", 1)
GLOBAL_PORT = ("--mode", "global", "--publish", "mode=host,published=8080,target=80")
START_FIRST = ("--update-order", "start-first", "--update-monitor", "1ms")


def findings(swarm, folder):
    dumps = {f"{kind}.json": json.dumps(swarm.api(f"/{kind}")) for kind in ("nodes", "services")}
    return found_in(folder, {}, dumps | {"tasks.json": json.dumps(swarm.api("/tasks"))})


def update(swarm, revision, *flags):
    flags = ("-d", "--no-resolve-image", "--env-add", f"REVISION={revision}", *flags)
    swarm.docker("service", "update", *flags, "web")


def revisions(swarm):
    running = [task for task in tasks_of(swarm, "web") if task["Status"]["State"] == "running"]
    return [task["Spec"]["ContainerSpec"]["Env"] for task in running]


def reaches(swarm, revision, replicas):
    wanted = [[f"REVISION={revision}"]] * replicas
    wait_for(lambda: revisions(swarm) == wanted, f"revision {revision}", timeout=60)


@pytest.mark.parametrize(
    ("flags", "obstacle", "refusal"),
    [
        (CAP, "max_replicas_per_node: 1", "max replicas per node"),
        (GLOBAL_PORT, "host port 8080", "host-mode port already in use"),
    ],
    ids=["cap", "global port"],
)
def test_an_alarm_is_a_real_jam_and_its_fix_avoids_it(swarm, tmp_path, flags, obstacle, refusal):
    create(swarm, "web", None, *flags, *START_FIRST, "--env", "REVISION=1", replicas=2)
    reaches(swarm, 1, 2)
    (finding,) = findings(swarm, tmp_path)
    assert finding.code == "rollout-deadlock"
    assert obstacle in finding.why
    assert "stop-first" in finding.fix

    # The fix comes first, since Swarm can be slow to give up a task that is already pending.
    update(swarm, 2, "--update-order", "stop-first")
    reaches(swarm, 2, 2)
    assert findings(swarm, tmp_path) == []

    update(swarm, 3, *START_FIRST)
    wait_for(lambda: any(refusal in t["Status"].get("Err", "") for t in tasks_of(swarm, "web")))
    assert revisions(swarm) == [["REVISION=2"]] * 2


def test_with_one_spare_place_there_is_no_alarm_and_no_jam(swarm, tmp_path):
    flags = ("--replicas-max-per-node", 2, "--update-parallelism", 0, "--env", "REVISION=1")
    create(swarm, "web", None, *flags, *START_FIRST, replicas=3)
    reaches(swarm, 1, 3)
    assert findings(swarm, tmp_path) == []
    update(swarm, 2)
    reaches(swarm, 2, 3)
