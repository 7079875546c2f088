"""A plain record of single replicas, which checks a newcomer's node against every hard rule.

It shares no index or count with the roster whose choices it checks.
"""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from roost.engine.verify.error import VerificationError
from roost.engine.verify.hard import describe
from roost.model import (
    NODE,
    Apart,
    Counted,
    Effect,
    Near,
    Node,
    NodeState,
    On,
    OneOf,
    Predicate,
    Regex,
    Spread,
    Topology,
    Workload,
    holds,
    keys,
)

_K = TypeVar("_K")
_PLAIN_START = re.compile(r"\^?([\w-]+)(?![*?{])[^|]*")


class Register:
    def __init__(self) -> None:
        self.nodes: Mapping[str, Node] = {}
        self._replicas: dict[str, tuple[Workload, str]] = {}
        self._by_node: dict[str, dict[str, None]] = {}
        self._by_service: dict[object, dict[str, None]] = {}
        self._far_reaching: dict[object, dict[str, None]] = {}
        """Carriers of a hard Apart rule wider than a node, by the service that it names, if any."""

    def add(self, key: str, workload: Workload, node: str) -> None:
        self._replicas[key] = workload, node
        self._by_node.setdefault(node, {})[key] = None
        self._by_service.setdefault(workload.attributes.get(keys.WORKLOAD), {})[key] = None
        for service in _kept_far(workload):
            self._far_reaching.setdefault(service, {})[key] = None

    def remove(self, key: str) -> None:
        workload, node = self._replicas.pop(key)
        _unlist(self._by_node, node, key)
        _unlist(self._by_service, workload.attributes.get(keys.WORKLOAD), key)
        for service in _kept_far(workload):
            _unlist(self._far_reaching, service, key)

    def node_of(self, key: str) -> str:
        return self._replicas[key][1]

    def keys_on(self, node: str) -> Collection[str]:
        return self._by_node.get(node, ())

    def verify(self, workload: Workload, node: str, ignoring: Collection[str] = ()) -> None:
        for fault in self._faults(workload, self.nodes[node], ignoring):
            raise VerificationError(f"{workload.name} was to go on {node}, against {fault}")

    def _faults(self, workload: Workload, node: Node, ignoring: Collection[str]) -> Iterator[str]:
        if not _is_open(node, workload):
            yield "the node's state, its taints or a hard On rule"
        residents = [other for other, _ in self._counted(self.keys_on(node.name), ignoring)]
        booked = [request for other in (workload, *residents) for request in other.requests]
        for resource in {request.resource for request in workload.requests}:
            total = sum(each.amount for each in booked if each.resource == resource)
            if total > node.capacity.get(resource, 0):
                yield f"the node's {resource}"
        taken: dict[tuple[int, str], set[str]] = {}
        for port in (port for other in residents for port in other.ports):
            taken.setdefault((port.number, port.protocol), set()).add(port.address)
        for port in workload.ports:
            addresses = taken.get((port.number, port.protocol), set())
            if addresses and (not port.address or addresses & {"", port.address}):
                yield f"the holder of host port {port.number}"
        for rule in workload.rules:
            if rule.weight is not None or isinstance(rule, On):
                continue
            if isinstance(rule, Apart):
                is_kept = self._peers(rule.selector, rule.topology, node, ignoring) <= rule.at_most
            elif isinstance(rule, Near):
                is_kept = self._is_near(workload, rule, node, ignoring)
            else:
                is_kept = self._is_even(workload, rule, node, ignoring)
            if not is_kept:
                yield describe(rule)
        yield from self._objections(workload, node, ignoring)

    def _objections(
        self, workload: Workload, node: Node, ignoring: Collection[str]
    ) -> Iterator[str]:
        """Others' hard Apart rules that the newcomer would put over their limits."""
        service = workload.attributes.get(keys.WORKLOAD)
        far = [key for each in {None, service} for key in self._far_reaching.get(each, ())]
        for other, there in self._counted([*self.keys_on(node.name), *far], ignoring):
            for rule in other.rules:
                if not isinstance(rule, Apart) or rule.weight is not None:
                    continue
                domain = _domain(node, rule.topology)
                is_shared = domain is not None and domain == _domain(there, rule.topology)
                if is_shared and _picks(rule.selector, workload):
                    peers = self._peers(rule.selector, rule.topology, node, ignoring)
                    if peers - _picks(rule.selector, other) >= rule.at_most:
                        yield f"{describe(rule)} of {other.name}"

    def _is_near(
        self, workload: Workload, rule: Near, node: Node, ignoring: Collection[str]
    ) -> bool:
        if all(self._peers(rule.selector, each, node, ignoring) for each in rule.topologies):
            return True
        return (
            rule.may_start
            and _picks(rule.selector, workload)
            and all(_domain(node, each) is not None for each in rule.topologies)
            and not any(
                _domain(there, each) is not None
                for there in self._picked(rule.selector, ignoring)
                for each in rule.topologies
            )
        )

    def _is_even(
        self, workload: Workload, rule: Spread, node: Node, ignoring: Collection[str]
    ) -> bool:
        domain_of = {name: _domain(each, rule.topology) for name, each in self.nodes.items()}
        nodes = [n for n in self.nodes.values() if domain_of[n.name] is not None]
        if rule.counted is Counted.TOLERATED:
            nodes = [each for each in nodes if each.state.is_live and _tolerates(workload, each)]
        elif rule.counted is Counted.USABLE:
            usable: set[Hashable] = set()
            for each in nodes:
                if domain_of[each.name] not in usable and _is_open(each, workload):
                    usable.add(domain_of[each.name])
            nodes = [each for each in nodes if domain_of[each.name] in usable]
        counted = {each.name for each in nodes if holds(rule.among, each.attributes)}
        picked = self._picked(rule.selector, ignoring)
        counts = Counter(domain_of[each.name] for each in picked if each.name in counted)
        domains = {domain_of[name] for name in counted}
        least = min(counts[d] for d in domains) if len(domains) >= max(rule.min_domains, 1) else 0
        own = domain_of[node.name]
        skew = counts[own] + _picks(rule.selector, workload) - least
        return own is not None and skew <= rule.max_skew

    def _peers(
        self, selector: Predicate, topology: Topology, node: Node, ignoring: Collection[str]
    ) -> int:
        """The picked replicas in the node's domain."""
        if topology == NODE:
            here = self._counted(self.keys_on(node.name), ignoring)
            return sum(_picks(selector, other) for other, _ in here)
        domain = _domain(node, topology)
        picked = () if domain is None else self._picked(selector, ignoring)
        return sum(_domain(there, topology) == domain for there in picked)

    def _picked(self, selector: Predicate, ignoring: Collection[str]) -> Iterator[Node]:
        """The node of each picked replica."""
        service = _service_named(selector)
        suspects = self._replicas if service is None else self._by_service.get(service, ())
        for other, there in self._counted(suspects, ignoring):
            if _picks(selector, other):
                yield there

    def _counted(
        self, listed: Iterable[str], ignoring: Collection[str]
    ) -> Iterator[tuple[Workload, Node]]:
        for key in listed:
            workload, name = self._replicas[key]
            node = self.nodes.get(name)
            if node is not None and node.state.is_live and key not in ignoring:
                yield workload, node


