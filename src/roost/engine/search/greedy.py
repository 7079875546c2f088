"""One pass over batches of alike replicas, hardest first, that books each decision as it goes."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from roost.engine.arrays import Indexes
from roost.engine.demand import lacking, waits_its_turn
from roost.engine.rules import changing_checks, room_checks
from roost.engine.search.look_ahead import keep_room, look_ahead_costs
from roost.engine.search.select_nodes import Round
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload, Group, PeerRule
from roost.model import Step, Strategy, WorkloadInfo


class Batch:
    """One workload, or several that are alike and have one replica each."""

    __slots__ = ("entries", "hardness", "workload")

    def __init__(self, entry: CompiledWorkload) -> None:
        self.entries = [entry]
        self.workload = entry.workload
        self.hardness: tuple[float, ...] = ()


class GreedyPass:
    """It may leave soft rules aside, for when they would cost a replica its place."""

    def __init__(
        self,
        state: State,
        strategy: Strategy,
        *,
        with_soft_rules: bool = True,
        closed: Indexes | None = None,
    ) -> None:
        self._closed = closed
        """Nodes that it leaves to per-node workloads."""
        self._state = state
        self._strategy = strategy
        self._with_soft_rules = with_soft_rules
        self._held: dict[Batch, dict[int, int]] = {}
        self.steps: list[Step] = []

    def run(
        self, batches: Sequence[Batch], progress: Callable[[int, int], None] | None = None
    ) -> list[Step]:
        """Keeps the given order within each priority, as far as Near rules allow."""
        sequencer = Sequencer(batches)
        ranked = sorted(batches, key=lambda batch: -batch.workload.priority)
        waiting: list[Batch] = []
        done = 0
        for _, same_priority in groupby(ranked, key=lambda batch: batch.workload.priority):
            level = list(same_priority)
            everywhere = [batch for batch in level if batch.entries[0].per_node]
            for batch in everywhere:
                if _meets_others(batch.entries[0]):
                    self._hold(batch)
                else:
                    self._place(batch)
            held_back = bool(self._held)
            others = [batch for batch in level if not batch.entries[0].per_node]
            for batch in sequencer.order(others + everywhere):
                self._release(batch)
                if self._place(batch) and (held_back or waits_its_turn(batch.entries[0])):
                    waiting.append(batch)
                done += 1
                if progress is not None:
                    progress(done, len(batches))
            for batch in everywhere:
                self._release(batch)
            waiting = self._try_again(waiting)
        return self.steps

    def _try_again(self, waiting: list[Batch]) -> list[Batch]:
        while True:
            placed = len(self.steps)
            for batch in waiting:
                self._place(batch)
            waiting = [
                each for each in waiting if self._pending(each) and waits_its_turn(each.entries[0])
            ]
            if len(self.steps) == placed:
                return waiting

    def _hold(self, batch: Batch) -> None:
        """Books a global service's resources and ports, while its rules yield to the others'."""
        state, entry = self._state, batch.entries[0]
        round_ = Round(state, entry, room_checks(state, entry), state.table.size, self._strategy)
        self._held[batch] = dict.fromkeys(round_.choose(), 1)
        state.capacity.book(batch.workload, self._held[batch])

    def _release(self, batch: Batch) -> None:
        if batch in self._held:
            self._state.capacity.book(batch.workload, dict.fromkeys(self._held.pop(batch), -1))

    def _pending(self, batch: Batch) -> int:
        first = batch.entries[0]
        if first.per_node:
            return self._state.table.size - len(first.namesakes.by_node)
        return sum(map(lacking, batch.entries))

    def _place(self, batch: Batch) -> int:
        """Returns how many are still pending."""
        state = self._state
        pending, entries = self._pending(batch), batch.entries
        if not (is_one := len(entries) == 1):
            entries = list(filter(lacking, entries))
        looks_ahead = True
        kept: list[tuple[WorkloadInfo, dict[int, int]]] = []
        while pending:
            entry = entries[0]
            checks = changing_checks(state, entry, now=True)
            if not self._with_soft_rules:
                checks = [each for each in checks if each.weight is None]
            pulls = look_ahead_costs(state, entry, pending) if looks_ahead else []
            closed = None if entry.per_node else self._closed
            nodes = Round(
                state, entry, checks, pending, self._strategy, pulls, is_one, closed
            ).choose()
            if not nodes and not kept:
                break
            if not nodes:  # Its own replicas come before those of its followers.
                self._give_back(kept)
                continue
            pending -= len(nodes)
            looks_ahead = bool(pulls) and any(look_ahead.lacks_room for look_ahead in pulls)
            if is_one:
                counts = dict.fromkeys(nodes, 1)
                state.book(entries, [counts if len(counts) == len(nodes) else Counter(nodes)])
                self.steps.append(Step(entry.index, nodes))
            else:
                served, entries = entries[: len(nodes)], entries[len(nodes) :]
                state.book(served, [{node: 1} for node in nodes])
                self.steps += [Step(e.index, [n]) for e, n in zip(served, nodes, strict=True)]
            if pulls and pending and not looks_ahead and self._strategy is Strategy.PACK:
                kept = keep_room(state, entry)
        self._give_back(kept)
        return pending

    def _give_back(self, kept: list[tuple[WorkloadInfo, dict[int, int]]]) -> None:
        while kept:
            workload, counts = kept.pop()
            self._state.capacity.book(workload, {node: -count for node, count in counts.items()})


def _meets_others(entry: CompiledWorkload) -> bool:
    """Whether a Near or Apart rule ties it to another workload, so that it may have to yield."""
    if any(
        member is not entry for peer_rule in entry.peer_rules for member in peer_rule.group.members
    ):
        return True
    return any(
        peer_rule.rule.binds_picked
        and peer_rule.rule.weight is None
        and entry not in peer_rule.owners
        for group in entry.groups
        for peer_rule in group.peer_rules.values()
    )


def batches(state: State) -> list[Batch]:
    """Those with replicas to place, hardest first."""
    found: dict[Hashable, Batch] = {}
    for namesakes in state.by_name.values():
        first_per_node = next((entry for entry in namesakes if entry.per_node), None)
        for entry in namesakes:
            if entry is first_per_node:
                found[entry] = Batch(entry)
            elif not entry.per_node and entry.workload.replicas > entry.placed.total:
                lone = entry.workload.replicas == 1 and len(namesakes) == 1
                key = _likeness(entry) if lone else entry
                if key in found:
                    found[key].entries.append(entry)
                else:
                    found[key] = Batch(entry)
    for batch in found.values():
        batch.hardness = _hardness(state, batch)
    return sorted(found.values(), key=lambda batch: batch.hardness)


def _likeness(entry: CompiledWorkload) -> Hashable:
    w = entry.workload
    return (
        w.requests,
        w.ports,
        w.rules,
        w.tolerations,
        w.ignores_pause,
        w.priority,
        w.quorum,
        *entry.groups,
    )


def _hardness(state: State, batch: Batch) -> tuple[float, ...]:
    """Few nodes to choose from, then heavy soft rules, then size. Lower is harder."""
    workload = batch.workload
    choices = int(np.count_nonzero(state.open_to(workload)))
    if _takes_a_node_each(batch.entries[0]):
        choices //= workload.replicas * len(batch.entries) or 1
    size = sum(state.capacity.shares(workload.requests))
    weight = 0
    for rule in workload.rules:
        weight = max(weight, rule.weight or 0)
    return state.table.size // max(choices, 1) * -1, -weight, -size


def _takes_a_node_each(entry: CompiledWorkload) -> bool:
    for peer_rule in entry.peer_rules:
        if peer_rule.picks_owners and peer_rule.rule.binds_picked and peer_rule.rule.weight is None:
            return True
    return bool(entry.workload.ports)


def _attracts_or_follows(entry: CompiledWorkload) -> bool:
    for peer_rule in entry.peer_rules:
        if peer_rule.rule.attracts_picked:
            return True
    return entry.is_awaited


class Sequencer:
    """Orders batches so that what others must be near comes just before them."""

    def __init__(self, all_batches: Sequence[Batch]) -> None:
        self._batch_of: Mapping[CompiledWorkload, Batch] = {
            entry: batch for batch in all_batches for entry in batch.entries
        }
        self._seen: set[Batch | Group | PeerRule] = set()

    def order(self, level: Sequence[Batch]) -> Iterator[Batch]:
        """`level` holds the batches of one priority. Call it for the highest first."""
        for start in level:
            if not _attracts_or_follows(start.entries[0]):
                yield start
                continue
            # A stack and not recursion, since a chain of rules may be thousands long.
            stack = [(start, False)]
            followers: list[Batch] = []
            while stack or followers:
                batch, ready = stack.pop() if stack else (followers.pop(), False)
                if ready:
                    yield batch
                    followers += self._followers(batch, start.workload)
                elif batch not in self._seen:
                    self._seen.add(batch)
                    stack.append((batch, True))
                    leaders = self._leaders(batch, start.workload)
                    stack += [(leader, False) for leader in reversed(leaders)]

    def _leaders(self, batch: Batch, level: WorkloadInfo) -> list[Batch]:
        leaders = []
        for peer_rule in batch.entries[0].peer_rules:
            if not peer_rule.rule.attracts_picked or peer_rule.group in self._seen:
                continue
            members = [self._batch_of[m] for m in peer_rule.group.members if m in self._batch_of]
            peers = [each for each in members if each.workload.priority >= level.priority]
            if peers:
                self._seen.add(peer_rule.group)
            elif peer_rule.rule.weight is None and not peer_rule.group.tally.total:
                peers = members[:1]  # It can't run at all unless one of lower priority goes first.
            leaders += peers
        return leaders

    def _followers(self, batch: Batch, level: WorkloadInfo) -> list[Batch]:
        followers = []
        for group in batch.entries[0].groups:
            for peer_rule in group.peer_rules.values():
                if peer_rule.rule.attracts_picked and peer_rule not in self._seen:
                    self._seen.add(peer_rule)
                    owners = (self._batch_of.get(owner) for owner in peer_rule.owners)
                    followers += [
                        each
                        for each in owners
                        if each is not None
                        and each.workload.priority == level.priority
                        and not each.entries[0].per_node
                    ]
        return sorted(followers, key=lambda each: each.hardness, reverse=True)
