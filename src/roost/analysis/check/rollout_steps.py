"""Steps one workload through an update, and puts everything back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from roost.engine.arrays import Bools, Ints
from roost.engine.rules import admitted, others_rules, own_rules, room_checks
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import AllOf, AnyOf, Mode, Not, OneOf, Predicate, Rule, WorkloadInfo, equals
from roost.model.rollout import Pace, Rollout

_LAST = 2**40  # Outweighs any count of replicas.


def next_revision(workload: WorkloadInfo, rollout: Rollout) -> WorkloadInfo:
    """The same workload under a new revision, with the hard rules that an update heeds."""
    rules: list[Rule] = [rule for rule in workload.rules if rule.weight is None]
    if rollout.heeded is not None:
        rules = [*(rule for rule in rules if not rule.counts_replicas), *rollout.heeded]
    attributes, key = workload.attributes, rollout.revision_key
    if key is not None and isinstance(old := attributes.get(key), str):
        attributes = {**attributes, key: f"after {old}"}
        was, now = equals(key, old), equals(key, f"after {old}")
        rules = [
            replace(rule, selector=_swap(rule.selector, was, now)) if rule.counts_replicas else rule
            for rule in rules
        ]
    return replace(
        workload, attributes=attributes, rules=tuple(rules), running={}, mode=Mode.REPLICATED
    )


def _swap(predicate: Predicate, was: OneOf, now: OneOf) -> Predicate:
    if isinstance(predicate, Not):
        return Not(_swap(predicate.part, was, now))
    if isinstance(predicate, AllOf | AnyOf):
        return type(predicate)(tuple(_swap(part, was, now) for part in predicate.parts))
    return now if predicate == was else predicate


class Update:
    """`old` is placed and `new` is not, before and after each trial."""

    def __init__(
        self, state: State, old: CompiledWorkload, new: CompiledWorkload, rollout: Rollout
    ) -> None:
        self.state, self.old, self.new, self.rollout = state, old, new, rollout
        self.replicas = old.placed.total
        self.open = state.open_to(new.workload)
        checks = own_rules(state, new) + room_checks(state, new)
        if rollout.heeded is None:
            checks += others_rules(state, new)
        self.checks = [check for check in checks if check.weight is None]

    def admitted(self) -> Bools:
        return admitted(self.checks, self.open)

    def stuck_in_place(self) -> Bools:
        """The nodes where a replacement can't start beside the replica that it replaces."""
        stuck: Bools = (self.old.placed.per_node() > 0) & self.open & ~self.admitted()
        return stuck

    @contextmanager
    def trial(self, pace: Pace, starved: Bools | None = None) -> Iterator[bool]:
        """Goes as far as it can, gives whether that is the end, and undoes it all on leaving.

        Without `starved`, it keeps the replicas even and frees room early. With it, it takes the
        legal order that is worst for those nodes: their old replicas stay longest, which keeps
        new ones away.
        """
        with self.state.trial():
            yield self._run(pace, starved)

    def _run(self, pace: Pace, starved: Bools | None) -> bool:
        wanted, old, new = self.replicas, self.old.placed, self.new.placed
        surge, unavailable = pace.of(wanted)
        olds: Ints = old.per_node().copy()
        both: Ints = olds.copy()
        delay = np.zeros_like(olds) if starved is None else starved.astype(np.int64)
        # An old replica on a closed node frees nothing, so a kind order keeps it until last.
        kept = (~self.open).astype(np.int64) if starved is None else delay

        def stop(*, sparing: bool = False) -> bool:
            if not old.total or old.total + new.total <= wanted - unavailable:
                return False
            rank = 2 * both - kept if self.rollout.crowded_first else both - kept * _LAST
            node = int(np.where(olds > 0, rank, -2 * _LAST).argmax())
            if sparing and delay[node]:
                return False
            self.state.add(self.old, node, -1)
            olds[node] -= 1
            both[node] -= 1
            return True

        def start(*, sparing: bool = False) -> bool:
            if old.total + new.total >= wanted + surge:
                return False
            nodes = self.admitted()
            if not nodes.any():
                return False
            node = int(np.where(nodes, both + delay * _LAST, 2 * _LAST).argmin())
            if sparing and delay[node]:
                return False
            self.state.add(self.new, node)
            both[node] += 1
            return True

        while stop():
            pass
        while new.total < wanted:
            if starved is None:
                stepped = stop() or start()
            else:
                stepped = start(sparing=True) or stop(sparing=True) or start() or stop()
            if not stepped:
                return False
        self.state.lift([self.old])
        return True
