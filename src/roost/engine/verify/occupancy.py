"""Judges replicas that are to join a live cluster, from a plain record of what runs there.

It shares no index or count with the live state whose choices it checks.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from roost.engine.verify.replay import Replay, VerificationError
from roost.model import (
    NODE,
    AllOf,
    Mode,
    NodeInfo,
    OneOf,
    Predicate,
    Problem,
    Regex,
    Rule,
    WorkloadInfo,
    holds,
    keys,
)

Key = TypeVar("Key", bound=Hashable)
_Label = tuple[str, str]

_FEW = 8  # Workloads. For more, looking for the ones that matter costs more than taking all.
_PLAIN_START = re.compile(r"\^?([\w-]+)(?![*?{])[^|]*")


class Occupancy(Generic[Key]):
    """Alike replicas share a key. Counts hold no zeros."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.workloads: dict[Key, WorkloadInfo] = {}
        self.replicas: dict[Key, dict[str, int]] = {}
        self.residents: dict[str, dict[Key, int]] = {}
        self._holders: dict[str, dict[str, dict[Key, None]]] = {}
        """By attribute and value, for the attributes that a selector has asked about."""
        self._keeping_away: dict[Key, list[Rule]] = {}
        """The hard rules that bind those whom they pick."""
        self._binding_far: dict[_Label | None, dict[Key, None]] = {}
        """Those with a rule that keeps others off other nodes, by a label that it looks for."""

    def define(self, key: Key, workload: WorkloadInfo) -> None:
        self._unlist(key)
        self.workloads[key] = workload
        self.replicas.setdefault(key, {})
        if rules := [rule for rule in workload.rules if rule.binds_picked and rule.weight is None]:
            self._keeping_away[key] = rules
        for index, heading in self._listings(workload):
            index.setdefault(heading, {})[key] = None

    def forget(self, key: Key) -> None:
        for node, count in list(self.replicas.get(key, {}).items()):
            self.book(key, node, -count)
        self._unlist(key)
        self.workloads.pop(key, None)
        self.replicas.pop(key, None)

    def book(self, key: Key, node: str, count: int) -> None:
        residents = self.residents.setdefault(node, {})
        self.replicas[key][node] = residents[key] = residents.get(key, 0) + count
        if not residents[key]:
            del residents[key], self.replicas[key][node]
            if not residents:
                del self.residents[node]

    def verify(self, workload: WorkloadInfo, node: str, ignoring: Collection[Key] = ()) -> None:
        """For one replica of a workload that has no key."""
        replay, number = self._replay([workload], [node], ignoring)
        if why := replay.refusal(0, number[node]):
            raise VerificationError(f"{workload.name} is not admitted to {node}: {why}")

    def refusals(
        self, order: Sequence[tuple[Key, str]], unsure: Collection[Key] = ()
    ) -> list[str | None]:
        """For each in turn, why its node refuses it. Those admitted count for later ones.

        `unsure` replicas may never come, so a newcomer must be admitted with them and without.
        """
        index = {key: at for at, key in enumerate(dict.fromkeys(key for key, _ in order))}
        coming = [self.workloads[key] for key in index]
        nodes = [node for _, node in order if node in self.nodes]
        is_order_dependent = any(each.order_dependent_rules for each in coming)
        absences = [(), unsure] if unsure and is_order_dependent else [()]
        replays = [self._replay(coming, nodes, absent) for absent in absences]
        found: list[str | None] = []
        for key, node in order:
            if node not in self.nodes:
                found.append("the node is gone")
                continue
            whys = (replay.refusal(index[key], number[node]) for replay, number in replays)
            found.append(next(filter(None, whys), None))
            for replay, number in () if found[-1] else replays:
                replay.add(index[key], number[node])
        return found

    def _replay(
        self, coming: Sequence[WorkloadInfo], targets: Collection[str], absent: Collection[Key]
    ) -> tuple[Replay, Mapping[str, int]]:
        """Of no more than bears on the newcomers, which are its first workloads."""
        targets = dict.fromkeys(targets)
        neighbours: dict[Key, int] = {}
        for node in targets:
            neighbours.update(self.residents.get(node, {}))
        bearing = self.workloads if len(coming) > _FEW else self._bearing_on(coming, neighbours)
        workloads = [replace(each, running={}) for each in coming]
        workloads += [
            replace(self.workloads[key], running=self.replicas[key])
            for key in bearing
            if key not in absent
        ]
        names = {**targets, **{node: None for each in workloads for node in each.running}}
        # Such a rule may count domains in which nothing runs.
        counts_all = any(not r.attracts_picked for w in coming for r in w.order_dependent_rules)
        nodes = self.nodes if counts_all else {n: self.nodes[n] for n in names if n in self.nodes}
        replay = Replay(Problem(tuple(nodes.values()), tuple(workloads)))
        number = {name: at for at, name in enumerate(nodes)}
        for node in targets if any(each.requests or each.ports for each in coming) else ():
            others = [
                (self.workloads[key], count)
                for key, count in self.residents.get(node, {}).items()
                if key not in bearing and key not in absent
            ]
            replay.take_room(number[node], others)
        return replay, number

    def _bearing_on(
        self, coming: Sequence[WorkloadInfo], neighbours: Collection[Key]
    ) -> dict[Key, None]:
        """Those whose rules bind a newcomer, and all that these rules or its own count."""
        found: dict[Key, None] = {}
        for newcomer in coming:
            rules = [rule for rule in newcomer.rules if rule.weight is None]
            labels = (None, *_labels_of(newcomer)) if self._binding_far else ()
            far = (key for label in labels for key in self._binding_far.get(label, ()))
            for key in (*neighbours, *far):
                for rule in self._keeping_away.get(key, ()):
                    if rule.counts_replicas and _picks(rule.selector, newcomer):
                        rules.append(rule)
                        found[key] = None
            if newcomer.mode is not Mode.REPLICATED:
                found |= {k: None for k in neighbours if self.workloads[k].name == newcomer.name}
            for rule in dict.fromkeys(rules):
                if rule.counts_replicas:
                    suspects = self._suspects(rule.selector) if _reaches_far(rule) else neighbours
                    found |= {k: None for k in suspects if _picks(rule.selector, self.workloads[k])}
        return found

    def _suspects(self, selector: Predicate) -> Iterable[Key]:
        """At least those that it picks."""
        if (label := _label_wanted(selector)) is None:
            return self.workloads
        attribute, value = label
        if attribute not in self._holders:
            if len(self._holders) >= 4 * _FEW:  # Those asked about may never be again.
                del self._holders[next(iter(self._holders))]
            index = self._holders[attribute] = {}
            for key, workload in self.workloads.items():
                for each in _values(workload, attribute):
                    index.setdefault(each, {})[key] = None
        return self._holders[attribute].get(value, ())

    def _listings(
        self, workload: WorkloadInfo
    ) -> Iterator[tuple[dict[Any, dict[Key, None]], Hashable]]:
        for attribute, index in self._holders.items():
            yield from ((index, value) for value in set(_values(workload, attribute)))
        far = (rule for rule in workload.rules if rule.binds_picked and _reaches_far(rule))
        for label in {_label_wanted(rule.selector) for rule in far if rule.counts_replicas}:
            yield self._binding_far, label

    def _unlist(self, key: Key) -> None:
        self._keeping_away.pop(key, None)
        for index, heading in self._listings(self.workloads[key]) if key in self.workloads else ():
            del index[heading][key]
            if not index[heading]:
                del index[heading]


