"""Workloads that wait for a kind of node of which an autoscaler runs none today.

No autoscaler says which machines it can get. So this imagines nodes with the wanted labels, where
its pools allow that or are unseen. A workload that even those would not let in has another fault.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain, islice, product
from typing import TypeAlias

from msgspec.structs import replace

from roost.analysis.check.autoscalers import (
    autoscalers_of,
    can_give,
    is_pool_wide,
    is_serial,
    may_choose,
)
from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.matching import Vocabulary
from roost.analysis.growth import NewNodes, growth, only_for
from roost.analysis.offers import ARCH_LABEL, own_kinds, zone_of
from roost.formats.architectures import uname_arch
from roost.model import (
    AllOf,
    AnyOf,
    Mode,
    NodeInfo,
    NodeState,
    Not,
    Predicate,
    Problem,
    Value,
    WorkloadInfo,
    all_of,
    keys,
)
from roost.model.node import CPU, MEMORY, NANO, PODS, UNLIMITED, NodePool
from roost.model.predicates import Test, examples_of, holds, tests_in
from roost.model.sizing import PRICE_UNIT, NodeType
from roost.model.wording import amount_of, count_of, some_of

_Labels: TypeAlias = tuple[tuple[str, str | None], ...]
"""Keys, each with the value that a node needs, or `None` if it must lack the key."""

_MOST_WAYS = 64
_USUAL_CPUS = (2, 4, 8, 16, 32, 48, 64, 96, 192)
_USUAL_LABELS = {
    keys.NODE_ROLE: "worker",
    keys.NODE_OS: "linux",
    keys.NODE_LABEL + "kubernetes.io/os": "linux",
}


def awaited_pools(
    problem: Problem, short: Collection[str], deadline: CheckDeadline
) -> dict[str, str]:
    """What an autoscaler must do, for each of the `short` that an empty pool could let in."""
    if problem.pools:
        within = _by_karpenter(problem, short, "", deadline)
        rest = [name for name in short if name not in within]
        pools = [_with_a_last_node(pool, problem, rest) for pool in problem.pools]
        if not rest or pools == list(problem.pools):
            return within
        at_the_limit = "; that uses up its limits, so you may have to raise them"
        return within | _by_karpenter(replace(problem, pools=pools), rest, at_the_limit, deadline)
    cluster = _Cluster(problem)
    waiting_for: dict[tuple[str, _Labels], dict[str, WorkloadInfo]] = defaultdict(dict)
    for workload in problem.workloads:
        waits = workload.name in short and workload.mode is Mode.REPLICATED
        if waits:
            deadline.require_time()
        if waits and (pool := cluster.pool_for(workload)):
            waiting_for[pool][workload.name] = workload
    fixes = {}
    for (autoscaler, labels), waiting in waiting_for.items():
        kinds = own_kinds(cluster.imagined(labels), stay_in_their_zones=True)
        grown = growth(only_for(problem, waiting), waiting, kinds, deadline.share())
        for name in grown.fixed:
            wants = [_in_words(*label) for label in labels]
            wants += [f"`{each}`" for each in cluster.unoffered(waiting[name])]
            nodes = f"at least {count_of(len(grown.nodes), 'node')}"
            fixes[name] = (
                f"{autoscaler} must add {nodes} with {some_of(wants)}, and none such is ready"
                " today. roost can't see its pools, so check that one offers this. The exact count"
                f" depends on that pool's node size{_asked(problem, name)}"
            )
    return fixes


def _by_karpenter(
    problem: Problem, short: Collection[str], remark: str, deadline: CheckDeadline
) -> dict[str, str]:
    grown, label = _from_pools(problem, short, deadline), problem.pools[0].label
    names = some_of(sorted({str(node.attributes[label]) for node in grown.nodes}))
    fix = f"Karpenter must add another kind of node to its pool {names}, if one is on offer"
    return {name: fix + remark + _asked(problem, name) for name in grown.fixed}


def _with_a_last_node(pool: NodePool, problem: Problem, short: Collection[str]) -> NodePool:
    """A pool is only sure to refuse once it has reached its limit. Short of that, it is given the
    benefit of the doubt for one node, the smallest that holds any one waiting replica."""
    nodes = [node for node in problem.nodes if node.attributes.get(pool.label) == pool.name]
    if sum(node.capacity.get(CPU, 0) for node in nodes) >= pool.limits.get(CPU, 0):
        return pool
    requests = (r for each in problem.workloads if each.name in short for r in each.requests)
    largest = max((each.amount for each in requests if each.resource == CPU), default=0)
    cpus = next((each for each in _USUAL_CPUS if each * NANO > largest), 0)
    used = sum(-(-node.capacity.get(CPU, 0) // NANO) for node in nodes)
    return replace(pool, limits={**pool.limits, CPU: max(pool.limits[CPU], (used + cpus) * NANO)})


def held_by_limits(
    problem: Problem, short: Collection[str], deadline: CheckDeadline
) -> dict[str, str]:
    """A fix for each of the `short` that only its pool's limits keep out."""
    if not short or not (limited := [pool for pool in problem.pools if pool.limits]):
        return {}
    pools = [replace(pool, limits={}) for pool in problem.pools]
    grown = _from_pools(replace(problem, pools=pools), short, deadline)
    used = {node.attributes[pools[0].label] for node in grown.nodes}
    places = [
        f"{p.origin.text}{f' at {p.origin.place}' * bool(p.origin.place)}"
        for p in limited
        if p.name in used
    ]
    return dict.fromkeys(grown.fixed if places else (), f"raise the limits of {some_of(places)}")


