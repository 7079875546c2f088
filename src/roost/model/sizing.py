"""Choosing nodes: what is for sale, what is asked, and the answer."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct

from roost.model.node import NodeInfo
from roost.model.results import Change, PlanResult
from roost.model.rules import Rule, TopologyKey
from roost.model.workload import Problem

PRICE_UNIT = 10**9  # Prices are whole billionths, so that their sums are exact.


def price_of(units: int) -> Decimal:
    return (Decimal(units) / PRICE_UNIT).normalize() + 0


class NodeType(Struct, frozen=True):
    """Its node has the type's name."""

    node: NodeInfo
    price: int
    zones: tuple[str, ...] = ()
    """Where it is sold, if not everywhere."""
    most: int | None = None


class Offer(Struct, frozen=True):
    """A type in one zone, or a node that the cluster has."""

    node: NodeInfo
    type: str
    zone: str
    price: int
    uses: Mapping[int, int] = {}
    """What one takes of each of the request's limits, by its index."""


class SizeRequest(Struct, frozen=True, kw_only=True):
    offers: tuple[Offer, ...]
    present: tuple[Offer, ...] = ()
    """One for each node of the problem."""
    limits: tuple[int, ...] = ()
    survive: tuple[TopologyKey, ...] = ()
    keep: bool = False
    """Only add nodes, and move nothing."""
    written_rules: tuple[tuple[Rule, ...], ...] = ()
    """Each workload's, for trying losses, where the problem's have been made to count all zones."""


class SizeResult(Struct, frozen=True, kw_only=True):
    """The new nodes join, the `moves` empty those to be removed, and the `plan` places the rest."""

    start: Problem
    """With the new nodes, after the present ones, and what wants every node on them."""
    offers: tuple[Offer, ...]
    """One for each of those nodes."""
    present: int
    """How many of them the cluster has."""
    remove: tuple[int, ...]
    moves: tuple[Change, ...]
    moved: Problem
    """Without the nodes that are removed."""
    plan: PlanResult
    bound: int = 0
    """No answer that places as much costs less."""
    at_risk: tuple[str, ...] = ()
    """The workloads that no nodes on offer would let survive a loss."""
    unfit: tuple[str, ...] = ()
    """Where replicas are left out, the per-node workloads for which some types have no room."""
    sold_out: tuple[str, ...] = ()
    """Where replicas are left out, the types of which a limit allows no more."""
    is_easy: bool = False
    """Whether a plan finds places for all on these nodes by itself."""
    timed_out: bool = False

    @property
    def price(self) -> int:
        gone = sum(self.offers[node].price for node in self.remove)
        return sum(each.price for each in self.offers) - gone

    @property
    def present_price(self) -> int:
        return sum(each.price for each in self.offers[: self.present])

    @property
    def is_complete(self) -> bool:
        return not self.at_risk and not any(o.given and o.unplaced for o in self.plan.outcomes)
