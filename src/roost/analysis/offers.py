"""What is for sale: node types, or the cluster's own kinds, in zones and in autoscalers' pools."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product

from msgspec.structs import replace

from roost.formats.architectures import uname_arch
from roost.formats.kubernetes.attachments import lift_unstated_limits
from roost.formats.node_labels import DATA_PREFIX
from roost.formats.taints import TAINT_LABEL
from roost.model import (
    CPU,
    NANO,
    UNLIMITED,
    NodeInfo,
    NodeState,
    Predicate,
    Problem,
    Value,
    holds,
    keys,
)
from roost.model.node import NodePool
from roost.model.predicates import examples_of, tests_in
from roost.model.sizing import PRICE_UNIT, NodeType, Offer, SizeRequest

TYPE_LABEL = keys.NODE_LABEL + "node.kubernetes.io/instance-type"
ARCH_LABEL = keys.NODE_LABEL + "kubernetes.io/arch"
ZONE_LABELS = (keys.NODE_LABEL + "topology.kubernetes.io/zone", keys.NODE_LABEL + "zone")
_OF_A_ZONE = re.compile(r"[./](zone|region|zone-id)$")
_OF_ONE_NODE = re.compile(r"node\.labels\.roost\.")
_MOST_VARIANTS = 16


def zone_of(node: NodeInfo) -> str:
    return str(next(filter(None, map(node.attributes.get, ZONE_LABELS)), ""))


def own_kinds(nodes: Iterable[NodeInfo], *, stay_in_their_zones: bool) -> list[NodeType]:
    """Each at a price of 1. Its node has the name of the first of its kind."""
    kinds: dict[Hashable, NodeType] = {}
    for node in sorted(nodes, key=lambda each: each.state is not NodeState.READY):
        attributes = {
            key: value
            for key, value in node.fresh_copy(node.name).attributes.items()
            if not _OF_ONE_NODE.match(key) or key.startswith(keys.NODE_LABEL + TAINT_LABEL)
            if stay_in_their_zones or not _OF_A_ZONE.search(key)
        }
        # These come from a node's condition, and a new one won't have them.
        taints = tuple(t for t in node.taints if not t.key.startswith("node.kubernetes.io/"))
        zones = (zone_of(node),) if stay_in_their_zones else ()
        for role in dict.fromkeys(("worker", attributes.get(keys.NODE_ROLE, "worker"))):
            model = NodeInfo(node.name, attributes | {keys.NODE_ROLE: role}, node.capacity, taints)
            shape = (
                frozenset(model.fresh_copy("").attributes.items()),
                frozenset(node.capacity.items()),
            )
            kinds.setdefault((shape, taints), NodeType(model, PRICE_UNIT, zones))
    return list(kinds.values())


class Shop:
    """Makes a request's offers, and the limits that they count towards."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._limits: dict[Hashable, tuple[int, int]] = {}
        """Each with its index and its amount."""
        tests = (t for w in problem.workloads for p in w.node_requirements for t in tests_in(p))
        self._asked: dict[str, set[str]] = defaultdict(set)
        for test in tests:
            self._asked[test.key].update(examples_of(test))
        self._in_zone: dict[str, dict[str, Value]] = {}
        for node in problem.nodes:
            if (zone := zone_of(node)) not in self._in_zone:
                self._in_zone[zone] = {
                    k: v for k, v in node.attributes.items() if _OF_A_ZONE.search(k)
                }

    def in_zone(self, node: NodeInfo, zone: str) -> NodeInfo:
        """With the labels that the cluster's nodes have there, such as a storage driver's."""
        labels = {**self._in_zone.get(zone, {}), **dict.fromkeys(ZONE_LABELS if zone else (), zone)}
        return replace(node, attributes={**labels, **node.attributes})

    def offers(
        self, types: Sequence[NodeType], zones: Sequence[str], *, are_priced: bool
    ) -> list[Offer]:
        """With pools, a type is sold only through them, unless it is a kind that is in none."""
        pools, offers = self._problem.pools, []
        lifted = {str(at): each.node for at, each in enumerate(types)}
        lift_unstated_limits(lifted, self._problem.workloads)
        for kind, model in zip(types, lifted.values(), strict=True):
            name = model.name if are_priced else str(model.attributes.get(TYPE_LABEL, model.name))
            named = (
                replace(model, attributes={**model.attributes, TYPE_LABEL: name})
                if are_priced
                else model
            )
            own = (
                {} if kind.most is None else {self._limit(("type", name, kind.zones), kind.most): 1}
            )
            for zone in (each for each in zones if not kind.zones or each in kind.zones):
                node = self.in_zone(named, zone)
                is_outside = not pools or not (are_priced or pools[0].label in node.attributes)
                pooled = (each for pool in pools for each in self._in_pool(node, pool))
                for each in [node] if is_outside else pooled:
                    offers.append(Offer(each, name, zone, kind.price, own | self._pool_uses(each)))
        return offers

    def request(self, offers: Sequence[Offer], prices: Sequence[NodeType] | None) -> SizeRequest:
        """With no `prices`, each present node costs 1. One whose type has none costs nothing."""
        by_name = defaultdict(list)
        for each in prices or ():
            by_name[each.node.name].append(each)
        present = []
        for node in self._problem.nodes:
            name, zone, uses = (
                str(node.attributes.get(TYPE_LABEL, "")),
                zone_of(node),
                self._pool_uses(node),
            )
            kinds = sorted(by_name.get(name, ()), key=lambda each: zone not in each.zones)
            price = PRICE_UNIT if prices is None else kinds[0].price if kinds else 0
            if kinds and kinds[0].most is not None:
                uses[self._limit(("type", name, kinds[0].zones), kinds[0].most)] = 1
            present.append(Offer(node, name, zone, price, uses))
        limits = tuple(amount for _, amount in self._limits.values())
        return SizeRequest(offers=tuple(offers), present=tuple(present), limits=limits)

    def _limit(self, key: Hashable, amount: int) -> int:
        return self._limits.setdefault(key, (len(self._limits), amount))[0]

    def _pool_uses(self, node: NodeInfo) -> dict[int, int]:
        """A pool counts whole CPUs, of which a little is never allocatable."""
        uses = {}
        for pool in (p for p in self._problem.pools if node.attributes.get(p.label) == p.name):
            for resource, limit in pool.limits.items():
                has = 1 if resource == "nodes" else node.capacity.get(resource, 0)
                has = -(-has // NANO) * NANO if resource == CPU else has
                uses[self._limit((pool.name, resource), limit)] = has if has < UNLIMITED else 0
        return uses

    def _in_pool(self, node: NodeInfo, pool: NodePool) -> Iterator[NodeInfo]:
        """Once for each value that the pool leaves open, and some workload asks for."""
        if node.attributes.get(pool.label, pool.name) != pool.name:
            return
        attributes = {**node.attributes, **pool.labels}
        choices = []
        for key, test in pool.requirements.items():
            values = self._values(key, test, attributes)
            choices.append([(key, each) for each in values])
        for choice in islice(product(*choices), _MOST_VARIANTS):
            chosen = {key: value for key, value in choice if value is not None}
            if ARCH_LABEL in chosen:
                chosen[keys.NODE_ARCH] = uname_arch(str(chosen[ARCH_LABEL]))
            taints = tuple(dict.fromkeys((*node.taints, *pool.taints)))
            yield replace(node, attributes=attributes | chosen, taints=taints)

    def _values(
        self, key: str, test: Predicate, attributes: Mapping[str, Value]
    ) -> Sequence[Value | None]:
        if key in attributes:
            return [attributes[key]] if holds(test, attributes) else []
        listed = [value for each in tests_in(test) for value in examples_of(each)]
        values = [
            v
            for v in (*sorted(self._asked.get(key, ())), None, *listed, "any")
            if holds(test, {} if v is None else {key: v})
        ]
        return list(dict.fromkeys(values))[: _MOST_VARIANTS if key in self._asked else 1]


def with_data_kept(nodes: Collection[NodeInfo]) -> tuple[NodeInfo, ...]:
    """A Swarm's nodes are labelled with the data that they have, even of services that are gone."""
    prefix = keys.NODE_LABEL + DATA_PREFIX
    return tuple(
        replace(node, is_kept=True)
        if any(key.startswith(prefix) for key in node.attributes)
        else node
        for node in nodes
    )
