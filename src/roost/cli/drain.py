"""`roost drain`."""

from typing import TYPE_CHECKING

import click

from roost.cli import options
from roost.cli.exits import ExitCode
from roost.cli.inputs import Inputs, with_inputs

if TYPE_CHECKING:
    from roost.model import Problem


def _parse_selector(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    tests = [each.partition("=") for pair in pairs for each in pair.split(",")]
    for key, sign, value in tests:
        if not key or not sign or key.endswith("!"):
            raise click.BadParameter(f"{key + sign + value!r} is not KEY=VALUE, as in pool=old.")
    labels: dict[str, str] = {}
    for key, value in ((k.strip(), v.removeprefix("=").strip()) for k, _, v in tests):
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(
                f"no node has both {key}={labels[key]} and {key}={value}, and all must match."
            )
    return labels


@click.command("drain")
@click.argument("nodes", nargs=-1, metavar="NODE...")
@with_inputs()
@click.option(
    "--selector",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_selector,
    help="Instead of names: the nodes that have this label. Repeatable; all must match.",
)
@click.option("--rolling", is_flag=True, help="Each node comes back, as after a reboot.")
@click.option(
    "--at-once",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="At most N nodes in a wave.",
)
@click.option(
    "--allow-downtime",
    is_flag=True,
    help="Accept that a workload stops for a moment, or waits for its node.",
)
@click.option("--apply", is_flag=True, help="Carry it out in the live cluster, after asking.")
@click.option("-y", "--yes", is_flag=True, help="With --apply, don't ask.")
@click.option(
    "--exec",
    "shell_command",
    metavar="COMMAND",
    help="With --rolling --apply: run for each emptied node, whose name is in ROOST_NODE.",
)
@options.seconds(
    "--timeout", 600, "With --apply, how long a replica or a node may take to be ready."
)
def command(
    inputs: Inputs,
    nodes: tuple[str, ...],
    selector: dict[str, str],
    rolling: bool,
    at_once: int,
    allow_downtime: bool,
    apply: bool,
    yes: bool,
    shell_command: str | None,
    timeout: float,
) -> None:
    """Show how to empty nodes with no downtime, or what blocks that. A NODE may be a glob.

    Nothing is changed without --apply. Exits with 0 if the nodes can be taken out, 1 if something
    blocks that, 2 for bad input, and 3 if the cluster can't be reached or the drain had to stop.

    \b
    Examples:
      roost drain jetson-nano -f compose.yml --cluster cluster.yml
      roost drain 'west-*' --kube-context prod --apply
      roost drain '*' --rolling --at-once 3 --cluster snapshot.json -o html
      roost drain --selector node.role=worker --rolling --apply --exec './reboot "$ROOST_NODE"'
    """
    from roost.model.drain import DrainRequest

    if bool(nodes) == bool(selector):
        raise click.UsageError("Say which nodes to take out, either by name or with --selector.")
    if yes and not apply:
        raise click.UsageError("--yes answers the question that --apply asks; add --apply.")
    if shell_command is not None and not (rolling and apply):
        raise click.UsageError("--exec runs between waves, so it needs --rolling and --apply.")

    def request_for(problem: "Problem") -> DrainRequest:
        from roost.analysis.drain import managers_of
        from roost.inputs.names import nodes_called, nodes_labelled

        return DrainRequest(
            nodes=nodes_called(problem.nodes, nodes, "drain")
            or nodes_labelled(problem.nodes, selector, "--selector"),
            rolling=rolling,
            at_once=at_once,
            allow_downtime=allow_downtime,
            voters=managers_of(problem),
        )

    if apply:
        from hashlib import sha256

        from roost.backends.draining.runner import DrainSettings
        from roost.cli.applying_drain import apply_drain
        from roost.model import Strategy

        inputs.insist_on_the_live_cluster()
        settings = DrainSettings(
            run=sha256(ascii((nodes, selector, shell_command)).encode()).hexdigest()[:12],
            strategy=Strategy(inputs.strategy),
            time_limit=inputs.time_limit,
            timeout=timeout,
            command=shell_command,
        )
        apply_drain(inputs, request_for, settings, yes=yes)
        return
    from roost.cli.planning import Planning
    from roost.cli.showing import show_drain

    planning = Planning(inputs, may_be_empty=True)
    problem = planning.read()
    request = request_for(problem)
    is_changed = bool(inputs.files or inputs.scale or inputs.down or inputs.at)
    problem, found = planning.drain(problem, request, plans_first=is_changed)
    show_drain(inputs, problem, request, found, planning.seconds)
    is_short = any(o.given and sum(o.before.values()) < o.wanted for o in found.outcomes)
    if found.blocked or (is_changed and is_short):
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
