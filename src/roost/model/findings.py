"""What `roost check` reports: something that will go wrong later, and what to do about it."""

from dataclasses import dataclass
from typing import Literal

from roost.model.origin import Origin

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class CheckResult:
    code: str
    severity: Severity
    workload: str
    """Its name, or "" where the finding is about no single workload."""
    origin: Origin
    why: str
    fix: str


UNPLACEABLE = "unplaceable"
DOMAIN_LOSS = "domain-loss"
ORDER_DEPENDENT = "order-dependent"
MATCHES_NOTHING = "matches-nothing"
NO_EFFECT = "no-effect"
DATA_LEFT_BEHIND = "data-left-behind"

CODES = {
    UNPLACEABLE: "Some replicas have no node.",
    "rollout-deadlock": "A rolling update can't finish.",
    DOMAIN_LOSS: "If a node or a domain is lost, its replicas fit nowhere else.",
    "rollout-skew": "A rolling update can end with a hard spread uneven.",
    ORDER_DEPENDENT: "A placement exists, but the stock scheduler may miss it.",
    MATCHES_NOTHING: "A rule picks no node or no workload.",
    NO_EFFECT: "Something that looks like a rule does nothing.",
    DATA_LEFT_BEHIND: "A service with local data can be started on another node.",
}
