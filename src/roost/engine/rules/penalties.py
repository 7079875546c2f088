"""The form in which the local search takes a rule: misses that follow from two counts by domain."""

from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from roost.engine.arrays import Bools, Ints
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import CompiledWorkload


class Penalty(NamedTuple):
    domains: Domains
    owners: Collection[CompiledWorkload]
    picked: Collection[CompiledWorkload]
    count_owners: Callable[[Domains], Ints]
    count_picked: Callable[[Domains], Ints]
    """By domain, as things stand. Arrays for all rules at once would be rules times nodes."""
    misses: Callable[[int, int], int]
    """In a domain with so many replicas of the owners, and of the picked."""
    price: float | None
    """`None` for a hard rule."""
    attracts: bool = False
    """Whether owners need the picked beside them."""
    counted: Bools | None = None
    """The nodes whose replicas count, if not all."""


class Penalties:
    """What checks have said of the replicas that may move."""

    def __init__(self) -> None:
        self.found: list[Penalty] = []
        self.pinned: set[CompiledWorkload] = set()
        """Those under a rule that has no such form."""
        self._seen: set[Hashable] = set()

    def is_new(self, rule: Hashable) -> bool:
        """True once, for what several workloads' checks would each add."""
        is_new = rule not in self._seen
        self._seen.add(rule)
        return is_new
