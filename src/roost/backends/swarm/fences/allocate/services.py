"""The workloads that share out nodes, and the hard rules between them.

A set of nodes is an integer here, with one bit for each node of the problem.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from roost.engine.arrays import Bools
from roost.engine.state.nodes import NodeTable
from roost.engine.state.selectors import SelectorIndex
from roost.engine.state.workloads import CompiledWorkload
from roost.model import (
    NODE,
    Apart,
    Mode,
    Near,
    NodeInfo,
    Predicate,
    Problem,
    TopologyKey,
    WorkloadInfo,
    holds,
)
from roost.model.node import HARD_EFFECTS


class Revisions:
    """A problem's workloads by name, and the names that each selector picks."""

    def __init__(self, problem: Problem) -> None:
        self.revisions: dict[str, list[WorkloadInfo]] = {}
        for workload in problem.workloads:
            if not workload.terminating:
                self.revisions.setdefault(workload.name, []).append(workload)

    def ties(self, name: str) -> Iterator[Near | Apart]:
        """Its hard rules about other replicas, Spread aside."""
        for rule in self.revisions[name][0].rules:
            if rule.weight is None and isinstance(rule, Near | Apart):
                yield rule

    def picked(self, selector: Predicate) -> list[str]:
        return sorted(entry.workload.name for entry in self._index.group(selector).members)

    @cached_property
    def _index(self) -> SelectorIndex:
        firsts = (revisions[0] for revisions in self.revisions.values())
        return SelectorIndex(
            [CompiledWorkload(index, each, 0) for index, each in enumerate(firsts)], 0
        )


class NodeSets:
    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        self._table = NodeTable(nodes)
        self.bit = {node.name: 1 << number for number, node in enumerate(nodes)}
        self.all = (1 << len(nodes)) - 1
        self.ready = self._packed(self._table.ready)
        self.live = self._packed(self._table.live)
        self._domains: dict[TopologyKey, list[int]] = {}

    def of(self, names: Iterable[str]) -> int:
        """Leaves out names that the problem doesn't have."""
        return sum(filter(None, map(self.bit.get, set(names))))

    def names(self, nodes: int) -> frozenset[str]:
        digits = reversed(f"{nodes:b}")
        return frozenset([n for n, digit in zip(self.bit, digits, strict=False) if digit == "1"])

    def eligible(self, workload: WorkloadInfo) -> int:
        """By its hard On rules and the hard taints, whatever the nodes' state."""
        tolerated = self._table.tolerated(workload.tolerations, HARD_EFFECTS)
        nodes = self.all if tolerated is None else self._packed(tolerated)
        for predicate in workload.node_requirements:
            nodes &= self._packed(self._table.mask(predicate))
        return nodes

    def domains(self, topology: TopologyKey) -> list[int]:
        if topology not in self._domains:
            members = self._table.domains(topology).members
            self._domains[topology] = [sum(1 << n for n in each.tolist()) for each in members]
        return self._domains[topology]

    def widened(self, nodes: int, topology: TopologyKey) -> int:
        """All the nodes that share a domain with one of these."""
        if topology == NODE:
            return nodes
        return sum(domain for domain in self.domains(topology) if domain & nodes)

    @staticmethod
    def _packed(mask: Bools) -> int:
        return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def bits(nodes: int) -> Iterator[int]:
    while nodes:
        yield (lowest := nodes & -nodes)
        nodes ^= lowest


@dataclass(eq=False, slots=True)
class FencedService:
    name: str
    is_global: bool
    replicas: int
    per_node: int | None
    """The most replicas that the orchestrator itself lets it have on a node."""
    counts: Mapping[int, int]
    """Its replicas on live nodes, by bit."""
    running: int
    eligible: int
    granted: int = 0
    lingering: int = 0
    incoming: int = 0
    is_fixed: bool = False
    is_loose: bool = False
    separations: "list[Separation]" = field(default_factory=list)
    """Those that it carries, and those that pick it."""
    needs: "list[tuple[Near, list[FencedService]]]" = field(default_factory=list)
    """Its Near rules, each with its peers."""
    awaited_in: list[TopologyKey] = field(default_factory=list)
    """The topologies of the Near rules that pick it."""

    @property
    def missing(self) -> int:
        return 0 if self.is_global else max(self.replicas - sum(self.counts.values()), 0)

    def most_on(self, nodes: int, *, at_this_scale: bool) -> float:
        """The most replicas that the orchestrator could come to have on these nodes."""
        if not nodes:
            return 0
        most = float("inf")
        if self.per_node is not None:
            over = (max(self.counts[bit] - self.per_node, 0) for bit in bits(nodes & self.running))
            most = self.per_node * nodes.bit_count() + sum(over)
        if at_this_scale and not self.is_global:
            most = min(most, max(self.replicas, sum(self.counts.values())))
        return most


