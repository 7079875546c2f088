"""A rebalancing for people: each change and its reason, and what stays amiss."""

from msgspec.structs import replace

from roost.model import NOWHERE, Problem, RebalanceResult, RuleReason
from roost.model.wording import count_of, some_of
from roost.report.changes import trouble_rank, why_each_stays
from roost.report.nodes_used import nodes_used_in_words
from roost.report.page import Page
from roost.report.plan_table import write_troubles
from roost.report.summary import Notice, NoticeList, StepList, Summary, Tone, step_rows
from roost.report.summary_table import MOST_ROWS, write_summary


def rebalance_summary(problem: Problem, rebalancing: RebalanceResult) -> Summary:
    changes, outcomes = rebalancing.changes, rebalancing.outcomes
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
    tone: Tone = "bad" if unplaced or broken else "warn" if unmet else "good"
    staying = [
        Notice(name, None, [RuleReason(NOWHERE, why)])
        for name, why in why_each_stays(problem, outcomes)
    ]
    return Summary(
        headline=" ".join(parts),
        tone=tone,
        remarks=[nodes_used_in_words(used)] if (used := rebalancing.nodes_used) else [],
        steps=[StepList("", "Why", step_rows(problem, changes))] if changes else [],
        notices=[NoticeList("Staying in place", "", staying)],
    )


def write_rebalancing(
    page: Page, problem: Problem, rebalancing: RebalanceResult, *, every_change: bool = False
) -> None:
    summary = rebalance_summary(problem, rebalancing)
    remarks = [*summary.remarks, *[page.timed_out("more moves")] * rebalancing.timed_out]
    write_summary(
        page, problem, replace(summary, remarks=remarks, notices=()), every_step=every_change
    )
    _write_staying(page, summary.notices[0])
    write_troubles(page, problem, sorted(rebalancing.outcomes, key=trouble_rank), "Still broken")


def _write_staying(page: Page, staying: NoticeList) -> None:
    """Those with one reason share a line."""
    names: dict[str, list[str]] = {}
    for notice in staying.notices:
        names.setdefault(notice.reasons[0].why, []).append(notice.workload)
    if names:
        page.heading(staying.title)
    shown = page.limit(len(names), MOST_ROWS)
    for why, each in list(names.items())[:shown]:
        page.say(f"{some_of(each, page.limit(len(each), 5))}: {why}", 2, hang=2)
    if shown < len(names):
        page.say(f"... and {count_of(len(names) - shown, 'more reason')}", 2)
