"""Results as one self-contained web page."""

from roost.report.html.pages import (
    drain_page,
    explain_page,
    findings_page,
    plan_page,
    rebalance_page,
    size_page,
)

__all__ = [
    "drain_page",
    "explain_page",
    "findings_page",
    "plan_page",
    "rebalance_page",
    "size_page",
]
