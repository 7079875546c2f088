"""`roost rebalance --apply` on Kubernetes: shows the moves, asks, and makes them."""

from collections.abc import Sequence
from functools import partial

from roost import engine
from roost.backends.kubernetes.rebalancer.applying import PlannedMove, Settings, carry_out, move_of
from roost.backends.kubernetes.rebalancer.detaching import detached_pods, give_back
from roost.backends.kubernetes.rebalancer.evicting import Stopped
from roost.backends.kubernetes.rebalancer.snapshot import read_snapshot
from roost.cli.exits import ExitCode, Failure
from roost.cli.inputs import Inputs
from roost.cli.showing import show_moves_to_approve
from roost.cli.terminal import insist_on_yes, remark
from roost.clients.blocking import run_with_kube
from roost.clients.kube import Access
from roost.inputs.names import movable
from roost.model import Strategy
from roost.model.wording import count_of


def apply_to_kubernetes(
    inputs: Inputs,
    access: Access,
    *,
    only: Sequence[str],
    max_moves: int | None,
    yes: bool,
    timeout: float,
) -> None:
    settings = Settings(Strategy(inputs.strategy), inputs.time_limit, timeout)
    give_back_detached_pods(access, inputs.namespace, yes=yes)
    problem = run_with_kube(access, read_snapshot).problem
    found = engine.rebalance(
        problem,
        settings.strategy,
        max_moves=max_moves,
        movable=movable(problem, only, inputs.namespace),
        time_limit=settings.time_limit,
    )
    moves = [move_of(problem, change) for change in found.changes if change.is_move]
    made: list[PlannedMove] = []

    def report(move: PlannedMove) -> None:
        made.append(move)
        remark(f"Moved a pod of {move.workload} from {move.source} to {move.target}.")

    try:
        show_moves_to_approve(inputs, problem, found)
        if not moves:
            return
        cluster = f"the Kubernetes cluster {access.name} at {access.server}"
        summary = f"{count_of(len(moves), 'move')} in {cluster}"
        insist_on_yes(f"Make {summary}?", yes=yes)
        run_with_kube(access, lambda client: carry_out(client, moves, settings, report))
    except Stopped as why:
        raise Failure(
            ExitCode.UNREACHABLE, f"Stopped after {len(made)} of {summary}: {why}."
        ) from why
    remark(f"Made {summary}.")


def give_back_detached_pods(access: Access, namespace: str | None, *, yes: bool) -> None:
    for pod in run_with_kube(access, detached_pods):
        if namespace in (None, pod.metadata.namespace):
            name = f"{pod.metadata.namespace}/{pod.metadata.name}"
            insist_on_yes(
                f"A move of {name} is unfinished. Give it back to its ReplicaSet?", yes=yes
            )
            run_with_kube(access, partial(give_back, pod=pod))
            remark(f"Gave {name} back to its ReplicaSet.")
