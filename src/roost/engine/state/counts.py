"""How many replicas of some set are on each node."""

from collections.abc import Mapping

import numpy as np

from roost.engine.arrays import Bools, Indexes, Ints, sum_by
from roost.engine.state.nodes import Domains

_DENSE_FROM = 200  # Nodes. Past this, reading an array beats converting the dictionary.
_DENSE_SHARE = 8  # With one node in so many, an array takes about as much memory as the dictionary.
_FEW_DOMAINS = 64


class Tally:
    """Sparse, since most sets touch few nodes; a set that touches many also keeps an array."""

    __slots__ = ("_dense", "_sums", "by_node", "size", "total")

    def __init__(self, size: int) -> None:
        self.size = size
        self.by_node: dict[int, int] = {}
        self.total = 0
        self._dense: Ints | None = None
        self._sums: tuple[Domains, Ints] | None = None
        """The last `per_domain` over a few domains, which thousands of rules may ask for."""

    def add(self, changes: Mapping[int, int]) -> None:
        by_node, dense = self.by_node, self._dense
        self.total += sum(changes.values())
        self._sums = None
        if not by_node and dense is None:
            by_node.update(changes)
            return
        for node, change in changes.items():
            count = by_node.get(node, 0) + change
            if count:
                by_node[node] = count
            else:
                del by_node[node]
            if dense is not None:
                dense[node] = count

    def renumber(self, numbers: Mapping[int, int], size: int) -> None:
        """For a new list of nodes. `numbers` has the new number of each node that holds any."""
        self.by_node = {numbers[node]: count for node, count in self.by_node.items()}
        self.size, self._dense, self._sums = size, None, None

    def _is_dense(self) -> bool:
        return len(self.by_node) > max(_DENSE_FROM, self.size // _DENSE_SHARE)

    def nodes(self) -> Indexes:
        """Those that hold any."""
        if self._is_dense():
            return self.per_node().nonzero()[0]
        return np.fromiter(self.by_node, np.intp, len(self.by_node))

    def held(self) -> tuple[Indexes, Ints]:
        """The nodes that hold any, and how many each holds."""
        nodes = self.nodes()
        if self._is_dense():
            return nodes, self.per_node()[nodes]
        return nodes, np.fromiter(self.by_node.values(), np.int64, len(nodes))

    def per_node(self) -> Ints:
        """Not to be written to, or kept across a change."""
        if self._dense is not None:
            return self._dense
        dense = np.zeros(self.size, np.int64)
        if self.by_node:
            dense[list(self.by_node)] = list(self.by_node.values())
        if self._is_dense():
            self._dense = dense
        return dense

    def exceeding(self, count: int, domains: Domains) -> Bools:
        """The nodes whose domain holds more than so many."""
        if self.total <= count:
            return np.zeros(self.size, np.bool_)
        return domains.nodes_in(self.per_domain(domains) > count)

    def listed(self, domains: Domains) -> list[int]:
        """`per_domain` as a list."""
        return self.per_domain(domains).tolist() if self.total else [0] * (domains.count + 1)

    def per_domain(self, domains: Domains) -> Ints:
        """A new array. Its last entry stands for no domain, and is 0."""
        if not self.by_node:
            return np.zeros(domains.count + 1, np.int64)
        if self._sums is not None and self._sums[0] is domains:
            return self._sums[1].copy()
        nodes, counts = self.held()
        if domains.are_nodes:
            sums = np.zeros(domains.count + 1, np.int64)
            sums[nodes] = counts
        else:
            sums = sum_by(domains.of[nodes], counts, domains.count + 1)
            sums[-1] = 0
            if domains.count <= _FEW_DOMAINS:
                self._sums = domains, sums.copy()
        return sums
