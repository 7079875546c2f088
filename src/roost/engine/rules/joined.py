"""The pieces of a wide Apart rule as one check, so that a reason speaks of what was written."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from roost.engine.arrays import Indexes, Ints, Numbers
from roost.engine.rules.apart import ApartCheck, AvoidedCheck, crowding_keys, crowding_words
from roost.engine.rules.check import Check, Wording
from roost.engine.state.pieces import PieceOrigin
from roost.engine.state.workloads import describe
from roost.model import Origin

Side = TypeVar("Side", ApartCheck, AvoidedCheck)


def as_written(checks: Sequence[Check]) -> Sequence[Check]:
    """For reasons only: the searches need the pieces."""
    if not checks or not checks[0].state.has_pieces:
        return checks
    found: dict[Hashable, Check] = {}
    for check in checks:
        origin = check.origin
        key: Hashable = check
        if isinstance(origin, PieceOrigin) and isinstance(check, ApartCheck):
            key, check = id(origin), _JoinedApart(check, origin)
        elif isinstance(origin, PieceOrigin) and isinstance(check, AvoidedCheck):
            key = origin.among, check.rule.topology, check.weight
            check = _JoinedAvoided(check, origin)
        earlier = found.setdefault(key, check)
        if earlier is not check and isinstance(earlier, _Joined) and isinstance(check, _Joined):
            earlier.pieces += check.pieces
    return list(found.values())


class _Joined(Check, Generic[Side]):
    between_workloads, speaks_for_itself = True, False

    def __init__(self, first: Side, origin: PieceOrigin) -> None:
        super().__init__(first.state, first.entry)
        self.pieces: list[Side] = [first]
        self.rule, self.origin = origin.written, origin.written.origin
        self.weight, self.price, self.own = first.weight, first.price, first.own
        self.domains = first.domains

    @cached_property
    def _faults(self) -> Ints:
        """By domain. A joined check is made for one reason, and doesn't outlive a booking."""
        counts = np.zeros(self.domains.count + 1, np.int64)
        for piece in self.pieces:
            counts += piece.neighbours()
        return counts

    def faults(self) -> Numbers:
        return self._faults[self.domains.of]

    def relief(self, nodes: Indexes) -> Numbers:
        reliefs: Numbers = np.sum([piece.relief(nodes) for piece in self.pieces], axis=0)
        return reliefs

    def misses(self) -> int:
        return sum(piece.misses() for piece in self.pieces)


class _JoinedApart(_Joined[ApartCheck]):
    def wording(self) -> Wording:
        whom = describe(member for piece in self.pieces for member in piece.group.members)
        return crowding_words(self.state, self.pieces[0].rule.topology, self._faults, whom)

    def wording_keys(self) -> Sequence[Numbers]:
        return crowding_keys(self.domains, self._faults)


class _JoinedAvoided(_Joined[AvoidedCheck]):
    """The rules of all who avoid this workload among the same set."""

    def _piece_on(self, node: int) -> AvoidedCheck:
        return next(piece for piece in self.pieces if piece.owner_near(node) is not None)

    def wording(self) -> Wording:
        return lambda node: self._piece_on(node).wording()(node)

    def wording_keys(self) -> Sequence[Numbers]:
        return [self.domains.of]

    def origin_on(self, node: int) -> Origin:
        return self._piece_on(node).origin_on(node)
