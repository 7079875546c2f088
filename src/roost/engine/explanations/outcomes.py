"""Reads the end state into one outcome for each workload name."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from roost.engine.checks import wishes
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.demand import unplaced
from roost.engine.explanations import reasons
from roost.model import Outcome, Reason


def outcomes(
    state: State,
    unproven: Collection[Entry],
    content: Collection[Entry] = (),
    sound: Collection[Entry] = (),
    why_stays: reasons.WhyStays | None = None,
) -> tuple[Outcome, ...]:
    """`content` are known to miss no wish and `sound` no hard rule, which saves judging them."""
    return tuple(
        _outcome(state, each, unproven, content, sound, why_stays)
        for each in state.by_name.values()
    )


def placed_by_name(state: State, entries: Sequence[Entry]) -> dict[str, int]:
    if len(entries) == 1:
        return _named(state, entries[0].placed.by_node)
    total: Counter[int] = Counter()
    for entry in entries:
        total.update(entry.placed.by_node)
    return _named(state, total)


def _named(state: State, counts: Mapping[int, int]) -> dict[str, int]:
    names = state.table.names
    return {names[node]: counts[node] for node in sorted(counts)}


def _outcome(
    state: State,
    entries: Sequence[Entry],
    unproven: Collection[Entry],
    content: Collection[Entry],
    sound: Collection[Entry],
    why_stays: reasons.WhyStays | None,
) -> Outcome:
    unmet: list[Reason] = []
    conflict: list[Reason] = []
    broken: list[Reason] = []
    before: dict[int, int] = {}
    left_out = cost = 0
    for entry in entries:
        missing = unplaced(state, entry)
        if missing:
            left_out += missing
            conflict += reasons.conflict(state, entry)
        if entry.workload.running:
            for node, count in state.running(entry.workload).items():
                before[node] = before.get(node, 0) + count
        if not entry.placed.total:
            continue
        if entry.workload.running and entry not in sound:
            broken += reasons.broken(state, entry, why_stays)
        for wish in () if entry in content else wishes(state, entry):
            misses = wish.misses()
            if misses:
                cost += misses * (wish.weight or 0)
                why = reasons.why_unmet(state, entry, wish, why_stays)
                unmet.append(Reason(wish.origin, why, min(misses, entry.placed.total)))
    first, placed = entries[0], placed_by_name(state, entries)
    return Outcome(
        name=first.workload.name,
        kind=first.workload.kind,
        given=any(entry.workload.given for entry in entries),
        wanted=sum(placed.values()) + left_out,
        nodes=placed,
        before=_named(state, before),
        unplaced=left_out,
        proven=not left_out or not any(entry in unproven for entry in entries),
        unmet=merged(unmet, len(entries)),
        cost=cost,
        conflict=merged(conflict, len(entries)),
        broken=merged(broken, len(entries)),
    )


def merged(found: Iterable[Reason], parts: int) -> tuple[Reason, ...]:
    """One reason for each rule, where several workloads of one name carry it."""
    if parts == 1:
        return tuple(found)
    by_rule: dict[tuple[str, str], Reason] = {}
    for reason in found:
        key = (reason.origin.text, reason.origin.place)
        earlier = by_rule.setdefault(key, reason)
        if earlier is not reason and earlier.replicas and reason.replicas:
            by_rule[key] = replace(earlier, replicas=earlier.replicas + reason.replicas)
    return tuple(by_rule.values())
