"""Taking nodes out: what is asked, what each replica may be put through, and the answer."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from roost.model.admission import Quota
from roost.model.node import CORDON, NodeInfo, NodeState
from roost.model.origin import RuleReason
from roost.model.results import Change, Outcome
from roost.model.rules import Counted, Spread
from roost.model.workload import Budget, Mode, MovePolicy, Problem, Stay


class DrainRequest(Struct, frozen=True, kw_only=True):
    """Nodes are by name."""

    nodes: tuple[str, ...]
    rolling: bool = False
    """Whether each comes back before the next wave. Otherwise they all stay out."""
    at_once: int = 1
    allow_downtime: bool = False
    voters: frozenset[str] = frozenset()
    """Most of these must stay up."""
    begun: tuple[str, ...] = ()
    """Those of a rolling drain's nodes that are closed already, and so go first."""


class Wave(Struct, frozen=True):
    """The nodes are closed, the moves are made in order, and then the rest stop with their node."""

    nodes: tuple[int, ...]
    moves: tuple[Change, ...] = ()
    stops: tuple[Change, ...] = ()


class Hindrance(Struct, frozen=True):
    """Why a workload's replicas can't leave a node, or not without downtime."""

    workload: int | None
    """`None` where the node itself can't be spared."""
    node: int
    reason: RuleReason
    proven: bool = True
    """False where no safe order was found, but one may exist."""
    fixes: tuple[str, ...] = ()


class DrainResult(Struct, frozen=True, kw_only=True):
    waves: tuple[Wave, ...]
    blocked: tuple[Hindrance, ...] = ()
    downtime: tuple[Hindrance, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    timed_out: bool = False

    @property
    def changes(self) -> list[Change]:
        return [move for wave in self.waves for move in wave.moves]


class Disruptions:
    """What owners, budgets and quotas allow a workload, by its index, one move at a time."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._workloads = problem, problem.workloads
        self._covering: dict[int, list[Budget]] = {}

    def stay(self, index: int) -> Stay | None:
        """Why it can't be moved at all."""
        workload = self._workloads[index]
        if workload.terminating or workload.mode is not Mode.REPLICATED:
            return Stay.WITH_NODE
        if workload.stay is Stay.ONLY_READY:
            return None
        if workload.stay is Stay.UNOWNED and workload.move is MovePolicy.START_FIRST:
            return None
        if workload.stay:
            return workload.stay
        if workload.move is MovePolicy.NEVER:
            return Stay.LOCAL_DATA if workload.local_data else Stay.PINNED
        if any(self._holders[volume.name] > 1 for volume in workload.single_node_volumes):
            return Stay.SHARED_DISK
        return Stay.JOB if workload.is_job else None

    def budgets(self, index: int) -> list[Budget]:
        if index not in self._covering:
            workload = self._workloads[index]
            self._covering[index] = [b for b in self._problem.budgets if b.covers(workload)]
        return self._covering[index]

    def may_start_first(self, index: int) -> bool:
        """The new replica makes up for the old one, so a budget must only hold as things are."""
        workload, budgets = self._workloads[index], self.budgets(index)
        return (
            (workload.move is MovePolicy.START_FIRST or workload.may_overlap)
            and not workload.single_node_volumes
            and len(budgets) < 2
            and not any(budget.shortfall for budget in budgets)
            and all(self._used[c.quota] + c.amount <= c.quota.limit for c in workload.charges)
        )

    def refusing(self, index: int, beside: Iterable[int] = ()) -> list[Budget]:
        """The budgets that forbid a stop, while a replica of each of those is stopped too."""
        budgets = self.budgets(index)
        if len(budgets) != 1:
            return budgets
        taken = sum(any(each is budgets[0] for each in self.budgets(other)) for other in beside)
        return budgets if taken >= budgets[0].allowed else []

    def may_stop(self, index: int, beside: Iterable[int] = ()) -> bool:
        is_lost = self._workloads[index].stay in (Stay.UNOWNED, Stay.MARKED, Stay.SCRATCH_DATA)
        return not is_lost and not self.refusing(index, beside)

    def is_downtime(self, index: int, beside: Sequence[int] = ()) -> bool:
        """Whether stopping one first leaves it with no replica, or fewer than it was promised."""
        workload = self._workloads[index]
        stopped = 1 + sum(self._workloads[other].name == workload.name for other in beside)
        is_promised = workload.stay is Stay.ONLY_READY or workload.move is MovePolicy.START_FIRST
        return is_promised or self._running[workload.name] <= stopped

    @cached_property
    def _counts(self) -> list[int]:
        live = {node.name for node in self._problem.nodes if node.state.is_live}
        is_whole = len(live) == len(self._problem.nodes)
        return [
            sum(w.running.values() if is_whole else (k for n, k in w.running.items() if n in live))
            * (not w.terminating)
            for w in self._workloads
        ]

    @cached_property
    def _running(self) -> Mapping[str, int]:
        running: dict[str, int] = defaultdict(int)
        for workload, count in zip(self._workloads, self._counts, strict=True):
            running[workload.name] += count
        return running

    @cached_property
    def _holders(self) -> Counter[str]:
        holders: Counter[str] = Counter()
        for workload, count in zip(self._workloads, self._counts, strict=True):
            holders.update({volume.name: count for volume in workload.single_node_volumes})
        return holders

    @cached_property
    def _used(self) -> Counter[Quota]:
        used: Counter[Quota] = Counter()
        for workload in self._workloads:
            for charge in workload.charges:
                count = max(workload.replicas, sum(workload.running.values()))
                used[charge.quota] += charge.amount * count
        return used


def with_closed(problem: Problem, names: Collection[str]) -> Problem:
    """Those nodes keep what they run, and take nothing new."""
    is_tainted = any(rule.counted is Counted.TOLERATED for rule in _hard_spreads(problem))

    def closed(node: NodeInfo) -> NodeInfo:
        taints = (*node.taints, *[CORDON] * (is_tainted and CORDON not in node.taints))
        return replace(node, state=NodeState.PAUSE, taints=taints)

    nodes = (closed(n) if n.name in names and n.state.is_live else n for n in problem.nodes)
    return replace(problem, nodes=tuple(nodes))


def heeds_closing(problem: Problem) -> bool:
    """Whether closing a node changes what a hard rule says of other nodes."""
    return any(rule.counted is not Counted.ALL for rule in _hard_spreads(problem))


def _hard_spreads(problem: Problem) -> Iterable[Spread]:
    rules = (rule for workload in problem.workloads for rule in workload.rules)
    return (rule for rule in rules if isinstance(rule, Spread) and rule.weight is None)


def keeps_a_majority(problem: Problem, voters: Collection[str], out: Collection[str]) -> bool:
    """A voter that is drained still votes, unless it is among those that are `out`."""
    if all(name not in voters for name in out):
        return True
    up = {n.name for n in problem.nodes if n.name in voters and n.state is not NodeState.DOWN}
    return up.isdisjoint(out) or 2 * len(up.difference(out)) > len(voters)
