"""What the engine answers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from roost.model.origin import RuleReason
from roost.model.workload import Problem


class Step(Struct, frozen=True):
    """One replica of a workload for each listed node, in order. Both are indexes in the problem."""

    workload: int
    nodes: Sequence[int]


class Outcome(Struct, frozen=True, kw_only=True):
    """How all the workloads of one name end up."""

    name: str
    kind: str
    given: bool
    wanted: int
    nodes: Mapping[str, int]
    """The end state, with no zeros, in the order of the problem's nodes."""
    before: Mapping[str, int]
    """What ran on live nodes beforehand."""
    unplaced: int
    proven: bool
    """No plan places more of it, except at the cost of equal or higher priority."""
    unmet: tuple[RuleReason, ...] = ()
    """Soft rules with misses at the end; `replicas` is at most the number placed."""
    cost: int = 0
    """The sum of weight times misses over its soft rules."""
    conflict: tuple[RuleReason, ...] = ()
    """Hard rules that between them close every node to the replicas left out."""
    broken: tuple[RuleReason, ...] = ()
    """Hard rules that replicas which already ran don't keep."""
    fixes: tuple[str, ...] = ()
    replaced: int = 0
    """How many of `before` are of an outdated revision."""


class Eviction(Struct, frozen=True):
    """One running replica is preempted for one of `beneficiary`. All three are indexes."""

    workload: int
    node: int
    beneficiary: int


class NodesUsed(Struct, frozen=True):
    """The answer's worth under `pack`. A node with only per-node workloads is not in use."""

    count: int
    bound: int
    """No placement of the same replicas, with those that must stay in place, uses fewer."""


class PlanResult(Struct, frozen=True, kw_only=True):
    """First `removals`, then `additions`, each of which is admitted when its turn comes."""

    outcomes: tuple[Outcome, ...]
    """One for each name among the workloads that are not terminating, in the problem's order."""
    removals: tuple[Step, ...] = ()
    additions: tuple[Step, ...] = ()
    evictions: tuple[Eviction, ...] = ()
    """Those of the removals that make room for a higher priority."""
    timed_out: bool = False
    nodes_used: NodesUsed | None = None


class Verdict(Struct, frozen=True, kw_only=True):
    """Node by node, whether a replica of one workload may run there."""

    name: str
    given: bool
    admitted: tuple[str, ...]
    refused: Mapping[str, tuple[RuleReason, ...]]
    """Every hard rule that each other node fails. Nodes that fail one rule share its `origin`
    object, so `is` groups them."""
    drawbacks: Mapping[str, tuple[RuleReason, ...]]
    """The soft rules that a replica would miss on an admitted node."""
    placed: Mapping[str, int]
    """Where its replicas are in the state that was judged."""
    unplaced: int = 0


class Change(Struct, frozen=True):
    """One replica goes from `source` to `target`. All three are indexes in the problem.

    With no `source` it is a missing replica that is placed. With no `target` it is a surplus one
    that is removed, or that of a per-node workload which must leave the node.
    """

    workload: int
    source: int | None
    target: int | None
    why: str = ""
    with_previous: bool = False
    """A move that is made in one step with the one before it, since neither may be made alone.
    The new replicas of such a step all start before the old ones stop."""
    stops_first: bool = False
    """Only a drain says. In a rebalancing, the workload's `move` does."""

    @property
    def is_move(self) -> bool:
        return self.source is not None and self.target is not None


def in_steps(changes: Sequence[Change]) -> list[list[Change]]:
    """Each change alone, but for moves that are made together."""
    steps: list[list[Change]] = []
    for change in changes:
        if change.with_previous and steps:
            steps[-1].append(change)
        else:
            steps.append([change])
    return steps


class RebalanceResult(Struct, frozen=True, kw_only=True):
    """Changes in an order in which each is admitted when its turn comes, and how all ends up."""

    outcomes: tuple[Outcome, ...]
    changes: tuple[Change, ...] = ()
    timed_out: bool = False
    nodes_used: NodesUsed | None = None


class HasOutcomes(Protocol):
    @property
    def outcomes(self) -> Sequence[Outcome]: ...


def running_after(problem: Problem, answer: PlanResult | RebalanceResult) -> list[Counter[str]]:
    """For each workload, its replicas by node once the answer has been carried out."""
    live = {node.name for node in problem.nodes if node.state.is_live}
    counts = [Counter({n: k for n, k in w.running.items() if n in live}) for w in problem.workloads]
    if isinstance(answer, PlanResult):
        steps = [(answer.removals, -1), (answer.additions, 1)]
        ends = [(s.workload, node, sign) for each, sign in steps for s in each for node in s.nodes]
    else:
        ends = [(c.workload, c.source, -1) for c in answer.changes if c.source is not None]
        ends += [(c.workload, c.target, 1) for c in answer.changes if c.target is not None]
    for workload, node, change in ends:
        counts[workload][problem.nodes[node].name] += change
    return [+each for each in counts]
