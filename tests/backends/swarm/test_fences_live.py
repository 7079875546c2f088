"""Fences on real engines."""

import asyncio
import json
import time

from roost.backends.swarm.errors import Outdated
from roost.backends.swarm.fences import apply_fences, is_open, plan_fences
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.view import Observer
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient, find_endpoint
from tests.labs import wait_for

NODES = ("pi", "nuc", "nas")
GRACE = 2


def create(lab, name, *rules, on=None, flags=(), stubborn=False):
    """With `on`, its task starts there, and the spec then holds no constraint."""
    script = f"trap '{'' if stubborn else 'exit'}' TERM; while :; do sleep 0.1; done"
    lab.docker(
        *("service", "create", "--detach", "--no-resolve-image", f"--name={name}"),
        *("--restart-delay=10ms", "--update-monitor=10ms", f"--stop-grace-period={GRACE}s", *flags),
        *([f"--label=roost.rules={json.dumps(rules)}"] if rules else ()),
        *([f"--constraint=node.hostname=={on}"] if on else ()),
        *("lab/busybox", "sh", "-c", script),
    )
    if on:
        wait_for(lambda: lab.running(name) == {on: 1}, f"{name} to run")
        update(lab, name, f"--constraint-rm=node.hostname=={on}")


def update(lab, name, *flags):
    lab.docker("service", "update", "--detach", "--no-resolve-image", *flags, name)


def with_client(lab, work):
    async def run():
        async with DockerClient(find_endpoint(lab.url(), None, lab.environ())) as client:
            return await work(client)

    return asyncio.run(run())


def fence(lab, watch=lambda: None, **options):
    """Looks and writes until there is nothing to do, and returns what was reported."""
    events = []

    async def work(client):
        observer, lease = Observer(client), Lease(client, "test")
        writer = Writer(client, lease, lambda event, /, **fields: events.append((event, fields)))
        deadline = time.monotonic() + 60
        async with lease.held():
            while time.monotonic() < deadline:
                watch()
                view = await observer.look()
                fencing = plan_fences(view, **options)
                if not fencing and not fencing.waiting:
                    return
                try:
                    await apply_fences(writer, view, fencing)
                except Outdated:
                    continue
                await asyncio.sleep(0.05)
        raise AssertionError(f"the fences never settled: {events}")

    with_client(lab, work)
    return events


def look(lab):
    return with_client(lab, lambda client: Observer(client).look())


def allowed(lab, service):
    nodes = (n for n in lab.api("/nodes") if f"roost.allow.{service}" in n["Spec"]["Labels"])
    return {node["Description"]["Hostname"] for node in nodes}


def placement(lab, service, spec="Spec"):
    return lab.api(f"/services/{service}")[spec]["TaskTemplate"]["Placement"]


def all_tasks(lab):
    return {(task["ID"], task["DesiredState"]) for task in lab.api("/tasks")}


def test_a_node_changes_owner_only_once_the_old_container_is_gone(swarm):
    create(swarm, "a", {"separate": "b"}, on="nuc", stubborn=True)
    create(swarm, "b", on="nas")
    fence(swarm)
    fence(swarm, incoming=[("a", "pi")])
    assert (allowed(swarm, "a"), allowed(swarm, "b")) == ({"nuc", "pi"}, {"nas"})
    update(swarm, "b", "--replicas=2", "--replicas-max-per-node=1")
    seen = set()

    def watch():
        is_granted = "nuc" in allowed(swarm, "b")
        seen.add((is_granted, "nuc" in allowed(swarm, "a"), "a" in swarm.containers("nuc")))

    events = fence(swarm, watch, incoming=[("b", "nuc")], evictions=[("a", "nuc")])
    # a's container outlived its label, and b was let in only after it.
    assert (False, False, True) in seen
    assert {state for state in seen if state[0]} == {(True, False, False)}
    assert [fields["why"] for _, fields in events] == ["a must leave", "b is about to start there"]
    wait_for(lambda: swarm.running("b") == {"nuc": 1, "nas": 1}, "b to run on both")
    wait_for(lambda: swarm.running("a") == {"pi": 1}, "a to run on its spare")


