"""The nodes to plan for, and what-ifs on them. Readers are imported when a cluster is made."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, overload

from roost.api import checks
from roost.api.nodes import LabeledNode, NamedNode, Topology

if TYPE_CHECKING:
    from roost.api.planning.cluster_state import ClusterState


class Cluster:
    """Nodes, and what runs on them. It never changes: a what-if gives a new one."""

    __slots__ = ("_state",)
    _state: "ClusterState"

    def __init__(self) -> None:
        raise TypeError("Make a cluster with Cluster.load(path) or Cluster.of(nodes).")

    @staticmethod
    def load(*paths: str | os.PathLike[str]) -> "Cluster":
        """Reads cluster files, snapshots, and dumps from `kubectl` or `docker`, as one cluster."""
        from roost.api.planning.cluster_state import state_in_files

        if not paths:
            raise ValueError("Cluster.load needs at least one path.")
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                hint = "For a list of nodes, use Cluster.of()." if isinstance(path, list) else ""
                raise checks.wrong_type(path, "Each path", "text or a Path", hint)
        return cluster_in(state_in_files([checks.text(os.fspath(p), "A path") for p in paths]))

    @staticmethod
    def of(nodes: Iterable[Mapping[str, object]]) -> "Cluster":
        """Each mapping is like an entry under `nodes:` in a cluster file."""
        from roost.api.planning.cluster_state import state_of_nodes

        listed = checks.several(nodes, "nodes")
        for node in listed:
            if not isinstance(node, Mapping):
                raise checks.wrong_type(node, "Each node", 'a mapping, such as {"name": "pi"}')
        return cluster_in(state_of_nodes(listed))

    def with_nodes(self, nodes: Iterable[Mapping[str, object]]) -> "Cluster":
        """The cluster once these empty nodes have joined. They are written as for `of`."""
        return cluster_in(self._state.joined_by(Cluster.of(nodes)._state))

    @property
    def nodes(self) -> tuple[str, ...]:
        """Their names, less those that `without` took."""
        return tuple(node.name for node in self._state.remaining)

    def domains(self, topology: Topology) -> tuple[str, ...]:
        """The zones, say, in order of name.

        Finding none is an error, since a test that loops over them would pass and prove nothing.
        """
        return tuple(sorted(self._state.domains(checks.instance(topology, Topology, "topology"))))

    @overload
    def without(self, lost: str | NamedNode | LabeledNode, /) -> "Cluster": ...
    @overload
    def without(self, lost: Topology, domain: str, /) -> "Cluster": ...
    def without(self, lost: object, domain: object = None, /) -> "Cluster":
        """The cluster once these nodes are down. What ran on them has to be placed again."""
        state = self._state
        if isinstance(lost, Topology):
            hint = 'Name one, as in without(Topology.ZONE, "east").'
            names = state.in_domain(lost, checks.instance(domain, str, "The domain", hint))
        elif domain is not None:
            raise TypeError("Only a Topology takes a domain. To lose several nodes, chain calls.")
        elif isinstance(lost, str | NamedNode):
            names = state.named(lost if isinstance(lost, str) else lost.name)
        elif isinstance(lost, LabeledNode):
            names = state.labeled(lost)
        else:
            raise checks.wrong_type(lost, "What is lost", "a name, Node.labeled(…) or a Topology")
        return cluster_in(replace(state, lost=state.lost.union(names)))

    def __repr__(self) -> str:
        count, lost = len(self._state.nodes), len(self._state.lost)
        return f"<Cluster of {count:,} node{'s' * (count != 1)}{f', {lost:,} lost' * bool(lost)}>"


def cluster_in(state: "ClusterState") -> Cluster:
    cluster = object.__new__(Cluster)
    cluster._state = state
    return cluster
