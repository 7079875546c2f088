"""Says why replicas were left out, wishes went unmet, and running replicas break a rule."""

from collections.abc import Callable, Sequence

import numpy as np

from roost.engine.arrays import Bools
from roost.engine.checks import Check, all_checks
from roost.engine.checks.on import OnCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.demand import wanted_nodes
from roost.model import Reason
from roost.model.wording import some_of

Refusal = tuple[Check, Bools]
WhyStays = Callable[[Entry], str]
"""Says why a running replica was not moved."""


def refusals(checks: Sequence[Check]) -> list[Refusal]:
    """Each check that has a fault on some node, and those nodes."""
    found = ((check, check.faults()) for check in checks)
    masks = ((check, faults > 0) for check, faults in found if faults is not None)
    return [(check, mask) for check, mask in masks if mask.any()]


def hard_refusals(state: State, entry: Entry) -> list[Refusal]:
    return refusals([check for check in all_checks(state, entry) if check.weight is None])


def summary(state: State, check: Check, nodes: Bools) -> str:
    """`a, b and c: why`, with one node as the example where their reasons differ."""
    numbers = nodes.nonzero()[0].tolist()
    names = [state.table.names[number] for number in numbers]
    why = check.wording()
    first = why(numbers[0])
    if all(why(number) == first for number in numbers[1:]):
        return f"{some_of(names)}: {first}"
    return f"{some_of(names)} (on {names[0]}, {first})"


def cover(state: State, entry: Entry) -> list[Refusal]:
    """Hard rules that between them close every node, and none of which can be spared."""
    nodes = wanted_nodes(state, entry) if entry.per_node else np.ones(state.table.size, np.bool_)
    needed = [(check, mask & nodes) for check, mask in hard_refusals(state, entry)]
    if not needed:
        return []
    depth = np.sum([mask for _, mask in needed], axis=0)
    # The rules that refuse the fewest nodes go first and, of equals, the last listed.
    ranked = sorted(needed, key=lambda each: -np.count_nonzero(each[1]))
    for check, mask in reversed(ranked):
        if (depth[mask] > 1).all():
            depth -= mask
            needed = [each for each in needed if each[0] is not check]
    return needed


def conflict(state: State, entry: Entry) -> list[Reason]:
    """The cover in words, with each node under the first rule that closes it."""
    needed = cover(state, entry)
    if not needed:
        return [Reason(entry.workload.origin.saying("a node to run on"), "the cluster has none")]
    nodes = np.ones(state.table.size, np.bool_)
    reasons = []
    for check, mask in needed:
        reasons.append(Reason(check.origin, summary(state, check, mask & nodes)))
        nodes = nodes & ~mask
    return reasons


def why_unmet(state: State, entry: Entry, wish: Check, why_stays: WhyStays | None = None) -> str:
    faults = wish.faults()
    meeting = np.ones(state.table.size, np.bool_) if faults is None else faults <= 0
    if not isinstance(wish, OnCheck) and faults is not None:
        # The places that would be better than where its worst replica is now.
        meeting = faults < max(wish.relief(entry.placed.nodes()).max(), 1)
    if not meeting.any():
        if isinstance(wish, OnCheck):
            return wish.rule.why or "no node satisfies it"
        return f"no node would do better ({_worst(state, entry, wish)})"
    parts = []
    for check, mask in hard_refusals(state, entry):
        if (mask & meeting).any():
            blame = ""
            # Other checks speak for themselves.
            if isinstance(check, OnCheck) or check.between_workloads:
                place = check.origin.place
                blame = f", against `{check.origin.text}`" + (f" at {place}" if place else "")
            parts.append(summary(state, check, mask & meeting) + blame)
            meeting = meeting & ~mask
    if meeting.any():
        names = some_of([state.table.names[node] for node in meeting.nonzero()[0]])
        obstacle = why_stays(entry) if why_stays else _what_prevails(state, entry, wish)
        return f"{names} would do, but {obstacle}"
    return "; ".join(parts[:3]) + ("; and more" if len(parts) > 3 else "")


def _what_prevails(state: State, entry: Entry, wish: Check) -> str:
    if entry.per_node:
        return "it runs on every node"
    nodes = entry.placed.nodes()
    running = state.running(entry.workload)
    if any(node in running for node in nodes[wish.relief(nodes) > 0].tolist()):
        return "a plan doesn't move replicas that run"
    return "other rules weigh more"


def _worst(state: State, entry: Entry, check: Check) -> str:
    nodes = np.sort(entry.placed.nodes())
    node = int(nodes[np.argmax(check.relief(nodes))])
    return f"on {state.table.names[node]}, {check.wording()(node)}"


def broken(state: State, entry: Entry, why_stays: WhyStays | None = None) -> list[Reason]:
    """The workload's hard rules that do not hold for its replicas."""
    reasons = []
    for check in all_checks(state, entry):
        misses = check.misses() if check.own and check.weight is None else 0
        if misses:
            replicas = min(misses, entry.placed.total)
            why = _worst(state, entry, check)
            if why_stays:
                why += f"; it stays because {why_stays(entry)}"
            reasons.append(Reason(check.origin, why, replicas))
    return reasons