def test_a_global_service_follows_an_or_rule(swarm):
    swarm.docker("node", "update", "--label-add=tier=silver-2", "nuc")
    rule = "node.hostname == pi || node.labels.tier == silver*"
    create(swarm, "agent", rule, flags=["--mode=global"])
    wait_for(lambda: len(swarm.running("agent")) == 3, "agent to run everywhere")
    before = swarm.task_ids("agent")
    fence(swarm)
    assert (allowed(swarm, "agent"), swarm.task_ids("agent")) == (set(NODES), before)

    fence(swarm, evictions=[("agent", "nas")])
    wait_for(lambda: swarm.containers("nas") == [], "agent to leave nas")
    assert swarm.task_ids("agent") < before
    assert [is_open(look(swarm), "agent", node) for node in NODES] == [True, True, False]

    swarm.docker("node", "update", "--label-add=tier=silver-1", "nas")
    fence(swarm)
    wait_for(lambda: swarm.running("agent") == dict.fromkeys(NODES, 1), "agent to come back")


def test_a_tied_pair_waits_together_and_then_moves_together(swarm):
    create(swarm, "db", on="nas")
    create(swarm, "app", {"colocate": "db"}, on="nas")
    fence(swarm)
    swarm.stop("nas")

    def pending():
        return [task for task in swarm.api("/tasks") if task["Status"]["State"] == "pending"]

    wait_for(lambda: len(pending()) == 2, "both to be pending")
    assert fence(swarm) == []
    fence(swarm, incoming=[("db", "nuc"), ("app", "nuc")])
    assert allowed(swarm, "db") == allowed(swarm, "app") == {"nuc"}
    wait_for(lambda: swarm.containers("nuc") == ["app", "db"], "both to run on nuc")


def test_fences_come_and_go_with_no_restart(swarm):
    create(swarm, "a", {"separate": "b"}, {"separate": "a"}, "node.role == worker", on="nuc")
    create(swarm, "b", on="nas")
    create(swarm, "astray", "node.hostname != pi", on="pi")
    create(swarm, "soft", "node.hostname ==~ pi", on="nuc")
    before, soft = all_tasks(swarm), swarm.api("/services/soft")

    fence(swarm)
    held = placement(swarm, "a")
    assert held["Constraints"] == ["node.role == worker", "node.labels.roost.allow.a == yes"]
    assert (held["MaxReplicas"], placement(swarm, "a", "PreviousSpec")) == (1, held)
    assert placement(swarm, "b")["Constraints"] == ["node.labels.roost.allow.b == yes"]
    assert placement(swarm, "astray")["Constraints"] == ["node.labels.roost.allow.astray == yes"]
    assert fence(swarm) == []

    for name in ("a", "astray"):
        update(swarm, name, "--label-rm=roost.rules")
    assert [event for event, _ in fence(swarm)] == ["unfence"] * 3 + ["label"] * 3
    assert all(node["Spec"]["Labels"] == {} for node in swarm.api("/nodes"))
    assert not any(placement(swarm, name).get("Constraints") for name in ("a", "b", "astray"))
    assert (all_tasks(swarm), swarm.api("/services/soft")) == (before, soft)


def test_a_service_that_is_fenced_while_a_task_is_pending_can_still_be_given_nodes(swarm):
    create(swarm, "b", on="nas")
    create(swarm, "a", {"separate": "b"}, on="nuc", flags=["--replicas-max-per-node=1"])
    swarm.docker("node", "update", "--availability=pause", "pi")
    swarm.docker("node", "update", "--availability=pause", "nas")
    update(swarm, "a", "--replicas=2")
    wait_for(lambda: len(swarm.api("/tasks")) == 3, "a's second task")
    before = swarm.task_ids("a")
    fence(swarm, incoming=[("b", "pi")])
    swarm.docker("node", "update", "--availability=active", "pi")
    fence(swarm, incoming=[("a", "pi")])
    wait_for(lambda: swarm.running("a") == {"nuc": 1, "pi": 1}, "a to run on both")
    assert before < swarm.task_ids("a")
