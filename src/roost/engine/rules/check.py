"""What the engine asks of every rule.

A check is one rule as it bears on one workload. Its mask, its cost, its wording and its encoding
for the solver stand in one class, so that `explain` cannot drift from `plan`. The searches never
test a check's class: they ask it. Only the three abstract methods must be written.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints, Numbers
from roost.engine.rules.encoding import Encoding
from roost.engine.rules.penalties import Penalties
from roost.engine.state.compiled import State
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import HARD, CompiledWorkload, Group, PeerRule
from roost.model import Origin, Rule, TopologyKey, keys

Wording = Callable[[int], str]
CLOSED = float("inf")
R = TypeVar("R", bound=Rule)
F = TypeVar("F", bound=Callable[..., object])

OWN_SIDE: dict[type, Callable[[State, CompiledWorkload, Any, float], "Check"]] = {}
PICKED_SIDE: dict[type, Callable[[State, CompiledWorkload, PeerRule, Any], Iterable["Check"]]] = {}


def checks(kind: type[Rule], side: dict[type, Any] = OWN_SIDE) -> Callable[[F], F]:
    """Registers what makes the check of a rule's carrier, or those of a workload that it picks."""

    def register(make: F) -> F:
        side[kind] = make
        return make

    return register


class Outlook(NamedTuple):
    """The most that moving one replica could mend where it is, and the least that it would miss."""

    leaving: Numbers | int | None
    arriving: Numbers | None
    kinds: Sequence[Numbers] = ()
    """Sources that are equal in all of these are alike to the rule."""


class Tracker(ABC):
    """Follows a cost that changes as alike replicas are placed, in steps of constant time."""

    domains: Domains
    ends_round = False
    """Whether a change to other domains is too large to follow."""
    breaks_ties = False
    """Whether its cost only ranks nodes that are otherwise as cheap."""
    fills_emptiest = False
    """Whether it sends each replica to a domain that has the fewest."""
    only_ends_level = False
    """Whether it ends as if it did, but takes the best nodes first."""

    @abstractmethod
    def costs(self) -> Floats | None:
        """`cost` for every domain, or `None` if that is 0 for all. Ask before the first `add`."""

    @abstractmethod
    def cost(self, domain: int) -> float:
        """What one more replica costs there, or `CLOSED`."""

    @abstractmethod
    def add(self, domain: int) -> bool:
        """Notes one more replica, and says whether that changed the cost of other domains."""

    def independent(self, domains: Indexes | list[int]) -> bool:
        """Whether one replica in each of these would cost just what `costs` says."""
        return True

    def is_ended_by(self, domain: int) -> bool:
        """Whether a replica there is sure to be the last of its round."""
        return False

    def levels(self, domains: Collection[int]) -> list[int] | None:
        """Its count in each, if a replica in the emptiest of them always costs nothing."""
        return None

    def favours_only(self, domains: Collection[int]) -> bool:
        """Whether these always cost the same, and no other domain ever costs less."""
        return False


