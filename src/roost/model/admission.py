"""What decides whether replicas are made at all, and how many."""

from msgspec import Struct

from roost.model.origin import Origin
from roost.model.predicates import Predicate
from roost.model.rules import TopologyKey


class Refusal(Struct, frozen=True):
    """Why replicas will not be made, whatever room there is. `code` is that of the finding."""

    code: str
    origin: Origin
    why: str
    fix: str


class Quota(Struct, frozen=True, cache_hash=True):
    """A limit on what some replicas take together, wherever they run."""

    name: str
    resource: str
    limit: int
    code: str
    origin: Origin
    fix: str


class Charge(Struct, frozen=True):
    """What each replica takes of a quota."""

    quota: Quota
    amount: int


class Supply(Struct, frozen=True):
    """An amount of a resource that some nodes have, though their own objects don't say so."""

    nodes: Predicate
    amount: int


class Autoscaling(Struct, frozen=True):
    least: int
    most: int
    origin: Origin


class Quorum(Struct, frozen=True, cache_hash=True):
    """None of the replicas that share this starts, unless `size` of them can run."""

    name: str
    size: int
    origin: Origin


class NewVolume(Struct, frozen=True):
    """One that is yet to be made or bound, and will then tie its replica to where it first ran."""

    origin: Origin
    reach: TopologyKey | None
    """The domain from which it can be used. `None` if that is not known."""
    is_shared: bool = False
    """Whether the workload's replicas all have this one, and not one each."""


class SingleNodeVolume(Struct, frozen=True):
    """A volume that only one node can use at a time."""

    name: str
    origin: Origin
    is_enforced: bool
    """Whether the orchestrator itself sends all who use it to that node."""
