"""Results for scripts. Fields may be added, but are never renamed or reshaped."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from roost.model import Outcome, Plan, Problem, Reason, Verdict

PLAN_SCHEMA = "roost.plan/1"
EXPLAIN_SCHEMA = "roost.explain/1"


def plan_json(
    problem: Problem,
    plan: Plan,
    outcomes: Sequence[Outcome],
    seconds: Mapping[str, float],
    *,
    with_order: bool = False,
) -> Iterator[bytes]:
    rest: dict[str, object] = {
        **_remarks(problem),
        "timed_out": plan.timed_out,
        "seconds": {stage: round(time, 6) for stage, time in seconds.items()},
    }
    if with_order:
        rest["order"] = [
            {"workload": problem.workloads[step.workload].name, "node": problem.nodes[node].name}
            for step in plan.additions
            for node in step.nodes
        ]
    return _document(PLAN_SCHEMA, map(_outcome, outcomes), rest)


def explain_json(problem: Problem, verdicts: Iterable[Verdict]) -> Iterator[bytes]:
    """Holds one verdict at a time, since all of them together are workloads times nodes."""
    return _document(EXPLAIN_SCHEMA, map(_verdict, verdicts), _remarks(problem))


def _document(
    schema: str, workloads: Iterable[object], rest: Mapping[str, object]
) -> Iterator[bytes]:
    """One workload a line, so that `grep` and `diff` work on the output."""
    yield b'{"schema":%b,\n"workloads":[' % _encode(schema)
    for index, workload in enumerate(workloads):
        yield (b",\n" if index else b"\n") + _encode(workload)
    yield b"\n]"
    for key, value in rest.items():
        yield b",\n%b:%b" % (_encode(key), _encode(value))
    yield b"}\n"


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A file's name need not be UTF-8, and only the standard encoder can escape it.
        return json.dumps(value).encode()


def _remarks(problem: Problem) -> dict[str, object]:
    return {"warnings": _reasons(problem.warnings), "notes": problem.notes}


def _reasons(reasons: Iterable[Reason]) -> list[dict[str, object]]:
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
        "nodes": dict(outcome.nodes),
        "before": dict(outcome.before),
        "unplaced": outcome.unplaced,
        "proven": outcome.proven,
        "unmet": _reasons(outcome.unmet),
        "conflict": _reasons(outcome.conflict),
        "broken": _reasons(outcome.broken),
        "fixes": outcome.fixes,
    }


def _verdict(verdict: Verdict) -> dict[str, object]:
    return {
        "name": verdict.name,
        "admitted": verdict.admitted,
        "refused": {node: _reasons(reasons) for node, reasons in verdict.refused.items()},
        "drawbacks": {node: _reasons(reasons) for node, reasons in verdict.drawbacks.items()},
        "nodes": dict(verdict.placed),
        "unplaced": verdict.unplaced,
    }
