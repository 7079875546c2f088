"""The replicas that a plan adds, while they may still be put elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from roost.engine.demand import waits_its_turn
from roost.engine.rules import admitting, order_dependent_checks
from roost.engine.rules.check import CLOSED
from roost.engine.state.compiled import Bookings, Changes, State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Step


class Draft:
    """The state holds `steps` when this is made. It then follows the `bookings`, in no order."""

    def __init__(self, state: State, bookings: Bookings, steps: Iterable[Step]) -> None:
        self.state, self._bookings = state, bookings
        self._added: dict[CompiledWorkload, Counter[int]] = defaultdict(Counter)
        self._movable: dict[int, dict[CompiledWorkload, None]] = defaultdict(dict)
        for step in steps:
            self._note(state.entries[step.workload], Counter(step.nodes))

    @property
    def added(self) -> Mapping[CompiledWorkload, Counter[int]]:
        """Counts may be 0."""
        for entry, changes in self._bookings.drain().items() if self._bookings else ():
            self._note(entry, changes)
        return self._added

    def movable_on(self, nodes: Iterable[int]) -> Changes:
        """Those that want every node never leave one."""
        added, held = self.added, defaultdict[CompiledWorkload, dict[int, int]](dict)
        for node in nodes:
            for entry in self._movable[node]:
                held[entry][node] = added[entry][node]
        return held

    def in_order(self) -> list[Step] | None:
        """Steps in which each replica is admitted in its turn, if this finds any."""
        state = self.state
        end = {entry: +counts for entry, counts in self.added.items() if +counts}
        ranked = sorted(end, key=lambda entry: (-entry.workload.priority, entry.index))
        # A replica that ends with no peer can only be the first of its group.
        lone = {e: self._without_peers(e, end[e]) for e in ranked if waits_its_turn(e)}
        left = {
            entry: Counter({node: end[entry][node] for node in (*lone[entry], *end[entry])})
            for entry in sorted(lone, key=lambda entry: not lone[entry])
        }
        with state.trial():
            state.add_all(end, -1)
            steps = [
                Step(e.index, nodes) for e in left if (nodes := _by_tracker(state, e, left[e]))
            ]
            state.apply(steps)
            steps += admit_in_turns(state, left)
            # Other rules only ever close nodes, so for these the end state speaks for all orders.
            others = [Step(e.index, sorted(end[e].elements())) for e in ranked if e not in lone]
            state.apply(others)
            steps += others + admit_in_turns(state, left)
        return None if any(counts.total() for counts in left.values()) else steps

    def _without_peers(self, entry: CompiledWorkload, held: Iterable[int]) -> list[int]:
        nodes = np.array(list(held), np.intp)
        checks = (each for each in order_dependent_checks(self.state, entry) if each.needs_peers)
        return [node for check in checks for node in nodes[check.relief(nodes) > 0].tolist()]

    def _note(self, entry: CompiledWorkload, changes: Mapping[int, int]) -> None:
        added = self._added[entry]
        added.update(changes)
        for node in () if entry.per_node else changes:
            if added[node]:
                self._movable[node][entry] = None
            else:
                self._movable[node].pop(entry, None)


def _by_tracker(state: State, entry: CompiledWorkload, left: Counter[int]) -> list[int]:
    """Takes nodes out of `left` in turn, without booking each, where one rule alone has a say."""
    if may_have_no_order(state, entry):
        return []
    (check,) = order_dependent_checks(state, entry)
    # The tracker would count a replica on a node that the rule leaves out.
    if check.settled() is not None or (tracker := check.tracker(left.total())) is None:
        return []
    waiting, order = defaultdict[int, list[int]](list), list[int]()
    for node in left.elements():
        waiting[tracker.domains.of.item(node)].append(node)
    while due := [d for d, nodes in waiting.items() if nodes and tracker.cost(d) < CLOSED]:
        for domain in due:  # A replica in one domain closes no other.
            tracker.add(domain)
            order.append(waiting[domain].pop())
    left.subtract(order)
    return order


def admit_in_turns(state: State, left: Mapping[CompiledWorkload, Counter[int]]) -> list[Step]:
    """Books as many as come to be admitted, and takes those out of `left`."""
    steps: list[Step] = []
    while True:
        before = len(steps)
        for entry, counts in left.items():
            nodes = []
            while counts.total():
                open_now = admitting(state, entry)
                node = next((n for n, count in counts.items() if count and open_now[n]), None)
                if node is None:
                    break
                counts[node] -= 1
                state.add(entry, node)
                nodes.append(node)
            if nodes:
                steps.append(Step(entry.index, nodes))
        if len(steps) == before:
            return steps


def may_have_no_order(state: State, entry: CompiledWorkload) -> bool:
    """Whether an end state that keeps the rules may still be out of reach, because of it."""
    if any(group.relying - {entry} for group in entry.groups):
        return True
    checks = order_dependent_checks(state, entry)
    return len(checks) > 1 or not all(check.has_an_order_for_each_end() for check in checks)


def may_end_broken(state: State, entry: CompiledWorkload) -> bool:
    """Whether some order admits it to an end state in which its rules don't hold."""
    checks = order_dependent_checks(state, entry)
    is_crossed = sum(not check.needs_peers for check in checks) > 1
    return is_crossed or not all(check.holds_after_each_order() for check in checks)
