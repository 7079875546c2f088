"""A rebalancing for people: each change and its reason, and what stays amiss."""

from collections.abc import Sequence
from itertools import groupby

from roost.model import Change, Outcome, Problem, RebalanceResult
from roost.model.wording import count_of, some_of
from roost.report.changes import trouble_rank, why_each_stays
from roost.report.nodes_used import nodes_used_in_words
from roost.report.page import Page, Style, width_of
from roost.report.plan_table import write_troubles

MOST_ROWS = 40


def write_rebalancing(
    page: Page, problem: Problem, rebalancing: RebalanceResult, *, every_change: bool = False
) -> None:
    outcomes = sorted(rebalancing.outcomes, key=trouble_rank)
    _write_summary(page, rebalancing, outcomes)
    if rebalancing.changes:
        most = len(rebalancing.changes) if every_change else MOST_ROWS
        _write_changes(page, problem, rebalancing.changes, most)
    _write_staying(page, why_each_stays(problem, outcomes))
    write_troubles(page, problem, outcomes, "Still broken")


def _write_summary(page: Page, rebalancing: RebalanceResult, outcomes: Sequence[Outcome]) -> None:
    changes = rebalancing.changes
    moves = sum(change.is_move for change in changes)
    parts = [f"{count_of(moves, 'move')}." if moves else "No moves."]
    if placed := sum(change.source is None for change in changes):
        parts.append(f"{count_of(placed, 'replica')} to place.")
    if removed := sum(change.target is None for change in changes):
        parts.append(f"{count_of(removed, 'replica')} to remove.")
    troubles = []
    if unplaced := sum(outcome.unplaced for outcome in outcomes):
        troubles.append(f"{count_of(unplaced, 'replica')} left out")
    if broken := sum(len(outcome.broken) for outcome in outcomes):
        troubles.append(f"{count_of(broken, 'hard rule')} broken")
    if unmet := sum(len(outcome.unmet) for outcome in outcomes):
        troubles.append(f"{unmet:,} {'wish' if unmet == 1 else 'wishes'} unmet")
    if troubles:
        parts.append(f"That leaves {', '.join(troubles)}.")
    else:
        parts.append("Then every rule is met." if changes else "Every rule is met.")
    style = Style.BAD if unplaced or broken else Style.DOUBTFUL if unmet else Style.GOOD
    page.say(" ".join(parts), style=style)
    if rebalancing.nodes_used:
        page.say(nodes_used_in_words(rebalancing.nodes_used))
    if rebalancing.timed_out:
        page.say_timed_out("more moves")


def _write_staying(page: Page, staying: Sequence[tuple[str, str]]) -> None:
    names: dict[str, list[str]] = {}
    for name, why in staying:
        names.setdefault(why, []).append(name)
    if names:
        page.heading("Staying in place")
    shown = page.limit(len(names), MOST_ROWS)
    for why, each in list(names.items())[:shown]:
        page.say(f"{some_of(each, page.limit(len(each), 5))}: {why}", 2, hang=2)
    if shown < len(names):
        page.say(f"... and {count_of(len(names) - shown, 'more reason')}", 2)


def _write_changes(page: Page, problem: Problem, changes: Sequence[Change], most: int) -> None:
    def node(index: int | None) -> str:
        return "-" if index is None else problem.nodes[index].name

    runs = [(change, len(list(repeats))) for change, repeats in groupby(changes)]
    shown = page.limit(len(runs), most)
    rows = [["WORKLOAD", "FROM", "TO", "WHY"]]
    for change, count in runs[:shown]:
        name = problem.workloads[change.workload].name + (f" x{count:,}" * (count > 1))
        texts = (name, node(change.source), node(change.target), change.why)
        rows.append([page.clean(text) for text in texts])
    widths = [max(width_of(row[column]) for row in rows) for column in range(3)]
    page.gap()
    for number, (*cells, why) in enumerate(rows):
        start = "".join(
            cell + " " * (width - width_of(cell) + 2)
            for cell, width in zip(cells, widths, strict=True)
        )
        if not number or width_of(start + why) <= page.width:
            page.line(page.paint(start + why, Style.PLAIN if number else Style.FAINT))
        else:
            page.line(start)
            page.say(why, 4)
    if rest := sum(count for _, count in runs[shown:]):
        page.say(f"... and {count_of(rest, 'more change')}")
