"""The engine's state, with entries and nodes that change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from roost.engine.compile.capacity import Capacity
from roost.engine.compile.counts import Tally
from roost.engine.compile.entries import Entry
from roost.engine.compile.nodes import NodeTable
from roost.engine.compile.state import State
from roost.engine.roster.selectors import LiveSelectorIndex
from roost.model import Node, On, Problem, Workload

_MOST_REMEMBERED = 256


class LiveState(State):
    selectors: LiveSelectorIndex

    def __init__(self) -> None:
        super().__init__(Problem((), ()))
        self.selectors = LiveSelectorIndex(0)
        self._namesakes: dict[str, Tally] = {}
        self._names: Counter[str] = Counter()

    def enter(self, workload: Workload) -> Entry:
        """An entry that is on no node yet."""
        entry = Entry(len(self.entries), workload, self.table.size)
        self.entries.append(entry)
        self.selectors.enter(entry)
        for rule in workload.rules:
            if not isinstance(rule, On):
                self.selectors.hold(rule.selector)
        self._compile_rules(entry)
        namesakes = self._namesakes.setdefault(workload.name, Tally(self.table.size))
        entry.namesakes = entry.placed if workload.terminating else namesakes
        self._names[workload.name] += 1
        return entry

    def leave(self, entry: Entry) -> None:
        self.lift(entry)
        last = self.entries.pop()
        if last is not entry:
            self.entries[entry.index], last.index = last, entry.index
        self.selectors.leave(entry)
        for claim in entry.claims:
            del claim.owners[entry]
            if not claim.owners:
                claims = claim.group.claims
                del claims[next(key for key, each in claims.items() if each is claim)]
        for rule in entry.workload.rules:
            if not isinstance(rule, On):
                self.selectors.release(rule.selector).relying.discard(entry)
        name = entry.workload.name
        self._names[name] -= 1
        if not self._names[name]:
            del self._names[name], self._namesakes[name]

    def seat(self, entry: Entry, changes: Mapping[str, int]) -> None:
        """Books replicas by node name, where the node is listed and live."""
        index, is_live = self.table.index, self.table.live.item
        listed = ((index[name], count) for name, count in changes.items() if name in index)
        self.book([entry], [{node: count for node, count in listed if count and is_live(node)}])

    def trim(self) -> None:
        """Bounds what is cached for rules that may never come again."""
        self.selectors.trim()
        if len(self._remembered) + self.table.cached > _MOST_REMEMBERED:
            self._remembered.clear()
            self.table.forget()

    def change_nodes(self, nodes: Sequence[Node]) -> None:
        """Nothing may be booked on a node that goes, or whose capacity changes."""
        old, table = self.table, NodeTable(nodes)
        numbers = {old.index[name]: new for name, new in table.index.items() if name in old.index}
        capacity = Capacity(table)
        capacity.take_over(self.capacity, numbers)
        self.table, self.capacity = table, capacity
        self._remembered.clear()
        if table.names != old.names:
            self.selectors.resize(table.size)
            for tally in self._tallies():
                tally.renumber(numbers, table.size)

    def _tallies(self) -> Iterator[Tally]:
        yield from self.capacity.port_tallies()
        yield from self._namesakes.values()
        yield from (entry.placed for entry in self.entries)
        for group in self.selectors.groups():
            yield from (group.tally, group.leaving)
            yield from (claim.tally for claim in group.claims.values())


def unsteady(before: Mapping[str, Node], after: Mapping[str, Node]) -> list[str]:
    """The nodes whose bookings must be lifted for the change, and made again."""

    def footing(node: Node | None) -> object:
        return node.capacity if node is not None and node.state.is_live else None

    return [n for n in {**before, **after} if footing(before.get(n)) != footing(after.get(n))]
