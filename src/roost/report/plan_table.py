"""A plan for people: what runs where, what changes, and what went wrong and why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.model import NodeState, Outcome, PlanResult, Problem, RuleReason
from roost.model.wording import count_of
from roost.report.changes import lost_replicas, notes_of, trouble_rank
from roost.report.nodes_used import nodes_used_in_words, placed_in_words
from roost.report.page import Page, Style, width_of, wrap
from roost.report.reasons import counted_names, name_list, write_notes, write_reason

MOST_ROWS = 40
ROWS_WHEN_SUMMARISED = 20
MOST_IN_SECTION = 8
MOST_REASONS = 6
MOST_NODE_LINES = 3
MOST_CHANGED_NODES = 6
_STATE_WORDS = {NodeState.DOWN: "down", NodeState.DRAIN: "drained", NodeState.PAUSE: "paused"}


def write_plan(page: Page, problem: Problem, plan: PlanResult, outcomes: Sequence[Outcome]) -> None:
    lost = lost_replicas(problem)
    _write_summary(page, problem, plan, outcomes)
    outcomes = sorted(outcomes, key=trouble_rank)
    _write_rows(page, outcomes, lost)
    _write_changes(page, outcomes, lost)
    noted = replace(problem, notes=tuple(notes_of(problem, plan)))
    write_troubles(page, noted, outcomes, "Already broken")


def write_troubles(
    page: Page,
    problem: Problem,
    outcomes: Sequence[Outcome],
    broken: str,
    *,
    can_explain: bool = True,
) -> None:
    """What is left out, broken or unmet. `broken` is the heading for the second."""
    _write_left_out(page, [outcome for outcome in outcomes if outcome.unplaced])
    for outcome in _section(page, broken, Style.BAD, [o for o in outcomes if o.broken]):
        page.say(f"{outcome.name}: replicas that already run break a hard rule", 2, Style.BOLD, 2)
        _write_reasons(page, outcome.broken)
    for outcome in _section(page, "Unmet wishes", Style.DOUBTFUL, [o for o in outcomes if o.unmet]):
        _write_unmet(page, outcome)
    write_notes(page, problem.notes)
    page.gap()
    page.say_if_shortened()
    if (
        can_explain
        and page.has_flags
        and any(outcome.unplaced or outcome.unmet for outcome in outcomes)
    ):
        name = next(outcome.name for outcome in outcomes if outcome.unplaced or outcome.unmet)
        advice = f"Node by node: `roost explain {name}`, with the same flags."
        page.say(advice, style=Style.FAINT)


def write_order(page: Page, problem: Problem, plan: PlanResult) -> None:
    page.heading("Order of admission")
    admitted = 0
    for step in plan.additions:
        for node in step.nodes:
            admitted += 1
            name = problem.workloads[step.workload].name
            page.line(page.clean(f"{admitted:>4}. {name} on {problem.nodes[node].name}"))
    if not admitted:
        page.say("No replica is added.", 2)


def _write_summary(
    page: Page, problem: Problem, plan: PlanResult, outcomes: Sequence[Outcome]
) -> None:
    unplaced = sum(outcome.unplaced for outcome in outcomes)
    unmet = sum(len(outcome.unmet) for outcome in outcomes)
    broken = sum(len(outcome.broken) for outcome in outcomes)
    parts = [placed_in_words(problem, outcomes, plan.nodes_used)]
    if unplaced:
        parts.append(f"{unplaced:,} left out.")
    if broken:
        parts.append(f"{count_of(broken, 'hard rule')} already broken.")
    if unmet:
        parts.append(f"{unmet:,} {'wish' if unmet == 1 else 'wishes'} unmet.")
    if not (unplaced or broken or unmet):
        parts.append("Every rule is met.")
    style = Style.BAD if unplaced else Style.DOUBTFUL if unmet or broken else Style.GOOD
    page.say(" ".join(parts), style=style)
    if plan.nodes_used:
        page.say(nodes_used_in_words(plan.nodes_used))
    for state, word in _STATE_WORDS.items():
        if names := [node.name for node in problem.nodes if node.state is state]:
            page.say(f"{word.capitalize()}: {name_list(page, names, 5)}.", hang=2)
    if others := len(plan.outcomes) - len(outcomes):
        page.say(f"Not shown: {count_of(others, 'other workload')} that this plan leaves alone.")
    if plan.timed_out:
        page.say(page.timed_out("a better plan"))


class _Row(NamedTuple):
    name: str
    placed: str
    change: str
    status: str
    style: Style


def _row(page: Page, outcome: Outcome, lost: Mapping[str, int]) -> _Row:
    started, stopped = _difference(outcome)
    gone = stopped.total() + sum(lost.values())
    change = [f"+{started.total():,}"] * bool(started) + [f"-{gone:,}"] * bool(gone)
    if outcome.replaced:
        new = sum(outcome.nodes.values()) - sum(outcome.before.values()) + outcome.replaced
        change = [f"+{new:,}"] * (new > 0) + [f"-{outcome.replaced + sum(lost.values()):,}"]
    if outcome.unplaced:
        status, style = "left out", Style.BAD
    elif outcome.broken:
        status, style = "broken", Style.BAD
    elif outcome.unmet:
        status, style = "unmet", Style.DOUBTFUL
    else:
        status, style = "ok", Style.PLAIN
    placed = f"{sum(outcome.nodes.values()):,}/{outcome.wanted:,}"
    return _Row(page.clean(outcome.name), placed, " ".join(change) or "none", status, style)


def _difference(outcome: Outcome) -> tuple[Counter[str], Counter[str]]:
    after, before = Counter(outcome.nodes), Counter(outcome.before)
    return after - before, before - after


def _write_rows(page: Page, outcomes: Sequence[Outcome], lost: Mapping[str, Counter[str]]) -> None:
    summarised = page.limit(len(outcomes), MOST_ROWS) < len(outcomes)
    shown = outcomes[:ROWS_WHEN_SUMMARISED] if summarised else outcomes
    rows = [_Row("WORKLOAD", "PLACED", "CHANGE", "STATUS", Style.FAINT)]
    rows += [_row(page, outcome, lost.get(outcome.name, {})) for outcome in shown]
    # A longer name gets a line to itself, so that it is never cut and the nodes keep their room.
    name_width = max(width_of(row.name) for row in rows if width_of(row.name) <= page.width // 3)
    placed_width = max(len(row.placed) for row in rows)
    change_width = max(len(row.change) for row in rows)
    status_width = max(len(row.status) for row in rows)
    indent = name_width + placed_width + change_width + status_width + 8
    page.gap()
    for row, outcome in zip(rows, (None, *shown), strict=True):
        name = row.name
        if width_of(name) > name_width:
            page.line(name)
            name = ""
        start = f"{name}{' ' * (name_width - width_of(name))}  {row.placed:>{placed_width}}  "
        start += f"{row.change:<{change_width}}  "
        status = row.status.ljust(status_width)
        if outcome is None:
            page.line(page.paint(f"{start}{status}  NODES", row.style))
            continue
        most_lines = 1 if summarised else MOST_NODE_LINES
        lines = _node_lines(page, outcome.nodes, page.width - indent, most_lines)
        margin = indent
        if max(map(width_of, lines)) > page.width - indent:
            # Cloud providers' node names are too long for the column, so they go under the row.
            margin = 4
            lines = ["", *_node_lines(page, outcome.nodes, page.width - margin, most_lines)]
        page.line(f"{start}{page.paint(status, row.style)}  {lines[0]}")
        for line in lines[1:]:
            page.line(" " * margin + line)
    if summarised:
        rest = outcomes[len(shown) :]
        troubled = sum(bool(each.unplaced or each.unmet or each.broken) for each in rest)
        state = f"{troubled:,} of them with trouble" if troubled else "all ok"
        page.say(f"... and {count_of(len(rest), 'more workload')}, {state}")


def _node_lines(page: Page, nodes: Mapping[str, int], width: int, most_lines: int) -> list[str]:
    names = [page.clean(name) for name in counted_names(nodes)] or ["-"]
    shown = len(names) if page.complete else min(len(names), most_lines * max(width, 3) // 3)
    while True:
        words = [f"{name}," for name in names[: shown - 1]] + [names[shown - 1]]
        if shown < len(names):
            words.append(f"and {len(names) - shown:,} more")
        lines = wrap(words, width)
        if page.complete or len(lines) <= most_lines or shown == 1:
            page.shortened |= shown < len(names)
            return lines
        shown -= 1


def _section(page: Page, title: str, style: Style, members: Sequence[Outcome]) -> Iterator[Outcome]:
    """Writes a heading, yields the workloads to describe under it, and names the rest."""
    if not members:
        return
    page.heading(title, style)
    shown = page.limit(len(members), MOST_IN_SECTION)
    yield from members[:shown]
    if rest := [outcome.name for outcome in members[shown:]]:
        page.say(f"... and {len(rest):,} more: {name_list(page, rest, 3)}", 2, hang=4)


def _write_changes(page: Page, outcomes: Sequence[Outcome], lost: dict[str, Counter[str]]) -> None:
    """For a new workload the table has said it all; for a running one, which nodes differ."""
    changed = [
        o for o in outcomes if o.name in lost or o.replaced or (o.before and o.before != o.nodes)
    ]
    for outcome in _section(page, "Changes to what runs", Style.BOLD, changed):
        started, stopped = _difference(outcome)
        moves = {"lost on": lost.get(outcome.name), "stop on": stopped, "start on": started}
        parts = [f"the edit replaces {count_of(outcome.replaced, 'replica')}"] * bool(
            outcome.replaced
        )
        parts += [
            f"{verb} {name_list(page, counted_names(counts), MOST_CHANGED_NODES)}"
            for verb, counts in moves.items()
            if counts
        ]
        page.say(f"{outcome.name}: {'; '.join(parts)}", 2, hang=2)


def _write_left_out(page: Page, outcomes: Sequence[Outcome]) -> None:
    for outcome in _section(page, "Left out", Style.BAD, outcomes):
        fit = outcome.wanted - outcome.unplaced
        verb = "fits" if 1 in (fit, outcome.wanted) else "fit"
        share = f"{fit:,} of {count_of(outcome.wanted, 'replica')} {verb}"
        proof = "and no plan places more" if outcome.proven else "but a better plan may exist"
        page.say(f"{outcome.name}: {share}, {proof}.", 2, Style.BOLD, hang=2)
        _write_reasons(page, outcome.conflict)
        if outcome.fixes:
            which = "This" if len(outcome.fixes) == 1 else "Any one of these"
            page.say(f"{which} would place all of it:", 4)
        for fix in outcome.fixes:
            page.say(f"- {fix}", 6, hang=2)


def _write_unmet(page: Page, outcome: Outcome) -> None:
    placed = count_of(sum(outcome.nodes.values()), "replica")
    previous = None
    for reason in outcome.unmet[: page.limit(len(outcome.unmet), MOST_REASONS)]:
        share = "" if reason.replicas is None else f": {reason.replicas:,} of {placed}"
        if share != previous:
            page.say(outcome.name + share, 2, Style.BOLD, hang=2)
        previous = share
        write_reason(page, reason, 4)
    _write_rest(page, outcome.unmet)


def _write_reasons(page: Page, reasons: Sequence[RuleReason]) -> None:
    for reason in reasons[: page.limit(len(reasons), MOST_REASONS)]:
        write_reason(page, reason, 4)
    _write_rest(page, reasons)


def _write_rest(page: Page, reasons: Sequence[RuleReason]) -> None:
    if rest := len(reasons) - page.limit(len(reasons), MOST_REASONS):
        page.say(f"... and {count_of(rest, 'more rule')}", 4)
