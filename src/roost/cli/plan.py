"""`roost plan`."""

import sys

import click

from roost.cli.exits import ExitCode
from roost.cli.inputs import Inputs, TakesFiles, with_inputs


@click.command("plan", cls=TakesFiles)
@with_inputs()
@click.option("--order", is_flag=True, help="Also list the new replicas as they are admitted.")
def command(inputs: Inputs, order: bool) -> None:
    """Show where every replica would run, what is left out, and which wishes are unmet.

    Nothing is deployed or changed. Exits with 0 if every replica has a place, 1 if some are left
    out, 2 for bad input, and 3 if the live cluster can't be read.

    \b
    Examples:
      roost plan -f compose.yml --stack shop -H ssh://admin@pi
      roost plan -f compose.yml --cluster cluster.yml
      roost plan -f compose.yml --cluster cluster.yml --scale web=5 --down pi
      roost plan -f compose.yml --cluster cluster.yml -o html > plan.html
      roost plan -f k8s/ --kube-context prod
      helm template ./chart | roost plan -f - --cluster nodes.json -o json
    """
    from roost.cli.planning import Planning
    from roost.cli.terminal import page_for, write_bytes, write_page
    from roost.inputs.names import WorkloadNames
    from roost.model import NOWHERE
    from roost.report.as_json import plan_json
    from roost.report.changes import outcomes_to_show

    if order and inputs.output == "html":
        raise click.UsageError("The page has no order of admission; use -o table or -o json.")
    planning = Planning(inputs)
    problem = planning.read()
    plan = planning.plan(problem, with_fixes=True)
    names = WorkloadNames(problem.workloads if inputs.scale else ())
    scaled = {names.resolve(word, NOWHERE, "--scale") for word in inputs.scale}
    outcomes = outcomes_to_show(problem, plan, also=scaled)
    if inputs.output == "json":
        write_bytes(plan_json(problem, plan, outcomes, planning.seconds, with_order=order))
    elif inputs.output == "html":
        from roost.engine import explain
        from roost.report.html import plan_page
        from roost.report.plan import plan_summary

        summary = plan_summary(problem, plan, outcomes)
        write_bytes([plan_page(problem, plan, summary, explain, complete=inputs.complete).encode()])
    else:
        from roost.report.plan import plan_summary, write_order
        from roost.report.summary_table import write_summary

        page = page_for(sys.stdout, complete=inputs.complete)
        write_summary(page, problem, plan_summary(problem, plan, outcomes))
        if order:
            write_order(page, problem, plan)
        write_page(page)
    if any(outcome.given and outcome.unplaced for outcome in outcomes):
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