class Check(ABC):
    origin: Origin
    weight: int | None = None
    price = HARD
    own = True
    """False when another workload carries the rule, and this one only has to heed it."""
    between_workloads = False
    """Whether a per-node workload yields to it."""
    is_fixed = False
    """Whether it depends on the node alone, whatever runs there."""
    is_order_dependent = False
    needs_peers = False
    """Whether a replica keeps it by being beside others."""
    counts_mover_elsewhere = False
    """Whether a replica's leaving one node may change what it says of another."""
    speaks_for_itself = True
    """Whether its wording is clear without the rule's own text."""
    group: Group | None = None
    """The workloads that it counts."""
    divisions: Sequence[Domains] = ()
    amount = 0
    """How much of a resource it asks for."""

    def __init__(self, state: State, entry: CompiledWorkload) -> None:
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

    def wording_keys(self) -> Sequence[Numbers] | None:
        """Nodes that are equal in all of these have the same wording. `None` promises nothing."""
        return None

    def origin_on(self, node: int) -> Origin:
        """Of a node with a fault. Workloads that carry equal rules have each written their own."""
        return self.origin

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

    def why_hopeless(self) -> str | None:
        """Its own words for a soft rule that no node would meet better."""
        return None

    def encode(self, encoding: Encoding) -> None:
        """Adds to the solver's model what `limit` and a fixed cost don't say.

        Without it the solver's answers may break the rule. They are then dropped when they are put
        in order, provided that the rule is order-dependent.
        """
        return

    def lasting_faults(self) -> Numbers | None:
        """The nodes that the local search takes for a miss, whatever else it moves."""
        return self.faults() if self.is_fixed else None

    def penalise(self, penalties: Penalties) -> None:
        """Gives the local search the rest. Without it, all whom the rule counts stay in place."""
        if self.group is not None:
            penalties.pinned.update([self.entry], self.group.members)

    # The rest is asked only of hard rules that are order-dependent.

    def breaches(self) -> set[int]:
        """A set that grows as the rule gets more broken. No move may add to it."""
        nodes = self.entry.placed.nodes()
        return set(nodes[self.relief(nodes) > 0].tolist())

    def excess_skew(self) -> int:
        """A measure that scaling down must not raise."""
        return 0

    def has_an_order_for_each_end(self) -> bool:
        """Whether each end state that keeps the rule can be reached by admitting one at a time."""
        return False

    def holds_after_each_order(self) -> bool:
        """Whether it holds at the end whenever each replica was admitted in its turn."""
        return False

    def count_read(self, node: int) -> Hashable:
        """Names the count that it reads for a replica on the node."""
        return self.group

    def can_be_closed(self) -> bool:
        """Whether a picked replica's coming can close a node."""
        return True

    # The rest guides the search for moves, and the score has the last word.

    def outlook(self, sources: Indexes, misses: int) -> Outlook:
        """It books nothing, and so is hopeful where the rule counts the mover itself."""
        faults = self.faults() if self.weight is not None or self.needs_peers else None
        relief = self.relief(sources) if misses or not self.own else None
        if not self.counts_mover_elsewhere:
            return Outlook(relief, faults)
        return Outlook(
            None if relief is None else np.maximum(relief, 0),
            None if faults is None else np.minimum(faults, 0),
            [domains.of[sources] for domains in self.divisions],
        )

    def movers_faults(self) -> Numbers | None:
        """What a moved replica misses on each node that admits it."""
        return None if self.weight is None else self.faults()

    def blockers(
        self, node: int, residents: Sequence[CompiledWorkload]
    ) -> list[tuple[CompiledWorkload, int]]:
        """The replicas whose leaving would help it to admit one, the likeliest first."""
        return []


class RuleCheck(Check, Generic[R]):
    """Of one of the model's rules."""

    def __init__(self, state: State, entry: CompiledWorkload, rule: R, price: float) -> None:
        self.state, self.entry, self.rule = state, entry, rule
        self.origin, self.weight, self.price = rule.origin, rule.weight, price


class CountingCheck(RuleCheck[R]):
    """Of a rule that counts the replicas which its selector picks."""

    group: Group

    def __init__(self, state: State, entry: CompiledWorkload, rule: R, price: float) -> None:
        super().__init__(state, entry, rule, price)
        counting: Rule = rule
        assert counting.counts_replicas
        self.is_order_dependent = rule.is_order_dependent
        self.group = state.selectors.group(counting.selector)
        self.picks_self = entry in self.group.members

    @cached_property
    def divisions(self) -> Sequence[Domains]:  # type: ignore[override]
        return [self.state.table.domains(topology) for topology in self.rule.divisions]

    def limit(self, room: Ints) -> None:
        if not self.is_order_dependent:  # Or a node that is closed now may yet open.
            super().limit(room)

    def settled(self) -> Bools | None:
        """With no tracker, the greedy pass must ask again after each replica."""
        is_unsettled = self.picks_self and self.is_order_dependent
        return np.zeros(self.state.table.size, np.bool_) if is_unsettled else None


class SharedCheck(CountingCheck[R]):
    """Of a rule whose misses any picked replica adds to, whether or not that one carries it."""

    identity: Hashable
    """Equal for those whose `growth` is."""

    @abstractmethod
    def growth(self) -> Ints:
        """The misses that one more picked replica adds on each node."""

    @abstractmethod
    def crowding(self) -> Ints:
        """For each node, the picked replicas in its domain, or -1 if it is not counted."""


def domain_name(state: State, topology: TopologyKey, node: int) -> str:
    if state.table.domains(topology).are_nodes:
        return "the node"
    label = topology.key.removeprefix(keys.NODE_LABEL).rpartition("/")[2]
    value = state.table.nodes[node].attributes.get(topology.key)
    return f"the group with no {label}" if value is None else f"{label} {value}"
