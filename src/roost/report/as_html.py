"""Results as tables for a notebook. Every name and rule is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from roost.model import NOWHERE, Problem, RuleReason, Verdict
from roost.model.wording import printable
from roost.report.page import timed_out_in_words
from roost.report.reasons import counted_names
from roost.report.summary import Summary, in_full

MOST_ROWS = 200
MOST_NAMES = 50


def summary_html(problem: Problem, summary: Summary) -> str:
    def node(index: int | None) -> str:
        return "-" if index is None else problem.nodes[index].name

    def titled(title: str, table: str) -> str:
        return (f"<h4>{escape(printable(title))}</h4>" if title and table else "") + table

    lines = [summary.headline, *map(in_full, summary.remarks)]
    lines += [timed_out_in_words(summary.cut_short_of, "time_limit")] * bool(summary.cut_short_of)
    parts = [f"<p>{escape(printable(each))}</p>" for each in lines]
    workloads = [(*row[:4], _names(row.nodes)) for row in summary.workloads]
    parts.append(_table(("Workload", "Placed", "Change", "Status", "Nodes"), workloads))
    parts += [titled(grid.title, _table(grid.headings, grid.rows)) for grid in summary.grids]
    for title, column, steps in summary.steps[:MOST_ROWS]:
        rows = [
            (s.workload, node(s.source), node(s.target), s.words)
            for s in steps
            for _ in range(s.times)
        ]
        parts.append(titled(title, _table(("Workload", "From", "To", column), rows)))
    for title, _, notices, *_ in summary.notices:
        cells = [
            (n.workload, node(n.node), in_full(n.words), *_cells(r), "; ".join(n.fixes))
            for n in notices
            for r in n.reasons or [RuleReason(NOWHERE, "")]
        ]
        headings = ("Workload", "Node", "What", "Rule", "Written at", "Why", "Fixes")
        parts.append(titled(title, _table(headings, cells)))
    return "".join(parts)


def verdicts_html(verdicts: Iterable[Verdict]) -> str:
    rows: list[Sequence[str]] = []
    for each in verdicts:
        rows.append((each.name, "admitted", _names(dict.fromkeys(each.admitted, 1)), "", "", ""))
        for word, by_node in (("refused", each.refused), ("against a wish", each.drawbacks)):
            alike: dict[tuple[str, ...], dict[str, int]] = {}
            for node, reasons in by_node.items():
                for reason in reasons:
                    alike.setdefault(_cells(reason), {})[node] = 1
            rows += [(each.name, word, _names(nodes), *cells) for cells, nodes in alike.items()]
    return _table(("Workload", "Verdict", "Nodes", "Rule", "Written at", "Why"), rows)


def warnings_html(warnings: Iterable[RuleReason]) -> str:
    return _table(("Warning about", "Written at", "Why"), [_cells(each) for each in warnings])


def _cells(reason: RuleReason) -> tuple[str, ...]:
    return reason.origin.text, reason.origin.place, reason.why


def _names(counts: Mapping[str, int]) -> str:
    names = counted_names(counts)
    rest = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + rest or "-"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    body = "".join(_row("td", row) for row in rows[:MOST_ROWS])
    rest = f"<p>... and {len(rows) - MOST_ROWS:,} more.</p>" if len(rows) > MOST_ROWS else ""
    return f"<table><thead>{_row('th', headings)}</thead><tbody>{body}</tbody></table>{rest}"


def _row(tag: str, cells: Sequence[str]) -> str:
    texts = (escape(printable(cell)) for cell in cells)
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{t}</{tag}>' for t in texts) + "</tr>"
