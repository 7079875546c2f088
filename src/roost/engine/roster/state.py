"""The engine's state, with one entry for each replica, and with entries and nodes that change."""

from collections import Counter
from collections.abc import Iterator, Sequence

from roost.engine.capacity import Capacity
from roost.engine.entry import Entry
from roost.engine.nodes import NodeTable
from roost.engine.roster.census import LiveCensus
from roost.engine.state import State
from roost.engine.tally import Tally
from roost.model import Node, On, Problem, Workload

_MOST_REMEMBERED = 256


class LiveState(State):
    census: LiveCensus

    def __init__(self) -> None:
        super().__init__(Problem((), ()))
        self.census = LiveCensus(0)
        self._namesakes: dict[str, Tally] = {}
        self._names: Counter[str] = Counter()

    def enter(self, workload: Workload) -> Entry:
        """An entry that is on no node yet."""
        entry = Entry(len(self.entries), workload, self.table.size)
        self.entries.append(entry)
        self.census.enter(entry)
        for rule in workload.rules:
            if not isinstance(rule, On):
                self.census.hold(rule.selector)
        self._compile_rules(entry)
        entry.namesakes = self._namesakes.setdefault(workload.name, Tally(self.table.size))
        self._names[workload.name] += 1
        return entry

    def leave(self, entry: Entry) -> None:
        self.lift(entry)
        last = self.entries.pop()
        if last is not entry:
            self.entries[entry.index], last.index = last, entry.index
        self.census.leave(entry)
        for claim in entry.claims:
            del claim.owners[entry]
            if not claim.owners:
                claims = claim.group.claims
                del claims[next(key for key, each in claims.items() if each is claim)]
        for rule in entry.workload.rules:
            if not isinstance(rule, On):
                self.census.release(rule.selector).relying.discard(entry)
        name = entry.workload.name
        self._names[name] -= 1
        if not self._names[name]:
            del self._names[name], self._namesakes[name]

    def seat(self, entry: Entry, node: str) -> None:
        """Books a replica that is not booked, if its node is listed and live."""
        number = self.table.index.get(node)
        if number is not None and self.table.live[number]:
            self.book([entry], [{number: 1}])

    def lift(self, entry: Entry) -> None:
        self.book([entry], [dict.fromkeys(entry.placed.by_node, -1)])

    def trim(self) -> None:
        """Bounds what is cached for rules that may never come again."""
        self.census.trim()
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
            self.census.resize(table.size)
            for tally in self._tallies():
                tally.renumber(numbers, table.size)

    def _tallies(self) -> Iterator[Tally]:
        yield from self.capacity.port_tallies()
        yield from self._namesakes.values()
        yield from (entry.placed for entry in self.entries)
        for group in self.census.groups():
            yield from (group.tally, group.leaving)
            yield from (claim.tally for claim in group.claims.values())
