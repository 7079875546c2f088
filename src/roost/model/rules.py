"""The four rules that every dialect is read into.

A rule with no `weight` is hard. A soft rule costs its weight for each miss. A `selector` is a
predicate on workloads' attributes, and picks all the replicas of each workload that it matches.
"""

from enum import Enum
from typing import TypeAlias

from msgspec import Struct

from roost.model.keys import NODE_NAME
from roost.model.origin import NOWHERE, Origin
from roost.model.predicates import ALWAYS, Predicate


class Topology(Struct, frozen=True, cache_hash=True):
    """Divides nodes into domains by the value of one attribute.

    Nodes without the attribute are in no domain or, when `pooled`, form one more.
    """

    key: str
    pooled: bool = False


NODE = Topology(NODE_NAME)


class On(Struct, frozen=True, cache_hash=True):
    """The node satisfies the predicate. Each replica elsewhere is a miss.

    `why` replaces the usual wording of a refusal, which quotes the node's attributes.
    """

    predicate: Predicate
    weight: int | None = None
    origin: Origin = NOWHERE
    why: str | None = None


class Near(Struct, frozen=True, cache_hash=True):
    """In each topology, my domain holds another replica that the selector picks.

    A node in no domain fails. With `may_start`, a replica that the selector picks needs no peer
    while no other picked replica is in a domain of any of the topologies. Each replica that
    fails is a miss.
    """

    selector: Predicate
    topologies: tuple[Topology, ...] = (NODE,)
    weight: int | None = None
    origin: Origin = NOWHERE
    may_start: bool = True


class Apart(Struct, frozen=True, cache_hash=True):
    """My domain holds at most `at_most` other replicas that the selector picks.

    A node in no domain passes. A hard rule binds both parties: a picked newcomer is refused where
    it would put a placed replica over its limit.

    Misses are pairs over the limit. Take the workload's replicas in a domain one at a time; each
    adds the picked replicas that are there before it (other workloads' all are), less `at_most`,
    if that is above zero.
    """

    selector: Predicate
    topology: Topology = NODE
    at_most: int = 0
    weight: int | None = None
    origin: Origin = NOWHERE


class Counted(Enum):
    """Which of the nodes that `Spread.among` admits a spread counts."""

    ALL = "all"
    TOLERATED = "tolerated"
    """Not those that are down, drained, or have a hard taint that the workload doesn't tolerate."""
    USABLE = "usable"
    """Those in a domain where some node is open to the workload by its state, its hard taints and
    the workload's hard On rules, whether or not `among` admits that node."""


class Spread(Struct, frozen=True, cache_hash=True):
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

    selector: Predicate
    topology: Topology
    max_skew: int = 1
    weight: int | None = None
    origin: Origin = NOWHERE
    min_domains: int = 1
    among: Predicate = ALWAYS
    counted: Counted = Counted.USABLE
    within: tuple[Topology, ...] = ()


Rule: TypeAlias = On | Near | Apart | Spread
