"""A compiled cluster that stays current as nodes and replicas come and go.

The gateway keeps each container under a key of its own. The scheduler keeps alike pods under one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Generic

from msgspec.structs import replace

from roost.engine.state.capacity import Capacity
from roost.engine.state.compiled import State
from roost.engine.state.counts import Tally
from roost.engine.state.live_selectors import LiveSelectorIndex
from roost.engine.state.nodes import NodeTable
from roost.engine.state.workloads import CompiledWorkload
from roost.engine.verify.occupancy import Key, Occupancy
from roost.model import NodeInfo, Predicate, Problem, WorkloadInfo

_MOST_REMEMBERED = 256


class LiveState(State, Generic[Key]):
    """Replicas on a node that is not listed, or not live, count for nothing until it is.

    Whoever searches calls `flush` first, and books only in trials.
    """

    selectors: LiveSelectorIndex

    def __init__(self) -> None:
        super().__init__(Problem((), ()))
        self.selectors = LiveSelectorIndex(0)
        self.occupancy = Occupancy[Key]()
        """The same facts in plain dictionaries, which the verifier reads."""
        self.by_key: dict[Key, CompiledWorkload] = {}
        self._namesakes: dict[tuple[str, str], tuple[Tally, dict[CompiledWorkload, None]]] = {}
        self._unbooked: dict[Key, Counter[str]] = defaultdict(Counter)

    def define(self, key: Key, workload: WorkloadInfo, adding: Mapping[str, int] = {}) -> None:
        """Says what the key's replicas are, or have become. Their number is not read from it."""
        self._remove_key(key)
        self.occupancy.define(key, workload)
        for node, count in adding.items():
            self.occupancy.book(key, node, count)
        entry = self.by_key[key] = self._enter(workload)
        self._book_by_name(entry, self.occupancy.replicas[key])

    def forget(self, key: Key) -> None:
        """With any replicas that it has."""
        self._remove_key(key)
        self.occupancy.forget(key)
        self._trim()

    def assign(self, key: Key, node: str, count: int = 1) -> None:
        self.occupancy.book(key, node, count)
        self._unbooked[key][node] += count

    def flush(self) -> None:
        """Assignments reach the arrays only here, a workload at a time, which is far quicker."""
        for key, changes in self._unbooked.items():
            self._book_by_name(self.by_key[key], changes)
        self._unbooked.clear()
        self._trim()

    def set_nodes(self, nodes: Sequence[NodeInfo]) -> None:
        self.flush()
        before, after = self.occupancy.nodes, {node.name: node for node in nodes}
        for name in {**before, **after}:
            if _live_capacity(before.get(name)) != _live_capacity(after.get(name)):
                for key, count in self.occupancy.residents.get(name, {}).items():
                    self._unbooked[key][name] = count
        for key, counts in self._unbooked.items():
            self._book_by_name(self.by_key[key], {name: -count for name, count in counts.items()})
        self._renumber(NodeTable(tuple(nodes)))
        self.occupancy.nodes = after
        self.flush()

    def nodes_with(self, selector: Predicate) -> set[str]:
        self.flush()
        return {self.table.names[node] for node in self.selectors.group(selector).tally.by_node}

    @contextmanager
    def wanting(self, counts: Mapping[Key, int]) -> Iterator[None]:
        """As the planner takes it: these lack so many, and it need look at no others."""
        wanted = {self.by_key[key]: count for key, count in counts.items()}
        self.by_name = {}
        for key in dict.fromkeys(_revision_of(entry.workload) for entry in wanted):
            staying = (each for each in self._namesakes[key][1] if not each.workload.terminating)
            self.by_name.setdefault(key[0], []).extend(staying)
        at_rest = {entry: entry.workload for each in self.by_name.values() for entry in each}
        for entry, workload in at_rest.items():
            replicas = entry.placed.total + wanted.get(entry, 0)
            entry.workload = replace(workload, replicas=replicas, running={})
        try:
            yield
        finally:
            self.by_name = {}
            for entry, workload in at_rest.items():
                entry.workload = workload

    @contextmanager
    def considering(self, workload: WorkloadInfo) -> Iterator[CompiledWorkload]:
        """A workload that has no key, and is gone again afterwards."""
        self.flush()
        entry = self._enter(workload)
        try:
            yield entry
        finally:
            self._leave(entry)

    def _remove_key(self, key: Key) -> None:
        self._unbooked.pop(key, None)
        if (entry := self.by_key.pop(key, None)) is not None:
            self._leave(entry)

    def _enter(self, workload: WorkloadInfo) -> CompiledWorkload:
        entry = CompiledWorkload(len(self.entries), workload, self.table.size)
        self.entries.append(entry)
        self.selectors.enter(entry)
        for rule in workload.rules:
            if rule.counts_replicas:
                self.selectors.hold(rule.selector)
        self._compile_rules(entry)
        if (key := _revision_of(workload)) not in self._namesakes:
            self._namesakes[key] = Tally(self.table.size), {}
        tally, namesakes = self._namesakes[key]
        entry.namesakes = entry.placed if workload.terminating else tally
        namesakes[entry] = None
        return entry

    def _leave(self, entry: CompiledWorkload) -> None:
        self.lift([entry])
        last = self.entries.pop()
        if last is not entry:
            self.entries[entry.index], last.index = last, entry.index
        self.selectors.leave(entry)
        for peer_rule in entry.peer_rules:
            del peer_rule.owners[entry]
            if not peer_rule.owners:
                peer_rules = peer_rule.group.peer_rules
                del peer_rules[next(key for key, each in peer_rules.items() if each is peer_rule)]
        for rule in entry.workload.rules:
            if rule.counts_replicas:
                group = self.selectors.release(rule.selector)
                group.relying.discard(entry)
                group.soft_carriers.pop(entry, None)
        _, namesakes = self._namesakes[_revision_of(entry.workload)]
        del namesakes[entry]
        if not namesakes:
            del self._namesakes[_revision_of(entry.workload)]

    def _book_by_name(self, entry: CompiledWorkload, changes: Mapping[str, int]) -> None:
        index, is_live = self.table.index, self.table.live.item
        listed = ((index[name], count) for name, count in changes.items() if name in index)
        self.book([entry], [{node: count for node, count in listed if count and is_live(node)}])

    def _trim(self) -> None:
        """Bounds what is cached for rules that may never come again."""
        self.selectors.trim()
        if len(self._remembered) + self.table.cached > _MOST_REMEMBERED:
            self._remembered.clear()
            self.table.forget()

    def _renumber(self, table: NodeTable) -> None:
        """Nothing may be booked on a node that goes, or whose capacity changes."""
        old, capacity = self.table, Capacity(table)
        numbers = {old.index[name]: new for name, new in table.index.items() if name in old.index}
        capacity.take_over(self.capacity, numbers)
        self.table, self.capacity = table, capacity
        self._remembered.clear()
        if table.names != old.names:
            self.selectors.resize(table.size)
            for tally in self._tallies():
                tally.renumber(numbers, table.size)

    def _tallies(self) -> Iterator[Tally]:
        yield from self.capacity.port_tallies()
        yield from (tally for tally, _ in self._namesakes.values())
        yield from (entry.placed for entry in self.entries)
        for group in self.selectors.groups():
            yield from (group.tally, group.leaving)
            yield from (peer_rule.tally for peer_rule in group.peer_rules.values())


def _revision_of(workload: WorkloadInfo) -> tuple[str, str]:
    return workload.name, workload.revision


def _live_capacity(node: NodeInfo | None) -> object:
    return node.capacity if node is not None and node.state.is_live else None
