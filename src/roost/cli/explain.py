"""`roost explain`."""

import sys

import click

from roost.cli.exits import ExitCode
from roost.cli.inputs import Inputs, with_inputs

MOST_WORKLOADS = 10


@click.command("explain")
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD]...")
@with_inputs
@click.option(
    "--alone",
    is_flag=True,
    help="Judge one more replica against the cluster as it stands, placing nothing else.",
)
def command(inputs: Inputs, workloads: tuple[str, ...], alone: bool) -> None:
    """Show node by node why a workload may or may not run there.

    With no WORKLOAD, explains each one in the files. Exits with 1 if the plan leaves out replicas
    of a workload that was asked about, 2 for bad input, and 3 if the live Swarm can't be read.

    \b
    Examples:
      roost explain shop/web -H ssh://admin@pi
      roost explain web -f compose.yml --cluster cluster.yml
      roost explain --alone -f pod.yaml --cluster dump.json -o json
    """
    from roost.cli.planning import Planning
    from roost.cli.terminal import page_for, write_bytes, write_page
    from roost.formats.names import WorkloadNames
    from roost.model import NOWHERE
    from roost.report.as_json import explain_json
    from roost.report.changes import trouble_rank
    from roost.report.explain_table import write_explanation

    planning = Planning(inputs)
    problem = planning.read()
    known = WorkloadNames(problem.workloads)
    asked = [known.resolve(word, NOWHERE, "explain") for word in workloads]
    given = (each.name for each in problem.workloads if each.given and not each.terminating)
    names = list(dict.fromkeys(asked or given))

    from roost.engine import explain

    plan = None if alone else planning.solve(problem)
    outcomes = {} if plan is None else {outcome.name: outcome for outcome in plan.outcomes}
    if inputs.output == "json":
        write_bytes(explain_json(problem, explain(problem, plan, names)))
    elif inputs.output == "html":
        from roost.report.html import explain_page

        write_bytes(
            [explain_page(problem, plan, explain, asked, complete=inputs.complete).encode()]
        )
    else:
        page = page_for(sys.stdout, complete=inputs.complete)
        if outcomes and not asked:
            names.sort(key=lambda name: trouble_rank(outcomes[name]))
        shown = len(names) if asked else page.limit(len(names), MOST_WORKLOADS)
        verdicts = explain(problem, plan, names[:shown])
        write_explanation(page, verdicts, names[shown:], problem.notes)
        write_page(page)
    if outcomes and any(outcomes[name].unplaced for name in names):
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
