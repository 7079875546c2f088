"""Groups alike replicas into batches, and puts the hardest first."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from roost.engine.compile.entries import Claim, Entry, Group
from roost.engine.compile.state import State
from roost.model import UNLIMITED, Apart, Near, Workload


class Batch:
    """One workload, or several that are alike and have one replica each."""

    __slots__ = ("entries", "hardness", "workload")

    def __init__(self, entry: Entry) -> None:
        self.entries = [entry]
        self.workload = entry.workload
        self.hardness: tuple[float, ...] = ()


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
    largest: dict[str, int] = {}
    for batch in found.values():
        batch.hardness = _hardness(state, batch, largest)
    return sorted(found.values(), key=lambda batch: batch.hardness)


def _likeness(entry: Entry) -> Hashable:
    w = entry.workload
    return w.requests, w.ports, w.rules, w.tolerations, w.ignores_pause, w.priority, *entry.groups


def _hardness(state: State, batch: Batch, largest: dict[str, int]) -> tuple[float, ...]:
    """Few nodes to choose from, then heavy wishes, then size. Lower is harder."""
    workload = batch.workload
    choices = int(np.count_nonzero(state.open_to(workload)))
    if _takes_a_node_each(batch.entries[0]):
        choices //= workload.replicas * len(batch.entries) or 1
    size = 0.0
    for request in workload.requests:
        if request.resource not in largest:
            amounts = (node.capacity.get(request.resource, 0) for node in state.table.nodes)
            largest[request.resource] = max((a for a in amounts if a < UNLIMITED), default=0)
        size += request.amount / (largest[request.resource] or UNLIMITED)
    weight = max((rule.weight or 0 for rule in workload.rules), default=0)
    return state.table.size // max(choices, 1) * -1, -weight, -size


def _takes_a_node_each(entry: Entry) -> bool:
    return bool(entry.workload.ports) or any(
        claim.picks_owners and isinstance(claim.rule, Apart) and claim.rule.weight is None
        for claim in entry.claims
    )


class Sequencer:
    """Orders batches so that what others must be near comes just before them."""

    def __init__(self, all_batches: Sequence[Batch]) -> None:
        self._batch_of: Mapping[Entry, Batch] = {
            entry: batch for batch in all_batches for entry in batch.entries
        }
        self._seen: set[Batch | Group | Claim] = set()

    def order(self, level: Sequence[Batch]) -> Iterator[Batch]:
        """`level` holds the batches of one priority. Call it for the highest first."""
        for start in level:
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

    def _leaders(self, batch: Batch, level: Workload) -> list[Batch]:
        leaders = []
        for claim in batch.entries[0].claims:
            if isinstance(claim.rule, Apart) or claim.group in self._seen:
                continue
            members = [self._batch_of[m] for m in claim.group.members if m in self._batch_of]
            peers = [each for each in members if each.workload.priority >= level.priority]
            if peers:
                self._seen.add(claim.group)
            elif claim.rule.weight is None and not claim.group.tally.total:
                peers = members[:1]  # It can't run at all unless one of lower priority goes first.
            leaders += peers
        return leaders

    def _followers(self, batch: Batch, level: Workload) -> list[Batch]:
        followers = []
        for group in batch.entries[0].groups:
            for claim in group.claims.values():
                if isinstance(claim.rule, Near) and claim not in self._seen:
                    self._seen.add(claim)
                    owners = (self._batch_of.get(owner) for owner in claim.owners)
                    followers += [
                        each
                        for each in owners
                        if each is not None
                        and each.workload.priority == level.priority
                        and not each.entries[0].per_node
                    ]
        return sorted(followers, key=lambda each: each.hardness, reverse=True)
