"""How a live cluster stands with its rules."""

from collections.abc import Mapping

from msgspec import Struct

from roost.model.origin import Reason


class RuleStanding(Struct, frozen=True):
    rule: str
    hard: bool
    met: bool
    why: str = ""


class ServiceStanding(Struct, frozen=True, kw_only=True):
    name: str
    service: str
    """The orchestrator's own name for it."""
    wanted: int
    nodes: Mapping[str, int]
    rules: tuple[RuleStanding, ...]
    paused: bool
    updating: bool
    pin: str | None
    """What its steering is for, if it has any."""
    remarks: tuple[str, ...]

    @property
    def is_sound(self) -> bool:
        is_whole = sum(self.nodes.values()) >= self.wanted
        return is_whole and all(rule.met for rule in self.rules if rule.hard)


class Standing(Struct, frozen=True, kw_only=True):
    controller: str | None
    """Which one is alive, if any."""
    paused: bool
    services: tuple[ServiceStanding, ...]
    warnings: tuple[Reason, ...]
