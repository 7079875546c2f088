"""What `roost check` reports: something that will go wrong later, and what to do about it."""

from dataclasses import dataclass
from typing import Literal

from roost.model.origin import Origin

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Severity
    workload: str
    """Its name, or "" where the finding is about no single workload."""
    origin: Origin
    why: str
    fix: str
