"""Node by node, why a workload may or may not run there."""

from collections.abc import Iterator, Sequence

from roost.engine.checks import Check, all_checks
from roost.engine.compile.state import State
from roost.engine.demand import unplaced
from roost.engine.explanations.outcomes import placed_by_name
from roost.engine.explanations.reasons import refusals
from roost.model import Plan, Problem, Reason, Verdict


def explain(problem: Problem, plan: Plan | None, names: Sequence[str]) -> Iterator[Verdict]:
    """Judges one more replica of each named workload: after the plan, or with none, as things are.

    Once a plan has placed all of a workload, the nodes that it took count as admitted.
    """
    state = State(problem) if plan is None else State.after(problem, plan)
    for name in names:
        yield _verdict(state, name, planned=plan is not None)


def _verdict(state: State, name: str, *, planned: bool) -> Verdict:
    entries = state.by_name[name]
    missing = [unplaced(state, entry) for entry in entries]
    entry = next((each for each, count in zip(entries, missing, strict=True) if count), entries[0])
    taken = entry.namesakes.by_node if planned and (entry.per_node or not any(missing)) else {}
    checks = all_checks(state, entry)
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
                drawbacks.setdefault(node, []).append(Reason(check.origin, why(node)))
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


def reasons_by_node(checks: list[Check]) -> dict[int, list[Reason]]:
    found: dict[int, list[Reason]] = {}
    for check, nodes in refusals(checks):
        why = check.wording()
        for node in nodes.nonzero()[0].tolist():
            found.setdefault(node, []).append(Reason(check.origin, why(node)))
    return found
