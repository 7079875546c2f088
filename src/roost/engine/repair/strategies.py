"""Each strategy's first aim, as a number to lower: crowding for `spread`, and nodes for `pack`."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.repair.encoding import Encoding
from roost.engine.repair.program import Sum, combined, total
from roost.model import Strategy


def untidiness(state: State, strategy: Strategy) -> int:
    if strategy is Strategy.PACK:
        return int(np.count_nonzero(state.capacity.load))
    counts = (n for each in state.by_name.values() for n in each[0].namesakes.by_node.values())
    return sum(count * (count - 1) // 2 for count in counts)


def may_be_tidier(state: State, strategy: Strategy, placed: Iterable[Entry]) -> bool:
    """False where it is plain that placing these afresh can't gain."""
    if strategy is Strategy.PACK:
        return untidiness(state, strategy) > 1 and any(True for _ in placed)
    for entry in placed:
        counts = entry.namesakes.per_node()[state.open_to(entry.workload)]
        if len(counts) and counts.max() > counts.min() + 1:
            return True
    return False


def encoded_untidiness(state: State, strategy: Strategy, encoding: Encoding) -> Sum:
    program, result = encoding.program, Sum()
    arrivals: dict[tuple[object, int], Sum] = defaultdict(Sum)
    packs = strategy is Strategy.PACK
    for entry, variables in encoding.replicas.items():
        for node, variable in variables.items():
            arrivals[None if packs else entry.workload.name, node].add(variable)
    for (name, node), new in arrivals.items():
        if packs:
            if not state.capacity.load[node]:
                result.add(program.any_of(new))
            continue
        # The nth replica on a node makes a pair with each one before it.
        there = state.by_name[str(name)][0].namesakes.by_node.get(node, 0)
        count = total([new], there)
        for nth in range(max(there, 1), int(count.most)):
            beyond = program.variable(count.most, whole=False)
            program.at_most(combined((1, count), (-1, beyond)), nth)
            result.add(beyond, there if nth == there else 1)
    return result