def bears_on(placed: WorkloadInfo, newcomer: WorkloadInfo) -> bool:
    """Whether a hard rule of the one counts the other, to the newcomer's cost or gain."""
    own = (rule for rule in newcomer.rules if rule.weight is None)
    is_counted = any(rule.counts_replicas and _picks(rule.selector, placed) for rule in own)
    return is_counted or bool(_binding(placed, newcomer))


def _binding(placed: WorkloadInfo, newcomer: WorkloadInfo) -> list[Rule]:
    return [
        rule
        for rule in placed.rules
        if rule.binds_picked and rule.weight is None
        if rule.counts_replicas and _picks(rule.selector, newcomer)
    ]


def _picks(selector: Predicate, workload: WorkloadInfo) -> bool:
    # Compiling the pattern of each neighbour would take longer than the rest of a decision.
    if (
        isinstance(selector, Regex)
        and (start := _plain_start(selector.pattern))
        and start not in "".join(workload.attributes.get(selector.key, ""))
    ):
        return False
    return holds(selector, workload.attributes)


@lru_cache(maxsize=16384)
def _plain_start(pattern: str) -> str:
    return found[1] if (found := _PLAIN_START.fullmatch(pattern)) else ""


def _reaches_far(rule: Rule) -> bool:
    """Whether it is a hard rule that replicas on other nodes bear on."""
    is_local = rule.divisions == (NODE,) and not rule.is_order_dependent
    return rule.counts_replicas and rule.weight is None and not is_local


def _label_wanted(selector: Predicate) -> _Label | None:
    """One that all the picked have."""
    if isinstance(selector, AllOf):
        labels = filter(None, map(_label_wanted, selector.parts))
        return min(labels, key=lambda label: label[0] == keys.NAMESPACE, default=None)
    if isinstance(selector, OneOf) and len(selector.values) == 1:
        return selector.key, min(selector.values)
    return None


def _values(workload: WorkloadInfo, attribute: str) -> tuple[str, ...]:
    value = workload.attributes.get(attribute, ())
    return (value,) if isinstance(value, str) else value


def _labels_of(workload: WorkloadInfo) -> Iterator[_Label]:
    return ((key, value) for key in workload.attributes for value in _values(workload, key))
