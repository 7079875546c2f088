"""Findings as SARIF 2.1.0, which code hosts show beside the lines of a pull request."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from roost.model import Origin
from roost.model.findings import CODES, CheckResult
from roost.model.wording import printable
from roost.report.findings import sentences


def findings_sarif(findings: Sequence[CheckResult], version: str) -> bytes:
    rules = [{"id": code, "shortDescription": {"text": text}} for code, text in CODES.items()]
    run = {
        "tool": {"driver": {"name": "roost", "version": version, "rules": rules}},
        "results": [_result(each) for each in findings],
    }
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=1).encode() + b"\n"


def _result(finding: CheckResult) -> dict[str, object]:
    rule = f"`{finding.origin.text}`" if finding.origin.text else ""
    text = ": ".join(filter(None, (finding.workload, rule, " ".join(sentences(finding)))))
    location = _physical(finding.origin)
    if finding.workload:
        location["logicalLocations"] = [{"fullyQualifiedName": finding.workload}]
    return {
        "ruleId": finding.code,
        "ruleIndex": list(CODES).index(finding.code),
        "level": finding.severity,
        "message": {"text": _without_links(printable(text))},
        "locations": [location],
    }


def _without_links(text: str) -> str:
    """Square brackets make a link, and a backslash before one would undo its escape."""
    return re.sub(r"\\+[][]?|[][]", _escaped, text)


def _escaped(found: re.Match[str]) -> str:
    return found[0] if found[0].endswith("\\") else "".join(f"\\{each}" for each in found[0])


def _physical(origin: Origin) -> dict[str, object]:
    # GitHub refuses a whole upload if one result names no file, so what has none gets a name.
    path = Path("stdin" if origin.file == "<stdin>" else origin.file or "cluster")
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    region = {"startLine": origin.line or 1}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
