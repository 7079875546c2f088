"""What is still free on each node: resources and host ports, and how loaded that leaves it."""

from collections.abc import Mapping

import numpy as np

from roost.engine.arrays import Floats, Indexes, Ints
from roost.engine.compile.counts import Tally
from roost.engine.compile.nodes import NodeTable
from roost.model import CPU, MEMORY, UNLIMITED, Port, Request, Workload

# Load is a node's share of CPU plus its share of memory, in whole units so that releasing
# undoes booking exactly. Each replica also counts a hundredth, or those that request nothing
# would all go to one node.
_FULL = 2.0**32
_PER_REPLICA = _FULL // 100


class Capacity:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._free: dict[str, Ints] = {}
        self._ports: dict[tuple[int, str], dict[str, Tally]] = {}
        self.load: Floats = np.zeros(table.size)
        self._last_load: tuple[tuple[Request, ...], Floats] | None = None
        self._share: dict[str, Floats] = {}
        self.size: Floats = np.zeros(table.size)
        """Each node's CPU and memory, as shares of the most that any node has."""
        for resource in (CPU, MEMORY):
            total = self.free(resource)
            limited = (total > 0) & (total < UNLIMITED)
            self._share[resource] = np.where(limited, _FULL / np.maximum(total, 1), 0.0)
            self.size += np.minimum(total / total[limited].max(initial=1), 2.0)

    def free(self, resource: str) -> Ints:
        found = self._free.get(resource)
        if found is None:
            found = self._free[resource] = self._total(resource)
        return found

    def _total(self, resource: str) -> Ints:
        return np.array([node.capacity.get(resource, 0) for node in self._table.nodes], np.int64)

    def holders(self, port: Port) -> list[Tally]:
        """The replicas that hold a port which conflicts with this one."""
        by_address = self._ports.get((port.number, port.protocol), {})
        return [
            tally
            for address, tally in by_address.items()
            if tally.total and (not address or not port.address or address == port.address)
        ]

    def load_of(self, workload: Workload, nodes: Indexes | slice = slice(None)) -> Floats:
        """What one replica adds to the load of each of the nodes."""
        load: Floats | float = _PER_REPLICA
        for request in workload.requests:
            share = self._share.get(request.resource)
            if share is not None:
                load = share[nodes] * float(request.amount) + load
        return np.full_like(self.load[nodes], load) if isinstance(load, float) else np.floor(load)

    def load_with(self, workload: Workload) -> Floats:
        """Each node's load if it took one more replica."""
        # Batches come in order of size, so the last one often asked for the same.
        if self._last_load is None or self._last_load[0] != workload.requests:
            self._last_load = workload.requests, self.load_of(workload)
        return self.load + self._last_load[1]

    def book(self, workload: Workload, changes: Mapping[int, int]) -> None:
        """Takes what the replicas need, or gives it back for negative counts."""
        if len(changes) == 1:
            self._book_on_one(workload, *next(iter(changes.items())))
        else:
            nodes = np.fromiter(changes, np.intp, len(changes))
            counts = np.fromiter(changes.values(), np.int64, len(changes))
            for request in workload.requests:
                self.free(request.resource)[nodes] -= counts * request.amount
            self.load[nodes] += self.load_of(workload, nodes) * counts
        for port in dict.fromkeys(workload.ports):
            by_address = self._ports.setdefault((port.number, port.protocol), {})
            by_address.setdefault(port.address, Tally(self._table.size)).add(changes)
            if not by_address[port.address].total:
                del by_address[port.address]
            if not by_address:
                del self._ports[port.number, port.protocol]

    def _book_on_one(self, workload: Workload, node: int, count: int) -> None:
        """Searches book one node at a time, where making arrays would be most of the cost."""
        load = _PER_REPLICA
        for request in workload.requests:
            self.free(request.resource)[node] -= count * request.amount
            if (share := self._share.get(request.resource)) is not None:
                load += share.item(node) * request.amount
        self.load[node] += load // 1 * count

    def take_over(self, other: "Capacity", numbers: Mapping[int, int]) -> None:
        """Books what another table's nodes hold. `numbers` gives their numbers in this one.

        The caller renumbers `port_tallies`.
        """
        old, new = (np.array(list(each), np.intp) for each in (numbers, numbers.values()))
        self.load[new] = other.load[old]
        for resource, free in other._free.items():
            self.free(resource)[new] -= (other._total(resource) - free)[old]
        self._ports = other._ports

    def port_tallies(self) -> list[Tally]:
        return [tally for by_address in self._ports.values() for tally in by_address.values()]
