"""What happened in a soak. Times are the machine's, which all of the lab's engines share."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

NEVER = math.inf


def clock(moment):
    """As in roost's log."""
    if moment == NEVER:
        return "the end"
    return f"{time.strftime('%X', time.gmtime(moment))}.{int(moment % 1 * 1000):03}"


@dataclass
class Span:
    start: float = field(default_factory=time.time)
    end: float = NEVER

    def close(self):
        self.end = min(self.end, time.time())

    def covers(self, moment):
        return self.start <= moment < self.end

    def meets(self, other):
        return max(self.start, other.start) < min(self.end, other.end)


@dataclass(kw_only=True)
class Life(Span):
    """Of one container."""

    id: str
    node: str
    service: str
    slot: int
    task: str = ""
    revision: str
    healthy_at: float = NEVER
    signalled_at: float = NEVER
    has_data: bool | None = None
    """None if it has no volume, or started before the tokens were written."""
    is_unheld: bool = False
    """Whether it started beside an older one while its service had no fence of roost's."""

    @property
    def health(self):
        return Span(self.healthy_at, min(self.signalled_at, self.end))

    def __str__(self):
        name = f"{self.service}.{self.slot} ({self.id[:8]}, revision {self.revision})"
        text = f"{name} on {self.node} from {clock(self.start)} to {clock(self.end)}"
        if self.healthy_at == NEVER:
            return text
        return f"{text}, healthy from {clock(self.health.start)} to {clock(self.health.end)}"


def _by_node():
    return defaultdict(list)


@dataclass
class History:
    # What the engines said.
    lives: list[Life] = field(default_factory=list)
    declared_down: dict[str, list[float]] = field(default_factory=_by_node)
    # What the soak did.
    blows: list[tuple[float, str]] = field(default_factory=list)
    crashed: set[str] = field(default_factory=set)
    unplugged: dict[str, list[Span]] = field(default_factory=_by_node)
    drained: dict[str, list[Span]] = field(default_factory=_by_node)
    stock_deploys: list[Span] = field(default_factory=list)
    leader_changes: list[float] = field(default_factory=list)
    surplus: set[str] = field(default_factory=set)
    """The tasks that Swarm removed when a stock deploy wrote the file's count over a move's."""
    controllers: list[Span] = field(default_factory=list)
    stalls: list[Span] = field(default_factory=list)
    """When no controller could write: in an election, or while a dead process has the lease."""

    def of(self, *services):
        return [life for life in self.lives if life.service in services]

    def alive(self, *services):
        return [life for life in self.of(*services) if life.signalled_at == life.end == NEVER]

    def controlled_seconds(self, start, end):
        """For how much of that time a controller could act."""
        edges = (edge for s in (*self.controllers, *self.stalls) for edge in (s.start, s.end))
        cuts = sorted({start, end, *(edge for edge in edges if start < edge < end)})
        return sum(
            later - moment
            for moment, later in pairwise(cuts)
            if any(span.covers(moment) for span in self.controllers)
            and not any(span.covers(moment) for span in self.stalls)
        )
