"""Nodes as columns: predicates become masks, and topologies become domain numbers."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes
from roost.model import (
    AllOf,
    AnyOf,
    NodeInfo,
    NodeState,
    Not,
    OneOf,
    Predicate,
    SameText,
    TaintEffect,
    Toleration,
    TopologyKey,
)
from roost.model.node import untolerated
from roost.model.predicates import Test, folded

_MOST_MASKS = 4096
_MOST_SPLITS = 32
_NO_INDEXES: Indexes = np.zeros(0, np.intp)
FEW_DOMAINS = 12
"""Up to here, working with a mask for each domain beats looking up or sorting all nodes."""


class Split:
    """Some of the nodes, by domain. `domains` are those that have any."""

    def __init__(self, masks: Iterable[Bools]) -> None:
        found = {n: each for n, mask in enumerate(masks) if len(each := mask.nonzero()[0])}
        self.domains, self.nodes = list(found), list(found.values())
        sizes = list(map(len, self.nodes))
        self._widest = max(sizes, default=0)
        self._grid: Indexes | None = None
        """A row for each domain, so that one call serves all, unless most would be padding."""
        self._padding = _NO_INDEXES
        if self._widest * len(sizes) < 2 * sum(sizes):
            self._grid = np.full((len(sizes), self._widest), -1, np.intp)
            for row, nodes in enumerate(self.nodes):
                self._grid[row, : len(nodes)] = nodes
            self._padding = (self._grid.ravel() < 0).nonzero()[0]

    def lowest(self, key: Floats, count: int) -> Floats:
        """Up to so many, in a rising row for each domain. Short rows end in infinity."""
        if self._grid is None:
            rows = np.full((len(self.nodes), min(count, self._widest)), np.inf)
            for row, nodes in enumerate(self.nodes):
                rows[row, : len(nodes)] = _least(key.take(nodes), count)
        else:
            rows = key.take(self._grid)
            if len(self._padding):
                rows.put(self._padding, np.inf)
            rows = _least(rows, count)
        rows.sort()
        return rows


def _least(values: Floats, count: int) -> Floats:
    """Of each row, in no order. It rearranges `values`."""
    if count < values.shape[-1]:
        values.partition(count - 1)
    return values[..., :count]


class Domains:
    """A division of the nodes by value. `of` gives nodes in no domain the number `count`."""

    def __init__(self, values: Sequence[Hashable | None]) -> None:
        self.values = [value for value in dict.fromkeys(values) if value is not None]
        self.number = {value: number for number, value in enumerate(self.values)}
        self.count = len(self.values)
        self.of: Indexes = np.array([self.number.get(v, self.count) for v in values], np.intp)
        self.within: Bools = self.of < self.count
        # Then `of` is the identity, which lets counts stay sparse.
        self.are_nodes = self.count == len(values)
        self.cover_all = bool(self.within.all())
        self._splits: dict[bytes, Split] = {}
        self._latest: tuple[Bools, Split] | None = None

    def split(self, nodes: Bools) -> Split:
        """For a few domains only. Most workloads have one of a few masks."""
        if self._latest is not None and self._latest[0] is nodes:
            return self._latest[1]
        found = self._splits.get(key := nodes.tobytes())
        if found is None:
            if len(self._splits) >= _MOST_SPLITS:
                del self._splits[next(iter(self._splits))]
            found = self._splits[key] = Split(nodes & mask for mask in self.masks)
        if not nodes.flags.writeable:
            self._latest = nodes, found
        return found

    def nodes_in(self, chosen: Bools) -> Bools:
        """`chosen` has an entry for each domain, and a last one for no domain."""
        if self.are_nodes:
            return chosen[:-1]
        if self.count > FEW_DOMAINS:
            return chosen.take(self.of)
        nodes = ~self.within if chosen[-1] else np.zeros(len(self.of), np.bool_)
        for domain in chosen[:-1].nonzero()[0].tolist():
            nodes |= self.masks[domain]
        return nodes

    @cached_property
    def members(self) -> list[Indexes]:
        """The nodes of each domain."""
        ends = np.cumsum(np.bincount(self.of, minlength=self.count))
        return np.split(np.argsort(self.of, kind="stable"), ends[: self.count])[: self.count]

    @cached_property
    def masks(self) -> list[Bools]:
        return [self.of == number for number in range(self.count)]

    @cached_property
    def by_folded_text(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for number, value in enumerate(self.values):
            for text in _texts(value):
                found.setdefault(folded(text), []).append(number)
        return found

    @cached_property
    def has_lists(self) -> bool:
        return any(isinstance(value, tuple) for value in self.values)


def _texts(value: Hashable) -> Iterable[str]:
    return value if isinstance(value, tuple) else (str(value),)


class NodeTable:
    """What never changes about the nodes while a plan is made. Masks are shared: don't write."""

    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        self.nodes = nodes
        self.size = len(nodes)
        self.names = [node.name for node in nodes]
        self.index = {name: number for number, name in enumerate(self.names)}
        self.ready: Bools = np.array([node.state is NodeState.READY for node in nodes], np.bool_)
        self.live: Bools = np.array([node.state.is_live for node in nodes], np.bool_)
        self._taint_sets = Domains([node.taints for node in nodes])
        self._domains: dict[tuple[TopologyKey, ...], Domains] = {}
        self._cells: dict[tuple[Domains, ...], Domains] = {}
        self._masks: dict[Predicate, Bools] = {}
        self._effects = tuple({taint.effect for node in nodes for taint in node.taints})
        self._tolerated: dict[Hashable, Bools | None] = {}

    @property
    def cached(self) -> int:
        return len(self._domains) + len(self._cells) + len(self._masks) + len(self._tolerated)

    def forget(self) -> None:
        for cache in (self._domains, self._cells, self._masks, self._tolerated):
            cache.clear()

    def domains(self, *topologies: TopologyKey) -> Domains:
        """Nodes share a domain when they do in every one of the topologies."""
        found = self._domains.get(topologies)
        if found is None and any(each.pooled for each in topologies):
            # Where no node lacks the label there is no pool, and one set of counts serves both.
            plain = self.domains(*(TopologyKey(each.key) for each in topologies))
            if plain.cover_all:
                found = self._domains[topologies] = plain
        if found is None:
            columns = [self._column(topology) for topology in topologies]
            joined = [None if None in row else row for row in zip(*columns, strict=True)]
            found = Domains(columns[0] if len(columns) == 1 else joined)
            self._domains[topologies] = found
        return found

    def cells(self, divisions: tuple[Domains, ...]) -> Domains:
        """The coarsest division in which nodes of one cell are alike in all the given ones."""
        found = self._cells.get(divisions)
        if found is None:
            rows = zip(*(division.of.tolist() for division in divisions), strict=True)
            found = self._cells[divisions] = Domains(list(rows))
        return found

    def _column(self, topology: TopologyKey) -> list[Hashable | None]:
        missing = () if topology.pooled else None
        return [node.attributes.get(topology.key, missing) for node in self.nodes]

    def mask(self, predicate: Predicate) -> Bools:
        found = self._masks.get(predicate)
        if found is None:
            if len(self._masks) >= _MOST_MASKS:
                self._masks.clear()
            found = self._masks[predicate] = self._evaluate(predicate)
        return found

    def _evaluate(self, predicate: Predicate) -> Bools:
        if isinstance(predicate, Not):
            return ~self.mask(predicate.part)
        if isinstance(predicate, AllOf | AnyOf):
            every = isinstance(predicate, AllOf)
            result = np.full(self.size, every)
            for part in predicate.parts:
                (np.logical_and if every else np.logical_or)(result, self.mask(part), out=result)
            return result
        column = self.domains(TopologyKey(predicate.key))
        accepted = np.zeros(column.count + 1, np.bool_)
        accepted[_accepted_values(predicate, column)] = True
        return accepted[column.of]

    def tolerated(
        self, tolerations: tuple[Toleration, ...], effects: tuple[TaintEffect, ...]
    ) -> Bools | None:
        """The nodes with no untolerated taint of these effects, or `None` if that is all."""
        if len(effects) == 1 and effects[0] not in self._effects:
            return None
        key = (tolerations, effects)
        if key not in self._tolerated:
            sets = self._taint_sets
            fine = [
                not untolerated(self.nodes[nodes[0]].taints, tolerations, effects)
                for nodes in sets.members
            ]
            self._tolerated[key] = None if all(fine) else np.array(fine, np.bool_)[sets.of]
        return self._tolerated[key]


def _accepted_values(test: Test, column: Domains) -> list[int]:
    # Looking equality up keeps a rule per host name from costing hosts x rules in Python.
    if isinstance(test, OneOf) and not column.has_lists:
        return [column.number[value] for value in test.values if value in column.number]
    if isinstance(test, SameText):
        return column.by_folded_text.get(folded(test.text), [])
    return [n for n, value in enumerate(column.values) if any(map(test.accepts, _texts(value)))]
