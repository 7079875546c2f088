"""The page of each command: its verdict, the data that the script draws, and the markup."""

import base64
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from itertools import groupby
from string import Template

from msgspec.structs import replace

from roost.model import (
    Change,
    NodeInfo,
    NodeState,
    Origin,
    Outcome,
    PlanResult,
    Problem,
    RebalanceResult,
    RuleReason,
    Step,
    Verdict,
)
from roost.model.drain import DrainRequest, DrainResult
from roost.model.findings import CheckResult
from roost.model.sizing import SizeResult
from roost.model.wording import count_of, printable
from roost.report.changes import notes_of
from roost.report.drain import drain_summary
from roost.report.html.cluster import groupings, nodes_data
from roost.report.nodes_used import nodes_used_in_words, placed_in_words
from roost.report.rebalance_table import rebalance_summary
from roost.report.size import outcomes_of, size_summary
from roost.report.summary import Summary, Tone

_SCRIPTS = ("data.js", "nodes.js", "details.js", "main.js")
# With no `<`, nothing in the data can end its element or open a comment.
_ESCAPES = str.maketrans({"<": "\\u003c", ">": "\\u003e", "&": "\\u0026"})
_BEYOND_ASCII = re.compile("[^\0-~]")
SCHEMA = "roost.page/1"
MOST_JUDGEMENTS = 500_000
"""Workloads times nodes. It bounds both the page's size and the time to make it."""

Explain = Callable[[Problem, PlanResult | None, Sequence[str]], Iterable[Verdict]]
"""`engine.explain`, which this layer may not import."""


