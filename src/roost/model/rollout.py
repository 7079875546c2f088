"""How an orchestrator replaces a workload's replicas with those of a new revision."""

from msgspec import Struct

from roost.model.origin import NOWHERE, Origin
from roost.model.rules import Rule


class Portion(Struct, frozen=True):
    """A number of replicas, or a percentage of them."""

    amount: int
    is_percent: bool = False
    rounds_up: bool = True

    def of(self, replicas: int) -> int:
        if not self.is_percent:
            return self.amount
        return (self.amount * replicas + (99 if self.rounds_up else 0)) // 100


class Pace(Struct, frozen=True):
    """How many replicas may run above the wanted count, and how many may be missing from it."""

    surge: Portion
    unavailable: Portion

    def of(self, replicas: int) -> tuple[int, int]:
        """Both figures. Where both come to 0, one replica may be missing."""
        surge, unavailable = self.surge.of(replicas), self.unavailable.of(replicas)
        return surge, unavailable if surge or unavailable else 1


class PaceFix(Struct, frozen=True):
    """Another pace, and how to ask for it in the user's own dialect."""

    pace: Pace
    wording: str


ONE_STOPS_FIRST = Pace(Portion(0), Portion(1))


class Rollout(Struct, frozen=True, kw_only=True):
    """A replica that is stopping is taken to be gone: it can delay an update, but not jam it."""

    pace: Pace
    tied_to_node: bool = False
    """A replacement must run on the node of the replica that it replaces."""
    revision_key: str | None = None
    """The attribute that tells revisions apart."""
    crowded_first: bool = False
    """Old replicas go first from the nodes that hold most replicas of either revision."""
    heeded: tuple[Rule, ...] | None = None
    """If given, the only rules between replicas that the orchestrator holds a replacement to."""
    origin: Origin = NOWHERE
    fixes: tuple[PaceFix, ...] = ()
    """For a jam, mildest first."""
    skew_fix: str = ""
    """How to make a spread count one revision, if that can be done."""
