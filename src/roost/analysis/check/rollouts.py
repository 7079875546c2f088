"""What goes wrong in an update: it jams, or it leaves a hard spread uneven."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.rollout_jams import Jam, describe_jam, quoted
from roost.analysis.check.rollout_steps import EveryOrder, Update, successor
from roost.engine.arrays import Bools
from roost.engine.rules.spread import HardSpreadCheck
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import PlanResult, Preempts, Problem, Spread, Step, WorkloadInfo, all_of, equals
from roost.model.admission import Quota
from roost.model.findings import ROLLOUT_DEADLOCK, ROLLOUT_SKEW, CheckResult
from roost.model.rollout import Pace, Rollout

_MOST_COUNTS = 8
_STATES_IN_ALL_SEARCHES = 20_000


class _Stage(NamedTuple):
    """Replicas that are updated together. All are indexes of workloads."""

    olds: list[int]
    written: int
    successor: int


def rollout_findings(
    problem: Problem, plan: PlanResult, deadline: CheckDeadline, *, autoscaled: bool = False
) -> list[CheckResult]:
    """Updates each given workload alone, with the others as the plan leaves them.

    One that the files change goes from what runs to that. Any other goes from the plan's end to a
    revision like itself. With `autoscaled`, a jam that a new node would end is only a warning.
    """
    # What isn't wholly placed has a finding of its own.
    whole = {each.name: each for each in plan.outcomes if each.given and not each.unplaced}
    families: dict[str, list[int]] = defaultdict(list)
    for index, workload in enumerate(problem.workloads):
        if workload.name in whole and not workload.terminating and not workload.refusal:
            families[workload.name].append(index)
    workloads, subjects = list(problem.workloads), []
    for name, parts in families.items():
        if rollout := workloads[parts[0]].rollout:
            stages = list(_stages(workloads, parts, rollout, is_edited=bool(whole[name].replaced)))
            subjects.append((name, (name, rollout, stages)))
    if not subjects:
        return []
    state = State.after(Problem(problem.nodes, tuple(workloads)), plan)
    state.lift(entry for entry in state.entries if entry.workload.terminating)
    steps: dict[str, list[tuple[Step, int]]] = defaultdict(list)
    for step in plan.additions:
        steps[workloads[step.workload].name].append((step, -1))
    for step in (each for each in plan.removals if workloads[each.workload].is_outdated):
        steps[workloads[step.workload].name].append((step, 1))
    quotas, orders = (
        _QuotaUse(state.entries[: len(problem.workloads)]),
        EveryOrder(_STATES_IN_ALL_SEARCHES),
    )
    found: list[CheckResult] = []

    def roll_out(subject: tuple[str, Rollout, list[_Stage]]) -> None:
        name, rollout, stages = subject
        with state.trial():
            is_edited = bool(whole[name].replaced)
            for step, sign in steps[name] if is_edited else ():
                state.apply([step], sign)
            updates = [
                _update(state, each, rollout, quotas, deadline, is_edited=is_edited)
                for each in stages
            ]
            # A StatefulSet makes its new ordinals first, and then goes down from the highest.
            updates = sorted((u for u in updates[::-1] if u.wanted), key=lambda u: u.old_total > 0)
            if not updates or (not whole[name].broken and all(map(_cannot_jam, updates))):
                return
            finding = _deadlock(updates, orders, autoscaled)
            if finding is None and len(stages) == 1:
                evened = stages[0]._replace(successor=stages[0].successor + 1)
                finding = _skew(
                    updates[0],
                    _update(state, evened, rollout, quotas, deadline, is_edited=is_edited),
                )
            if finding:
                found.append(finding)

    deadline.try_each(subjects, roll_out, "rollouts", "error")
    return found


def _stages(
    workloads: list[WorkloadInfo], parts: Sequence[int], rollout: Rollout, *, is_edited: bool
) -> Iterator[_Stage]:
    """Adds each stage's successor to the workloads, and a copy whose spreads count only itself."""
    groups = [list(parts)]
    if workloads[parts[0]].kind == "StatefulSet":
        groups = []
        for index in parts:
            if not workloads[index].is_outdated:
                groups.append([])
            groups[-1].append(index)
    for group in groups:
        written = workloads[group[0]]
        # A rule that only some pods of a revision have, as for a volume, is not the template's.
        peers = [w for w in map(workloads.__getitem__, group) if not w.is_outdated]
        alike = [set(each.rules) for each in peers[1:] if each.revision == written.revision]
        rules = (r for r in written.rules if r.counts_replicas or all(r in each for each in alike))
        new = successor(replace(written, rules=tuple(rules)), rollout, is_new=is_edited)
        yield _Stage(
            [i for i in group if workloads[i].is_outdated == is_edited], group[0], len(workloads)
        )
        workloads += [new, _counting_one_revision(new, rollout)]


class _QuotaUse:
    """Pods count against a quota whether or not they have a node, and a job's only for a while."""

    def __init__(self, entries: Sequence[CompiledWorkload]) -> None:
        self._by_name: dict[Quota, Counter[str]] = defaultdict(Counter)
        for entry in (e for e in entries if not e.workload.terminating and not e.workload.is_job):
            count = entry.placed.total if entry.per_node else entry.workload.replicas
            for charge in entry.workload.charges:
                self._by_name[charge.quota][entry.workload.name] += charge.amount * count

    def left_for(self, entries: Sequence[CompiledWorkload]) -> dict[Quota, int]:
        return {
            quota: quota.limit - self._by_name[quota].total() + self._by_name[quota][workload.name]
            for workload in (entry.workload for entry in entries)
            for quota in (charge.quota for charge in workload.charges)
        }