@dataclass(eq=False, slots=True)
class Separation:
    rule: Apart
    owner: FencedService
    picked: list[FencedService]

    def rivals_of(self, service: FencedService) -> list[FencedService]:
        """Those whose nodes bear on where the service may go."""
        if self.rule.at_most:
            return [
                each for each in {self.owner: 0, **dict.fromkeys(self.picked)} if each != service
            ]
        return [p for p in self.picked if p != service] if service == self.owner else [self.owner]

    def is_counted_for(self, service: FencedService) -> bool:
        """Whether keeping clear of its rivals' domains is not the whole of it."""
        is_own = service == self.owner and service in self.picked and self.rule.topology != NODE
        return is_own or self.rule.at_most > 0


def most_per_node(revisions: Sequence[WorkloadInfo], sets: NodeSets) -> int | None:
    """The limit on one node that a workload's rules about itself call for.

    A limit of k in a wider domain is kept as k nodes with one replica each or, where the domains
    are too small for that, as one node with k.
    """
    workload = revisions[0]
    if workload.mode is not Mode.REPLICATED:
        return 1
    limits = []
    for rule in workload.rules:
        if not isinstance(rule, Apart) or rule.weight is not None:
            continue
        if not holds(rule.selector, workload.attributes):
            continue
        limit = rule.at_most + 1
        if rule.topology != NODE and limit > 1:
            eligible, domains = sets.eligible(workload), sets.domains(rule.topology)
            running = sets.live & sets.of(node for each in revisions for node in each.running)
            room = sum(min(limit, (domain & eligible).bit_count()) for domain in domains)
            is_spread_out = any((domain & running).bit_count() > 1 for domain in domains)
            if is_spread_out or room >= sum(each.replicas for each in revisions):
                limit = 1
        limits.append(limit)
    return min(limits, default=None)


def services_of(
    known: Revisions, sets: NodeSets, names: Collection[str]
) -> dict[str, FencedService]:
    """These workloads, and those that their rules pick, in order of name."""
    carriers = sorted(name for name in names if name in known.revisions)
    rules = [(name, rule) for name in carriers for rule in known.ties(name)]
    everyone = {*carriers, *(name for _, rule in rules for name in known.picked(rule.selector))}
    services = {name: _service(known.revisions[name], sets) for name in sorted(everyone)}
    for name, rule in rules:
        owner = services[name]
        picked = [services[each] for each in known.picked(rule.selector)]
        if isinstance(rule, Near):
            owner.needs.append((rule, picked))
            for peer in picked:
                peer.awaited_in += rule.topologies
        elif picked and (picked != [owner] or rule.topology != NODE):
            separation = Separation(rule, owner, picked)
            for service in dict.fromkeys((owner, *picked)):
                service.separations.append(separation)
    return services


def _service(revisions: Sequence[WorkloadInfo], sets: NodeSets) -> FencedService:
    counts: dict[int, int] = {}
    eligible = 0
    for revision in revisions:
        eligible |= sets.eligible(revision)
        for node, count in revision.running.items():
            if count and (bit := sets.bit.get(node, 0) & sets.live):
                counts[bit] = counts.get(bit, 0) + count
    return FencedService(
        name=revisions[0].name,
        is_global=revisions[0].mode is not Mode.REPLICATED,
        replicas=sum(revision.replicas for revision in revisions),
        per_node=most_per_node(revisions, sets),
        counts=counts,
        running=sum(counts),
        eligible=eligible,
    )
