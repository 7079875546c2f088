"""`roost.size`, and what it answers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from roost.api import checks
from roost.api.nodes import Topology
from roost.api.planning.arguments import CheckedQuestion, Workloads, listed, words_for_losses
from roost.api.planning.cluster import Cluster, cluster_in
from roost.api.planning.cluster_state import entries_of, state_of_no_nodes, state_of_nodes
from roost.api.planning.results import ApiResult, Move, Reason, moves_in, reasons_of
from roost.api.verbs import Placeable
from roost.formats.sources import read_sources
from roost.formats.types_file import read_types, types_in
from roost.model.sizing import NodeType, SizeResult
from roost.report import as_html
from roost.report.drain import how_of
from roost.report.page import Page
from roost.report.size import (
    cluster_entries,
    number_of,
    outcomes_of,
    size_json,
    size_summary,
)
from roost.report.summary_table import write_summary


@dataclass(frozen=True)
class SizedNode:
    """A node of the answer. `type` and `zone` are empty where they are unknown."""

    name: str
    type: str
    zone: str
    price: float
    new: bool


@dataclass(frozen=True, eq=False, repr=False)
class Sizing(ApiResult):
    """The cheapest nodes that were found, and how to get there."""

    _found: SizeResult
    _is_priced: bool
    _seconds: Mapping[str, float]

    @property
    def is_complete(self) -> bool:
        """Whether every given replica has a node, and would have after each loss asked about."""
        return self._found.is_complete

    @property
    def price(self) -> float:
        return number_of(self._found.price)

    @property
    def present_price(self) -> float | None:
        return number_of(self._found.present_price) if self._found.present else None

    @property
    def bound(self) -> float:
        """No answer costs less."""
        return number_of(self._found.bound)

    @property
    def proven(self) -> bool:
        return self._found.bound >= self._found.price

    @property
    def timed_out(self) -> bool:
        return self._found.timed_out

    @property
    def nodes(self) -> tuple[SizedNode, ...]:
        found = self._found
        return tuple(
            SizedNode(
                node.name, offer.type, offer.zone, number_of(offer.price), at >= found.present
            )
            for at, (node, offer) in enumerate(zip(found.start.nodes, found.offers, strict=True))
            if at not in found.remove
        )

    @property
    def remove(self) -> tuple[str, ...]:
        return tuple(self._found.start.nodes[node].name for node in self._found.remove)

    @property
    def moves(self) -> tuple[Move, ...]:
        """In a safe order, once the new nodes have joined. `why` says which starts first."""
        return moves_in(self._found.start, self._found.moves, how_of)

    @property
    def cluster(self) -> Cluster:
        """Its nodes, empty, to plan on."""
        return cluster_in(state_of_nodes(cluster_entries(self._found, with_running=False)))

    def conflict(self, workload: Placeable | str) -> tuple[Reason, ...]:
        """Required rules that keep its replicas off every node on offer."""
        name = self._name(workload)
        return reasons_of(
            r for each in self._found.plan.outcomes if each.name == name for r in each.conflict
        )

    def _json(self) -> Iterable[bytes]:
        return size_json(self._found, outcomes_of(self._found), self._seconds)

    def _write(self, page: Page) -> None:
        write_summary(page, self._found.start, size_summary(self._found, is_priced=self._is_priced))

    def _html(self) -> str:
        return as_html.summary_html(
            self._found.start, size_summary(self._found, is_priced=self._is_priced)
        )


def size(
    workloads: Workloads,
    cluster: Cluster | None = None,
    *,
    types: str | os.PathLike[str] | Iterable[Mapping[str, object]] | None = None,
    zones: Iterable[str] = (),
    survive: Iterable[Topology] = (),
    keep: bool = False,
    namespace: str | None = None,
    time_limit: float = 10,
    at: Literal["max"] | None = None,
) -> Sizing:
    """The cheapest nodes that hold the workloads, and what else runs in the cluster.

    `types` is the path of a types file, or mappings like its entries. Without it, the types are
    the cluster's own kinds of node, at a price of 1 each.
    """
    from roost.analysis.size import posed

    if cluster is None and types is None:
        raise ValueError("Give a cluster, or the types that are for sale.")
    for_sale = None if types is None else _types(types)
    named = [checks.instance(each, str, "Each of zones") for each in listed(zones, "zones")]
    start = cluster_in(state_of_no_nodes()) if cluster is None else cluster
    question = CheckedQuestion(
        workloads, start, "spread", namespace, time_limit, at=at, may_be_empty=cluster is not None
    )
    losses, keep = words_for_losses(survive), checks.instance(keep, bool, "keep")
    problem, request = posed(question.posed.problem, for_sale, named, losses, keep=keep)
    found = question.size(problem, request)
    return Sizing(
        question.posed._replace(problem=problem), found, types is not None, question.seconds
    )


def _types(types: object) -> Sequence[NodeType]:
    if isinstance(types, str | os.PathLike):
        return read_types(read_sources(types))
    entries = checks.several(types, "types")
    for each in entries:
        if not isinstance(each, Mapping):
            raise checks.wrong_type(
                each, "Each type", 'a mapping, such as {"name": "a", "price": 1}'
            )
    return types_in(entries_of("types", entries))
