"""A `Summary` for a terminal."""

from collections.abc import Sequence

from roost.model import Problem
from roost.model.wording import count_of
from roost.report.page import Page, Style, width_of
from roost.report.reasons import name_list, write_notes, write_reason, write_rule
from roost.report.summary import NoticeList, StepList, Summary, Words
from roost.report.workloads_table import write_workloads

MOST_ROWS = 40
MOST_REASONS = 6
MOST_FINDINGS = 50
_STYLES = {"good": Style.GOOD, "warn": Style.DOUBTFUL, "bad": Style.BAD, "": Style.BOLD}


def write_summary(
    page: Page, problem: Problem, summary: Summary, *, every_step: bool = False
) -> None:
    page.say(summary.headline, style=_STYLES[summary.tone])
    for remark in summary.remarks:
        page.say(shortened(page, remark), hang=0 if isinstance(remark, str) else 2)
    if summary.cut_short_of:
        page.say(page.timed_out(summary.cut_short_of))
    if summary.workloads:
        write_workloads(page, summary.workloads)
    for grid in summary.grids:
        _write_title(page, grid.title)
        shown = page.limit(len(grid.rows), MOST_ROWS)
        _write_columns(page, [[each.upper() for each in grid.headings], *grid.rows[:shown]])
        if shown < len(grid.rows):
            page.say(f"... and {count_of(len(grid.rows) - shown, 'more row')}")
    _write_steps(page, problem, summary.steps, every_step)
    for notices in summary.notices:
        _write_notices(page, problem, notices)
    write_notes(page, summary.notes)
    page.gap()
    page.say_if_shortened()
    if summary.to_explain and page.has_flags:
        advice = f"Node by node: `roost explain {summary.to_explain}`, with the same flags."
        page.say(advice, style=Style.FAINT)


def write_findings(page: Page, summary: Summary) -> None:
    """The verdict comes last, since the end of a CI log is all that some readers see."""
    shown = page.limit(len(summary.findings), MOST_FINDINGS)
    for severity, code, workload, origin, sentences in summary.findings[:shown]:
        style = Style.BAD if severity == "error" else Style.DOUBTFUL
        page.heading(": ".join(filter(None, (severity, code, workload))), style)
        write_rule(page, origin, 2)
        for sentence in sentences:
            page.say(sentence, 2)
    write_notes(page, summary.notes)
    page.gap()
    page.say_if_shortened()
    page.say(summary.headline, style=_STYLES[summary.tone])
    if summary.cut_short_of:
        page.say(page.timed_out(summary.cut_short_of))


def shortened(page: Page, words: Words) -> str:
    parts = [words] if isinstance(words, str) else words
    return "".join(each if isinstance(each, str) else name_list(page, *each) for each in parts)


def _write_title(page: Page, title: str) -> None:
    page.gap()
    if title:
        page.say(title, style=Style.BOLD, hang=2)


def _write_steps(page: Page, problem: Problem, lists: Sequence[StepList], is_whole: bool) -> None:
    def node(index: int | None) -> str:
        return "-" if index is None else problem.nodes[index].name

    total = sum(max(len(each.rows), 1) for each in lists)
    left = total if is_whole else page.limit(total, MOST_ROWS)
    unshown = 0
    for title, column, rows in lists:
        shown = rows[: max(left, 0)]
        unshown += sum(row.times for row in rows[len(shown) :])
        if left > 0:
            _write_title(page, title)
        cells = [
            (name + f" x{times:,}" * (times > 1), node(source), node(target), words)
            for name, source, target, words, times in shown
        ]
        if cells:
            _write_columns(page, [("WORKLOAD", "FROM", "TO", column.upper()), *cells])
        left -= max(len(rows), 1)
    if unshown:
        page.say(f"... and {count_of(unshown, 'more change')}")


def _write_columns(page: Page, texts: Sequence[Sequence[str]]) -> None:
    """The last cell goes on a line of its own where it doesn't fit."""
    rows = [[page.clean(text) for text in row] for row in texts]
    widths = [max(width_of(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    for number, (*cells, last) in enumerate(rows):
        start = "".join(
            cell + " " * (width - width_of(cell) + 2)
            for cell, width in zip(cells, widths, strict=True)
        )
        if not number or width_of(start + last) <= page.width:
            page.line(page.paint(start + last, Style.PLAIN if number else Style.FAINT))
        else:
            page.line(start)
            page.say(last, 4)


def _write_notices(page: Page, problem: Problem, notices: NoticeList) -> None:
    if not notices.notices:
        return
    page.heading(notices.title, _STYLES[notices.tone])
    shown = page.limit(len(notices.notices), notices.few)
    for notice in notices.notices[:shown]:
        workload, node, reasons, fixes, words = notice
        subject = " on ".join(
            filter(None, (workload, "" if node is None else problem.nodes[node].name))
        )
        title = ": ".join(filter(None, (subject, shortened(page, words))))
        page.say(title, 2, Style.BOLD if reasons else Style.PLAIN, hang=2)
        most = page.limit(len(reasons), MOST_REASONS)
        for reason in reasons[:most]:
            write_reason(page, reason, 4)
        if most < len(reasons):
            page.say(f"... and {count_of(len(reasons) - most, 'more rule')}", 4)
        if fixes:
            page.say(notices.before_fixes(notice), 4)
        for fix in fixes:
            page.say(f"- {fix}", 6, hang=2)
    if rest := notices.notices[shown:]:
        names = list(dict.fromkeys(each.workload for each in rest if each.workload))
        which = f": {name_list(page, names, 3)}" * bool(names)
        page.say(f"... and {len(rest):,} more{which}", 2, hang=4)
