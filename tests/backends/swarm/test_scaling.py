"""Exact scaling: the order of waves against a model of Swarm, and on real engines."""

import asyncio
import json
import random
from collections import Counter

from roost.backends.swarm import scaling
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.view import Observer
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient, find_endpoint
from tests.labs import wait_for

NODES = ("a", "b", "c", "d", "e", "west")


def test_waves_leave_swarm_no_choice_but_the_plan():
    dice = random.Random(3)
    for _ in range(500):
        have = Counter({node: dice.choice((0, 0, 1, 2, 5)) for node in "abcde"})
        additions = Counter({node: dice.choice((0, 0, 1, 3)) for node in "abcde"})
        counts = +have
        for wave in scaling.waves(have, additions):
            assert set(counts) <= set(wave.allowed)
            for _ in range(wave.tasks):
                if wave.can_nudge:
                    [chosen] = wave.targets
                    assert counts[chosen] < counts.total() - counts[chosen]
                else:
                    candidates = [node for node in wave.allowed if node not in wave.rivals]
                    dice.shuffle(candidates)
                    chosen = min(candidates, key=counts.__getitem__)
                counts[chosen] += 1
        assert counts == have + additions


def test_a_first_placement_pauses_no_node():
    found = scaling.waves({}, {"a": 1, "b": 3, "c": 1})
    assert [(w.targets, w.tasks, w.rivals) for w in found] == [(("b",), 3, ()), (("a", "c"), 2, ())]


def test_any_service_grows_and_shrinks_on_the_chosen_nodes(swarm):
    def scale(change, counts, replicas):
        async def run():
            async with DockerClient(find_endpoint(swarm.url(), None, swarm.environ())) as client:
                lease = Lease(client, "test")
                async with lease.held():
                    view = await Observer(client).look()
                    by_id = {view.node_ids[node]: count for node, count in counts.items()}
                    service = view.services["web"]
                    return await change(Writer(client, lease), view, service, by_id, replicas)

        assert asyncio.run(run()) is None
        wait_for(lambda: len(swarm.task_ids("web")) == replicas, f"{replicas} tasks")
        return swarm.task_ids("web")

    flags = ("--detach", "--no-resolve-image", "--replicas=0", "--stop-grace-period=10ms")
    swarm.docker("service", "create", *flags, "--name=web", "lab/busybox", "sleep", "9999")
    template = swarm.api("/services/web")["Spec"]["TaskTemplate"]

    first = scale(scaling.grow, {"a": 2, "b": 1, "c": 2}, 5)
    assert swarm.running("web") == {"a": 2, "b": 1, "c": 2}
    second = scale(scaling.grow, {"a": 1}, 6)
    assert swarm.running("web") == {"a": 3, "b": 1, "c": 2}
    assert any(label.startswith("roost.node.") for label in swarm.api("/nodes/a")["Spec"]["Labels"])
    third = scale(scaling.shrink, {"b": 1, "c": 1}, 4)
    assert swarm.running("web") == {"a": 3, "c": 1}
    assert first < second > third

    service = swarm.api("/services/web")
    assert service["Spec"]["TaskTemplate"] == template
    assert service["PreviousSpec"] == service["Spec"]


def test_scaling_down_keeps_the_zones_even(swarm):
    def deploy(replicas):
        placement = {"preferences": [{"spread": "node.labels.zone"}]}
        web = {"image": "lab/busybox", "command": "sleep 9999", "stop_grace_period": "10ms"}
        web["deploy"] = {"replicas": replicas, "placement": placement}
        text = json.dumps({"services": {"web": web}})
        swarm.roost("deploy", "-c", "-", "--resolve-image", "never", "s", input=text)
        return swarm.task_ids("s_web")

    for node in NODES:
        zone = "west" if node == "west" else "east"
        swarm.docker("node", "update", "--label-add", f"zone={zone}", node)
    before = deploy(10)
    assert swarm.running("s_web") == {**dict.fromkeys("abcde", 1), "west": 5}
    after = deploy(6)
    assert (swarm.running("s_web")["west"], len(after)) == (3, 6)
    assert after < before
