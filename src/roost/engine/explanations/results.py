"""Reads a state into an outcome for each workload, or into a verdict node by node."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from roost.engine.demand import unplaced
from roost.engine.explanations import reasons
from roost.engine.explanations.reasons import refusals
from roost.engine.rules import Check, all_checks, soft_rules
from roost.engine.rules.joined import as_written
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Outcome, RuleReason, Verdict


def outcomes(
    state: State,
    unproven: Collection[CompiledWorkload],
    content: Collection[CompiledWorkload] = (),
    sound: Collection[CompiledWorkload] = (),
    why_stays: reasons.WhyStays | None = None,
) -> tuple[Outcome, ...]:
    """`content` are known to miss no soft rule and `sound` no hard one, which saves time."""
    return tuple(
        _outcome(state, each, unproven, content, sound, why_stays)
        for each in state.by_name.values()
    )


def placed_by_name(state: State, entries: Sequence[CompiledWorkload]) -> dict[str, int]:
    if len(entries) == 1:
        return _named(state, entries[0].placed.by_node)
    total: Counter[int] = Counter()
    for entry in entries:
        total.update(entry.placed.by_node)
    return _named(state, total)


def _named(state: State, counts: Mapping[int, int]) -> dict[str, int]:
    if not counts:
        return {}
    names = state.table.names
    return {names[node]: counts[node] for node in sorted(counts)}


def _outcome(
    state: State,
    entries: Sequence[CompiledWorkload],
    unproven: Collection[CompiledWorkload],
    content: Collection[CompiledWorkload],
    sound: Collection[CompiledWorkload],
    why_stays: reasons.WhyStays | None,
) -> Outcome:
    unmet: list[RuleReason] = []
    conflict: list[RuleReason] = []
    broken: list[RuleReason] = []
    before: dict[int, int] = {}
    left_out = cost = replaced = 0
    given = False
    for entry in entries:
        given |= entry.workload.given
        missing = unplaced(state, entry)
        if missing:
            left_out += missing
            conflict += reasons.conflict(state, entry)
        if entry.workload.running:
            for node, count in state.running(entry.workload).items():
                before[node] = before.get(node, 0) + count
                replaced += count * entry.workload.is_outdated
        if not entry.placed.total:
            continue
        if entry.workload.running and entry not in sound:
            broken += reasons.broken(state, entry, why_stays)
        for soft_rule in () if entry in content else as_written(soft_rules(state, entry)):
            misses = soft_rule.misses()
            if misses:
                cost += misses * (soft_rule.weight or 0)
                why = reasons.why_unmet(state, entry, soft_rule, why_stays)
                replicas = min(misses, entry.placed.total)
                nodes = reasons.nodes_that_miss(state, entry, soft_rule)
                unmet.append(RuleReason(soft_rule.origin, why, replicas, nodes=nodes))
    first, placed = entries[0], placed_by_name(state, entries)
    return Outcome(
        name=first.workload.name,
        kind=first.workload.kind,
        given=given,
        wanted=sum(placed.values()) + left_out,
        nodes=placed,
        before=_named(state, before),
        unplaced=left_out,
        proven=not left_out or not any(entry in unproven for entry in entries),
        unmet=merged(unmet, len(entries)),
        cost=cost,
        conflict=merged(conflict, len(entries)),
        broken=merged(broken, len(entries)),
        replaced=replaced,
    )


def merged(found: Iterable[RuleReason], parts: int) -> tuple[RuleReason, ...]:
    """One reason for each rule, where several workloads of one name carry it."""
    if parts == 1:
        return tuple(found)
    by_rule: dict[tuple[str, str], RuleReason] = {}
    for reason in found:
        key = (reason.origin.text, reason.origin.place)
        earlier = by_rule.setdefault(key, reason)
        if earlier is not reason and earlier.replicas and reason.replicas:
            nodes = tuple(dict.fromkeys((*earlier.nodes, *reason.nodes)))
            by_rule[key] = replace(
                earlier, replicas=earlier.replicas + reason.replicas, nodes=nodes
            )
    return tuple(by_rule.values())


def subject_of(state: State, name: str) -> CompiledWorkload:
    """Of the workloads of that name, the first that lacks a replica, or else the first."""
    entries = state.by_name[name]
    return next((entry for entry in entries if unplaced(state, entry)), entries[0])


def verdict_on(state: State, entry: CompiledWorkload, *, planned: bool) -> Verdict:
    name = entry.workload.name
    entries = state.by_name[name]
    missing = [unplaced(state, each) for each in entries]
    taken = entry.namesakes.by_node if planned and (entry.per_node or not any(missing)) else {}
    checks = as_written(all_checks(state, entry))
    if taken and entry.workload.running and entry.placed.total:
        taken = dict(taken)
        held = entry.placed.nodes()
        for check in checks:  # A node where a running replica breaks a rule did not admit it.
            for node in held[check.relief(held) > 0].tolist() if check.weight is None else ():
                taken.pop(node, None)
    refused = reasons_by_node([check for check in checks if check.weight is None])
    for node in taken:
        refused.pop(node, None)
    soft = [check for check in checks if check.weight is not None]
    drawbacks = reasons_by_node(soft)
    for node in taken:
        drawbacks.pop(node, None)
    if taken and entry.placed.total:
        nodes = entry.placed.nodes()
        for check in soft:
            missed = nodes[check.relief(nodes) > 0].tolist()
            why = check.wording() if missed else str
            for node in missed:
                drawbacks.setdefault(node, []).append(RuleReason(check.origin_on(node), why(node)))
    names = state.table.names
    return Verdict(
        name=name,
        given=any(each.workload.given for each in entries),
        admitted=tuple(each for node, each in enumerate(names) if node not in refused),
        refused={names[node]: tuple(refused[node]) for node in sorted(refused)},
        drawbacks={names[n]: tuple(drawbacks[n]) for n in sorted(drawbacks) if n not in refused},
        placed=placed_by_name(state, entries),
        unplaced=sum(missing) if planned else 0,
    )


def reasons_by_node(checks: list[Check]) -> dict[int, list[RuleReason]]:
    found: dict[int, list[RuleReason]] = {}
    for check, nodes in refusals(checks):
        why = check.wording()
        for node in nodes.nonzero()[0].tolist():
            found.setdefault(node, []).append(RuleReason(check.origin_on(node), why(node)))
    return found
