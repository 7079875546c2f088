"""`roost rebalance`."""

import os

import click

from roost.cli import options
from roost.cli.exits import ExitCode
from roost.cli.inputs import Inputs, TakesFiles, with_inputs


@click.command("rebalance", cls=TakesFiles)
@with_inputs()
@click.option("--max-moves", type=click.IntRange(min=0), metavar="N", help="Make at most N moves.")
@click.option(
    "--only",
    multiple=True,
    metavar="WORKLOAD",
    help="Move only this workload. Repeatable. By default, those given with -f, or else all.",
)
@click.option("--apply", is_flag=True, help="Make the moves in the live cluster, after asking.")
@click.option("-y", "--yes", is_flag=True, help="With --apply, don't ask.")
@options.seconds(
    "--timeout", 300, "With --apply on Kubernetes, how long a replacement may take to be ready."
)
def command(
    inputs: Inputs,
    max_moves: int | None,
    only: tuple[str, ...],
    apply: bool,
    yes: bool,
    timeout: float,
) -> None:
    """Show the fewest moves that mend hard rules, meet more wishes, or even out a workload.

    Nothing is changed without --apply. Exits with 0 if every replica ends up with a place, 1 if
    some are left out, 2 for bad input, and 3 if the cluster can't be reached.

    \b
    Examples:
      roost rebalance -f compose.yml --cluster cluster.yml
      roost rebalance --cluster snapshot.json --only web --max-moves 3 -o json
      roost rebalance -H ssh://pi@manager --apply
      roost rebalance --kube-context prod -n shop --apply
    """
    if apply:
        inputs.insist_on_the_live_cluster()
        _apply(inputs, only, max_moves, yes, timeout)
    elif yes:
        raise click.UsageError("--yes answers the question that --apply asks; add --apply.")
    else:
        _show(inputs, only, max_moves)


def _apply(
    inputs: Inputs, only: tuple[str, ...], max_moves: int | None, yes: bool, timeout: float
) -> None:
    from roost.inputs.live import is_kubernetes

    if is_kubernetes(inputs.of_live_cluster()):
        from roost.cli.applying_kubernetes import apply_to_kubernetes
        from roost.clients.kube import find_access

        access = find_access(inputs.kubeconfig, inputs.kube_context, os.environ)
        apply_to_kubernetes(
            inputs, access, only=only, max_moves=max_moves, yes=yes, timeout=timeout
        )
    else:
        from roost.cli.applying_swarm import apply_to_swarm

        apply_to_swarm(inputs, only=only, max_moves=max_moves, yes=yes)


def _show(inputs: Inputs, only: tuple[str, ...], max_moves: int | None) -> None:
    from roost.cli.planning import Planning
    from roost.cli.showing import show_moves
    from roost.inputs.names import movable
    from roost.report.changes import outcomes_to_show

    planning = Planning(inputs, "running")
    problem = planning.read()
    chosen = movable(problem, only)
    found = planning.rebalance(problem, chosen, max_moves)
    outcomes = outcomes_to_show(problem, found, also=chosen)
    show_moves(inputs, problem, found, outcomes, planning.seconds)
    if any(outcome.given and outcome.unplaced for outcome in outcomes):
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
