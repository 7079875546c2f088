"""Says why replicas were left out, soft rules went unmet, and running replicas break a rule."""

from collections.abc import Callable, Sequence

import numpy as np

from roost.engine.arrays import Bools, Indexes
from roost.engine.demand import wanted_nodes
from roost.engine.rules import Check, all_checks
from roost.engine.rules.joined import as_written
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import RuleReason
from roost.model.wording import some_of

Refusal = tuple[Check, Bools]
WhyStays = Callable[[CompiledWorkload], str]
"""Says why a running replica was not moved."""


def refusals(checks: Sequence[Check]) -> list[Refusal]:
    """Each check that has a fault on some node, and those nodes."""
    found = ((check, check.faults()) for check in checks)
    masks = ((check, faults > 0) for check, faults in found if faults is not None)
    return [(check, mask) for check, mask in masks if mask.any()]


def hard_refusals(state: State, entry: CompiledWorkload) -> list[Refusal]:
    return refusals(as_written([each for each in all_checks(state, entry) if each.weight is None]))


def summary(state: State, check: Check, nodes: Bools) -> str:
    """`a, b and c: why`, with one node as the example where their reasons differ."""
    numbers, why = nodes.nonzero()[0], check.wording()
    example, others = numbers.item(0), numbers[1:]
    if (keys := check.wording_keys()) is not None:
        others = others[np.any([key[others] != key[example] for key in keys], axis=0)]
    first, names = why(example), _some_nodes(state, numbers)
    if all(why(number) == first for number in map(int, others)):
        return f"{names}: {first}"
    return f"{names} (on {state.table.names[example]}, {first})"


def _some_nodes(state: State, numbers: Indexes) -> str:
    return some_of([state.table.names[n] for n in numbers[:4].tolist()], count=len(numbers))


def cover(state: State, entry: CompiledWorkload, nodes: Bools | None = None) -> list[Refusal]:
    """Hard rules that between them close those nodes, or all, and none of which can be spared."""
    if nodes is None:
        nodes = (
            wanted_nodes(state, entry) if entry.per_node else np.ones(state.table.size, np.bool_)
        )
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


def conflict(state: State, entry: CompiledWorkload, among: Bools | None = None) -> list[RuleReason]:
    """The cover in words, with each node under the first rule that closes it."""
    needed = cover(state, entry, among)
    if not needed:
        return [
            RuleReason(entry.workload.origin.saying("a node to run on"), "the cluster has none")
        ]
    nodes = np.ones(state.table.size, np.bool_)
    reasons = []
    for check, mask in needed:
        closed = mask & nodes
        origin = check.origin_on(int(closed.argmax()))
        reasons.append(RuleReason(origin, summary(state, check, closed)))
        nodes = nodes & ~mask
    return reasons


def why_unmet(
    state: State, entry: CompiledWorkload, soft_rule: Check, why_stays: WhyStays | None = None
) -> str:
    faults = soft_rule.faults()
    meeting = np.ones(state.table.size, np.bool_) if faults is None else faults <= 0
    if faults is not None:
        # The places that would be better than where its worst replica is now.
        meeting = faults < max(soft_rule.relief(entry.placed.nodes()).max(), 1)
    if not meeting.any():
        return (
            soft_rule.why_hopeless()
            or f"no node would do better ({_worst(state, entry, soft_rule)})"
        )
    parts = []
    for check, mask in hard_refusals(state, entry):
        if (mask & meeting).any():
            blame = ""
            if not check.speaks_for_itself:
                origin = check.origin_on(int((mask & meeting).argmax()))
                blame = f", against `{origin.text}`" + (f" at {origin.place}" * bool(origin.place))
            parts.append(summary(state, check, mask & meeting) + blame)
            meeting = meeting & ~mask
    if meeting.any():
        names = _some_nodes(state, meeting.nonzero()[0])
        obstacle = why_stays(entry) if why_stays else _what_prevails(state, entry, soft_rule)
        return f"{names} would do, but {obstacle}"
    return "; ".join(parts[:3]) + ("; and more" if len(parts) > 3 else "")


def _what_prevails(state: State, entry: CompiledWorkload, soft_rule: Check) -> str:
    if entry.per_node:
        return "it runs on every node"
    nodes = entry.placed.nodes()
    running = state.running(entry.workload)
    if any(node in running for node in nodes[soft_rule.relief(nodes) > 0].tolist()):
        return "a plan doesn't move replicas that run"
    return "other rules weigh more"


def _worst(state: State, entry: CompiledWorkload, check: Check) -> str:
    nodes = np.sort(entry.placed.nodes())
    node = int(nodes[np.argmax(check.relief(nodes))])
    return f"on {state.table.names[node]}, {check.wording()(node)}"


def nodes_that_miss(state: State, entry: CompiledWorkload, check: Check) -> tuple[str, ...]:
    nodes = np.sort(entry.placed.nodes())
    return tuple(state.table.names[node] for node in nodes[check.relief(nodes) > 0].tolist())


def broken(
    state: State, entry: CompiledWorkload, why_stays: WhyStays | None = None
) -> list[RuleReason]:
    """The workload's hard rules that do not hold for its replicas."""
    reasons = []
    for check in as_written(all_checks(state, entry)):
        misses = check.misses() if check.own and check.weight is None else 0
        if misses:
            replicas = min(misses, entry.placed.total)
            why, nodes = _worst(state, entry, check), nodes_that_miss(state, entry, check)
            if others := [name for name in nodes if not why.startswith(f"on {name},")]:
                why += f"; also on {some_of(others)}"
            if why_stays:
                why += f"; it stays because {why_stays(entry)}"
            reasons.append(RuleReason(check.origin, why, replicas, nodes=nodes))
    return reasons
