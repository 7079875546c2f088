"""Has HiGHS place replicas, by the score's objectives one after another."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from roost.engine.program import Sum, combined, total
from roost.engine.rules import Check, changing_checks, node_costs
from roost.engine.rules.check import SharedCheck
from roost.engine.rules.encoding import Encoding
from roost.engine.score import ZONE_PAIR
from roost.engine.state.compiled import Changes, State
from roost.engine.state.counts import Tally
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Strategy

_TREE_NODES, _TREE_NODES_FOR_THE_SHAPE = 2000, 30  # These limit the solver repeatably.


class Mip:
    """`wanted` says how many more replicas each workload may get."""

    def __init__(self, state: State, wanted: Mapping[CompiledWorkload, int]) -> None:
        self._state, self._encoding = state, Encoding()
        checks = {entry: changing_checks(state, entry) for entry in wanted}
        for entry, count in wanted.items():
            self._add_variables(entry, count, checks[entry])
        every = [check for entry in self._encoding.replicas for check in checks[entry]]
        # The order decides between answers that are as good: room, then peers, then evenness.
        for check in sorted(
            every, key=lambda c: (isinstance(c, SharedCheck), bool(c.divisions), not c.own)
        ):
            check.encode(self._encoding)

    def _most_placed(self) -> list[tuple[Sum, float]]:
        """An objective for each priority, from the highest, with the gap that is close enough."""
        levels: dict[int, Sum] = defaultdict(Sum)
        for entry, variables in self._encoding.replicas.items():
            levels[entry.workload.priority].add(total(variables.values()), -1)
        return [(levels[priority], 0.5) for priority in sorted(levels, reverse=True)]

    def solve(self, strategy: Strategy, known: Changes, deadline: float) -> tuple[Changes, bool]:
        """Each objective holds what the earlier ones reached. Says if the most are placed."""
        shape = self._nodes_opened() if strategy is Strategy.PACK else self._pairs()
        counts, others = self._most_placed(), [(self._encoding.cost, 1e-5), (shape, 1e-3)]
        program, replicas = self._encoding.program, self._encoding.replicas
        start: Mapping[int, float] = {
            next(iter(variable.terms)): known.get(entry, {}).get(node, 0)
            for entry, variables in replicas.items()
            for node, variable in variables.items()
        }
        optimal = 0
        for rank, (objective, gap) in enumerate([*counts, *others] if replicas else ()):
            effort = _TREE_NODES if rank <= len(counts) else _TREE_NODES_FOR_THE_SHAPE
            seconds = deadline - time.monotonic()
            found = program.minimise(objective, start, seconds=seconds, nodes=effort, gap=gap)
            if found is None:
                break
            optimal += found.is_optimal and rank < len(counts)
            start = dict(enumerate(found.values))
            if time.monotonic() >= deadline:
                break
            program.at_most(objective, objective.value_in(found.values) + gap)
        placing = {
            entry: {node: round(variable.value_in(start)) for node, variable in variables.items()}
            for entry, variables in replicas.items()
        }
        return placing, optimal == len(counts)

    def _add_variables(self, entry: CompiledWorkload, count: int, checks: Sequence[Check]) -> None:
        state, encoding, program = self._state, self._encoding, self._encoding.program
        room = state.open_to(entry.workload) * np.int64(count)
        for check in checks:
            if check.weight is None:
                check.limit(room)
        variables = {
            node: program.variable(room.item(node)) for node in (room > 0).nonzero()[0].tolist()
        }
        if variables:
            encoding.replicas[entry], costs = variables, node_costs(state, checks)
            program.at_most(total(variables.values()), count)
            for node, variable in variables.items():
                encoding.cost.add(variable, costs.item(node))

    def _nodes_opened(self) -> Sum:
        arrivals: dict[int, Sum] = defaultdict(Sum)
        for variables in self._encoding.replicas.values():
            for node, variable in variables.items():
                arrivals[node].add(variable)
        occupants, program = self._state.capacity.occupants, self._encoding.program
        return total(program.any_of(new) for node, new in arrivals.items() if not occupants[node])

    def _pairs(self) -> Sum:
        """The nth replica on a node, or in a zone, makes a pair with each one before it."""
        program, pairs = self._encoding.program, Sum()
        counts: dict[tuple[Tally, int, int], Sum] = {}
        for entry, variables in self._encoding.replicas.items():
            for node, variable in variables.items():
                there = Sum(entry.namesakes.by_node.get(node, 0))
                counts.setdefault((entry.namesakes, node, 1), there).add(variable)
            if zones := self._state.zones_of(entry.workload):
                held = entry.namesakes.per_domain(zones)
                for zone, new in self._encoding.by_domain([entry], zones).items():
                    key = entry.namesakes, zone, ZONE_PAIR
                    counts.setdefault(key, Sum(held.item(zone))).add(new)
        for (_, _, weight), count in counts.items():
            for nth in range(max(there_now := int(count.constant), 1), int(count.most)):
                beyond = program.variable(count.most, whole=False)
                program.at_most(combined((1, count), (-1, beyond)), nth)
                pairs.add(beyond, weight * (there_now if nth == there_now else 1))
        return pairs
