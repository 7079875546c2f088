"""`roost rebalance --apply` on a Swarm: shows the moves, asks, and makes them."""

import os
from collections.abc import Sequence
from typing import Any

from roost.backends.swarm.deciding import (
    Circumstances,
    movable_now,
    move_of,
    paused_workloads,
    rebalanced,
)
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.moves.applying import Applier
from roost.backends.swarm.moves.planned import Ending, Result
from roost.backends.swarm.shared_state import read_shared_state
from roost.backends.swarm.view import Observer, View
from roost.backends.swarm.writer import Writer
from roost.cli.exits import ExitCode, Failure
from roost.cli.inputs import Inputs
from roost.cli.showing import show_moves_to_approve
from roost.cli.terminal import insist_on_yes, remark, tell_of_wait
from roost.clients.blocking import run_with_client
from roost.clients.docker import DockerClient, find_endpoint
from roost.inputs import names
from roost.model import Strategy
from roost.model.results import in_steps
from roost.model.wording import count_of


def apply_to_swarm(
    inputs: Inputs, *, only: Sequence[str], max_moves: int | None, yes: bool
) -> None:
    async def look(client: DockerClient) -> tuple[View, frozenset[str], str]:
        view = await Observer(client).look()
        paused = paused_workloads(view, await read_shared_state(client))
        return view, paused, (await client.get("/swarm"))["ID"]

    async def apply(client: DockerClient) -> Result:
        lease = Lease(client, "rebalance")
        return await Applier(lease, Writer(client, lease, _report), tell_of_wait).carry_out(steps)

    endpoint = find_endpoint(inputs.host, inputs.docker_context, os.environ)
    view, paused, swarm_id = run_with_client(endpoint, look)
    chosen = (
        names.movable(view.problem, only, inputs.stack, view.resolve)
        if only
        else frozenset(view.services)
    )
    movable = movable_now(view, chosen - paused)
    given = Circumstances(strategy=Strategy(inputs.strategy))
    found = rebalanced(view, given, movable, max_moves=max_moves, time_limit=inputs.time_limit)
    show_moves_to_approve(inputs, view.problem, found)
    for name in sorted(chosen - movable):
        if view.services[name].spec.mode.replicated:
            why = "roost is paused for it" if name in paused else "it is not at rest"
            remark(f"Not moved: {name}, since {why}.")
    steps = [
        [move_of(view, move) for move in step]
        for step in in_steps(found.changes)
        if step[0].is_move
    ]
    if not steps:
        return
    moves = f"{count_of(sum(map(len, steps)), 'move')} in the Swarm {swarm_id} at {endpoint}"
    insist_on_yes(f"Make {moves}?", yes=yes)
    result = run_with_client(endpoint, apply)
    if result.ending is not Ending.ARRIVED:
        raise Failure(ExitCode.UNREACHABLE, f"The next move was not made: {result.why}.")
    remark(f"Made {moves}.")


def _report(event: str, /, **fields: Any) -> None:
    if event == "moved":
        remark(f"Moved a task of {fields['service']} from {fields['from']} to {fields['to']}.")
