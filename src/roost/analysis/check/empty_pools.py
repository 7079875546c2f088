"""Workloads that wait for a kind of node of which an autoscaler runs none today.

The autoscaler's pools are unseen. So this imagines nodes that have the wanted labels and no limits,
and plans again: a workload that even those would not let in has another fault.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain, islice, product
from typing import TypeAlias

from msgspec.structs import replace

from roost.analysis.check.autoscalers import autoscalers_of, can_give, is_pool_wide, is_serial
from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.matching import Vocabulary
from roost.analysis.check.new_nodes import growth, renamed
from roost.model import (
    AllOf,
    AnyOf,
    Compare,
    Mode,
    NodeInfo,
    NodeState,
    Not,
    OneOf,
    Predicate,
    Problem,
    SameText,
    WorkloadInfo,
    all_of,
    keys,
)
from roost.model.node import CPU, MEMORY, PODS, UNLIMITED
from roost.model.predicates import Test, holds, tests_in
from roost.model.wording import amount_of, count_of, some_of

_Labels: TypeAlias = tuple[tuple[str, str | None], ...]
"""Keys, each with the value that a node needs, or `None` if it must lack the key."""

_MOST_WAYS = 64


def awaited_pools(
    problem: Problem, short: Collection[str], deadline: CheckDeadline
) -> dict[str, str]:
    """What an autoscaler must do, for each of the `short` that an empty pool could let in."""
    cluster = _Cluster(problem)
    pools: dict[tuple[str, _Labels], dict[str, WorkloadInfo]] = defaultdict(dict)
    for workload in problem.workloads:
        waits = workload.name in short and workload.mode is Mode.REPLICATED
        if waits:
            deadline.require_time()
        if waits and (pool := cluster.pool_for(workload)):
            pools[pool][workload.name] = workload
    fixes = {}
    for (autoscaler, labels), waiting in pools.items():
        grown = growth(problem, waiting, cluster.imagined(labels), deadline)
        for name in grown.fixed:
            wants = [_in_words(*label) for label in labels]
            wants += [f"`{each}`" for each in cluster.unoffered(waiting[name])]
            nodes = f"at least {count_of(grown.added, 'node')}"
            fixes[name] = (
                f"{autoscaler} must add {nodes} with {some_of(wants)}, and none such is ready"
                " today. roost can't see its pools, so check that one offers this. The exact count"
                f" depends on that pool's node size{_asked(problem, name)}"
            )
    return fixes


class _Cluster:
    def __init__(self, problem: Problem) -> None:
        self._autoscalers = autoscalers_of(problem)
        self._ready = [node for node in problem.nodes if node.state is NodeState.READY]
        self._vocabulary = Vocabulary(node.attributes for node in problem.nodes)
        self._offered = {
            resource for node in self._ready for resource, held in node.capacity.items() if held
        }
        self._asked = {each.resource for load in problem.workloads for each in load.requests}

    def pool_for(self, workload: WorkloadInfo) -> tuple[str, _Labels] | None:
        """Who could start a node for it, and with which labels, if no ready node is of its kind."""
        wanted = all_of(*workload.node_requirements)
        unoffered = self.unoffered(workload)
        if any(_misspelt(resource, self._offered) for resource in unoffered):
            return None
        if not unoffered and any(holds(wanted, node.attributes) for node in self._ready):
            return None
        for way in _ways(wanted):
            labels = _labels(way)
            needed = [part for part in way if not isinstance(part, Not)]
            if labels is None or any(map(self._is_slip, tests_in(all_of(*needed)))):
                continue
            given = [key for key, value in labels if value is not None]
            for autoscaler in self._autoscalers:
                if (labels or unoffered) and all(can_give(autoscaler, key) for key in given):
                    return autoscaler, labels
        return None

    def unoffered(self, workload: WorkloadInfo) -> list[str]:
        """The devices that it asks for and no ready node has."""
        asked = {each.resource for each in workload.requests}
        return sorted(asked - self._offered - {CPU, MEMORY, PODS})

    def imagined(self, labels: _Labels) -> list[NodeInfo]:
        """One for each ready node, so that the pool is in every domain that the cluster is."""
        capacity = dict.fromkeys(self._asked | self._offered, UNLIMITED)
        nodes = []
        for number, model in enumerate(self._ready or [NodeInfo("", {keys.NODE_NAME: ""})]):
            node = renamed(model, number)
            merged = {**node.attributes, keys.NODE_ROLE: "worker", **dict(labels)}
            attributes = {key: value for key, value in merged.items() if value is not None}
            nodes.append(replace(node, attributes=attributes, capacity=capacity, taints=()))
        return nodes

    def _is_slip(self, test: Test) -> bool:
        known = self._vocabulary.values
        if is_serial(test.key):
            return False
        labels = [_bare(key) for key in known]
        misspelt = test.key not in known and _misspelt(_bare(test.key), labels)
        return misspelt or self._vocabulary.meant(test) is not None


def _misspelt(word: str, known: Collection[str]) -> bool:
    return bool(get_close_matches(word[:200], known, n=1, cutoff=0.92))


def _ways(predicate: Predicate) -> list[list[Predicate]]:
    """The first few ways to satisfy it, each a list of tests and negations that must all hold."""
    ways: Iterator[list[Predicate]]
    if isinstance(predicate, AnyOf):
        ways = chain.from_iterable(map(_ways, predicate.parts))
    elif isinstance(predicate, AllOf):
        ways = (list(chain(*choice)) for choice in product(*map(_ways, predicate.parts)))
    else:
        return [[predicate]]
    return list(islice(ways, _MOST_WAYS))


def _labels(way: Sequence[Predicate]) -> _Labels | None:
    """`None` if the parts contradict each other."""
    tests = tests_in(all_of(*way))
    labels = []
    for key in sorted({test.key for test in tests}):
        parts = all_of(*(p for p in way if any(test.key == key for test in tests_in(p))))
        values = [value for test in tests if test.key == key for value in _examples(test)]
        for value in (None, *values, "*"):
            if holds(parts, {} if value is None else {key: value}):
                # A new node has a name of its own, so it passes a test that shuns another's.
                if value is not None or is_pool_wide(key):
                    labels.append((key, value))
                break
        else:
            return None
    return tuple(labels)


def _examples(test: Test) -> list[str]:
    if isinstance(test, OneOf):
        return sorted(test.values)
    if isinstance(test, Compare):
        return [str(test.bound + step) for step in (0, 1, -1)]
    return [test.text] if isinstance(test, SameText) else []


def _bare(key: str) -> str:
    return key.removeprefix(keys.NODE_LABEL)


def _in_words(key: str, value: str | None) -> str:
    if value is None:
        return f"another `{_bare(key)}` or none"
    return f"`{_bare(key)}`" if value == "*" else f"`{_bare(key)}={value}`"


def _asked(problem: Problem, name: str) -> str:
    totals = dict.fromkeys((CPU, MEMORY), 0)
    for workload in (each for each in problem.workloads if each.name == name):
        waiting = max(workload.replicas - sum(workload.running.values()), 0)
        for request in (each for each in workload.requests if each.resource in totals):
            totals[request.resource] += waiting * request.amount
    amounts = [amount_of(resource, total) for resource, total in totals.items() if total]
    return f"; the waiting replicas ask for {some_of(amounts)} in all" if amounts else ""
