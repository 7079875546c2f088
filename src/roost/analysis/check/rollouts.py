"""What goes wrong at the next update: it jams, or it leaves a hard spread uneven."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from roost.analysis.check.rollout_steps import Update, next_revision
from roost.engine.arrays import Bools
from roost.engine.rules import Check, fixed_checks
from roost.engine.rules.apart import ApartCheck, AvoidedCheck
from roost.engine.rules.resources import PortCheck, RequestCheck
from roost.engine.rules.spread import HardSpreadCheck
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Origin, PlanResult, Problem, Spread, WorkloadInfo, all_of, equals
from roost.model.findings import CheckResult
from roost.model.rollout import Pace, Rollout
from roost.model.wording import count_of, some_of

_MOST_COUNTS = 8


def rollout_findings(
    problem: Problem, plan: PlanResult, *, autoscaled: bool = False
) -> list[CheckResult]:
    """Updates each given workload alone, from the plan's end state.

    With `autoscaled`, a jam that a new node would end is only a warning.
    """
    # What isn't wholly placed has a finding of its own.
    whole = {outcome.name: outcome for outcome in plan.outcomes if not outcome.unplaced}
    workloads = list(problem.workloads)
    subjects = []
    for index, workload in enumerate(problem.workloads):
        rollout = workload.rollout
        if rollout and workload.given and not workload.terminating and workload.name in whole:
            subjects.append((index, len(workloads), rollout))
            new = next_revision(workload, rollout)
            workloads += [new, _counting_one_revision(new, rollout)]
    if not subjects:
        return []
    state = State.after(Problem(problem.nodes, tuple(workloads)), plan)
    state.lift(entry for entry in state.entries if entry.workload.terminating)

    parts = Counter(entry.workload.name for entry in state.entries if entry.placed.total)
    found: dict[str, CheckResult] = {}
    for index, successor, rollout in subjects:
        old, name = state.entries[index], workloads[index].name
        # Several parts that may surge are revisions, of an update that is under way.
        if not old.placed.total or name in found or (parts[name] > 1 and rollout.pace.surge.amount):
            continue
        update = Update(state, old, state.entries[successor], rollout)
        if not whole[name].broken and _cannot_jam(update):
            continue
        finishes, finding = _skew(update, Update(state, old, state.entries[successor + 1], rollout))
        if not finishes:
            finding = _deadlock(update, autoscaled)
        if finding:
            found[name] = finding
    return list(found.values())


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
    old, rollout = update.old, update.rollout
    unavailable = rollout.pace.of(update.replicas)[1]
    if rollout.tied_to_node:
        return False
    return (
        all(
            not rule.is_order_dependent and rule in old.workload.rules
            for rule in update.new.workload.rules
        )
        and bool(update.open[list(old.placed.by_node)].all())
        and (unavailable > 0 or bool(update.admitted().any()))
    )


def _spreads(update: Update) -> list[HardSpreadCheck]:
    return [c for c in update.checks if isinstance(c, HardSpreadCheck) and c.picks_self]


def _starved(update: Update, spread: HardSpreadCheck) -> Bools:
    """The nodes of the domain with the most old replicas."""
    own = update.old.placed.per_domain(spread.domains)
    starved: Bools = spread.domains.of == own.argmax()
    return starved


def _skew(update: Update, fixed: Update) -> tuple[bool, CheckResult | None]:
    """Whether some order was seen to finish, and the finding if one ends too uneven."""
    rollout, finishes = update.rollout, False
    if not rollout.skew_fix:
        return False, None
    for spread in _spreads(update):
        if update.old not in spread.group.members or spread.excess_skew():
            continue
        starved = _starved(update, spread)
        with update.trial(rollout.pace, starved) as finished:
            finishes |= finished
            if not finished or not spread.excess_skew():
                continue
            counts = sorted(spread.counts()[spread.scope.counted].tolist(), reverse=True)
        with fixed.trial(rollout.pace, starved) as finished:
            is_fixed = finished and not any(each.excess_skew() for each in _spreads(fixed))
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
        name = update.old.workload.name
        return True, CheckResult("rollout-skew", "warning", name, spread.origin, why, fix)
    return finishes, None


def _finishes(update: Update, pace: Pace) -> bool:
    """In any of the orders tried, since a jam that only an unlucky order meets is not certain."""
    if update.rollout.tied_to_node:
        return not pace.of(update.replicas)[0] or not update.stuck_in_place().any()
    nowhere = np.zeros_like(update.open)
    for starved in (None, nowhere, *(_starved(update, each) for each in _spreads(update))):
        with update.trial(pace, starved) as finished:
            if finished:
                return True
    return False


def _preemptible(update: Update) -> list[CompiledWorkload]:
    return [
        entry
        for entry in (update.state.entries if update.rollout.preempts else ())
        if entry.workload.priority < update.old.workload.priority
        and not any(update.new in group.relying for group in entry.groups)
    ]


def _deadlock(update: Update, autoscaled: bool) -> CheckResult | None:
    rollout = update.rollout
    if _finishes(update, rollout.pace):
        return None
    with update.state.trial():
        update.state.lift(_preemptible(update))
        if _finishes(update, rollout.pace):
            return None
        pace_fix = next(
            (pace_fix for pace_fix in rollout.fixes if _finishes(update, pace_fix.pace)), None
        )
        if rollout.tied_to_node:
            stuck = update.stuck_in_place()
            origin, obstacles = _obstacles(update, stuck)
            names = some_of([update.state.table.names[node] for node in stuck.nonzero()[0]])
            stall = f"on {names}, the new replica must start beside the old one, and can't"
            needs_node = False
        else:
            with update.trial(rollout.pace):
                origin, obstacles = _obstacles(update, update.open)
                needs_node = _fits_a_fresh_node(update)
                stall = _stall(update)
    setting = _quoted(rollout.origin)
    fix = (
        pace_fix.wording if pace_fix else "make room for one more replica on a node that it may use"
    )
    name = update.old.workload.name
    if autoscaled and needs_node:
        why = f"an update ({setting}) waits for the autoscaler to add a node: {stall}. {obstacles}"
        return CheckResult("rollout-deadlock", "warning", name, origin, why, fix)
    why = f"an update ({setting}) never finishes: {stall}. {obstacles}"
    return CheckResult("rollout-deadlock", "error", name, origin, why, fix)


def _stall(update: Update) -> str:
    started, stopped = update.new.placed.total, update.replicas - update.old.placed.total
    if not started and not stopped:
        return "no old replica may stop until a new one runs, and no node takes a new one"
    return (
        f"with {count_of(stopped, 'old replica')} stopped and {started} of "
        f"{update.replicas} new ones running, no node takes the next"
    )


def _refused(check: Check, among: Bools) -> Bools:
    faults = check.faults()
    return np.zeros_like(among) if faults is None else among & (faults > 0)


def _obstacles(update: Update, among: Bools) -> tuple[Origin, str]:
    """The rule that closes most of these nodes, and words for those that close them all."""
    checks = update.checks
    if not among.any():
        checks, among = fixed_checks(update.state, update.new), ~among
    refusals = [(check, _refused(check, among)) for check in checks]
    origins, words, left = [], [], among.copy()
    while left.any() and refusals:
        counts = [int((nodes & left).sum()) for _, nodes in refusals]
        check, nodes = refusals.pop(counts.index(max(counts)))
        if max(counts):
            node = int((nodes & left).argmax())
            example = f"{update.state.table.names[node]}: {check.wording()(node)}"
            closed = count_of(max(counts), "node")
            words.append(f"{_quoted(check.origin)} closes {closed} ({example})")
            origins.append(check.origin)
            left &= ~nodes
    located = (origin for origin in origins if origin.file or not update.old.workload.origin.file)
    return next(located, update.old.workload.origin), "; ".join(words)


def _fits_a_fresh_node(update: Update) -> bool:
    """Whether some open node refuses only because of what runs on that very node."""
    nodes = update.open.copy()
    for check in update.checks:
        is_local = isinstance(check, RequestCheck | PortCheck) or (
            isinstance(check, ApartCheck | AvoidedCheck | HardSpreadCheck)
            and check.domains.are_nodes
        )
        if not is_local:
            nodes &= ~_refused(check, nodes)
    return bool(nodes.any())


def _quoted(origin: Origin) -> str:
    return f"`{origin.text}` at {origin.place}" if origin.place else f"`{origin.text}`"
