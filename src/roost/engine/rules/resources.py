"""Rules about what is free on a node: resources and host ports."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial, reduce

import numpy as np

from roost.engine.arrays import Bools, Indexes, Ints, Numbers
from roost.engine.program import Sum
from roost.engine.rules.check import Check, Wording
from roost.engine.rules.encoding import Encoding
from roost.engine.rules.penalties import Penalties, Penalty
from roost.engine.state.capacity import amount_in
from roost.engine.state.compiled import State
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import CompiledWorkload
from roost.model import CPU, NODE, PODS, Port, Request
from roost.model.wording import amount_of


class RequestCheck(Check):
    def __init__(self, state: State, entry: CompiledWorkload, request: Request) -> None:
        super().__init__(state, entry)
        self.request, self.amount, self._capacity = request, request.amount, state.capacity
        self.origin = request.origin
        if not self.origin.text:
            self.origin = entry.workload.origin.saying(_wording(request.resource, request.amount))

    def faults(self) -> Bools | None:
        return self._capacity.short_of(self.request)

    def relief(self, nodes: Indexes) -> Bools:
        return self._capacity.overbooked(self.request)[nodes]

    def limit(self, room: Ints) -> None:
        self._capacity.limit(room, self.request)

    def wording(self) -> Wording:
        resource, amount = self.request.resource, self.request.amount
        of_what = "" if resource == CPU else f" of {resource}"
        nodes, frees = self.state.table.nodes, self._capacity.free(resource)

        @cache  # Thousands of full nodes have the same few amounts free.
        def shortage(free: int, has_any: bool) -> str:
            if not has_any:
                return f"needs {amount_of(resource, amount)}{of_what}, and the node has none"
            if resource == PODS:
                return "the node holds as many pods as it may"
            exact = amount_of(resource, amount) == amount_of(resource, abs(free))
            needed, left = (amount_of(resource, x, exact=exact) for x in (amount, abs(free)))
            return f"needs {needed}{of_what}, {left} {'free' if free >= 0 else 'overbooked'}"

        return lambda node: shortage(frees.item(node), bool(nodes[node].capacity.get(resource)))

    def wording_keys(self) -> Sequence[Numbers]:
        resource, nodes = self.request.resource, self.state.table.nodes
        has_any = self.state.remember(
            ("has", resource), lambda: np.array([bool(n.capacity.get(resource)) for n in nodes])
        )
        return self._capacity.free(resource), has_any

    def blockers(
        self, node: int, residents: Sequence[CompiledWorkload]
    ) -> list[tuple[CompiledWorkload, int]]:
        short, resource = self._capacity.shortfall(self.request, node), self.request.resource
        amounts = {e: n for e in residents if (n := amount_in(e.workload.requests, resource))}
        if sum(amount * e.placed.by_node[node] for e, amount in amounts.items()) < short:
            return []
        # The smallest that is enough by itself, or else the largest.
        ranked = sorted(amounts, key=lambda e: (amounts[e] < short, abs(amounts[e] - short)))
        return [(entry, node) for entry in ranked]

    def encode(self, encoding: Encoding) -> None:
        if not encoding.is_new(resource := self.request.resource):
            return
        shares: dict[int, Sum] = defaultdict(Sum)
        free = self._capacity.free(resource)
        for entry, variables in encoding.replicas.items():
            amount = amount_in(entry.workload.requests, resource)
            for node, variable in variables.items() if amount else ():
                shares[node].add(variable, amount / free.item(node))
        for share in shares.values():
            if share.most > 1:
                encoding.program.at_most(share, 1)


@lru_cache(maxsize=256)
def _wording(resource: str, amount: int) -> str:
    return f"{resource} {amount_of(resource, amount)}"


class PortCheck(Check):
    def __init__(self, state: State, entry: CompiledWorkload, port: Port) -> None:
        super().__init__(state, entry)
        self.port = port
        self.name = f"host port {port.number}/{port.protocol}"
        self.origin = port.origin if port.origin.text else entry.workload.origin.saying(self.name)

    def _holders(self) -> Ints:
        holders = np.zeros(self.state.table.size, np.int64)
        for tally in self.state.capacity.holders(self.port):
            holders += tally.per_node()
        return holders

    def faults(self) -> Bools:
        return self._holders() > 0

    def relief(self, nodes: Indexes) -> Bools:
        # A replica may hold one port on several addresses without conflicting with itself.
        own = sum(_conflict(self.port, port) for port in set(self.entry.workload.ports))
        return self._holders()[nodes] > own

    def limit(self, room: Ints) -> None:
        np.minimum(room, self._holders() == 0, out=room)

    def wording(self) -> Wording:
        rivals = [
            entry
            for entry in self.state.entries
            if entry.workload.ports and any(_conflict(self.port, p) for p in entry.workload.ports)
        ]
        # Later ones win, so that another holder is named before the workload itself.
        rivals.sort(key=lambda entry: entry is not self.entry)
        holder = {node: entry.workload.name for entry in rivals for node in entry.placed.by_node}
        return lambda node: f"{self.name} is taken by {holder.get(node, 'another replica')}"

    def blockers(
        self, node: int, residents: Sequence[CompiledWorkload]
    ) -> list[tuple[CompiledWorkload, int]]:
        number = self.port.number
        return [(e, node) for e in residents if any(p.number == number for p in e.workload.ports)]

    def encode(self, encoding: Encoding) -> None:
        own = self.port
        if not encoding.is_new(own):
            return
        holders: dict[int, Sum] = defaultdict(Sum)
        for entry, variables in encoding.replicas.items():
            # Two that hold it on different addresses don't conflict with each other.
            ports = (port for port in entry.workload.ports if _conflict(own, port))
            if any(port.address in ("", own.address) for port in ports):
                for node, variable in variables.items():
                    holders[node].add(variable)
        for held in holders.values():
            encoding.program.at_most(held, 1)

    def penalise(self, penalties: Penalties) -> None:
        port = self.port
        if not penalties.is_new((port.number, port.protocol, port.address)):
            return
        ported = (entry for entry in self.state.entries if entry.workload.ports)
        rivals = {e: None for e in ported if any(_conflict(port, p) for p in e.workload.ports)}
        holders = {
            entry: None
            for entry in rivals
            if any(_conflict(port, p) and p.address == port.address for p in entry.workload.ports)
        }
        nodes = self.state.table.domains(NODE)
        held, taken = partial(_count, holders), partial(_count, rivals)
        penalties.found.append(Penalty(nodes, holders, rivals, held, taken, _clashes, None))


def _count(entries: Iterable[CompiledWorkload], nodes: Domains) -> Ints:
    return reduce(np.add, (entry.placed.per_domain(nodes) for entry in entries))


def _clashes(holders: int, rivals: int) -> int:
    return holders * max(rivals - 1, 0)


class OnePerNodeCheck(Check):
    def __init__(self, state: State, entry: CompiledWorkload) -> None:
        super().__init__(state, entry)
        self.origin = entry.workload.origin.saying("one replica on each node")

    def faults(self) -> Bools:
        return self.entry.namesakes.per_node() > 0

    def relief(self, nodes: Indexes) -> Bools:
        return nodes < 0  # Two on a node are a rollout under way, and no fault to mend.

    def limit(self, room: Ints) -> None:
        np.minimum(room, ~self.faults(), out=room)

    def wording(self) -> Wording:
        return lambda node: "the node already has its replica"


def _conflict(one: Port, other: Port) -> bool:
    return (one.number, one.protocol) == (other.number, other.protocol) and (
        not one.address or not other.address or one.address == other.address
    )
