"""`roost check`."""

import sys

import click

from roost import __version__
from roost.cli.exits import ExitCode
from roost.cli.inputs import Inputs, TakesFiles, with_inputs


@click.command("check", cls=TakesFiles)
@with_inputs("sarif")
@click.option(
    "--survive",
    multiple=True,
    metavar="node|LABEL",
    help="Also try the loss of each node, or of each domain of a label such as zone. Repeatable.",
)
@click.option(
    "--fail-on",
    type=click.Choice(["error", "warning"]),
    default="error",
    show_default=True,
    help="The mildest finding that makes the exit code 1.",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE[:WORKLOAD]",
    help="Leave out findings with this code, or only one workload's. Repeatable.",
)
def command(
    inputs: Inputs, survive: tuple[str, ...], fail_on: str, ignore: tuple[str, ...]
) -> None:
    """Show what will go wrong later: in a rollout, when a node is lost, or through a typo.

    Nothing is deployed or changed. Exits with 0 if no error is found, 1 if one is, 2 for bad
    input, and 3 if the live cluster can't be read.

    \b
    Examples:
      roost check -f compose.yml --cluster cluster.yml
      roost check -f k8s/ --cluster nodes.json --survive node --survive zone
      roost check -f k8s/ --cluster nodes.json --fail-on warning -o sarif
    """
    from msgspec.structs import replace

    from roost.analysis.check.warnings import without_reported
    from roost.cli.planning import Planning
    from roost.cli.terminal import page_for, write_bytes, write_page
    from roost.inputs.check_options import findings_to_ignore, topologies_to_lose
    from roost.report.findings import check_summary, findings_json
    from roost.report.sarif import findings_sarif
    from roost.report.summary_table import write_findings

    planning = Planning(inputs)
    problem = planning.read(to_check=True)
    rest = without_reported(problem)
    planning.warn(rest)
    topologies = topologies_to_lose(survive, problem, "--survive")
    ignored = findings_to_ignore(ignore, problem, "--ignore")
    plan, report = planning.check(problem, topologies, ignored)
    plan, findings = replace(plan, timed_out=report.timed_out), report.findings
    summary = check_summary(rest, plan, findings, is_whole=report.is_whole)
    if inputs.output == "json":
        write_bytes([findings_json(rest, plan, findings)])
    elif inputs.output == "sarif":
        write_bytes([findings_sarif(findings, __version__)])
    elif inputs.output == "html":
        from roost.engine import explain
        from roost.report.html import findings_page

        html = findings_page(rest, plan, summary, explain, complete=inputs.complete)
        write_bytes([html.encode()])
    else:
        page = page_for(sys.stdout, complete=inputs.complete)
        write_findings(page, summary)
        write_page(page)
    if any(each.severity in ("error", fail_on) for each in findings):
        if inputs.output != "table":  # Or a CI log would show a failure with no reason.
            page = page_for(sys.stderr, complete=inputs.complete)
            write_findings(page, summary)
            sys.stderr.write(page.take())
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
