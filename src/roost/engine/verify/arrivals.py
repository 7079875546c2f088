"""Judges replicas that are to join a live cluster, from a plain record of what runs there."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from msgspec.structs import replace

from roost.engine.verify.replay import Replay
from roost.model import Apart, Node, On, Problem, Workload, holds

Key = TypeVar("Key", bound=Hashable)

_FEW = 8  # Workloads. For more, looking for the ones that matter costs more than taking all.


class Occupancy(Generic[Key]):
    """Alike replicas share a key. Counts hold no zeros."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.workloads: dict[Key, Workload] = {}
        self.seats: dict[Key, Counter[str]] = defaultdict(Counter)
        self.residents: dict[str, Counter[Key]] = {}

    def book(self, key: Key, node: str, count: int) -> None:
        residents = self.residents.setdefault(node, Counter())
        self.seats[key][node] = residents[key] = residents[key] + count
        if not residents[key]:
            del residents[key], self.seats[key][node]
            if not residents:
                del self.residents[node]

    def refusals(
        self, order: Sequence[tuple[Key, str]], unsure: Collection[Key] = ()
    ) -> list[str | None]:
        """For each in turn, why its node refuses it. Those admitted count for later ones.

        `unsure` replicas may never come, so a newcomer must be admitted with them and without.
        """
        newcomers = dict.fromkeys(key for key, _ in order)
        keys = list({**newcomers, **dict.fromkeys(self._bearing_on(newcomers, order))})
        replays = [self._replay(keys, ())]
        if any(key in unsure for key in keys):
            replays.append(self._replay(keys, unsure))
        workload_of = {key: index for index, key in enumerate(newcomers)}
        node_of = {name: index for index, name in enumerate(self.nodes)}
        found: list[str | None] = []
        for key, name in order:
            if name not in node_of:
                found.append("the node is gone")
                continue
            pair = workload_of[key], node_of[name]
            found.append(next(filter(None, (each.refusal(*pair) for each in replays)), None))
            for replay in () if found[-1] else replays:
                replay.add(*pair)
        return found

    def _replay(self, keys: Sequence[Key], absent: Collection[Key]) -> Replay:
        workloads = (
            replace(self.workloads[key], running={} if key in absent else self.seats[key])
            for key in keys
        )
        return Replay(Problem(tuple(self.nodes.values()), tuple(workloads)))

    def _bearing_on(
        self, newcomers: Collection[Key], order: Sequence[tuple[Key, str]]
    ) -> Iterable[Key]:
        if len(newcomers) > _FEW:
            return self.workloads
        coming = [self.workloads[key] for key in newcomers]
        neighbours = [key for _, node in order for key in self.residents.get(node, ())]
        return neighbours + [
            key for key, there in self.workloads.items() if any(bears_on(there, c) for c in coming)
        ]


def bears_on(placed: Workload, newcomer: Workload) -> bool:
    """Whether a replica can decide if the newcomer is admitted to some other node than its own."""
    for rule in newcomer.rules:
        if not isinstance(rule, On) and not rule.weight and holds(rule.selector, placed.attributes):
            return True
    for rule in placed.rules:
        if (
            isinstance(rule, Apart)
            and not rule.weight
            and holds(rule.selector, newcomer.attributes)
        ):
            return True
    return False
