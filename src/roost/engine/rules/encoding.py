"""The part of an integer programme that all rules share: a variable for each workload and node."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from roost.engine.arrays import Bools
from roost.engine.program import Program, Sum
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import CompiledWorkload


class Encoding:
    """It models the end state. All that is booked in the state is fixed."""

    def __init__(self) -> None:
        self.program = Program()
        self.cost = Sum()
        """Of the soft rules."""
        self.replicas: dict[CompiledWorkload, dict[int, Sum]] = {}
        """The new ones, by workload and node."""
        self._encoded: set[Hashable] = set()

    def is_new(self, constraint: Hashable) -> bool:
        """True once, for what several workloads' checks would each add."""
        is_new = constraint not in self._encoded
        self._encoded.add(constraint)
        return is_new

    def by_domain(
        self, entries: Iterable[CompiledWorkload], domains: Domains, counted: Bools | None = None
    ) -> dict[int, Sum]:
        """The new replicas of those workloads."""
        sums: dict[int, Sum] = defaultdict(Sum)
        for entry in entries:
            for node, variable in self.replicas.get(entry, {}).items():
                if counted is None or counted[node]:
                    sums[domains.of.item(node)].add(variable)
        return sums

    def among(self, entries: dict[CompiledWorkload, None]) -> list[CompiledWorkload]:
        return [entry for entry in self.replicas if entry in entries]
