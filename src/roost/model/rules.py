"""The four rules that every dialect is read into.

A rule with no `weight` is hard. A soft rule costs its weight for each miss. A `selector` is a
predicate on workloads' attributes, and picks all the replicas of each workload that it matches.
"""

from enum import Enum
from typing import ClassVar, Literal, TypeAlias

from msgspec import Struct

from roost.model.keys import NODE_NAME
from roost.model.origin import NOWHERE, Origin
from roost.model.predicates import ALWAYS, Predicate


class TopologyKey(Struct, frozen=True, cache_hash=True):
    """Divides nodes into domains by the value of one attribute.

    Nodes without the attribute are in no domain or, when `pooled`, form one more.
    """

    key: str
    pooled: bool = False


NODE = TopologyKey(NODE_NAME)


class NodeRule(Struct, frozen=True, cache_hash=True):
    """A rule about the node alone. These are the questions that every rule answers."""

    counts_replicas: ClassVar[Literal[False]] = False
    """Whether it has a `selector`."""
    is_order_dependent: ClassVar[bool] = False
    """Whether one replica's coming can open a node to another, or its going break the rule."""
    binds_picked: ClassVar[bool] = False
    """Whether a placed replica's rule keeps away the newcomers that it picks."""
    attracts_picked: ClassVar[bool] = False
    """Whether a placed replica's rule wants those that it picks beside it."""
    divisions: ClassVar[tuple[TopologyKey, ...]] = ()
    """The topologies in whose domains it counts."""
    nesting: ClassVar[int] = 0
    """A soft rule ranks after all those with less."""

    @property
    def reads(self) -> tuple[Predicate | TopologyKey, ...]:
        """All by which it looks at attributes, so that a snapshot keeps those."""
        return ()


class ReplicaRule(Struct, frozen=True, cache_hash=True):
    """A rule about the replicas that a selector picks. The defaults are the cautious answers."""

    selector: Predicate
    counts_replicas: ClassVar[Literal[True]] = True
    is_order_dependent: ClassVar[bool] = True
    binds_picked: ClassVar[bool] = False
    attracts_picked: ClassVar[bool] = False

    @property
    def divisions(self) -> tuple[TopologyKey, ...]:
        raise NotImplementedError

    @property
    def nesting(self) -> int:
        return 0

    @property
    def reads(self) -> tuple[Predicate | TopologyKey, ...]:
        return self.selector, *self.divisions


class On(NodeRule, frozen=True):
    """The node satisfies the predicate. Each replica elsewhere is a miss.

    `why` replaces the usual wording of a refusal, which quotes the node's attributes.
    """

    predicate: Predicate
    weight: int | None = None
    origin: Origin = NOWHERE
    why: str | None = None

    @property
    def reads(self) -> tuple[Predicate | TopologyKey, ...]:
        return (self.predicate,)


class Near(ReplicaRule, frozen=True):
    """In each topology, my domain holds another replica that the selector picks.

    A node in no domain fails. With `may_start`, a replica that the selector picks needs no peer
    while no other picked replica is in a domain of any of the topologies. Each replica that
    fails is a miss.
    """

    topologies: tuple[TopologyKey, ...] = (NODE,)
    weight: int | None = None
    origin: Origin = NOWHERE
    may_start: bool = True
    attracts_picked: ClassVar[bool] = True

    @property
    def divisions(self) -> tuple[TopologyKey, ...]:
        return self.topologies


class Apart(ReplicaRule, frozen=True):
    """My domain holds at most `at_most` other replicas that the selector picks.

    A node in no domain passes. A hard rule binds both parties: a picked newcomer is refused where
    it would put a placed replica over its limit.

    Misses are pairs over the limit. Take the workload's replicas in a domain one at a time; each
    adds the picked replicas that are there before it (other workloads' all are), less `at_most`,
    if that is above zero.
    """

    topology: TopologyKey = NODE
    at_most: int = 0
    weight: int | None = None
    origin: Origin = NOWHERE
    is_order_dependent: ClassVar[bool] = False
    binds_picked: ClassVar[bool] = True

    @property
    def divisions(self) -> tuple[TopologyKey, ...]:
        return (self.topology,)


class Counted(Enum):
    """Which of the nodes that `Spread.among` admits a spread counts."""

    ALL = "all"
    TOLERATED = "tolerated"
    """Not those that are down, drained, or have a hard taint that the workload doesn't tolerate."""
    USABLE = "usable"
    """Those in a domain where some node is open to the workload by its state, its hard taints and
    the workload's hard On rules, whether or not `among` admits that node."""


class Spread(ReplicaRule, frozen=True):
    """Picked replicas are even across the domains of the counted nodes.

    Only replicas on counted nodes count, and terminating ones never do. A hard rule admits a node
    that is in a domain and has

        count(its domain) + (1 if the selector picks me) - least <= max_skew

    where `least` is the lowest count of any counted domain, or 0 while there are fewer than
    `min_domains` of them (or none). It doesn't bind workloads that don't carry it.

    A soft rule's misses are the fewest picked replicas that would have to change domain for the
    highest and lowest counts to be within `max_skew`, plus the workload's own replicas on nodes
    in no domain. With `within`, which only a soft rule may have, that is summed over each outer
    domain's own domains, and the rule ranks after every soft rule with fewer outer topologies.
    A node in no outer domain is in no domain. Only a hard rule reads `min_domains`.
    """

    topology: TopologyKey
    max_skew: int = 1
    weight: int | None = None
    origin: Origin = NOWHERE
    min_domains: int = 1
    among: Predicate = ALWAYS
    counted: Counted = Counted.USABLE
    within: tuple[TopologyKey, ...] = ()

    @property
    def divisions(self) -> tuple[TopologyKey, ...]:
        return (self.topology,)

    @property
    def nesting(self) -> int:
        return len(self.within)

    @property
    def reads(self) -> tuple[Predicate | TopologyKey, ...]:
        return self.selector, self.among, self.topology, *self.within


Rule: TypeAlias = On | Near | Apart | Spread
