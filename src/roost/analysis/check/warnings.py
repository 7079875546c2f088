"""The readers' warnings that carry a code, as findings."""

import re
from bisect import bisect_right

from msgspec.structs import replace

from roost.model import Origin, Problem, WorkloadInfo
from roost.model.findings import NOT_CHECKED, CheckResult

# A warning says what is wrong and then, after a full stop or a semicolon, what to write.
_ADVICE = re.compile(r"(?:`[^`]*`|[^`])*?[.;] (.+)", re.DOTALL)


def reported_findings(problem: Problem) -> dict[int, CheckResult]:
    """By the warning's index. Those about workloads that only share the cluster are left out."""
    coded = {index: each for index, each in enumerate(problem.warnings) if each.code}
    if not coded:
        return {}
    by_name = {each.name: each for each in problem.workloads if each.given}
    by_rule = {id(rule.origin): each for each in problem.workloads for rule in each.rules}
    by_file: dict[str | None, list[WorkloadInfo]] = {}
    for each in reversed(problem.workloads):
        by_file.setdefault(each.origin.file, []).append(each)
    for file in by_file.keys() & {warning.origin.file for warning in coded.values()}:
        by_file[file].sort(key=_line)
    found = {}
    for index, warning in coded.items():
        origin = warning.origin
        if warning.workload is not None:
            owner = by_name.get(warning.workload)
        else:
            owner = by_rule.get(id(origin)) or _enclosing(origin, by_file.get(origin.file, []))
        if warning.code and (warning.workload == "" or (owner and owner.given)):
            advice = _ADVICE.fullmatch(warning.why)
            otherwise = (
                "check it some other way"
                if warning.code == NOT_CHECKED
                else "correct it, or take it out"
            )
            fix = advice[1] if advice else otherwise
            name = owner.name if owner else ""
            found[index] = CheckResult(
                warning.code,
                "error" if warning.is_fatal else "warning",
                name,
                origin,
                warning.why,
                fix,
            )
    return found


def without_reported(problem: Problem) -> Problem:
    """The problem with only the warnings that are not findings."""
    reported = reported_findings(problem)
    rest = (each for index, each in enumerate(problem.warnings) if index not in reported)
    return replace(problem, warnings=tuple(rest))


def _enclosing(origin: Origin, in_file: list[WorkloadInfo]) -> WorkloadInfo | None:
    """The workload that starts last before this line, of those given in order of line."""
    before = 0 if origin.line is None else bisect_right(in_file, origin.line, key=_line)
    return in_file[before - 1] if before else None


def _line(workload: WorkloadInfo) -> int:
    return workload.origin.line or 0
