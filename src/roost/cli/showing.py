"""Writes what `rebalance`, `drain` or `size` found, in the form that was asked for."""

import sys
from collections.abc import Mapping, Sequence

from roost.cli.inputs import Inputs
from roost.cli.terminal import page_for, warn_of, write_bytes, write_page
from roost.model import Outcome, Problem, RebalanceResult
from roost.model.drain import DrainRequest, DrainResult
from roost.model.sizing import SizeResult
from roost.report.as_json import rebalance_json
from roost.report.changes import outcomes_to_show
from roost.report.drain import drain_json, drain_summary
from roost.report.rebalance import rebalance_summary
from roost.report.size import cluster_entries, outcomes_of, size_json, size_summary
from roost.report.summary_table import write_summary


def show_moves(
    inputs: Inputs,
    problem: Problem,
    found: RebalanceResult,
    outcomes: Sequence[Outcome],
    seconds: Mapping[str, float],
    *,
    every_change: bool = False,
) -> None:
    summary = rebalance_summary(problem, found, outcomes)
    if inputs.output == "json":
        write_bytes(rebalance_json(problem, found, outcomes, seconds))
    elif inputs.output == "html":
        from roost.engine import explain
        from roost.report.html import rebalance_page

        html = rebalance_page(problem, found, summary, explain, complete=inputs.complete)
        write_bytes([html.encode()])
    else:
        page = page_for(sys.stdout, complete=inputs.complete)
        write_summary(page, problem, summary, every_step=every_change)
        write_page(page)


def show_moves_to_approve(inputs: Inputs, problem: Problem, found: RebalanceResult) -> None:
    warn_of(problem.warnings, complete=inputs.complete)
    show_moves(inputs, problem, found, found.outcomes, {}, every_change=True)


def show_drain(
    inputs: Inputs,
    problem: Problem,
    request: DrainRequest,
    found: DrainResult,
    seconds: Mapping[str, float],
    *,
    every_step: bool = False,
) -> None:
    if inputs.output == "json":
        write_bytes(drain_json(problem, found, outcomes_to_show(problem, found), seconds))
    elif inputs.output == "html":
        from roost.report.html import drain_page

        write_bytes([drain_page(problem, request, found).encode()])
    else:
        page = page_for(sys.stdout, complete=inputs.complete)
        write_summary(page, problem, drain_summary(problem, request, found), every_step=every_step)
        write_page(page)


def show_size(
    inputs: Inputs,
    found: SizeResult,
    seconds: Mapping[str, float],
    *,
    is_priced: bool,
    with_running: bool,
) -> None:
    if inputs.output == "json":
        outcomes = (each for each in outcomes_of(found) if each.given or each.nodes != each.before)
        write_bytes(size_json(found, list(outcomes), seconds))
    elif inputs.output == "cluster":
        from roost.formats.yaml_writer import yaml_of

        nodes = cluster_entries(found, with_running=with_running)
        write_bytes([yaml_of([{"version": 1, "nodes": nodes}]).encode()])
    elif inputs.output == "html":
        from roost.report.html import size_page

        write_bytes([size_page(found, is_priced=is_priced).encode()])
    else:
        page = page_for(sys.stdout, complete=inputs.complete)
        write_summary(page, found.start, size_summary(found, is_priced=is_priced))
        write_page(page)
