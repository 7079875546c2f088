"""A controller may die at any write, and a user may write at any moment."""

import re
import signal
from contextlib import closing

import pytest

from tests.backends.swarm.live import (
    PREFERS_JETSON,
    Controller,
    Tripwire,
    create_on,
    sampled,
    settles,
    spec_of,
    steering_in,
    wait_until_released,
)
from tests.labs import wait_for

# The writes of a start-first move: a task more, with a pin; no pin; pausing the source; a twin; a
# task fewer; reactivating the source; release; and the one that disarms rollback.
GROWN = ({"pi": 1}, "start-first", 8)
# Of a stop-first one: pausing the source and a rival, steering, release, disarming, and
# reactivating each of the two.
REPLACED = ({"jetson-nano": 2, "pi": 1, "nuc": 1}, "stop-first", 7)
NEVER_HEALTHY_ON_JETSON = (
    *("--health-cmd", '[ "$NODE" != jetson-nano ]', "--env", "NODE={{.Node.Hostname}}"),
    *("--health-interval", "300ms", "--health-start-period", "1h"),
)


def killed_at(swarm, write):
    wire = Tripwire(swarm, write, lambda: doomed.process.kill())
    doomed = Controller(swarm, "-H", wire.url)
    wait_for(lambda: doomed.process.poll() is not None, f"write {write}")
    wire.close()
    assert doomed.process.returncode == -signal.SIGKILL, doomed.process.output()


def without_force(spec):
    return {**spec, "TaskTemplate": {**spec["TaskTemplate"], "ForceUpdate": None}}


@pytest.mark.parametrize(
    ("counts", "order", "write"),
    [(*move, write + 1) for *move, writes in (GROWN, REPLACED) for write in range(writes)],
)
def test_killed_at_each_write_it_undoes_its_steering_and_converges(swarm, counts, order, write):
    create_on(swarm, "api", [*PREFERS_JETSON, {"move": order}], counts)
    spec, replicas = spec_of(swarm, "api"), sum(counts.values())
    nodes = ("pi", "nuc", "jetson-nano")
    with sampled(lambda: sum(len(swarm.containers(node)) for node in nodes)) as samples:
        killed_at(swarm, write)
        # Only the last write leaves nothing to undo, so this fails if a move's writes change.
        assert bool(steering_in(swarm)) == ((counts, order, write) not in (GROWN, REPLACED))
        if write != 2:  # Where it matters most, the dead one's lease is left to run out.
            swarm.docker("config", "rm", "roost-board")
        Controller(swarm)
        settles(swarm, "api", {"jetson-nano": replicas})
        wait_until_released(swarm)
    assert min(samples) >= replicas or order == "stop-first"
    assert without_force(spec_of(swarm, "api")) == without_force(spec)
    assert {node["Spec"]["Availability"] for node in swarm.api("/nodes")} == {"active"}


def test_unpin_needs_no_controller(swarm):
    create_on(swarm, "api", PREFERS_JETSON, GROWN[0])
    spec = spec_of(swarm, "api")
    killed_at(swarm, 4)
    status = swarm.roost("status", check=False)
    assert "pinned moving a task" in status.stdout
    assert "roost has paused" in status.stderr
    assert "Unpinned api" in swarm.roost("unpin").stdout
    assert not steering_in(swarm)
    assert spec_of(swarm, "api") == spec
    assert len(swarm.task_ids("api")) == 1


def begin_endless_move(swarm, replicas=1):
    create_on(swarm, "api", PREFERS_JETSON, {"pi": replicas}, *NEVER_HEALTHY_ON_JETSON)
    before = swarm.task_ids("api"), spec_of(swarm, "api")
    controller = Controller(swarm)
    wait_for(lambda: swarm.containers("jetson-nano"), "the new task")
    return controller, before


@pytest.mark.parametrize("how", ["stop", "pause"])
def test_a_move_that_is_called_off_leaves_all_as_it_was(swarm, how):
    controller, before = begin_endless_move(swarm)
    if how == "stop":
        controller.process.terminate()
    else:
        swarm.roost("pause", "api")
    controller.says("move-dropped")
    wait_for(lambda: not swarm.containers("jetson-nano"), "the new task to be dropped")
    assert not steering_in(swarm)
    assert (swarm.task_ids("api"), spec_of(swarm, "api")) == before
    if how == "pause":
        controller.looks_again(2)
        assert len(controller.lines("move")) == 1
        swarm.roost("resume", "api")
        controller.says("move", times=2)


def test_the_healthy_task_is_kept_whenever_a_move_within_a_slot_is_dropped(swarm):
    """Left to itself Swarm keeps either task, by the order of their random IDs."""
    slotted = "--env=SLOT={{.Task.Slot}}"
    create_on(swarm, "api", PREFERS_JETSON, {"pi": 2}, slotted, *NEVER_HEALTHY_ON_JETSON)
    before, spec = swarm.task_ids("api"), spec_of(swarm, "api")
    for _ in range(5):
        command = swarm.spawn_roost("rebalance", "--apply", "--yes")
        wait_for(lambda: swarm.containers("jetson-nano"), "the new task")
        command.terminate()
        command.wait()
        wait_for(lambda: not swarm.containers("jetson-nano"), "the new task to be dropped")
        assert (swarm.task_ids("api"), spec_of(swarm, "api")) == (before, spec)
        # Swarm watches for five seconds before it calls an update over; a write ends that.
        swarm.docker("service", "update", "-d", "--no-resolve-image", "api")


def test_steering_that_a_users_write_captured_is_undone(swarm):
    controller, (_, spec) = begin_endless_move(swarm, replicas=2)
    changes = ("--no-healthcheck", "--update-parallelism", 2, "--constraint-add", "node.id!=x")
    swarm.docker("service", "update", "-d", "--no-resolve-image", *changes, "api")
    controller.says("move-dropped")
    settles(swarm, "api", {"jetson-nano": 2})
    wait_until_released(swarm)
    after = spec_of(swarm, "api")
    assert after["TaskTemplate"]["Placement"] == {"Constraints": ["node.id!=x"]}
    assert after["UpdateConfig"]["Parallelism"] == 2
    assert after["Mode"] == spec["Mode"]
    assert not after["UpdateConfig"].get("Delay")
    assert after["Labels"] == spec["Labels"]


def test_a_manager_whose_copy_of_the_swarm_is_stuck_is_not_called_healthy(swarm):
    """Such a follower answers reads, and the leader refuses each write that rests on them."""

    def stale(request):
        return re.sub(rb"/update\?version=\d+", b"/update?version=1", request)

    with closing(Tripwire(swarm, 0, None, stale)) as wire:
        controller = Controller(swarm, "-H", wire.url)
        assert "may be stuck" in controller.says("error")
        assert "503" in controller.page("/healthz").splitlines()[0]
