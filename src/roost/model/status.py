"""How a live cluster stands with its rules."""

from collections.abc import Mapping

from msgspec import Struct

from roost.model.origin import RuleReason


class RuleStatus(Struct, frozen=True):
    rule: str
    hard: bool
    met: bool
    why: str = ""
    checked: bool = True
    """False where no task runs, so that it is neither met nor missed."""


class ServiceStatus(Struct, frozen=True, kw_only=True):
    name: str
    service: str
    """The orchestrator's own name for it."""
    wanted: int
    running: int
    """The tasks that have started, and passed their health check."""
    nodes: Mapping[str, int]
    """Where those are."""
    finished: int = 0
    """The replicas that have ended well, and are not to run again."""
    restarting: int = 0
    """Those of the running that keep failing."""
    rules: tuple[RuleStatus, ...]
    paused: bool
    updating: bool
    pin: str | None
    """What its steering is for, if it has any."""
    waiting: str | None = None
    """What it is waiting for."""
    lost_rules: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def is_sound(self) -> bool:
        is_broken = any(rule.hard and rule.checked and not rule.met for rule in self.rules)
        served = self.running + self.finished - self.restarting
        return served >= self.wanted and not is_broken and not self.lost_rules


class ClusterStatus(Struct, frozen=True, kw_only=True):
    controller: str | None
    """Which one is alive, if any."""
    paused: bool
    services: tuple[ServiceStatus, ...]
    warnings: tuple[RuleReason, ...]
