"""`roost rebalance --apply` on a Swarm: shows the moves, asks, and makes them."""

import os
from collections.abc import Sequence
from typing import Any

from roost.cli.connection import run_with_client
from roost.cli.dialogue import insist_on_yes, remark, tell_of_wait
from roost.cli.exits import ExitCode, Failure
from roost.cli.inputs import Inputs
from roost.cli.moves import show_moves_to_approve
from roost.docker import DockerClient, find_endpoint
from roost.model import Strategy
from roost.model.results import in_steps
from roost.model.wording import count_of
from roost.swarm.board import read_board
from roost.swarm.deciding import Circumstances, movable_now, paused_workloads, rebalanced, trip_of
from roost.swarm.lease import Lease
from roost.swarm.moves.applying import Applier
from roost.swarm.moves.trips import Ending, Result
from roost.swarm.view import Observer, View
from roost.swarm.writer import Writer


def apply_to_swarm(
    inputs: Inputs, *, only: Sequence[str], max_moves: int | None, yes: bool
) -> None:
    async def look(client: DockerClient) -> tuple[View, frozenset[str], str]:
        view = await Observer(client).look()
        paused = paused_workloads(view, await read_board(client))
        return view, paused, (await client.get("/swarm"))["ID"]

    async def apply(client: DockerClient) -> Result:
        lease = Lease(client, "rebalance")
        return await Applier(lease, Writer(client, lease, _report), tell_of_wait).carry_out(steps)

    endpoint = find_endpoint(inputs.host, inputs.docker_context, os.environ)
    view, paused, swarm_id = run_with_client(endpoint, look)
    chosen = _chosen(view, only, inputs.stack)
    movable = movable_now(view, chosen - paused)
    given = Circumstances(strategy=Strategy(inputs.strategy))
    found = rebalanced(view, given, movable, max_moves=max_moves, time_limit=inputs.time_limit)
    show_moves_to_approve(inputs, view.problem, found)
    for name in sorted(chosen - movable):
        if view.services[name].spec.mode.replicated:
            why = "roost is paused for it" if name in paused else "it is not at rest"
            remark(f"Not moved: {name}, since {why}.")
    steps = [
        [trip_of(view, move) for move in step]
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


def _chosen(view: View, only: Sequence[str], stack: str | None) -> frozenset[str]:
    in_stack = (f"{stack}/{word}" if f"{stack}/{word}" in view.services else word for word in only)
    return frozenset(view.resolve(word, "--only") for word in in_stack) or frozenset(view.services)


def _report(event: str, /, **fields: Any) -> None:
    if event == "moved":
        remark(f"Moved a task of {fields['service']} from {fields['from']} to {fields['to']}.")
