"""What is still free on each node: resources and host ports, and how loaded that leaves it.

All arithmetic about what fits is here, so that a new way of sharing a resource changes one file.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from roost.engine.arrays import PLENTY, Bools, Floats, Indexes, Ints
from roost.engine.state.counts import Tally
from roost.engine.state.nodes import NodeTable
from roost.model import CPU, MEMORY, UNLIMITED, Mode, Port, Request, WorkloadInfo

# Load is a node's share of CPU plus its share of memory, in whole units so that releasing
# undoes booking exactly. Each replica also counts a hundredth, or those that request nothing
# would all go to one node.
_FULL = 2.0**32
_PER_REPLICA = _FULL // 100
_MOST_KEPT_LOADS = 2**19  # Sizes times nodes.


def amount_in(requests: Sequence[Request], resource: str) -> int:
    for request in requests:
        if request.resource == resource:
            return request.amount
    return 0


def _size(workload: WorkloadInfo) -> tuple[int, int]:
    return amount_in(workload.requests, CPU), amount_in(workload.requests, MEMORY)


def _occupies(workload: WorkloadInfo) -> bool:
    return workload.mode is Mode.REPLICATED and not workload.terminating


class Capacity:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._free: dict[str, Ints] = {}
        self._floors: dict[str, int] = {}
        """No node has less free. Booking lowers them at a guess, which spares most scans."""
        self._ports: dict[tuple[int, str], dict[str, Tally]] = {}
        self.load: Floats = np.zeros(table.size)
        self.occupants: Ints = np.zeros(table.size, np.int64)
        """The replicas that keep each node in use. Per-node and terminating ones don't."""
        self._largest: dict[str, int] = {}
        self._loads: dict[tuple[int, int], Floats] = {}
        """What `load_with` adds, by CPU and memory. Most workloads ask for one of a few sizes."""
        self._span = 1 << table.size.bit_length()
        self._numbers = np.arange(table.size).astype(object)
        """One object for each node, in place of one for each replica."""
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

    def is_scarce(self, request: Request) -> bool:
        """Whether some node has too little free."""
        resource, amount = request.resource, request.amount
        if self._floors.get(resource, 0) >= amount:
            return False
        free = self.free(resource)
        least = self._floors[resource] = free.item(free.argmin()) if len(free) else amount
        return bool(least < amount)

    def short_of(self, request: Request) -> Bools | None:
        """The nodes with too little free, or `None` if there is no such node."""
        return self.free(request.resource) < request.amount if self.is_scarce(request) else None

    def overbooked(self, request: Request) -> Bools:
        return self.free(request.resource) < 0

    def room(self, requests: Sequence[Request], nodes: Indexes | slice = slice(None)) -> Ints:
        """How many replicas each node has room for."""
        room = np.full(self.load[nodes].shape, PLENTY, np.int64)
        for request in requests:
            np.minimum(room, self.free(request.resource)[nodes] // request.amount, out=room)
        return np.maximum(room, 0, out=room)

    def limit(self, room: Ints, request: Request, beside: Sequence[Request] = ()) -> None:
        """Lowers `room` to what one resource allows, after a replica with the requests `beside`."""
        free, taken = self.free(request.resource), amount_in(beside, request.resource)
        if not len(room):
            return
        least = free.item(free.argmin()) - taken
        if least // request.amount < room.item(room.argmax()):
            free = free - taken if taken else free
            np.minimum(room, (free if least >= 0 else free.clip(0)) // request.amount, out=room)

    def fits(self, requests: Sequence[Request]) -> Bools:
        fits = np.ones(self._table.size, np.bool_)
        for request in requests:
            fits &= self.free(request.resource) >= request.amount
        return fits

    def shortfall(self, request: Request, node: int) -> int:
        """How much must be freed on the node. It is 0 or less where the request fits."""
        free: int = self.free(request.resource).item(node)
        return request.amount - free

    def fits_on(
        self, requests: Sequence[Request], node: int, leaving: Sequence[Request] = ()
    ) -> bool:
        return all(self.shortfall(r, node) <= amount_in(leaving, r.resource) for r in requests)

    def is_overbooked(self, requests: Sequence[Request], node: int) -> bool:
        return any(self.free(request.resource).item(node) < 0 for request in requests)

    def has_tipped(self, requests: Sequence[Request], node: int, count: int) -> bool:
        """Whether the booking of so many, just made, began or ended a shortage on the node."""
        frees = ((self.free(r.resource).item(node), r.amount) for r in requests)
        return any((free < 0) != (free + count * amount < 0) for free, amount in frees)

    def coverage(self, requests: Sequence[Request]) -> Floats:
        """From 0 to 1, how much of what a replica needs is free on each node."""
        covered = np.zeros(self._table.size)
        for request in requests:
            covered += np.clip(self.free(request.resource) / request.amount, 0, 1) / len(requests)
        return covered

    def shares(self, requests: Sequence[Request]) -> list[float]:
        """Each as a share of the most that any node has, leaving aside those with no limit."""
        shares = []
        for request in requests:
            if (resource := request.resource) not in self._largest:
                total = self._total(resource)
                self._largest[resource] = int(total[total < UNLIMITED].max(initial=0)) or UNLIMITED
            shares.append(request.amount / self._largest[resource])
        return shares

    def matrices(self, workloads: Sequence[WorkloadInfo]) -> tuple[Ints, Ints]:
        """What each node has free, and what each workload needs, with a column for a resource."""
        names = sorted({request.resource for each in workloads for request in each.requests})
        free = np.array([self.free(name) for name in names], np.int64)
        needs = np.array([[amount_in(w.requests, n) for n in names] for w in workloads], np.int64)
        return free.reshape(len(names), self._table.size).T, needs.reshape(
            len(workloads), len(names)
        )

    def holders(self, port: Port) -> list[Tally]:
        """The replicas that hold a port which conflicts with this one."""
        by_address = self._ports.get((port.number, port.protocol), {})
        return [
            tally
            for address, tally in by_address.items()
            if tally.total and (not address or not port.address or address == port.address)
        ]

    def load_of(self, workload: WorkloadInfo, nodes: Indexes | slice = slice(None)) -> Floats:
        """What one replica adds to the load of each of the nodes."""
        load: Floats | float = _PER_REPLICA
        for request in workload.requests:
            share = self._share.get(request.resource)
            if share is not None:
                load = share[nodes] * float(request.amount) + load
        return np.full_like(self.load[nodes], load) if isinstance(load, float) else np.floor(load)

    def load_with(self, workload: WorkloadInfo) -> Floats:
        """Each node's load if it took one more replica, with the node's number as the fraction.

        So no two are equal, and a selection of the lowest needs no indexes beside it.
        """
        loads = self._loads.get(size := _size(workload))
        if loads is None:
            if len(self._loads) * self._table.size > _MOST_KEPT_LOADS:
                self._loads.clear()
            fractions = np.arange(self._table.size) / self._span
            loads = self._loads[size] = self.load_of(workload) + fractions
        return self.load + loads

    def favour_large_nodes(self) -> None:
        """Among those that are as loaded. Loads stay whole, as `load_with` needs them."""
        self.load -= np.unique(self.size, return_inverse=True)[1]

    def nodes_named(self, loads: Floats) -> list[int] | None:
        """By loads from `load_with`, unless one is too large for a float to hold its fraction."""
        if loads.item(loads.argmax()) * self._span >= 2.0**53:
            return None
        numbers = (loads * self._span).astype(np.int64) & (self._span - 1)
        nodes: list[int] = self._numbers[numbers].tolist()  # `take` refuses int64 on a Pi.
        return nodes

    def book(self, workload: WorkloadInfo, changes: Mapping[int, int]) -> None:
        """Takes what the replicas need, or gives it back for negative counts."""
        if len(changes) == 1:
            self._book_on_one(workload, *next(iter(changes.items())))
        else:
            nodes = np.fromiter(changes, np.intp, len(changes))
            most = max(distinct := set(changes.values()) or {0})
            counts: Ints | int = most
            if len(distinct) > 1:
                counts = np.fromiter(changes.values(), np.int64, len(changes))
            for request in workload.requests:
                np.subtract.at(self.free(request.resource), nodes, counts * request.amount)
                if most > 0 and request.resource in self._floors:
                    self._floors[request.resource] -= most * request.amount
            loads = self._loads.get(_size(workload))
            each = self.load_of(workload, nodes) if loads is None else np.floor(loads.take(nodes))
            np.add.at(self.load, nodes, each if distinct == {1} else each * counts)
            if _occupies(workload):
                np.add.at(self.occupants, nodes, counts)
        for port in dict.fromkeys(workload.ports) if workload.ports else ():
            by_address = self._ports.setdefault((port.number, port.protocol), {})
            by_address.setdefault(port.address, Tally(self._table.size)).add(changes)
            if not by_address[port.address].total:
                del by_address[port.address]
            if not by_address:
                del self._ports[port.number, port.protocol]

    def _book_on_one(self, workload: WorkloadInfo, node: int, count: int) -> None:
        """Searches book one node at a time, where making arrays would be most of the cost."""
        load = _PER_REPLICA
        for request in workload.requests:
            free = self.free(request.resource)
            left = free[node] = free.item(node) - count * request.amount
            if left < self._floors.get(request.resource, left):
                self._floors[request.resource] = left
            if (share := self._share.get(request.resource)) is not None:
                load += share.item(node) * request.amount
        self.load[node] += load // 1 * count
        if _occupies(workload):
            self.occupants[node] += count

    def take_over(self, other: "Capacity", numbers: Mapping[int, int]) -> None:
        """Books what another table's nodes hold. `numbers` gives their numbers in this one.

        The caller renumbers `port_tallies`.
        """
        old, new = (np.array(list(each), np.intp) for each in (numbers, numbers.values()))
        self.load[new], self.occupants[new] = other.load[old], other.occupants[old]
        for resource, free in other._free.items():
            self.free(resource)[new] -= (other._total(resource) - free)[old]
        self._ports, self._floors = other._ports, {}

    def port_tallies(self) -> list[Tally]:
        return [tally for by_address in self._ports.values() for tally in by_address.values()]
