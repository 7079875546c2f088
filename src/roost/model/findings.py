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


@dataclass(frozen=True, slots=True)
class CheckReport:
    findings: list[CheckResult]
    timed_out: bool = False
    """Whether the time limit cut anything short, if only a search for a better answer."""
    is_whole: bool = True
    """Whether everything was tried. To ignore `out-of-time` doesn't make it so."""


UNPLACEABLE = "unplaceable"
DOMAIN_LOSS = "domain-loss"
ORDER_DEPENDENT = "order-dependent"
MATCHES_NOTHING = "matches-nothing"
NO_EFFECT = "no-effect"
DATA_LEFT_BEHIND = "data-left-behind"
ROLLOUT_DEADLOCK = "rollout-deadlock"
ROLLOUT_SKEW = "rollout-skew"
OVER_QUOTA = "over-quota"
MISSING_CLASS = "missing-class"
VOLUME_CONFLICT = "volume-conflict"
PORT_CLASH = "port-clash"
DRAIN_BLOCKED = "drain-blocked"
BEYOND_CAPACITY = "beyond-capacity"
SINGLE_DOMAIN = "single-domain"
NOT_CHECKED = "not-checked"
OUT_OF_TIME = "out-of-time"

CODES = {
    UNPLACEABLE: "Some replicas have no node.",
    ROLLOUT_DEADLOCK: "A rolling update can't finish.",
    OVER_QUOTA: "A quota won't let the pods be made.",
    MISSING_CLASS: "A priority, runtime or storage class doesn't exist.",
    VOLUME_CONFLICT: "Replicas share a volume that only one node can use.",
    PORT_CLASH: "Two Swarm services publish one ingress port.",
    DOMAIN_LOSS: "If a node or a domain is lost, its replicas fit nowhere else.",
    ROLLOUT_SKEW: "A rolling update can end with a hard spread uneven.",
    ORDER_DEPENDENT: "A placement exists, but the stock scheduler may miss it.",
    MATCHES_NOTHING: "A rule picks no node or no workload.",
    NO_EFFECT: "Something that looks like a rule does nothing.",
    DATA_LEFT_BEHIND: "A service with local data can be started on another node.",
    DRAIN_BLOCKED: "A disruption budget never allows an eviction.",
    BEYOND_CAPACITY: "An autoscaled workload doesn't fit at its maximum.",
    SINGLE_DOMAIN: "All the replicas of a workload are in one domain.",
    NOT_CHECKED: "Something that makes pods, or bears on their placement, was not evaluated.",
    OUT_OF_TIME: "The time limit ran out before everything was tried.",
}
