"""What `roost check` found, for people and for scripts."""

import json
from collections.abc import Sequence

from msgspec.structs import replace

from roost.model import PlanResult, Problem, RuleReason
from roost.model.findings import NOT_CHECKED, CheckResult
from roost.model.wording import count_of
from roost.report.as_json import reasons_json
from roost.report.changes import notes_of
from roost.report.summary import FindingRow, Summary

CHECK_SCHEMA = "roost.check/1"


def findings_json(problem: Problem, plan: PlanResult, findings: Sequence[CheckResult]) -> bytes:
    """`warnings` are the problem's, so the caller takes out those that became findings."""
    document = {
        "schema": CHECK_SCHEMA,
        "findings": [
            {
                "code": each.code,
                "severity": each.severity,
                "workload": each.workload or None,
                **reasons_json([RuleReason(each.origin, each.why)])[0],
                "fix": each.fix,
            }
            for each in findings
        ],
        "warnings": reasons_json(problem.warnings),
        "notes": notes_of(problem, plan),
        "timed_out": plan.timed_out,
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def check_summary(
    problem: Problem, plan: PlanResult, findings: Sequence[CheckResult], *, is_whole: bool = True
) -> Summary:
    errors = sum(each.severity == "error" for each in findings)
    counts = f"{count_of(errors, 'error')} and {count_of(len(findings) - errors, 'warning')}"
    checked = count_of(sum(each.given for each in plan.outcomes), "workload")
    headline = f"Checked {checked}: {counts if findings else 'nothing found'}."
    if not is_whole:
        so_far = counts if findings else "no findings"
        headline = f"Time ran out with {checked} checked only in part: {so_far} so far."
    if skipped := sum(each.code == NOT_CHECKED for each in findings):
        headline += f" {skipped:,} not checked."
    return Summary(
        headline=headline,
        tone="bad" if errors or not is_whole else "warn" if findings else "good",
        cut_short_of="more places" * (plan.timed_out and is_whole),
        findings=[
            FindingRow(each.severity, each.code, each.workload, each.origin, sentences(each))
            for each in findings
        ],
        notes=notes_of(replace(problem, notes=()), plan),
    )


def sentences(finding: CheckResult) -> tuple[str, str]:
    """What is wrong, and the fix, which a reader's warning ends with and needn't say twice."""
    why = finding.why.removesuffix(finding.fix).rstrip(" ;")
    return _closed(why), _closed(f"Fix: {finding.fix}")


def _closed(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
