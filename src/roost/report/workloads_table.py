"""The rows of a plan for a terminal: each workload, its counts and as many nodes as fit."""

from collections.abc import Mapping, Sequence

from roost.model.wording import count_of
from roost.report.page import Page, Style, width_of, wrap
from roost.report.reasons import counted_names
from roost.report.summary import WorkloadRow

MOST_ROWS = 40
ROWS_WHEN_SUMMARISED = 20
MOST_NODE_LINES = 3
_STYLES = {"bad": Style.BAD, "warn": Style.DOUBTFUL}


def write_workloads(page: Page, workloads: Sequence[WorkloadRow]) -> None:
    summarised = page.limit(len(workloads), MOST_ROWS) < len(workloads)
    shown = workloads[:ROWS_WHEN_SUMMARISED] if summarised else workloads
    rows = [WorkloadRow("WORKLOAD", "PLACED", "CHANGE", "STATUS", "", {})]
    rows += [row._replace(name=page.clean(row.name)) for row in shown]
    # A longer name gets a line to itself, so that it is never cut and the nodes keep their room.
    name_width = max(width_of(row.name) for row in rows if width_of(row.name) <= page.width // 3)
    placed_width = max(len(row.placed) for row in rows)
    change_width = max(len(row.change) for row in rows)
    status_width = max(len(row.status) for row in rows)
    indent = name_width + placed_width + change_width + status_width + 8
    page.gap()
    for row in rows:
        name = row.name
        if width_of(name) > name_width:
            page.line(name)
            name = ""
        start = f"{name}{' ' * (name_width - width_of(name))}  {row.placed:>{placed_width}}  "
        start += f"{row.change:<{change_width}}  "
        status = row.status.ljust(status_width)
        if row is rows[0]:
            page.line(page.paint(f"{start}{status}  NODES", Style.FAINT))
            continue
        most_lines = 1 if summarised else MOST_NODE_LINES
        lines = _node_lines(page, row.nodes, page.width - indent, most_lines)
        margin = indent
        if max(map(width_of, lines)) > page.width - indent:
            # Cloud providers' node names are too long for the column, so they go under the row.
            margin = 4
            lines = ["", *_node_lines(page, row.nodes, page.width - margin, most_lines)]
        page.line(f"{start}{page.paint(status, _STYLES.get(row.tone, Style.PLAIN))}  {lines[0]}")
        for line in lines[1:]:
            page.line(" " * margin + line)
    if summarised:
        rest = workloads[len(shown) :]
        troubled = sum(bool(each.tone) for each in rest)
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
