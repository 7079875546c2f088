"""Steps one workload through an update, in some orders or in all."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from math import comb, prod

import numpy as np
from msgspec.structs import replace

from roost.analysis.check.deadline import CheckDeadline
from roost.engine.arrays import Bools, Ints
from roost.engine.rules import admitted, admitting, others_rules, own_rules, room_checks
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Mode, Preempts, Rule, WorkloadInfo
from roost.model.admission import Charge, Quota
from roost.model.findings import OVER_QUOTA
from roost.model.revisions import relabelled
from roost.model.rollout import Pace, Rollout

_LAST = 2**40  # Outweighs any count of replicas.
_MOST_CONCEIVABLE_STATES = 30_000


def successor(workload: WorkloadInfo, rollout: Rollout, *, is_new: bool) -> WorkloadInfo:
    """With the hard rules that an update heeds, and under a new revision unless it `is_new`."""
    rules: list[Rule] = [rule for rule in workload.rules if rule.weight is None]
    if rollout.heeded is not None:
        rules = [*(rule for rule in rules if not rule.counts_replicas), *rollout.heeded]
    attributes, key = workload.attributes, rollout.revision_key
    if not is_new and key is not None and isinstance(old := attributes.get(key), str):
        attributes = {**attributes, key: f"after {old}"}
        rules = relabelled(rules, key, old, f"after {old}")
    # It uses the volumes that are bound by then, and takes no free ones.
    bound = {each.quota.resource for each in workload.charges if each.quota.code != OVER_QUOTA}
    return replace(
        workload,
        attributes=attributes,
        rules=tuple(rules),
        requests=tuple(each for each in workload.requests if each.resource not in bound),
        charges=tuple(each for each in workload.charges if each.quota.code == OVER_QUOTA),
        running={},
        mode=Mode.REPLICATED,
    )


class Update:
    """`new` is to get `wanted` replicas in place of `olds`, beside `done` that are new already.

    `quota_left` is what the quotas leave for all the workloads of this name.
    """

    def __init__(
        self,
        state: State,
        olds: Sequence[CompiledWorkload],
        new: CompiledWorkload,
        rollout: Rollout,
        counts: tuple[int, int],
        quota_left: Mapping[Quota, int],
        deadline: CheckDeadline,
    ) -> None:
        self._deadline = deadline
        self.state, self.olds, self.new, self.rollout = state, olds, new, rollout
        (self.wanted, self.done), self._quota_left = counts, quota_left
        self.old_replicas = self.old_total
        self.open = state.open_to(new.workload)
        checks = own_rules(state, new) + room_checks(state, new)
        if rollout.heeded is None:
            checks += others_rules(state, new)
        self.checks = [check for check in checks if check.weight is None]
        self._preempts_olds = new.workload.preempts is not Preempts.NEVER and any(
            old.workload.priority < new.workload.priority for old in olds
        )

    @property
    def old_total(self) -> int:
        return sum(old.placed.total for old in self.olds)

    def old_counts(self) -> Ints:
        counts = np.zeros(self.state.table.size, np.int64)
        for old in self.olds:
            counts += old.placed.per_node()
        return counts

    def over_quota(self, entry: CompiledWorkload | None = None) -> Charge | None:
        """What one more replica can't be given."""
        for charge in (entry or self.new).workload.charges:
            used = sum(
                each.amount * namesake.placed.total
                for namesake in self.state.by_name[self.new.workload.name]
                for each in namesake.workload.charges
                if each.quota == charge.quota
            )
            if used + charge.amount > self._quota_left[charge.quota]:
                return charge
        return None

    def admitted(self) -> Bools:
        return np.zeros_like(self.open) if self.over_quota() else admitted(self.checks, self.open)

    def stuck_in_place(self) -> Bools:
        """The nodes where a replacement can't start beside the replica that it replaces."""
        stuck: Bools = (self.old_counts() > 0) & self.open & ~self.admitted()
        return stuck & (self.over_quota() is not None or not self._preempts_olds)

    def limits(self, pace: Pace) -> tuple[int, int]:
        """The fewest and the most replicas that `olds` and `new` may have together."""
        surge, unavailable = pace.of(self.wanted + self.done)
        return self.wanted - unavailable, self.wanted + surge

    def may_stop(self, fewest: int) -> bool:
        olds = self.old_total
        if self._preempts_olds and olds and not self.over_quota() and not self.admitted().any():
            return True
        return olds > 0 and olds + self.new.placed.total > fewest

    def play(self, pace: Pace, starved: Bools | None) -> bool:
        """Goes as far as it can, and says whether that is the end.

        Without `starved`, it keeps the replicas even and frees room early. With it, it takes the
        legal order that is worst for those nodes: their old replicas stay longest, which keeps
        new ones away.
        """
        new, (fewest, most) = self.new.placed, self.limits(pace)
        olds = self.old_counts()
        both = olds.copy()
        delay = np.zeros_like(olds) if starved is None else starved.astype(np.int64)
        # An old replica on a closed node frees nothing, so a kind order keeps it until last.
        kept = (~self.open).astype(np.int64) if starved is None else delay

        def stop(*, sparing: bool = False) -> bool:
            if not self.may_stop(fewest):
                return False
            rank = 2 * both - kept if self.rollout.crowded_first else both - kept * _LAST
            node = int(np.where(olds > 0, rank, -2 * _LAST).argmax())
            if sparing and delay[node]:
                return False
            self.state.add(next(old for old in self.olds if node in old.placed.by_node), node, -1)
            olds[node] -= 1
            both[node] -= 1
            return True

        def start(*, sparing: bool = False) -> bool:
            if self.old_total + new.total >= most or not (nodes := self.admitted()).any():
                return False
            node = int(np.where(nodes, both + delay * _LAST, 2 * _LAST).argmin())
            if sparing and delay[node]:
                return False
            self.state.add(self.new, node)
            both[node] += 1
            return True

        while stop():
            pass
        while new.total < self.wanted:
            self._deadline.require_time()
            if starved is None:
                stepped = stop() or start()
            else:
                stepped = start(sparing=True) or stop(sparing=True) or start() or stop()
            if not stepped:
                return False
        self.state.lift(self.olds)
        return True

    def steps(self, pace: Pace) -> Iterator[tuple[CompiledWorkload, int, int]]:
        """Each booking that may come next."""
        self._deadline.require_time()
        fewest, most = self.limits(pace)
        olds, news = self.old_total, self.new.placed.total
        if self.may_stop(fewest):
            yield from [(old, node, -1) for old in self.olds for node in old.placed.by_node]
            if fewest <= 0 and most == self.wanted:  # All stop first.
                return
        if olds + news < most:
            yield from [(self.new, node, 1) for node in self.admitted().nonzero()[0].tolist()]
        # A Deployment that is scaled up in the same edit first makes more of the old pods.
        is_growing = self.rollout.crowded_first and not news and 0 < self.old_replicas <= olds
        if is_growing and olds < self.wanted and not self.over_quota(old := self.olds[0]):
            yield from [(old, node, 1) for node in admitting(self.state, old).nonzero()[0].tolist()]


