"""What is true of the nodes whatever runs on them: who may enter, and how they form domains."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TypeVar

from roost.model import (
    Counted,
    NodeInfo,
    NodeState,
    Predicate,
    Spread,
    Taint,
    TaintEffect,
    Toleration,
    TopologyKey,
    WorkloadInfo,
    holds,
)

Key = TypeVar("Key")
Answer = TypeVar("Answer")


class Memo(dict[Key, Answer]):
    """A function that is called like a dictionary, and at most once for each key."""

    def __init__(self, compute: Callable[[Key], Answer]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> Answer:
        answer = self[key] = self._compute(key)
        return answer


class Division:
    """A division of the nodes. `of[node]` is the number of the node's domain, or `None`."""

    def __init__(self, of: list[int | None], outer: list[Hashable]) -> None:
        self.of = of
        self.outer = outer
        """For each domain, the outer domain that it lies in."""
        numbers = {domain for domain in of if domain is not None}
        self.size = len(numbers)
        self.size_by_outer = Counter(outer[domain] for domain in numbers)

    @cached_property
    def nodes_in(self) -> dict[int | None, list[int]]:
        nodes: dict[int | None, list[int]] = {}
        for node, domain in enumerate(self.of):
            nodes.setdefault(domain, []).append(node)
        return nodes


def untolerated(node: NodeInfo, tolerations: Sequence[Toleration], *, soft: bool) -> Taint | None:
    """The node's first hard, or soft, taint that no toleration covers."""
    for taint in node.taints:
        if (taint.effect is TaintEffect.PREFER_NO_SCHEDULE) == soft and not any(
            toleration.covers(taint) for toleration in tolerations
        ):
            return taint
    return None


class NodeFacts:
    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        self.nodes = nodes
        self.satisfies: Memo[Predicate, Memo[int, bool]] = Memo(
            lambda predicate: Memo(lambda node: holds(predicate, nodes[node].attributes))
        )
        self.domains: Memo[tuple[TopologyKey, ...], Division] = Memo(self._divide)
        """By topologies, outermost first."""
        self.discouraged: Memo[tuple[Toleration, ...], frozenset[int]] = Memo(self._discouraged)
        """The nodes with a soft taint that the tolerations don't cover."""
        self._softly_tainted = [
            n for n, node in enumerate(nodes) if node.taints and untolerated(node, (), soft=True)
        ]
        self._barriers: dict[Hashable, Memo[int, str | None]] = {}
        self._counted: dict[Hashable, Division] = {}

    def barriers(self, workload: WorkloadInfo) -> Memo[int, str | None]:
        """By node, what closes it to the workload: its state, a hard taint, or a hard On rule."""
        key = (workload.node_requirements, workload.tolerations, workload.ignores_pause)
        if key not in self._barriers:
            self._barriers[key] = self._make_barriers(*key)
        return self._barriers[key]

    def counted(self, workload: WorkloadInfo, rule: Spread) -> Division:
        """The spread's domains, with the nodes that it doesn't count in none."""
        viewpoint: Hashable = None
        if rule.counted is Counted.TOLERATED:
            viewpoint = workload.tolerations
        elif rule.counted is Counted.USABLE:
            viewpoint = id(self.barriers(workload))
        key = (rule.topology, rule.within, rule.among, viewpoint)
        if key not in self._counted:
            self._counted[key] = self._count(workload, rule)
        return self._counted[key]

    def _make_barriers(
        self, required: Sequence[Predicate], tolerations: Sequence[Toleration], ignores_pause: bool
    ) -> Memo[int, str | None]:
        tests = [self.satisfies[predicate] for predicate in required]

        def barrier(index: int) -> str | None:
            node = self.nodes[index]
            if node.state is not NodeState.READY and not (
                ignores_pause and node.state is NodeState.PAUSE
            ):
                return f"the node's state is {node.state.value}"
            if node.taints and (taint := untolerated(node, tolerations, soft=False)):
                return f"the taint {taint} is not tolerated"
            for test in tests:
                if not test[index]:
                    return "the node fails a hard On rule"
            return None

        return Memo(barrier)

    def _discouraged(self, tolerations: tuple[Toleration, ...]) -> frozenset[int]:
        return frozenset(
            n for n in self._softly_tainted if untolerated(self.nodes[n], tolerations, soft=True)
        )

    def _divide(self, topologies: tuple[TopologyKey, ...]) -> Division:
        numbers: dict[tuple[Hashable, ...], int] = {}
        of: list[int | None] = []
        columns = [[node.attributes.get(each.key) for node in self.nodes] for each in topologies]
        for values in zip(*columns, strict=True):
            outside = None in values and any(
                value is None and not topology.pooled
                for value, topology in zip(values, topologies, strict=True)
            )
            of.append(None if outside else numbers.setdefault(values, len(numbers)))
        return Division(of, [values[:-1] for values in numbers])

    def _count(self, workload: WorkloadInfo, rule: Spread) -> Division:
        every = self.domains[*rule.within, rule.topology]
        among = self.satisfies[rule.among]
        of = [domain if among[node] else None for node, domain in enumerate(every.of)]
        if rule.counted is Counted.TOLERATED:
            for index, node in enumerate(self.nodes):
                if not node.state.is_live or untolerated(node, workload.tolerations, soft=False):
                    of[index] = None
        elif rule.counted is Counted.USABLE:
            barriers = self.barriers(workload)
            usable: set[int | None] = set()
            for index, domain in enumerate(every.of):
                if domain not in usable and barriers[index] is None:
                    usable.add(domain)
            of = [domain if domain in usable else None for domain in of]
        return every if of == every.of else Division(of, every.outer)
