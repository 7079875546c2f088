"""`roost drain --apply`: shows the plan, asks, and carries it out."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import click

from roost import engine
from roost.analysis.drain import with_fixes
from roost.backends.draining.cluster import DrainStopped, Orchestrator
from roost.backends.draining.runner import (
    DrainRunner,
    DrainSettings,
    closing_mark,
    delays,
    what_remains,
)
from roost.cli.exits import ExitCode, Failure
from roost.cli.inputs import Inputs
from roost.cli.showing import show_drain
from roost.cli.terminal import insist_on_yes, remark, tell_of_wait, warn_of
from roost.clients.blocking import run_with_client, run_with_kube
from roost.inputs.live import LiveCluster, is_kubernetes
from roost.model import Problem
from roost.model.drain import DrainRequest
from roost.model.wording import count_of, some_of

T = TypeVar("T")


class _Connection:
    def __init__(self, inputs: Inputs, timeout: float, *, yes: bool) -> None:
        self._timeout, flags = timeout, inputs.of_live_cluster()
        self._access = self._endpoint = None
        if is_kubernetes(flags):
            from roost.cli.applying_kubernetes import give_back_detached_pods
            from roost.clients.kube import find_access

            self._access = access = find_access(inputs.kubeconfig, inputs.kube_context, os.environ)
            self.name = f"the Kubernetes cluster {access.name} at {access.server}"
            give_back_detached_pods(access, None, yes=yes)
            return
        from roost.clients.docker import find_endpoint

        self._endpoint = find_endpoint(inputs.host, inputs.docker_context, os.environ)
        self.name = f"the Swarm at {self._endpoint}"
        if LiveCluster(flags).is_gateway():
            raise Failure(
                ExitCode.BAD_INPUT,
                "roost: --apply is refused, since nothing can move a running container between "
                "plain engines. Without it, the plan says what would stop. For a Swarm behind the "
                "gateway, add --as stack.",
            )

    def run(self, work: Callable[[Orchestrator], Awaitable[T]]) -> T:
        if self._access is not None:
            from roost.backends.kubernetes.draining import DrainedKubernetes

            return run_with_kube(self._access, lambda c: work(DrainedKubernetes(c, self._timeout)))
        from roost.backends.swarm.draining import DrainedSwarm

        assert self._endpoint is not None
        swarm = partial(DrainedSwarm, timeout=self._timeout, waiting=tell_of_wait)
        return run_with_client(self._endpoint, lambda client: work(swarm(client)))


def apply_drain(
    inputs: Inputs,
    request_for: Callable[[Problem], DrainRequest],
    settings: DrainSettings,
    *,
    yes: bool,
) -> None:
    connection = _Connection(inputs, settings.timeout, yes=yes)
    sight = connection.run(lambda cluster: cluster.look())
    whole = request_for(sight.problem)
    if sight.unfinished:  # Its extra replica might block the plan, and so stay for good.
        insist_on_yes(
            f"A move of {some_of(sight.unfinished)} is unfinished. Wait for it, or take it back?",
            yes=yes,
        )
        connection.run(lambda cluster: cluster.recover())
        remark(f"Cleared up after the move of {some_of(sight.unfinished)}.")
        sight = connection.run(lambda cluster: cluster.look())
    problem, request = what_remains(sight, whole, settings.run)
    found = engine.drain(problem, request, settings.strategy, time_limit=settings.time_limit)
    found = with_fixes(problem, request, found, settings.strategy, settings.time_limit)
    warn_of(problem.warnings, complete=inputs.complete)
    if done := [name for name in whole.nodes if name not in request.nodes]:
        remark(f"An earlier run of this command has done {some_of(done, 8)}.")
    show_drain(inputs, problem, request, found, {}, every_step=True)
    closed = [name for name in sight.marks if closing_mark(sight, name)]
    if closed := [name for name in closed if found.blocked or name not in whole.nodes]:
        remark(
            f"A rolling drain has closed {some_of(closed, 8)}, and has not finished. "
            "If it has stopped, `roost drain NODE --rolling --apply` opens a node again."
        )
    if found.blocked:
        remark("Nothing was changed.")
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
    for why in dict.fromkeys(delays(sight, found.changes)):
        remark(f"It will have to wait for {why}.")
    nodes = count_of(len(request.nodes), "node")
    insist_on_yes(f"Drain {nodes} in {connection.name}?", yes=yes)

    async def carry_out(cluster: Orchestrator) -> int:
        await (runner := DrainRunner(cluster, whole, settings, remark)).run()
        return runner.moves

    going_on = (
        "The nodes that it was at work on stay closed, and the same command goes on from there."
    )
    try:
        moves = count_of(connection.run(carry_out), "move")
    except DrainStopped as why:
        raise Failure(ExitCode.UNREACHABLE, f"The drain has stopped: {why}. {going_on}") from why
    except BaseException:
        remark(going_on)
        raise
    remark(f"Done: {nodes}, with {moves}.")