def _from_pools(problem: Problem, short: Collection[str], deadline: CheckDeadline) -> NewNodes:
    """With machines of every usual size, and with any label that a pool leaves to its pods."""
    waiting = [each for each in problem.workloads if each.name in short]
    ways = (way for each in waiting for way in _ways(all_of(*each.node_requirements)))
    wanted = dict.fromkeys(filter(None, map(_labels, ways))) | {(): None}
    others = {r.resource for each in problem.workloads for r in each.requests} - {CPU, MEMORY}
    zones = tuple(dict.fromkeys(map(zone_of, problem.nodes)))
    kinds = []
    for pool, labels, cpus in product(
        problem.pools if short else (), list(wanted)[-_MOST_WAYS:], _USUAL_CPUS
    ):
        attributes: dict[str, Value] = {**_USUAL_LABELS, pool.label: pool.name}
        attributes |= dict.fromkeys(keys.NODE_IDENTITIES, "node")
        attributes |= {key: str(cpus) for key in pool.requirements if key.endswith("-cpu")}
        attributes |= {
            key: value for key, value in labels if value is not None and may_choose(pool, key)
        }
        if ARCH_LABEL in attributes or ARCH_LABEL not in pool.requirements:
            attributes[keys.NODE_ARCH] = uname_arch(str(attributes.setdefault(ARCH_LABEL, "amd64")))
        capacity = dict.fromkeys(others, UNLIMITED) | {
            CPU: cpus * NANO * 98 // 100,
            MEMORY: cpus * 15 * 2**29,
        }
        kinds.append(
            NodeType(NodeInfo(f"{cpus} CPUs", attributes, capacity), PRICE_UNIT * cpus, zones)
        )
    return growth(only_for(problem, short), short, kinds, deadline.share()) if kinds else NewNodes()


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
        for node in self._ready or [NodeInfo("node", {keys.NODE_NAME: "node"})]:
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
        values = [value for test in tests if test.key == key for value in examples_of(test)]
        for value in (None, *values, "*"):
            if holds(parts, {} if value is None else {key: value}):
                # A new node has a name of its own, so it passes a test that shuns another's.
                if value is not None or is_pool_wide(key):
                    labels.append((key, value))
                break
        else:
            return None
    return tuple(labels)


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
