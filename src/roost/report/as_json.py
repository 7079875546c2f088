"""Results for scripts. Fields may be added, but are never renamed or reshaped."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from roost.model import Outcome, PlanResult, Problem, RebalanceResult, RuleReason, Verdict
from roost.report.changes import notes_of, why_each_stays

PLAN_SCHEMA = "roost.plan/1"
EXPLAIN_SCHEMA = "roost.explain/1"
REBALANCE_SCHEMA = "roost.rebalance/1"
_encode = msgspec.json.Encoder().encode
_BEYOND_ASCII = re.compile("[^\0-~]")


def plan_json(
    problem: Problem,
    plan: PlanResult,
    outcomes: Sequence[Outcome],
    seconds: Mapping[str, float],
    *,
    with_order: bool = False,
) -> Iterator[bytes]:
    rest = _nodes_used(plan) | {"notes": notes_of(problem, plan)}
    if with_order:
        rest["order"] = [
            {"workload": problem.workloads[step.workload].name, "node": problem.nodes[node].name}
            for step in plan.additions
            for node in step.nodes
        ]
    return answer_json(PLAN_SCHEMA, problem, outcomes, rest, plan.timed_out, seconds)


def rebalance_json(
    problem: Problem,
    rebalancing: RebalanceResult,
    outcomes: Sequence[Outcome],
    seconds: Mapping[str, float],
) -> Iterator[bytes]:
    """`changes` is `moves` with the replicas that are placed or removed among them."""
    changes = [
        {
            "workload": problem.workloads[change.workload].name,
            "from": None if change.source is None else problem.nodes[change.source].name,
            "to": None if change.target is None else problem.nodes[change.target].name,
            "why": change.why,
            **({"with_previous": True} if change.with_previous else {}),
        }
        for change in rebalancing.changes
    ]
    moves = [each for each in changes if each["from"] is not None and each["to"] is not None]
    staying = [{"workload": name, "why": why} for name, why in why_each_stays(problem, outcomes)]
    rest = {"moves": moves, "changes": changes, "staying": staying, **_nodes_used(rebalancing)}
    return answer_json(REBALANCE_SCHEMA, problem, outcomes, rest, rebalancing.timed_out, seconds)


def answer_json(
    schema: str,
    problem: Problem,
    outcomes: Sequence[Outcome],
    rest: Mapping[str, object],
    timed_out: bool,
    seconds: Mapping[str, float],
) -> Iterator[bytes]:
    """With the fields that every placement has."""
    rounded = {stage: round(time, 6) for stage, time in seconds.items()}
    ending = {**_remarks(problem), "timed_out": timed_out, "seconds": rounded}
    # In one piece, or under PYTHONUNBUFFERED, which most images set, each line is a system call.
    yield b"".join(_document(schema, map(_outcome, outcomes), {**ending, **rest}))


def explain_json(
    problem: Problem, verdicts: Iterable[Verdict], *, timed_out: bool = False
) -> Iterator[bytes]:
    """Holds one verdict at a time, since all of them together are workloads times nodes."""
    return _document(
        EXPLAIN_SCHEMA, map(_verdict, verdicts), _remarks(problem) | {"timed_out": timed_out}
    )


def _document(
    schema: str, workloads: Iterable[object], rest: Mapping[str, object]
) -> Iterator[bytes]:
    """One workload a line, so that `grep` and `diff` work on the output."""
    yield b'{"schema":%b,\n"workloads":[' % encoded(schema)
    for index, workload in enumerate(workloads):
        yield (b",\n" if index else b"\n") + encoded(workload)
    yield b"\n]"
    for key, value in rest.items():
        yield b",\n%b:%b" % (encoded(key), encoded(value))
    yield b"}\n"


def encoded(value: object) -> bytes:
    try:
        document = _encode(value)
    except (UnicodeEncodeError, TypeError):  # A file's name need not be UTF-8, or a plain `str`.
        document = json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()
    return without_controls(document)


def without_controls(document: bytes) -> bytes:
    """The same JSON, with escapes for the controls that it allows bare and a terminal obeys."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return _BEYOND_ASCII.sub(_escaped, document.decode(errors="surrogateescape")).encode()


def _escaped(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]


def _nodes_used(answer: PlanResult | RebalanceResult) -> dict[str, object]:
    used = answer.nodes_used
    return {} if used is None else {"nodes_used": used.count, "nodes_bound": used.bound}


def _remarks(problem: Problem) -> dict[str, object]:
    return {"warnings": reasons_json(problem.warnings), "notes": problem.notes}


def reasons_json(reasons: Iterable[RuleReason]) -> list[dict[str, object]]:
    if not reasons:
        return []
    return [
        {
            "rule": reason.origin.text,
            "file": reason.origin.file,
            "line": reason.origin.line,
            "why": reason.why,
            **({} if reason.replicas is None else {"replicas": reason.replicas}),
        }
        for reason in reasons
    ]


def _outcome(outcome: Outcome) -> dict[str, object]:
    return {
        "name": outcome.name,
        "kind": outcome.kind,
        "given": outcome.given,
        "wanted": outcome.wanted,
        "nodes": outcome.nodes,
        "before": outcome.before,
        **({"replaced": outcome.replaced} if outcome.replaced else {}),
        "unplaced": outcome.unplaced,
        "proven": outcome.proven,
        "unmet": reasons_json(outcome.unmet),
        "conflict": reasons_json(outcome.conflict),
        "broken": reasons_json(outcome.broken),
        "fixes": outcome.fixes,
    }


def _verdict(verdict: Verdict) -> dict[str, object]:
    return {
        "name": verdict.name,
        "admitted": verdict.admitted,
        "refused": {node: reasons_json(reasons) for node, reasons in verdict.refused.items()},
        "drawbacks": {node: reasons_json(reasons) for node, reasons in verdict.drawbacks.items()},
        "nodes": dict(verdict.placed),
        "unplaced": verdict.unplaced,
    }
