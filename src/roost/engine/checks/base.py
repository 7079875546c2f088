"""What the engine asks of every rule.

A check is one rule as it bears on one workload. Its mask, its score and its wording stand in one
class, so that `explain` cannot drift from `plan`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints, Numbers
from roost.engine.compile.entries import Entry
from roost.engine.compile.nodes import Domains
from roost.engine.compile.prices import HARD
from roost.engine.compile.state import State
from roost.model import Origin, Topology, keys

Wording = Callable[[int], str]
CLOSED = float("inf")


class Tracker(ABC):
    """Follows a cost that changes as alike replicas are placed, in steps of constant time."""

    domains: Domains
    ends_round = False
    """Whether a change to other domains is too large to follow."""
    breaks_ties = False
    """Whether its cost only ranks nodes that are otherwise as cheap."""

    @abstractmethod
    def costs(self) -> Floats | None:
        """`cost` for every domain before the first `add`, or `None` if that is 0 for all."""

    @abstractmethod
    def cost(self, domain: int) -> float:
        """What one more replica costs there, or `CLOSED`."""

    @abstractmethod
    def add(self, domain: int) -> bool:
        """Notes one more replica, and says whether that changed the cost of other domains."""

    def independent(self, domains: Indexes) -> bool:
        """Whether one replica in each of these would cost just what `costs` says."""
        return True


class Check(ABC):
    origin: Origin
    weight: int | None = None
    price = HARD
    own = True
    """False when another workload carries the rule, and this one only has to heed it."""
    between_workloads = False
    """Whether it is a Near or Apart rule, to which a global service yields."""

    def __init__(self, state: State, entry: Entry) -> None:
        self.state = state
        self.entry = entry

    @abstractmethod
    def faults(self) -> Numbers | None:
        """The misses that one more replica adds on each node; `None` for none anywhere.

        A hard rule refuses the nodes where this is above zero.
        """

    @abstractmethod
    def relief(self, nodes: Indexes) -> Numbers:
        """The misses that go if a replica is removed from each of these nodes, which hold one."""

    @abstractmethod
    def wording(self) -> Wording:
        """A function that says why a node has a fault."""

    def close(self, nodes: Bools) -> None:
        """Takes the nodes that have a fault out of the mask."""
        faults = self.faults()
        if faults is not None:
            np.greater(nodes, faults if faults.dtype == bool else faults > 0, nodes)

    def misses(self) -> int:
        """The misses among the replicas that are placed."""
        nodes, counts = self.entry.placed.held()
        return int(counts[self.relief(nodes) > 0].sum())

    def limit(self, room: Ints) -> None:
        """Lowers `room` to the most replicas that a hard rule can ever let each node add."""
        faults = self.faults()
        if faults is not None:
            room[faults > 0] = 0

    def most(self, room: Ints) -> int:
        """A bound on how many a hard rule lets in altogether, given each node's room."""
        return int(room.sum())

    def tracker(self, pending: int) -> Tracker | None:
        """Stands in for `faults` where the workload's own replicas change them."""
        return None

    def settled(self) -> Bools | None:
        """The nodes where a new replica leaves `faults` or the tracker right; `None` for all."""
        return None


def domain_name(state: State, topology: Topology, node: int) -> str:
    if state.table.domains(topology).are_nodes:
        return "the node"
    label = topology.key.removeprefix(keys.NODE_LABEL).rpartition("/")[2]
    value = state.table.nodes[node].attributes.get(topology.key)
    return f"the group with no {label}" if value is None else f"{label} {value}"
