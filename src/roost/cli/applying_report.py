"""What `roost rebalance --apply` writes, on any cluster."""

import sys

import click

from roost.cli.inputs import Inputs
from roost.cli.terminal import page_for, write_bytes, write_page
from roost.model import Problem, Rebalancing
from roost.report.as_json import rebalance_json
from roost.report.page import printable
from roost.report.reasons import write_warnings
from roost.report.rebalance_table import write_rebalancing


def show_moves(inputs: Inputs, problem: Problem, found: Rebalancing) -> None:
    page = page_for(sys.stderr, complete=inputs.complete)
    write_warnings(page, problem.warnings)
    sys.stderr.write(page.take())
    if inputs.output == "json":
        write_bytes(rebalance_json(problem, found, found.outcomes, {}))
    elif inputs.output == "html":
        from roost.engine import explain
        from roost.report.html import rebalance_page

        html = rebalance_page(problem, found, explain, complete=inputs.complete)
        write_bytes([html.encode()])
    else:
        page = page_for(sys.stdout, complete=inputs.complete)
        write_rebalancing(page, problem, found, every_change=True)
        write_page(page)


def say(text: str) -> None:
    click.echo(printable(text), err=True)