class EveryOrder:
    """Tries all the orders of small updates, while a ration of states lasts."""

    def __init__(self, ration: int) -> None:
        self._left = ration

    def can_finish(
        self, updates: Sequence[Update], pace: Pace, on_jam: Callable[[Update], None]
    ) -> bool | None:
        """Or `None` if it can't tell. `on_jam` is called at the first jam, in that state."""
        size = prod(
            comb(int(each.open.sum()) + min(each.wanted, 50), min(each.wanted, 50))
            * 2 ** min(each.old_total, 50)
            for each in updates[:50]
        )
        if size > _MOST_CONCEIVABLE_STATES or len(updates) > 50:
            return None
        entries = [entry for each in updates for entry in (*each.olds, each.new)]
        seen: set[Hashable] = set()
        ends: set[bool] = set()

        def visit(stage: int) -> None:
            key = stage, *(frozenset(entry.placed.by_node.items()) for entry in entries)
            if key in seen or len(ends) == 2 or self._left <= 0:
                return None
            seen.add(key)
            self._left -= 1
            if stage == len(updates):
                return ends.add(True)
            update = updates[stage]
            state = update.state
            if update.new.placed.total == update.wanted:
                with state.trial():
                    state.lift(update.olds)
                    return visit(stage + 1)
            steps = list(update.steps(pace))
            for step in steps:
                with state.trial():
                    state.add(*step)
                    visit(stage)
            if not steps and False not in ends:
                ends.add(False)
                on_jam(update)
            return None

        visit(0)
        return True if True in ends else False if self._left > 0 else None
