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
from roost.model.sizing import SizeResult
from roost.model.wording import count_of, printable, some_of
from roost.report.drain import drain_summary
from roost.report.explain import verdict_summary
from roost.report.html.cluster import groupings, nodes_data
from roost.report.page import timed_out_in_words
from roost.report.plan import trouble_notices, workload_row
from roost.report.size import outcomes_of, size_summary
from roost.report.summary import NoticeList, Summary, Words

_SCRIPTS = ("data.js", "nodes.js", "details.js", "main.js")
# With no `<`, nothing in the data can end its element or open a comment.
_ESCAPES = str.maketrans({"<": "\\u003c", ">": "\\u003e", "&": "\\u0026"})
_BEYOND_ASCII = re.compile("[^\0-~]")
SCHEMA = "roost.page/1"
_MOST_HEADLINES, _MOST_NAMES = 8, 200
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
    summary = verdict_summary(verdict)
    return {
        "name": verdict.name,
        "headline": summary.headline.removeprefix(f"{verdict.name}: "),
        "remarks": [_in_brief(each) for each in summary.remarks],
        "rules": [(origin.text, origin.place) for _, origin in rules.values()],
        "cases": list(cases),
        "runs": runs,
    }


def plan_page(
    problem: Problem,
    plan: PlanResult,
    summary: Summary,
    explain: Explain,
    *,
    complete: bool = False,
) -> str:
    return document(_data("plan", problem, plan, summary, explain, complete=complete))


def explain_page(
    problem: Problem,
    plan: PlanResult | None,
    explain: Explain,
    asked: Sequence[str],
    *,
    complete: bool = False,
) -> str:
    """Opens on the first workload asked about. With no plan, shows the cluster as it stands."""
    each = [verdict_summary(verdict) for verdict in explain(problem, plan, asked[:_MOST_HEADLINES])]
    rest = [f"{count_of(len(asked) - len(each), 'more workload')} can be picked from the list."]
    summary = Summary(
        headline=each[0].headline if each else "There is no workload to explain.",
        tone=each[0].tone if each else "",
        remarks=[other.headline for other in each[1:]] + rest * (len(asked) > len(each)),
        cut_short_of="a better plan" * bool(plan and plan.timed_out),
        notes=problem.notes,
    )
    data = _data("explain", problem, plan, summary, explain, asked=asked, complete=complete)
    return document({**data, "selected": asked[0] if asked else None})


def rebalance_page(
    problem: Problem,
    found: RebalanceResult,
    summary: Summary,
    explain: Explain,
    *,
    complete: bool = False,
) -> str:
    end = _net_effect(found.changes, found.outcomes)
    return document(_data("rebalance", problem, end, summary, explain, complete=complete))


def drain_page(problem: Problem, request: DrainRequest, found: DrainResult) -> str:
    end, summary = (
        _net_effect(found.changes, found.outcomes),
        drain_summary(problem, request, found),
    )
    if not request.rolling and not found.blocked:
        out = set(request.nodes)
        nodes = (replace(n, state=NodeState.DRAIN) if n.name in out else n for n in problem.nodes)
        problem = replace(problem, nodes=tuple(nodes))
    return document(_data("drain", problem, end, summary))


def size_page(found: SizeResult, *, is_priced: bool) -> str:
    """It has the nodes of before and after, each marked if it is new or to be removed."""
    start, index = found.start, {node.name: at for at, node in enumerate(found.start.nodes)}
    added = (
        Change(step.workload, None, index[found.moved.nodes[node].name])
        for step in found.plan.additions
        for node in step.nodes
    )
    end = _net_effect([*found.moves, *added], tuple(outcomes_of(found)))
    nodes = (
        replace(n, state=NodeState.DRAIN) if at in found.remove else n
        for at, n in enumerate(start.nodes)
    )
    summary = size_summary(found, is_priced=is_priced)
    data = _data("size", replace(start, nodes=tuple(nodes)), end, summary)
    data["marks"] = [
        "to remove" if at in found.remove else "new" if at >= found.present else ""
        for at in range(len(start.nodes))
    ]
    return document(data)


def findings_page(
    problem: Problem,
    plan: PlanResult,
    summary: Summary,
    explain: Explain | None = None,
    *,
    complete: bool = False,
) -> str:
    return document(_data("check", problem, plan, summary, explain, complete=complete))


