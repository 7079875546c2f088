"""With three managers: a leader that dies, a quorum that is lost, and clocks that differ."""

import asyncio
import time

import pytest

from roost.backends.swarm.errors import LeaseLost
from roost.backends.swarm.lease import SECONDS, Lease
from roost.clients.docker import DockerClient, find_endpoint
from tests.backends.swarm.live import (
    Controller,
    create_on,
    sampled,
    settles,
    steering_in,
    wait_for_state,
    wait_until_released,
)
from tests.backends.swarm.stacks import (
    containers_of,
    deploy,
    healthy_on,
    service,
    set_availability,
    spawn_deploy,
)
from tests.labs import wait_for

NODES = ("m1", "m2", "m3", "a", "b")
MANAGERS = 3
ON_WORKERS = ["node.role == worker", "node.hostname ==~ a"]


def test_clocks_that_differ_give_the_lease_to_one_process(swarm):
    class Skewed(DockerClient):
        """The lab's nodes share one clock."""

        skew = 0

        def now(self):
            return super().now() + self.skew

    async def contend():
        first, second, third = (
            Skewed(find_endpoint(swarm.url(node), None, swarm.environ())) for node in NODES[:3]
        )
        second.skew, third.skew = 15, -45
        async with first, second, third:
            async with Lease(first, "first").held():
                for rival in (second, third):
                    with pytest.raises(LeaseLost):
                        async with Lease(rival, "rival").held(patience=1):
                            pass
            dead = Lease(second, "dead")
            holding = dead.held()
            await holding.__aenter__()
            dead._renewal.cancel()
            started = time.monotonic()
            async with Lease(third, "heir").held():
                assert time.monotonic() - started >= SECONDS
                with pytest.raises(LeaseLost):
                    await dead.insist()
            await holding.__aexit__(None, None, None)

    asyncio.run(contend())


def test_the_leaders_death_costs_a_move_no_healthy_task_and_a_deploy_goes_on(swarm):
    leader = swarm.lead_elsewhere()
    set_availability(swarm, "pause", "a")
    deploy(swarm, api=service(replicas=3, constraints=ON_WORKERS, extra=healthy_on("b")))
    set_availability(swarm, "active", "a")
    before, controller = swarm.task_ids("s_api"), Controller(swarm)
    wait_for(lambda: containers_of(swarm, "s_api", "a"), "the new task")
    many = {f"web{n}": service(replicas=2, constraints=ON_WORKERS) for n in range(6)}
    with sampled(lambda: swarm.healthy("s_api").total()) as healthy:
        deploying = spawn_deploy(swarm, to="t", **many)
        wait_for(lambda: len(swarm.api("/services")) > 1, "the deploy", longest_pause=0.01)
        swarm.stop(leader)
        assert deploying.poll() is None, "the deploy ended before the leader did"
        assert deploying.wait(180) == 0, deploying.output()
        controller.says("move-dropped")
        swarm.roost("pause")
        wait_until_released(swarm)
    assert min(healthy) == 3
    assert swarm.task_ids("s_api") == before
    for name in many:
        settles(swarm, f"t_{name}", {"a": 2})
    assert not controller.lines("move-failed")


def test_no_move_counts_on_a_task_that_died_with_the_leader(swarm):
    leader = swarm.lead_elsewhere()
    create_on(swarm, "api", ["node.hostname ==~ a"], {leader: 1, "b": 1})
    swarm.stop(leader)
    swarm.wait_for_leader()
    wait_for_state(swarm, leader, "unknown")
    controller = Controller(swarm)
    controller.says("move")
    said = controller.process.output()
    assert said.index(f"{leader} to report") < said.index("event=node-down") < said.index("=move ")


def test_a_lost_quorum_is_named(swarm):
    swarm.lead_elsewhere()
    assert not steering_in(swarm)
    for node in ("m2", "m3"):
        swarm.stop(node)
    commands = [spawn_deploy(swarm, web=service()), swarm.spawn_roost("status")]
    for command in commands:
        assert command.wait(120) == 3
        assert "lost their quorum" in command.output()
