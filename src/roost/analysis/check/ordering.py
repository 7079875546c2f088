"""Plays a scheduler that takes replicas one at a time, and sees whom it strands."""

from collections.abc import Sequence

from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.unplaceable import blamed, in_words
from roost.engine.demand import unplaced
from roost.engine.explanations import reasons
from roost.engine.rules import changing_checks
from roost.engine.search.select_nodes import Round
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import CPU, MEMORY, PlanResult, Problem, Step, Strategy
from roost.model.findings import ORDER_DEPENDENT, CheckResult
from roost.model.wording import count_of, some_of


def order_findings(
    problem: Problem, plan: PlanResult, deadline: CheckDeadline
) -> list[CheckResult]:
    whole = {each.name: each for each in plan.outcomes if each.given and not each.unplaced}
    if not whole or not plan.additions:
        return []
    state = State(problem)
    state.apply(plan.removals, -1)
    # Of nodes that are as loaded, stock schedulers favour the one with the most left over.
    state.capacity.favour_large_nodes()
    entries = [entry for namesakes in state.by_name.values() for entry in namesakes]
    # Jobs on a schedule don't all arrive together.
    waiting = [e for e in entries if unplaced(state, e) and not e.workload.busy_minutes]
    unavoidable = sum(each.unplaced for each in plan.outcomes)
    orders: dict[tuple[CompiledWorkload, ...], str] = {}
    for wording, arrivals in (
        ("in the order written", waiting),
        ("in the reverse of the order written", waiting[::-1]),
        ("smallest first", sorted(waiting, key=_size)),
    ):
        order = sorted(arrivals, key=lambda entry: (-entry.workload.priority, not entry.per_node))
        orders.setdefault(tuple(order), wording)
    found = []

    def play(order: tuple[CompiledWorkload, ...]) -> None:
        wording = orders[order]
        with state.trial():
            _schedule(state, order, deadline)
            left_out = {entry: unplaced(state, entry) for entry in waiting}
            # Where not all can fit, another order may only change who is left out.
            for entry in waiting if sum(left_out.values()) > unavoidable else ():
                name = entry.workload.name
                if left_out[entry] and name in whole:
                    deadline.require_time()
                    outcome = whole.pop(name)
                    count = sum(left_out.get(each, 0) for each in state.by_name[name])
                    conflict = reasons.conflict(state, entry)
                    why = (
                        f"all fit, but a scheduler that takes replicas one at a time, {wording}, "
                        f"leaves out {count:,} of {count_of(outcome.wanted, 'replica')}. "
                        f"{in_words(conflict)}"
                    )
                    fix = (
                        "start it before the others, or steer it to where roost's plan has it: "
                        f"{some_of(list(outcome.nodes))}"
                    )
                    origin = blamed(conflict, entry.workload.origin)
                    found.append(CheckResult(ORDER_DEPENDENT, "warning", name, origin, why, fix))

    named = [(wording, order) for order, wording in orders.items()]
    deadline.try_each(named, play, "orders of arrival", "warning")
    return found


def _size(entry: CompiledWorkload) -> tuple[int, int]:
    amounts = {request.resource: request.amount for request in entry.workload.requests}
    return amounts.get(CPU, 0), amounts.get(MEMORY, 0)


def _schedule(state: State, order: Sequence[CompiledWorkload], deadline: CheckDeadline) -> None:
    """Each replica takes the best node at its turn. One that finds none is tried again later."""
    has_placed = True
    while has_placed:
        has_placed = False
        for entry in order:
            while pending := unplaced(state, entry):
                deadline.require_time()
                checks = changing_checks(state, entry)
                nodes = Round(state, entry, checks, pending, Strategy.SPREAD).choose()
                if not nodes:
                    break
                state.apply([Step(entry.index, nodes)])
                has_placed = True
