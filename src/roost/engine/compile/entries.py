"""A workload as the engine holds it, and the sets of workloads that rules speak of."""

from __future__ import annotations

from roost.engine.compile.counts import Tally
from roost.engine.compile.prices import priced
from roost.model import Apart, Mode, Near, Predicate, Workload
from roost.model.wording import some_of


class Entry:
    """One workload: where its replicas are, and what ties it to others."""

    __slots__ = (
        "claims",
        "groups",
        "index",
        "namesakes",
        "per_node",
        "placed",
        "priced_rules",
        "workload",
    )

    def __init__(self, index: int, workload: Workload, size: int) -> None:
        self.index = index
        self.workload = workload
        self.per_node = workload.mode is not Mode.REPLICATED
        self.priced_rules = priced(workload.rules)
        self.placed = Tally(size)
        self.namesakes = self.placed
        """The replicas of every workload with this one's name and, like it, per node or not."""
        self.groups: list[Group] = []
        """The groups that it is a member of."""
        self.claims: list[Claim] = []
        """Its own Near and Apart rules."""


class Group:
    """The workloads that one selector picks."""

    __slots__ = ("claims", "leaving", "members", "relying", "selector", "tally")

    def __init__(self, selector: Predicate, size: int) -> None:
        self.selector = selector
        self.members: dict[Entry, None] = {}
        self.tally = Tally(size)
        self.leaving = Tally(size)
        """The part of `tally` that is terminating."""
        self.relying: set[Entry] = set()
        """Those whose hard Near or Spread rule the members can help to satisfy."""
        self.claims: dict[tuple[Apart | Near, bool, int], Claim] = {}

    def describe(self) -> str:
        names = list(dict.fromkeys(member.workload.name for member in self.members))
        return some_of(names, 2) if len(names) <= 3 else "the matching workloads"


class Claim:
    """One Near or Apart rule and all who carry it, so that those whom it picks can heed it."""

    __slots__ = ("group", "owners", "picks_owners", "price", "rule", "tally")

    def __init__(self, rule: Apart | Near, group: Group, picks_owners: bool, price: float) -> None:
        self.rule = rule
        self.group = group
        self.picks_owners = picks_owners
        self.price = price
        self.owners: dict[Entry, None] = {}
        self.tally = Tally(group.tally.size)
