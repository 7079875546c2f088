"""Node by node, why or why not: the nodes by name under each rule."""

from collections.abc import Iterable, Mapping, Sequence

from roost.model import Origin, RuleReason, Verdict
from roost.model.wording import count_of
from roost.report.page import Page, Style
from roost.report.reasons import counted_names, name_list, write_notes, write_rule
from roost.report.summary import Names, Summary, Words
from roost.report.summary_table import shortened

MOST_NAMES = 24
MOST_WORDINGS = 15
MOST_RULES = 10


def write_explanation(
    page: Page,
    verdicts: Iterable[Verdict],
    not_shown: Sequence[str],
    notes: Sequence[str],
    *,
    timed_out: bool = False,
) -> None:
    for verdict in verdicts:
        _write_verdict(page, verdict)
    if not_shown:
        page.gap()
        rest = count_of(len(not_shown), "more workload")
        page.say(f"... and {rest}: {name_list(page, not_shown, 3)}. Name one to see it.", hang=4)
    write_notes(page, notes)
    page.gap()
    if timed_out:
        page.say(page.timed_out("a better plan"))
    page.say_if_shortened()


def verdict_summary(verdict: Verdict) -> Summary:
    admitted = len(verdict.admitted)
    nodes = count_of(admitted + len(verdict.refused), "node")
    remarks: list[Words] = []
    if verdict.placed:
        remarks.append(("Placed on: ", Names(counted_names(verdict.placed), MOST_NAMES)))
    if verdict.unplaced:
        remarks.append(f"Left out: {count_of(verdict.unplaced, 'replica')}")
    return Summary(
        headline=f"{verdict.name}: admitted on {admitted:,} of {nodes}",
        tone="bad" if verdict.unplaced or not admitted else "good",
        remarks=remarks,
    )


def _write_verdict(page: Page, verdict: Verdict) -> None:
    summary = verdict_summary(verdict)
    page.heading(summary.headline)
    for remark in summary.remarks:
        page.say(shortened(page, remark), 2, hang=2)
    if verdict.admitted:
        page.say(f"Admitted: {name_list(page, verdict.admitted, MOST_NAMES)}", 2, hang=2)
    _write_rules(page, verdict.refused, "Refused on {} by", Style.BAD)
    _write_rules(page, verdict.drawbacks, "Admitted on {} against the wish", Style.DOUBTFUL)


def _write_rules(
    page: Page, reasons_by_node: Mapping[str, tuple[RuleReason, ...]], title: str, style: Style
) -> None:
    # Origins all compare equal, so only identity tells two rules apart.
    rules: dict[int, tuple[Origin, dict[str, list[str]]]] = {}
    for node, reasons in reasons_by_node.items():
        for reason in reasons:
            _, nodes_by_why = rules.setdefault(id(reason.origin), (reason.origin, {}))
            nodes_by_why.setdefault(reason.why, []).append(node)
    widest_first = sorted(rules.values(), key=lambda rule: -sum(map(len, rule[1].values())))
    shown = page.limit(len(rules), MOST_RULES)
    for origin, nodes_by_why in widest_first[:shown]:
        count = len({node for nodes in nodes_by_why.values() for node in nodes})
        page.gap()
        page.say(title.format(count_of(count, "node")), 2, style)
        write_rule(page, origin, 4)
        _write_nodes(page, nodes_by_why)
    if shown < len(rules):
        page.gap()
        page.say(f"... and {count_of(len(rules) - shown, 'more rule')}", 2)


def _write_nodes(page: Page, nodes_by_why: Mapping[str, list[str]]) -> None:
    groups = list(nodes_by_why.items())
    shown = page.limit(len(groups), MOST_WORDINGS)
    most_names = MOST_NAMES if sum(len(nodes) for _, nodes in groups) <= 100 else 5
    for why, nodes in groups[:shown]:
        page.say(f"{name_list(page, nodes, most_names)}: {why}", 6, hang=2)
    if rest := [node for _, nodes in groups[shown:] for node in nodes]:
        page.say(f"Also: {name_list(page, rest, most_names)}", 6, hang=2)
