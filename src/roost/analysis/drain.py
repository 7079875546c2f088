"""What a drain starts from, and fixes for what blocks it, each tried by planning again."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from roost import engine
from roost.analysis.fixes.edits import is_a_fact, place_of
from roost.model import (
    Counted,
    Mode,
    MovePolicy,
    NodeInfo,
    NodeState,
    On,
    PlanResult,
    Problem,
    Rule,
    Spread,
    Stay,
    Strategy,
    WorkloadInfo,
    equals,
    keys,
)
from roost.model.drain import Disruptions, DrainRequest, DrainResult, Hindrance, with_closed
from roost.model.results import running_after
from roost.model.volumes import at_home, held_to_data, is_data_rule
from roost.model.wording import count_of

_MOST_HINDRANCES = 12
_MOST_FIXES = 3
_MOST_NEW_NODES = 8
_SAFE_TO_EVICT = (
    'annotate its pods `cluster-autoscaler.kubernetes.io/safe-to-evict: "true"`, '
    "if the data may be lost"
)

_Edit = tuple[str, Problem, DrainRequest]


def carried_out(problem: Problem, plan: PlanResult) -> Problem:
    """With the plan's replicas running, and their data where they are."""
    if not plan.additions and not plan.removals:
        return problem
    pairs = zip(problem.workloads, running_after(problem, plan), strict=True)
    workloads = [at_home(replace(each, running=dict(running))) for each, running in pairs]
    added = sum(len(step.nodes) for step in plan.additions)
    note = f"The drain starts from where `roost plan` puts {count_of(added, 'new replica')}."
    return replace(
        problem,
        workloads=tuple(held_to_data(problem.nodes, workloads)),
        notes=(*problem.notes, *[note] * bool(added)),
    )


def managers_of(problem: Problem) -> frozenset[str]:
    """A Swarm's. Kubernetes doesn't say where its store runs."""
    if not all(each.moves_with_peers or each.terminating for each in problem.workloads):
        return frozenset()
    managers = [n for n in problem.nodes if n.attributes.get(keys.NODE_ROLE) == "manager"]
    return frozenset(n.name for n in managers if keys.NODE_FEATURES not in n.attributes)


def with_fixes(
    problem: Problem, request: DrainRequest, found: DrainResult, strategy: Strategy, seconds: float
) -> DrainResult:
    deadline, timed_out = time.monotonic() + seconds, found.timed_out

    def first_that_works(hindrance: Hindrance, way: Iterator[_Edit]) -> str:
        """The clock is read before each edit is made, since making one may take a plan."""
        nonlocal timed_out
        while time.monotonic() < deadline:
            if (edit := next(way, None)) is None:
                return ""
            if works(hindrance, *edit[1:]):
                return edit[0]
        timed_out = True
        return ""

    def works(hindrance: Hindrance, edited: Problem, asked: DrainRequest) -> bool:
        left = max(deadline - time.monotonic(), 0)
        if asked.rolling:
            asked = replace(asked, nodes=(problem.nodes[hindrance.node].name,), begun=())
        after = engine.drain(edited, asked, strategy, time_limit=left, most_waves=1).blocked
        others = {(each.workload, each.node) for each in found.blocked if each is not hindrance}
        return all((each.workload, each.node) in others for each in after)

    def fixed(hindrance: Hindrance) -> Hindrance:
        ways = _Edits(problem, request, hindrance).ways()
        tried = (first_that_works(hindrance, way) for way in ways)
        return replace(hindrance, fixes=tuple(islice(filter(None, tried), _MOST_FIXES)))

    first, rest = found.blocked[:_MOST_HINDRANCES], found.blocked[_MOST_HINDRANCES:]
    blocked = (*map(fixed, first), *rest)
    return replace(found, blocked=blocked, timed_out=timed_out)


