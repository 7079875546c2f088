"""What there is to tell of a rebalancing: each change and its reason, and what stays amiss."""

from collections.abc import Sequence

from roost.model import Outcome, Problem, RebalanceResult
from roost.model.wording import count_of
from roost.report.changes import trouble_rank, why_each_stays
from roost.report.plan import first_to_explain, nodes_used_in_words, trouble_notices
from roost.report.summary import Names, Notice, NoticeList, StepList, Summary, step_rows


def rebalance_summary(
    problem: Problem, rebalancing: RebalanceResult, outcomes: Sequence[Outcome]
) -> Summary:
    changes, outcomes = rebalancing.changes, sorted(outcomes, key=trouble_rank)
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
    return Summary(
        headline=" ".join(parts),
        tone="bad" if unplaced or broken else "warn" if unmet else "good",
        remarks=[nodes_used_in_words(used)] if (used := rebalancing.nodes_used) else [],
        cut_short_of="more moves" * rebalancing.timed_out,
        steps=[StepList("", "Why", step_rows(problem, changes))] if changes else [],
        notices=[_staying(problem, outcomes), *trouble_notices(outcomes, "Still broken")],
        notes=problem.notes,
        to_explain=first_to_explain(outcomes),
    )


def _staying(problem: Problem, outcomes: Sequence[Outcome]) -> NoticeList:
    """Those with one reason share a line."""
    names: dict[str, list[str]] = {}
    for name, why in why_each_stays(problem, outcomes):
        names.setdefault(why, []).append(name)
    notices = [
        Notice(each[0], None, (), words=why)
        if len(each) == 1
        else Notice("", None, (), words=(Names(each, 5), f": {why}"))
        for why, each in names.items()
    ]
    return NoticeList("Staying in place", "", notices, few=40)
