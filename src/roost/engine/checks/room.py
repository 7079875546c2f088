"""Rules about what is free on a node: resources and host ports."""

from functools import cache, lru_cache

import numpy as np

from roost.engine.arrays import Bools, Indexes, Ints
from roost.engine.checks.base import Check, Wording
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.model import CPU, PODS, Port, Request
from roost.model.wording import amount_of


class RequestCheck(Check):
    def __init__(self, state: State, entry: Entry, request: Request) -> None:
        super().__init__(state, entry)
        self.request = request
        self.origin = request.origin
        if not self.origin.text:
            self.origin = entry.workload.origin.saying(_wording(request.resource, request.amount))
        self.free = state.capacity.free(request.resource)

    def faults(self) -> Bools | None:
        free, amount = self.free, self.request.amount
        return free < amount if len(free) and free.item(free.argmin()) < amount else None

    def relief(self, nodes: Indexes) -> Bools:
        return self.free[nodes] < 0

    def limit(self, room: Ints) -> None:
        np.minimum(room, np.maximum(self.free, 0) // self.request.amount, out=room)

    def wording(self) -> Wording:
        resource, amount = self.request.resource, self.request.amount
        of_what = "" if resource == CPU else f" of {resource}"
        nodes = self.state.table.nodes

        @cache  # Thousands of full nodes have the same few amounts free.
        def shortage(free: int, has_any: bool) -> str:
            if not has_any:
                return f"needs {amount_of(resource, amount)}{of_what}, and the node has none"
            if resource == PODS:
                return "the node holds as many pods as it may"
            exact = amount_of(resource, amount) == amount_of(resource, abs(free))
            needed, left = (amount_of(resource, x, exact=exact) for x in (amount, abs(free)))
            return f"needs {needed}{of_what}, {left} {'free' if free >= 0 else 'overbooked'}"

        return lambda node: shortage(self.free.item(node), bool(nodes[node].capacity.get(resource)))


@lru_cache(maxsize=256)
def _wording(resource: str, amount: int) -> str:
    return f"{resource} {amount_of(resource, amount)}"


class PortCheck(Check):
    def __init__(self, state: State, entry: Entry, port: Port) -> None:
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


class OnePerNodeCheck(Check):
    def __init__(self, state: State, entry: Entry) -> None:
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
