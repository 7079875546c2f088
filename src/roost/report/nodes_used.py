"""How many nodes an answer takes and, under `pack`, how far from the fewest that may be."""

from collections.abc import Sequence

from roost.model import Mode, Outcome, Problem
from roost.model.results import NodesUsed
from roost.model.wording import count_of


def placed_in_words(problem: Problem, outcomes: Sequence[Outcome], used: NodesUsed | None) -> str:
    placed = sum(sum(each.nodes.values()) for each in outcomes)
    replicas = count_of(placed + sum(each.unplaced for each in outcomes), "replica")
    if used is not None:  # What runs on every node keeps none of them in use.
        per_node = {each.name for each in problem.workloads if each.mode is not Mode.REPLICATED}
        outcomes = [each for each in outcomes if each.name not in per_node] or outcomes
    nodes = len(set[str]().union(*(each.nodes for each in outcomes)))
    return (
        f"Placed {placed:,} of {replicas} on {nodes:,} of {count_of(len(problem.nodes), 'node')}."
    )


def nodes_used_in_words(used: NodesUsed) -> str:
    verb, than = "is" if used.count == 1 else "are", f" than {used.bound:,}"
    fewer = "fewer" if used.bound >= used.count else f"fewer{than}"
    return f"{count_of(used.count, 'node')} {verb} in use, and no plan uses {fewer}."