class _Edits:
    def __init__(self, problem: Problem, request: DrainRequest, hindrance: Hindrance) -> None:
        self._problem, self._request, self._hindrance = problem, request, hindrance
        self._node = problem.nodes[hindrance.node]

    def ways(self) -> Iterator[Iterator[_Edit]]:
        """Of each way's edits, the first that works is a fix."""
        if (index := self._hindrance.workload) is None:
            yield self._more_managers()
            return
        workload, allowed = self._problem.workloads[index], Disruptions(self._problem)
        stay = allowed.stay(index)
        yield self._looser_budget(allowed, index)
        if stay:
            yield self._free_to_move(workload, stay)
            yield self._held_in_place(workload, stay)
        else:
            yield self._more_nodes()
            yield self._looser_rule()
            yield self._one_more_replica(workload)
        if not self._request.allow_downtime:
            accepted = replace(self._request, allow_downtime=True)
            yield iter([("accept downtime, with --allow-downtime", self._problem, accepted)])

    def _changed(self, change: Callable[[WorkloadInfo], WorkloadInfo]) -> Problem:
        assert self._hindrance.workload is not None
        name = self._problem.workloads[self._hindrance.workload].name
        workloads = (change(w) if w.name == name else w for w in self._problem.workloads)
        return replace(self._problem, workloads=tuple(workloads))

    def _more_managers(self) -> Iterator[_Edit]:
        problem, request = self._problem, self._request
        up = [node.name for node in problem.nodes if node.state is not NodeState.DOWN]
        if down := sorted(request.voters.difference(up)):
            nodes = (
                replace(n, state=NodeState.READY) if n.name in down else n for n in problem.nodes
            )
            yield (
                f"bring {' and '.join(down)} back first",
                replace(problem, nodes=tuple(nodes)),
                request,
            )
        out = () if request.rolling else request.nodes
        workers = [name for name in up if name not in request.voters and name not in out]
        for count in range(1, min(len(workers), _MOST_NEW_NODES) + 1):
            voters = request.voters.union(workers[:count])
            text = f"promote {count_of(count, 'worker')} first, with `docker node promote`"
            yield text, problem, replace(request, voters=voters)

    def _looser_budget(self, allowed: Disruptions, index: int) -> Iterator[_Edit]:
        if not (budgets := allowed.budgets(index)):
            return
        first, others = (
            budgets[0],
            [b for b in self._problem.budgets if all(b is not c for c in budgets)],
        )
        if len(budgets) > 1:
            text = f"have only the budget {first.name} pick its pods"
            yield text, replace(self._problem, budgets=[*others, first]), self._request
            return
        most = sum(
            w.running.get(self._node.name, 0) for w in self._problem.workloads if first.covers(w)
        )
        for count in range(first.allowed + 1, max(most, 1) + 1):
            looser = replace(first, allowed=count, shortfall=0)
            text = f"let the budget{place_of(first.origin)} allow {count_of(count, 'eviction')}"
            text += ", as by mending the pods that are not ready" * bool(first.shortfall)
            yield text, replace(self._problem, budgets=[*others, looser]), self._request

    def _free_to_move(self, workload: WorkloadInfo, stay: Stay) -> Iterator[_Edit]:
        is_swarm = workload.moves_with_peers
        text = {
            Stay.MARKED: "take that mark off" if "is marked" in workload.why_stays else "",
            Stay.PINNED: "take that mark off" if workload.why_stays else "drop `move: never`",
            Stay.SCRATCH_DATA: _SAFE_TO_EVICT,
            Stay.LOCAL_DATA: "write `move: start-first`, if the data may be left"
            if is_swarm
            else _SAFE_TO_EVICT,
        }.get(stay)

        def freed(each: WorkloadInfo) -> WorkloadInfo:
            rules = tuple(rule for rule in each.rules if not is_data_rule(rule))
            move = MovePolicy.START_FIRST if is_swarm else MovePolicy.STOP_FIRST
            return replace(each, move=move, stay=None, why_stays="", rules=rules, volumes=None)

        if text:
            yield text, self._changed(freed), self._request
        elif stay in (Stay.UNOWNED, Stay.JOB):
            text = "wait for it to finish" if stay is Stay.JOB else "remove it, if it may be lost"
            yield (
                text,
                self._changed(lambda each: replace(each, running={}, replicas=0)),
                self._request,
            )

    def _held_in_place(self, workload: WorkloadInfo, stay: Stay) -> Iterator[_Edit]:
        if stay in (Stay.LOCAL_DATA, Stay.PINNED) and len(workload.running) == 1:
            pin = On(equals(keys.NODE_NAME, self._node.name))
            if "once stopped" in self._hindrance.reason.why:
                text = f"give it a hard rule for {self._node.name}, so that it waits for that node"
                text += ", and add --allow-downtime" * (not self._request.allow_downtime)
                pinned = self._changed(lambda each: replace(each, rules=(*each.rules, pin)))
                yield text, pinned, replace(self._request, allow_downtime=True)

    def _more_nodes(self) -> Iterator[_Edit]:
        model, problem = self._node, self._problem
        mark = "-new"
        while any(mark in node.name for node in problem.nodes):
            mark += "-new"
        most = 1 if self._request.rolling else min(len(self._request.nodes), _MOST_NEW_NODES)
        for count in range(1, most + 1):
            copies = [model.fresh_copy(f"{model.name}{mark}-{n}") for n in range(count)]
            text = f"add {count_of(count, 'node')} like {model.name}"
            yield text, _with_nodes(problem, copies), self._request

    def _looser_rule(self) -> Iterator[_Edit]:
        origin = self._hindrance.reason.origin

        def edited(change: Callable[[Rule], Rule]) -> Problem:
            def is_meant(rule: Rule) -> bool:
                same = (rule.origin.text, rule.origin.place) == (origin.text, origin.place)
                return same and rule.weight is None and not is_a_fact(rule)

            workloads = (
                replace(w, rules=tuple(change(r) if is_meant(r) else r for r in w.rules))
                for w in self._problem.workloads
            )
            return replace(self._problem, workloads=tuple(workloads))

        def honouring(rule: Rule) -> Rule:
            counts_all = isinstance(rule, Spread) and rule.counted is Counted.ALL
            return replace(rule, counted=Counted.TOLERATED) if counts_all else rule

        for text, change in (
            (f"write `nodeTaintsPolicy: Honor` in the constraint{place_of(origin)}", honouring),
            (f"drop `{origin.text}`{place_of(origin)}", lambda rule: replace(rule, weight=1)),
        ):
            if (problem := edited(change)).workloads != self._problem.workloads:
                yield text, problem, self._request

    def _one_more_replica(self, workload: WorkloadInfo) -> Iterator[_Edit]:
        if sum(workload.running.values()) != 1 or workload.stay is Stay.UNOWNED:
            return
        if workload.move is MovePolicy.START_FIRST or workload.single_node_volumes:
            return

        def grown(each: WorkloadInfo) -> WorkloadInfo:
            return replace(each, replicas=2, move=MovePolicy.STOP_FIRST, stay=None, why_stays="")

        problem = self._changed(grown)
        plan = engine.plan(with_closed(problem, {self._node.name}), time_limit=0)
        yield "run 2 replicas", carried_out(problem, plan), self._request


def _with_nodes(problem: Problem, nodes: Sequence[NodeInfo]) -> Problem:
    """They run what wants every node."""
    larger = replace(problem, nodes=(*problem.nodes, *nodes))
    frozen = (
        w if w.mode is not Mode.REPLICATED else replace(w, replicas=sum(w.running.values()))
        for w in larger.workloads
    )
    return carried_out(larger, engine.plan(replace(larger, workloads=tuple(frozen)), time_limit=0))
