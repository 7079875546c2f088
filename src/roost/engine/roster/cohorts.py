"""A compiled cluster that stays current, in which alike replicas share an entry."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Generic

from msgspec.structs import replace

from roost.engine.compile.entries import Entry
from roost.engine.roster.state import LiveState, unsteady
from roost.engine.verify.arrivals import Key, Occupancy
from roost.model import Node, Workload


class Cohorts(Generic[Key]):
    """Replicas on a node that is not listed are kept, and count for nothing until it is."""

    def __init__(self) -> None:
        self.occupancy = Occupancy[Key]()
        """The same facts in plain dictionaries, which the verifier reads."""
        self.entries: dict[Key, Entry] = {}
        self._state = LiveState()
        self._namesakes: dict[str, dict[Entry, None]] = defaultdict(dict)
        self._uncompiled: dict[Key, Counter[str]] = defaultdict(Counter)

    def compiled(self) -> LiveState:
        """Bookings reach the arrays only here, a workload at a time, which is far quicker."""
        for key, changes in self._uncompiled.items():
            self._state.seat(self.entries[key], changes)
        self._uncompiled.clear()
        self._state.trim()
        return self._state

    def set_nodes(self, nodes: Sequence[Node]) -> None:
        state, occupancy = self.compiled(), self.occupancy
        after = {node.name: node for node in nodes}
        for name in unsteady(occupancy.nodes, after):
            for key, count in occupancy.residents.get(name, {}).items():
                self._uncompiled[key][name] = count
        for key, counts in self._uncompiled.items():
            state.seat(self.entries[key], {name: -count for name, count in counts.items()})
        state.change_nodes(tuple(nodes))
        occupancy.nodes = after

    def define(self, key: Key, workload: Workload) -> None:
        """Says what the key's replicas are, or have become. Their number is not read from it."""
        seats = self.occupancy.seats[key]
        workload = replace(workload, replicas=0, running={})
        self._leave(key)
        self.occupancy.workloads[key] = workload
        entry = self.entries[key] = self._state.enter(workload)
        self._namesakes[workload.name][entry] = None
        self._uncompiled[key] = seats.copy()

    def forget(self, key: Key) -> None:
        """For a key that has no replica left."""
        self._leave(key)
        self.occupancy.workloads.pop(key, None)
        self.occupancy.seats.pop(key, None)

    def book(self, key: Key, node: str, count: int = 1) -> None:
        self.occupancy.book(key, node, count)
        self._uncompiled[key][node] += count

    @contextmanager
    def wanting(self, counts: Mapping[Key, int]) -> Iterator[LiveState]:
        """The state as the planner takes it: these lack so many, and it need look at no others."""
        state = self._state
        wanted = {self.entries[key]: count for key, count in counts.items()}
        state.by_name = {
            name: [entry for entry in self._namesakes[name] if not entry.workload.terminating]
            for name in dict.fromkeys(entry.workload.name for entry in wanted)
        }
        at_rest = {entry: entry.workload for each in state.by_name.values() for entry in each}
        for entry, workload in at_rest.items():
            entry.workload = replace(workload, replicas=entry.placed.total + wanted.get(entry, 0))
        try:
            yield state
        finally:
            state.by_name = {}
            for entry, workload in at_rest.items():
                entry.workload = workload

    def _leave(self, key: Key) -> None:
        self._uncompiled.pop(key, None)
        if (entry := self.entries.pop(key, None)) is not None:
            self._state.leave(entry)
            del self._namesakes[entry.workload.name][entry]
            if not self._namesakes[entry.workload.name]:
                del self._namesakes[entry.workload.name]