def _data(
    command: str,
    problem: Problem,
    plan: PlanResult | None,
    summary: Summary,
    explain: Explain | None = None,
    *,
    complete: bool = False,
    asked: Sequence[str] = (),
) -> dict[str, object]:
    end = _as_it_stands(problem) if plan is None else plan
    named, suspect = set(asked), {each.workload for each in summary.findings}

    def urgency(each: Outcome) -> list[bool]:
        troubles = (each.unplaced, each.broken, each.name in suspect, each.unmet)
        signs = (each.name in named, *troubles, each.given, each.nodes != each.before)
        return [not sign for sign in signs]

    outcomes = sorted(end.outcomes, key=urgency)
    most = MOST_JUDGEMENTS // max(len(problem.nodes), 1)
    judged = outcomes if complete else outcomes[: max(most, min(len(named), _MOST_HEADLINES))]
    names = list(dict.fromkeys([*asked[:1], *(each.name for each in judged)]))
    index = {node.name: at for at, node in enumerate(problem.nodes)}
    lost = _running(problem, live=False)
    told = {
        each.workload for notices in summary.notices for each in notices.notices if each.reasons
    }
    untold = trouble_notices([each for each in outcomes if each.name not in told], "Broken")
    return {
        "schema": SCHEMA,
        "command": command,
        "nodes": nodes_data(problem, end),
        "groupings": groupings(problem),
        "workloads": [_workload(each, lost[each.name], index, plan) for each in outcomes],
        **verdicts_data(problem.nodes, explain(problem, plan, names) if explain else ()),
        "warnings": [_reason(each) for each in problem.warnings],
        **_summary(summary),
        "whenSelected": list(map(_notices, untold)),
    }


def _summary(summary: Summary) -> dict[str, object]:
    cut_short = [timed_out_in_words(summary.cut_short_of)] * bool(summary.cut_short_of)
    return {
        "headline": summary.headline,
        "tone": summary.tone,
        "remarks": [*map(_in_brief, summary.remarks), *cut_short],
        "grids": [grid._asdict() for grid in summary.grids],
        "steps": [each._asdict() for each in summary.steps],
        "notices": list(map(_notices, summary.notices)),
        "findings": [
            each._asdict() | {"origin": _reason(RuleReason(each.origin, ""))}
            for each in summary.findings
        ],
        "notes": summary.notes,
    }


def _notices(notices: NoticeList) -> dict[str, object]:
    return {
        "title": notices.title,
        "tone": notices.tone or "plain",
        "notices": [
            each._asdict()
            | {
                "reasons": list(map(_reason, each.reasons)),
                "words": _in_brief(each.words),
                "beforeFixes": notices.before_fixes(each),
            }
            for each in notices.notices
        ],
    }


def _in_brief(words: Words) -> str:
    """The nodes' own cards have the rest of a very long list."""
    parts = [words] if isinstance(words, str) else words
    return "".join(
        each
        if isinstance(each, str)
        else ", ".join(each.names)
        if len(each.names) <= _MOST_NAMES
        else some_of(each.names, each.few)
        for each in parts
    )


def _workload(
    outcome: Outcome, lost: Mapping[str, int], index: Mapping[str, int], plan: PlanResult | None
) -> dict[str, object]:
    def pairs(counts: Mapping[str, int]) -> list[int]:
        return [n for node, count in counts.items() if node in index for n in (index[node], count)]

    def missing(reasons: Iterable[RuleReason]) -> list[int]:
        return sorted({index[node] for each in reasons for node in each.nodes if node in index})

    row = workload_row(outcome, lost)
    return {
        "name": outcome.name,
        "kind": outcome.kind,
        # With no plan, nothing has said how many it wants.
        "placed": row.placed if plan else f"{outcome.wanted:,} running",
        "change": row.change,
        "status": row.status,
        "tone": row.tone,
        "nodes": pairs(outcome.nodes),
        "before": None if outcome.before == outcome.nodes else pairs(outcome.before),
        "lost": pairs(lost),
        "brokenOn": missing(outcome.broken),
        "unmetOn": missing(outcome.unmet),
    }


def _reason(reason: RuleReason) -> dict[str, object]:
    origin = reason.origin
    return {"rule": origin.text, "place": origin.place, "why": reason.why, "nodes": reason.nodes}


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


def _net_effect(changes: Iterable[Change], outcomes: tuple[Outcome, ...]) -> PlanResult:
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
    )
