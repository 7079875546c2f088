"""`roost rebalance --apply` on Kubernetes: shows the moves, asks, and makes them."""

from collections.abc import Sequence

from roost import engine
from roost.cli.connection import run_with_kube
from roost.cli.dialogue import insist_on_yes, remark
from roost.cli.exits import ExitCode, Failure, own_fault
from roost.cli.inputs import Inputs
from roost.cli.moves import show_moves_to_approve
from roost.engine.verify import VerificationError, verify_rebalancing
from roost.formats.names import WorkloadNames
from roost.kube import Access
from roost.model import NOWHERE, Problem, Strategy
from roost.model.wording import count_of
from roost.rebalancer.applying import Settings, Trip, carry_out, trip_of
from roost.rebalancer.errors import Stopped
from roost.rebalancer.scene import read_scene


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
    problem = run_with_kube(access, read_scene).problem
    found = engine.rebalance(
        problem,
        settings.strategy,
        max_moves=max_moves,
        movable=_chosen(problem, only, inputs.namespace),
        time_limit=settings.time_limit,
    )
    trips = [trip_of(problem, change) for change in found.changes if change.is_move]
    made: list[Trip] = []

    def report(trip: Trip) -> None:
        made.append(trip)
        remark(f"Moved a pod of {trip.workload} from {trip.source} to {trip.target}.")

    try:
        verify_rebalancing(problem, found)
        show_moves_to_approve(inputs, problem, found)
        if not trips:
            return
        cluster = f"the Kubernetes cluster {access.name} at {access.server}"
        moves = f"{count_of(len(trips), 'move')} in {cluster}"
        insist_on_yes(f"Make {moves}?", yes=yes)
        run_with_kube(access, lambda client: carry_out(client, trips, settings, report))
    except VerificationError as error:
        raise own_fault(f"the moves failed their check, so no more is done: {error}") from error
    except Stopped as why:
        raise Failure(
            ExitCode.UNREACHABLE, f"Stopped after {len(made)} of {moves}: {why}."
        ) from why
    remark(f"Made {moves}.")


def _chosen(problem: Problem, only: Sequence[str], namespace: str | None) -> set[str]:
    every = {workload.name for workload in problem.workloads}
    if not only:
        return {name for name in every if not namespace or name.startswith(f"{namespace}/")}
    names = WorkloadNames(problem.workloads)
    words = (f"{namespace}/{word}" if namespace and "/" not in word else word for word in only)
    return {names.resolve(word, NOWHERE, "--only") for word in words}