def document(data: Mapping[str, object]) -> str:
    style = _read("page.css")
    script = '"use strict";\n' + "".join(map(_read, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    encoded = json.dumps(data, separators=(",", ":"), ensure_ascii=False).translate(_ESCAPES)
    # Spelled out as in a table, or a right-to-left override would turn the words after it round.
    encoded = _BEYOND_ASCII.sub(lambda found: json.dumps(printable(found[0]))[1:-1], encoded)
    page = Template(_read("page.html"))
    return page.substitute(policy=policy, style=style, script=script, data=encoded)


def _read(name: str) -> str:
    return files("roost.report.html").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def verdicts_data(nodes: Sequence[NodeInfo], verdicts: Iterable[Verdict]) -> dict[str, object]:
    """Takes one verdict at a time, since all of them together are workloads times nodes."""
    wordings: dict[str, int] = {}
    encoded = [_encode(nodes, verdict, wordings) for verdict in verdicts]
    return {"wordings": list(wordings), "verdicts": encoded}


def _encode(
    nodes: Sequence[NodeInfo], verdict: Verdict, wordings: dict[str, int]
) -> dict[str, object]:
    """A case is whether the node refuses, then pairs of indexes: a rule and a wording."""
    # Origins all compare equal, so only identity tells two rules apart.
    rules: dict[int, tuple[int, Origin]] = {}
    cases: dict[tuple[int, ...], int] = {}

    def case_of(node: NodeInfo) -> int:
        refused = node.name in verdict.refused
        by_node = verdict.refused if refused else verdict.drawbacks
        reasons: tuple[RuleReason, ...] = by_node.get(node.name, ())
        case = [int(refused)]
        for reason in reasons:
            rule, _ = rules.setdefault(id(reason.origin), (len(rules), reason.origin))
            case += rule, wordings.setdefault(reason.why, len(wordings))
        return cases.setdefault(tuple(case), len(cases))

    runs: list[int] = []
    for case, alike in groupby(map(case_of, nodes)):
        runs += case, len(list(alike))
    return {
        "name": verdict.name,
        "rules": [(origin.text, origin.place) for _, origin in rules.values()],
        "cases": list(cases),
        "runs": runs,
    }


def plan_page(
    problem: Problem, plan: PlanResult, explain: Explain, *, complete: bool = False
) -> str:
    return document(_data("plan", problem, plan, explain, complete=complete))


def explain_page(
    problem: Problem,
    plan: PlanResult | None,
    explain: Explain,
    asked: Sequence[str],
    *,
    complete: bool = False,
) -> str:
    """Opens on the first workload asked about. With no plan, shows the cluster as it stands."""
    data = _data("explain", problem, plan, explain, asked=asked, complete=complete)
    return document({**data, "selected": asked[0] if asked else None})


def rebalance_page(
    problem: Problem, found: RebalanceResult, explain: Explain, *, complete: bool = False
) -> str:
    end = _net_effect(found.changes, found.outcomes, found.timed_out)
    data = _data("rebalance", problem, end, explain, complete=complete)
    return document(data | _summary(rebalance_summary(problem, found)))


def drain_page(problem: Problem, request: DrainRequest, found: DrainResult) -> str:
    end = _net_effect(found.changes, found.outcomes, timed_out=False)
    if not request.rolling and not found.blocked:
        out = set(request.nodes)
        nodes = (replace(n, state=NodeState.DRAIN) if n.name in out else n for n in problem.nodes)
        problem = replace(problem, nodes=tuple(nodes))
    data = _data("drain", problem, end, None, complete=False)
    return document(data | _summary(drain_summary(problem, request, found)))


def size_page(found: SizeResult, *, is_priced: bool) -> str:
    """It has the nodes of before and after, each marked if it is new or to be removed."""
    start, index = found.start, {node.name: at for at, node in enumerate(found.start.nodes)}
    added = (
        Change(step.workload, None, index[found.moved.nodes[node].name])
        for step in found.plan.additions
        for node in step.nodes
    )
    end = _net_effect([*found.moves, *added], tuple(outcomes_of(found)), timed_out=False)
    nodes = (
        replace(n, state=NodeState.DRAIN) if at in found.remove else n
        for at, n in enumerate(start.nodes)
    )
    data = _data("size", replace(start, nodes=tuple(nodes)), end, None, complete=False)
    data["marks"] = [
        "to remove" if at in found.remove else "new" if at >= found.present else ""
        for at in range(len(start.nodes))
    ]
    return document(data | _summary(size_summary(found, is_priced=is_priced)))


def _summary(summary: Summary) -> dict[str, object]:
    return {
        "headline": summary.headline,
        "tone": summary.tone,
        "remarks": summary.remarks,
        "grids": [grid._asdict() for grid in summary.grids],
        "steps": [each._asdict() for each in summary.steps],
        "notices": [
            {
                "title": title,
                "tone": tone or "plain",
                "notices": [
                    each._asdict() | {"reasons": list(map(_reason, each.reasons))}
                    for each in notices
                ],
            }
            for title, tone, notices in summary.notices
        ],
    }


def findings_page(
    problem: Problem,
    plan: PlanResult,
    findings: Sequence[CheckResult],
    explain: Explain | None = None,
    *,
    complete: bool = False,
    is_whole: bool = True,
) -> str:
    findings = sorted(findings, key=lambda each: each.severity != "error")
    flagged = {each.workload for each in findings}
    data = _data("check", problem, plan, explain, flagged=flagged, complete=complete)
    counts = Counter(each.severity for each in findings)
    summary = " and ".join(count_of(count, severity) for severity, count in counts.items())
    summary = (summary or "No findings") + ("" if is_whole else " before time ran out")
    data["headline"] = f"{summary}. {placed_in_words(problem, plan.outcomes, plan.nodes_used)}"
    data["tone"] = "bad" if counts["error"] else "warn" if findings or not is_whole else "good"
    data["findings"] = [
        {
            **_reason(RuleReason(each.origin, each.why)),
            "code": each.code,
            "severity": each.severity,
            "workload": each.workload,
            "fix": each.fix,
        }
        for each in findings
    ]
    return document(data)


def _data(
    command: str,
    problem: Problem,
    plan: PlanResult | None,
    explain: Explain | None,
    *,
    complete: bool,
    asked: Sequence[str] = (),
    flagged: Iterable[str] = (),
) -> dict[str, object]:
    end = _as_it_stands(problem) if plan is None else plan
    named, suspect = set(asked), set(flagged)

    def urgency(each: Outcome) -> list[bool]:
        troubles = (each.unplaced, each.broken, each.name in suspect, each.unmet)
        signs = (each.name in named, *troubles, each.given, each.nodes != each.before)
        return [not sign for sign in signs]

    outcomes = sorted(end.outcomes, key=urgency)
    most = max(MOST_JUDGEMENTS // max(len(problem.nodes), 1), len(named))
    names = [each.name for each in (outcomes if complete else outcomes[:most])]
    headline, tone = _verdict(problem, end)
    if plan is None:
        running = count_of(sum(sum(each.nodes.values()) for each in outcomes), "replica")
        headline, tone = f"As it stands: {running} on {count_of(len(problem.nodes), 'node')}.", ""
    index = {node.name: at for at, node in enumerate(problem.nodes)}
    lost = _running(problem, live=False)
    return {
        "schema": SCHEMA,
        "command": command,
        "nodes": nodes_data(problem, end),
        "groupings": groupings(problem),
        "workloads": [_workload(each, lost[each.name], index) for each in outcomes],
        **verdicts_data(problem.nodes, explain(problem, plan, names) if explain else ()),
        "warnings": [_reason(each) for each in problem.warnings],
        "notes": notes_of(problem, plan),
        "timedOut": end.timed_out,
        **_summary(Summary(headline=headline, tone=tone)),
        "findings": (),
    }


def _verdict(problem: Problem, plan: PlanResult) -> tuple[str, Tone]:
    outcomes, used = plan.outcomes, plan.nodes_used
    troubles = []
    if unplaced := sum(each.unplaced for each in outcomes):
        troubles.append(f"{unplaced:,} left out.")
    if broken := sum(len(each.broken) for each in outcomes):
        troubles.append(f"{count_of(broken, 'hard rule')} broken.")
    if unmet := sum(len(each.unmet) for each in outcomes):
        troubles.append(f"{unmet:,} {'wish' if unmet == 1 else 'wishes'} unmet.")
    headline = (
        f"{placed_in_words(problem, outcomes, used)} {' '.join(troubles) or 'Every rule is met.'}"
    )
    if used:
        headline += f" {nodes_used_in_words(used)}"
    return headline, "bad" if unplaced or broken else "warn" if unmet else "good"


def _workload(
    outcome: Outcome, lost: Mapping[str, int], index: Mapping[str, int]
) -> dict[str, object]:
    def pairs(counts: Mapping[str, int]) -> list[int]:
        return [n for node, count in counts.items() if node in index for n in (index[node], count)]

    return {
        "name": outcome.name,
        "kind": outcome.kind,
        "wanted": outcome.wanted,
        "unplaced": outcome.unplaced,
        "proven": outcome.proven,
        "nodes": pairs(outcome.nodes),
        "before": None if outcome.before == outcome.nodes else pairs(outcome.before),
        "lost": pairs(lost),
        "conflict": [_reason(each) for each in outcome.conflict],
        "broken": [_reason(each) for each in outcome.broken],
        "unmet": [_reason(each) for each in outcome.unmet],
        "fixes": outcome.fixes,
    }


def _reason(reason: RuleReason) -> dict[str, object]:
    return {"rule": reason.origin.text, "place": reason.origin.place, "why": reason.why}


def _running(problem: Problem, *, live: bool) -> defaultdict[str, Counter[str]]:
    """By workload and node, the replicas on nodes that are live, or on those that are not."""
    nodes = {node.name for node in problem.nodes if node.state.is_live == live}
    running: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in problem.workloads:
        if not each.terminating:
            running[each.name].update({n: c for n, c in each.running.items() if c and n in nodes})
    return running


def _as_it_stands(problem: Problem) -> PlanResult:
    namesakes = {each.name: each for each in problem.workloads}
    outcomes = (
        Outcome(
            name=name,
            kind=namesakes[name].kind,
            given=namesakes[name].given,
            wanted=nodes.total(),
            nodes=nodes,
            before=nodes,
            unplaced=0,
            proven=False,
        )
        for name, nodes in _running(problem, live=True).items()
    )
    return PlanResult(outcomes=tuple(outcomes))


def _net_effect(
    changes: Iterable[Change], outcomes: tuple[Outcome, ...], timed_out: bool
) -> PlanResult:
    """The same end state as a plan. A replica may move twice, so the changes are summed."""
    net: Counter[tuple[int, int]] = Counter()
    for change in changes:
        for node, sign in ((change.source, -1), (change.target, 1)):
            if node is not None:
                net[change.workload, node] += sign
    return PlanResult(
        outcomes=outcomes,
        removals=tuple(Step(each, [node] * count) for (each, node), count in (-net).items()),
        additions=tuple(Step(each, [node] * count) for (each, node), count in (+net).items()),
        timed_out=timed_out,
    )
