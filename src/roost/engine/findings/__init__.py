"""What will go wrong later, though the plan may look fine today."""

from roost.engine.findings.gathering import check
from roost.engine.findings.reported import without_reported

__all__ = ["check", "without_reported"]
