"""What there is to tell of a plan: what runs where, what changes, and what went wrong and why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from roost.model import Mode, NodeState, Outcome, PlanResult, Problem
from roost.model.results import NodesUsed
from roost.model.wording import count_of
from roost.report.changes import lost_replicas, notes_of, trouble_rank
from roost.report.page import Page
from roost.report.reasons import counted_names
from roost.report.summary import Names, Notice, NoticeList, Summary, Tone, Words, WorkloadRow

_STATE_WORDS = {NodeState.DOWN: "Down", NodeState.DRAIN: "Drained", NodeState.PAUSE: "Paused"}


def plan_summary(problem: Problem, plan: PlanResult, outcomes: Sequence[Outcome]) -> Summary:
    """`outcomes` are those of the plan's that are to be counted and shown."""
    unplaced = sum(outcome.unplaced for outcome in outcomes)
    unmet = sum(len(outcome.unmet) for outcome in outcomes)
    broken = sum(len(outcome.broken) for outcome in outcomes)
    troubles = [f"{unplaced:,} left out."] * bool(unplaced)
    troubles += [f"{count_of(broken, 'hard rule')} already broken."] * bool(broken)
    troubles += [f"{unmet:,} {'wish' if unmet == 1 else 'wishes'} unmet."] * bool(unmet)
    placed = _placed_in_words(problem, outcomes, plan.nodes_used)
    remarks: list[Words] = [nodes_used_in_words(plan.nodes_used)] if plan.nodes_used else []
    for state, word in _STATE_WORDS.items():
        if names := [node.name for node in problem.nodes if node.state is state]:
            remarks.append((f"{word}: ", Names(names, 5), "."))
    if others := len(plan.outcomes) - len(outcomes):
        remarks.append(
            f"Not counted: {count_of(others, 'other workload')} that this plan leaves alone."
        )
    outcomes, lost = sorted(outcomes, key=trouble_rank), lost_replicas(problem)
    changes = NoticeList("Changes to what runs", "", list(_changes(outcomes, lost)))
    return Summary(
        headline=f"{placed} {' '.join(troubles) or 'Every rule is met.'}",
        tone="bad" if unplaced else "warn" if unmet or broken else "good",
        remarks=remarks,
        cut_short_of="a better plan" * plan.timed_out,
        workloads=[workload_row(each, lost.get(each.name, {})) for each in outcomes],
        notices=[changes, *trouble_notices(outcomes, "Already broken")],
        notes=notes_of(problem, plan),
        to_explain=first_to_explain(outcomes),
    )


def _placed_in_words(problem: Problem, outcomes: Sequence[Outcome], used: NodesUsed | None) -> str:
    placed = sum(sum(each.nodes.values()) for each in outcomes)
    replicas = count_of(placed + sum(each.unplaced for each in outcomes), "replica")
    if used is not None:  # What runs on every node keeps none of them in use.
        per_node = {each.name for each in problem.workloads if each.mode is not Mode.REPLICATED}
        outcomes = [each for each in outcomes if each.name not in per_node] or outcomes
    nodes = len(set[str]().union(*(each.nodes for each in outcomes)))
    return (
        f"Placed {placed:,} of {replicas} on {nodes:,} of {count_of(len(problem.nodes), 'node')}."
    )


def nodes_used_in_words(used: NodesUsed) -> str:
    verb, than = "is" if used.count == 1 else "are", f" than {used.bound:,}"
    fewer = "fewer" if used.bound >= used.count else f"fewer{than}"
    return f"{count_of(used.count, 'node')} {verb} in use, and no plan uses {fewer}."


def workload_row(outcome: Outcome, lost: Mapping[str, int]) -> WorkloadRow:
    started, stopped = _difference(outcome)
    gone = stopped.total() + sum(lost.values())
    change = [f"+{started.total():,}"] * bool(started) + [f"-{gone:,}"] * bool(gone)
    if outcome.replaced:
        new = sum(outcome.nodes.values()) - sum(outcome.before.values()) + outcome.replaced
        change = [f"+{new:,}"] * (new > 0) + [f"-{outcome.replaced + sum(lost.values()):,}"]
    tone: Tone = "bad" if outcome.unplaced or outcome.broken else "warn" if outcome.unmet else ""
    if outcome.unplaced:
        status = "left out"
    else:
        status = "broken" if outcome.broken else "unmet" if outcome.unmet else "ok"
    placed = f"{sum(outcome.nodes.values()):,}/{outcome.wanted:,}"
    return WorkloadRow(
        outcome.name, placed, " ".join(change) or "none", status, tone, outcome.nodes
    )


def _difference(outcome: Outcome) -> tuple[Counter[str], Counter[str]]:
    after, before = Counter(outcome.nodes), Counter(outcome.before)
    return after - before, before - after


def _changes(outcomes: Sequence[Outcome], lost: Mapping[str, Counter[str]]) -> Iterator[Notice]:
    """For a new workload its row has said it all; for a running one, which nodes differ."""
    for each in outcomes:
        if each.name in lost or each.replaced or (each.before and each.before != each.nodes):
            started, stopped = _difference(each)
            moves = {"lost on": lost.get(each.name), "stop on": stopped, "start on": started}
            replaced = f"the edit replaces {count_of(each.replaced, 'replica')}"
            words: list[str | Names] = [replaced] if each.replaced else []
            for verb, counts in moves.items():
                if counts:
                    words += "; " * bool(words) + f"{verb} ", Names(counted_names(counts), 6)
            yield Notice(each.name, None, (), words=words)


def trouble_notices(outcomes: Sequence[Outcome], broken: str) -> list[NoticeList]:
    """What is left out, broken or unmet. `broken` is the heading for the second."""
    breaking = [
        Notice(each.name, None, each.broken, words="replicas that already run break a hard rule")
        for each in outcomes
        if each.broken
    ]
    left_out = [_left_out(each) for each in outcomes if each.unplaced]
    return [
        NoticeList("Left out", "bad", left_out, "place all of it"),
        NoticeList(broken, "bad", breaking),
        NoticeList("Unmet wishes", "warn", [n for each in outcomes for n in _unmet(each)]),
    ]


def first_to_explain(outcomes: Sequence[Outcome]) -> str:
    return next((each.name for each in outcomes if each.unplaced or each.unmet), "")


def _left_out(outcome: Outcome) -> Notice:
    fit = outcome.wanted - outcome.unplaced
    verb = "fits" if 1 in (fit, outcome.wanted) else "fit"
    proof = "and no plan places more" if outcome.proven else "but a better plan may exist"
    words = f"{fit:,} of {count_of(outcome.wanted, 'replica')} {verb}, {proof}."
    return Notice(outcome.name, None, outcome.conflict, outcome.fixes, words)


def _unmet(outcome: Outcome) -> Iterator[Notice]:
    for replicas, reasons in groupby(outcome.unmet, key=lambda each: each.replicas):
        placed = count_of(sum(outcome.nodes.values()), "replica")
        words = "" if replicas is None else f"{replicas:,} of {placed}"
        yield Notice(outcome.name, None, list(reasons), words=words)


def write_order(page: Page, problem: Problem, plan: PlanResult) -> None:
    page.heading("Order of admission")
    admitted = 0
    for step in plan.additions:
        for node in step.nodes:
            admitted += 1
            name = problem.workloads[step.workload].name
            page.line(page.clean(f"{admitted:>4}. {name} on {problem.nodes[node].name}"))
    if not admitted:
        page.say("No replica is added.", 2)
