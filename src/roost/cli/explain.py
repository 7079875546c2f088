"""`roost explain`."""

import sys

import click

from roost.cli.exits import ExitCode
from roost.cli.inputs import Inputs, with_inputs

MOST_WORKLOADS = 10


@click.command("explain")
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD|POD]...")
@with_inputs()
@click.option(
    "--alone",
    is_flag=True,
    help="Judge one more replica against the cluster as it stands, placing nothing else.",
)
def command(inputs: Inputs, workloads: tuple[str, ...], alone: bool) -> None:
    """Show node by node why a workload may or may not run there.

    With no name, explains each workload in the files. Given a Pending pod, says why it waits.
    Exits with 1 if replicas that were asked about are left out, 2 for bad input, and 3 if the live
    cluster can't be read.

    \b
    Examples:
      roost explain shop/web -H ssh://admin@pi
      roost explain pod/web-5d9c7-x2x4q -n shop
      roost explain web -f compose.yml --cluster cluster.yml
      roost explain --alone -f pod.yaml --cluster dump.json -o json
    """
    from msgspec.structs import replace

    from roost.analysis.pending_pods import Subjects
    from roost.cli.planning import Planning
    from roost.cli.terminal import page_for, write_bytes, write_page
    from roost.report.as_json import explain_json
    from roost.report.changes import trouble_rank
    from roost.report.explain import write_explanation

    planning = Planning(inputs, "now" if alone else "applied")
    loaded = planning.load()
    problem = loaded.problem
    subjects = Subjects(loaded, workloads, has_what_ifs=bool(inputs.files or inputs.scale or alone))
    asked, explain, pods = subjects.names, subjects.explain, subjects.verdicts
    planning.warn(replace(problem, warnings=tuple(subjects.warnings)))
    given = (each.name for each in problem.workloads if each.given and not each.terminating)
    names = list(dict.fromkeys(asked or given))

    plan = None if alone or len(pods) == len(names) else planning.plan(problem)
    outcomes = {} if plan is None else {outcome.name: outcome for outcome in plan.outcomes}
    problem = replace(
        problem,
        warnings=(*problem.warnings, *subjects.warnings),
        notes=(*problem.notes, *subjects.notes),
    )
    if outcomes and not asked and inputs.output != "json":
        names.sort(key=lambda name: trouble_rank(outcomes[name]))
    timed_out = plan is not None and plan.timed_out
    if inputs.output == "json":
        write_bytes(explain_json(problem, explain(problem, plan, names), timed_out=timed_out))
    elif inputs.output == "html":
        from roost.report.html import explain_page

        if pods and plan is not None:
            raise click.UsageError("One page can't show both Pending pods and workloads.")
        problem = replace(problem, workloads=subjects.with_pods.workloads)
        write_bytes(
            [explain_page(problem, plan, explain, names, complete=inputs.complete).encode()]
        )
    else:
        page = page_for(sys.stdout, complete=inputs.complete)
        shown = len(names) if asked else page.limit(len(names), MOST_WORKLOADS)
        verdicts = explain(problem, plan, names[:shown])
        write_explanation(page, verdicts, names[shown:], problem.notes, timed_out=timed_out)
        write_page(page)
    if not alone and any((pods.get(name) or outcomes[name]).unplaced for name in names):
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