def _picks(selector: Predicate, workload: Workload) -> bool:
    # Compiling the pattern of each neighbour would take longer than the rest of a decision.
    if (
        isinstance(selector, Regex)
        and (start := _PLAIN_START.fullmatch(selector.pattern))
        and start[1] not in "".join(workload.attributes.get(selector.key, ""))
    ):
        return False
    return holds(selector, workload.attributes)


def _unlist(lists: dict[_K, dict[str, None]], heading: _K, key: str) -> None:
    del lists[heading][key]
    if not lists[heading]:
        del lists[heading]


def _service_named(selector: Predicate) -> str | None:
    if isinstance(selector, OneOf) and selector.key == keys.WORKLOAD and len(selector.values) == 1:
        return min(selector.values)
    return None


def _kept_far(workload: Workload) -> set[str | None]:
    return {
        _service_named(rule.selector)
        for rule in workload.rules
        if isinstance(rule, Apart) and rule.weight is None and rule.topology != NODE
    }


def _domain(node: Node, topology: Topology) -> Hashable:
    return node.attributes.get(topology.key, () if topology.pooled else None)


def _tolerates(workload: Workload, node: Node) -> bool:
    return all(
        taint.effect is Effect.PREFER_NO_SCHEDULE
        or any(each.covers(taint) for each in workload.tolerations)
        for taint in node.taints
    )


def _is_open(node: Node, workload: Workload) -> bool:
    return (
        (node.state.is_live if workload.ignores_pause else node.state is NodeState.READY)
        and _tolerates(workload, node)
        and all(
            holds(rule.predicate, node.attributes)
            for rule in workload.rules
            if isinstance(rule, On) and rule.weight is None
        )
    )