def _update(
    state: State,
    stage: _Stage,
    rollout: Rollout,
    quotas: _QuotaUse,
    deadline: CheckDeadline,
    *,
    is_edited: bool,
) -> Update:
    olds = [state.entries[index] for index in stage.olds]
    written, new = state.entries[stage.written], state.entries[stage.successor]
    counts = sum(old.placed.total for old in olds), 0
    if is_edited and not written.per_node:
        counts = written.workload.replicas - written.placed.total, written.placed.total
    return Update(state, olds, new, rollout, counts, quotas.left_for([*olds, new]), deadline)


def _counting_one_revision(new: WorkloadInfo, rollout: Rollout) -> WorkloadInfo:
    key = rollout.revision_key
    if key is None or not isinstance(revision := new.attributes.get(key), str):
        return new
    rules = [
        replace(rule, selector=all_of(equals(key, revision), rule.selector))
        if isinstance(rule, Spread)
        else rule
        for rule in new.rules
    ]
    return replace(new, rules=tuple(rules))


def _cannot_jam(update: Update) -> bool:
    """Whether there is a first step, and each old replica frees a place that a new one can use."""
    new, rollout = update.new.workload, update.rollout
    if rollout.tied_to_node or update.old_total != update.wanted:
        return False
    needs = {*new.requests, *new.ports, *new.charges, *new.rules}
    olds = (old.workload for old in update.olds if old.placed.total)
    return (
        not new.order_dependent_rules
        and all(
            not w.is_outdated and needs <= {*w.requests, *w.ports, *w.charges, *w.rules}
            for w in olds
        )
        and bool(update.open[update.old_counts() > 0].all())
        and (update.limits(rollout.pace)[0] < update.wanted or bool(update.admitted().any()))
    )


def _spreads(update: Update) -> list[HardSpreadCheck]:
    return [c for c in update.checks if isinstance(c, HardSpreadCheck) and c.picks_self]


def _starved(update: Update, spread: HardSpreadCheck) -> Bools:
    """The nodes of the domain with the most old replicas."""
    domains = spread.domains
    own = np.bincount(domains.of, update.old_counts() * domains.within)
    starved: Bools = domains.of == own.argmax()
    return starved


def _skew(update: Update, fixed: Update) -> CheckResult | None:
    rollout, state = update.rollout, update.state
    for spread in _spreads(update) if rollout.skew_fix else ():
        if spread.group.members.keys().isdisjoint(update.olds) or spread.excess_skew():
            continue
        starved = _starved(update, spread)
        with state.trial():
            if not update.play(rollout.pace, starved) or not spread.excess_skew():
                continue
            counts = sorted(spread.counts()[spread.scope.counted].tolist(), reverse=True)
        with state.trial():
            is_fixed = fixed.play(rollout.pace, starved)
            is_fixed &= not any(each.excess_skew() for each in _spreads(fixed))
        ending = ", ".join(map(str, counts))
        if len(counts) > _MOST_COUNTS:
            ending = f"{counts[0]} in one domain and {counts[-1]} in another"
        why = (
            f"this spread counts old replicas with new ones, so an update can end at {ending}: "
            f"a skew of {counts[0] - counts[-1]}, where {spread.rule.max_skew} is allowed"
        )
        fix = rollout.skew_fix
        if not is_fixed:
            fix += ", and make room in each domain, or the update may stall"
        name = update.new.workload.name
        return CheckResult(ROLLOUT_SKEW, "warning", name, spread.origin, why, fix)
    return None


def _try(updates: Sequence[Update], pace: Pace, orders: EveryOrder) -> tuple[bool, Jam | None]:
    """Whether some order finishes, and a jam if some order meets one."""
    first, jams = updates[0], list[Jam]()
    if first.rollout.tied_to_node:
        is_stuck = pace.of(first.wanted)[0] and first.stuck_in_place().any()
        return (False, describe_jam(first)) if is_stuck else (True, None)
    finishes = False
    nowhere = np.zeros_like(first.open)
    for starved in (None, nowhere, *(_starved(first, each) for each in _spreads(first))):
        with first.state.trial():
            stuck = next((each for each in updates if not each.play(pace, starved)), None)
            finishes |= stuck is None
            jams += [describe_jam(stuck)] if stuck and not jams else []
    if not (finishes and jams):
        finishes |= bool(orders.can_finish(updates, pace, lambda u: jams.append(describe_jam(u))))
    return finishes, next(iter(jams), None)


def _preemptible(update: Update) -> list[CompiledWorkload]:
    new = update.new.workload
    return [
        entry
        for entry in (() if new.preempts is Preempts.NEVER else update.state.entries)
        if entry.workload.priority < new.priority
        and entry.workload.name != new.name
        and not any(update.new in group.relying for group in entry.groups)
    ]


def _deadlock(
    updates: Sequence[Update], orders: EveryOrder, autoscaled: bool
) -> CheckResult | None:
    first = updates[0]
    rollout, name = first.rollout, first.new.workload.name
    with first.state.trial():
        first.state.lift(_preemptible(first))
        finishes, jam = _try(updates, rollout.pace, orders)
        if jam is None:
            return None
        fixes = (each for each in rollout.fixes if _try(updates, each.pace, orders)[1] is None)
        fix = next((each.wording for each in fixes), jam.fix)
    update, rest = f"an update ({quoted(rollout.origin)})", f"{jam.stall}. {jam.obstacles}"
    if autoscaled and jam.needs_node:
        why = f"{update} waits for the autoscaler to add a node: {rest}"
    elif finishes:
        why = f"{update} can stall, depending on the order of its steps: {rest}"
    else:
        why = f"{update} never finishes: {rest}"
        return CheckResult(ROLLOUT_DEADLOCK, "error", name, jam.origin, why, fix)
    return CheckResult(ROLLOUT_DEADLOCK, "warning", name, jam.origin, why, fix)
