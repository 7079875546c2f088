"""Changes that would place a workload's missing replicas, each tried by planning again."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from roost.analysis.end_state import settled
from roost.analysis.fixes.conflict import TAINTS, Obstacle, hard_parts, obstacle_of, origin_of
from roost.analysis.fixes.replanning import Replanner, least, losers, outcome_of, placed
from roost.analysis.growth import growth, only_for
from roost.analysis.offers import own_kinds
from roost.engine.demand import unplaced
from roost.engine.state.compiled import State
from roost.model import (
    ALWAYS,
    CPU,
    MEMORY,
    NANO,
    PODS,
    STORAGE,
    AllOf,
    Counted,
    On,
    Origin,
    PlanResult,
    Port,
    Predicate,
    Problem,
    Request,
    Rule,
    Spread,
    Toleration,
    WorkloadInfo,
    keys,
)
from roost.model.node import HARD_EFFECTS, untolerated
from roost.model.origin import RequestOrigin
from roost.model.predicates import Test, swapped, tests_in
from roost.model.wording import amount_of, count_of, some_of

_MOST_TRIED = 3
_BYTES = (2**28, 2**24)
_ROUND_STEPS = {CPU: (NANO // 4, NANO // 100), MEMORY: _BYTES, STORAGE: _BYTES}
# Compose keys that imply a rule, and have no soft spelling.
_NEVER_SOFT = (
    "volumes_from",
    "network_mode",
    "links",
    "ipc",
    "pid",
    "max_replicas_per_node",
    "nodeName",
)
_IMPLIED = ("claim ", "RuntimeClass ", "volumes: ")


class Fix(NamedTuple):
    text: str
    problem: Problem
    """With the change made."""


class Fixes:
    """For the workloads of one name. `state` holds the plan's end."""

    def __init__(
        self, problem: Problem, plan: PlanResult, state: State, name: str, replanner: Replanner
    ) -> None:
        self._problem, self._plan, self._state = problem, plan, state
        self._name, self._replanner = name, replanner
        self._entries = state.by_name[name]
        self._short = next(entry for entry in self._entries if unplaced(state, entry))
        self._outcome = outcome_of(plan, name)

    def find(self, obstacles: Sequence[Obstacle]) -> Iterator[Fix]:
        """A change of one rule can only help if that rule is in the conflict."""
        # More nodes would only dilute a spread that counts one which it can never use.
        yield from list(self._honouring_taints(obstacles)) or self._more_nodes()
        workloads = [self._short.workload, *self._problem.workloads]
        for obstacle in obstacles:
            if obstacle == TAINTS:
                yield from self._tolerating()
                continue
            parts = ((p, w) for w in workloads for p in hard_parts(w) if obstacle_of(p) == obstacle)
            part, workload = next(parts, (None, workloads[0]))
            if isinstance(part, Request | Port) and workload.name != self._name:
                continue
            if isinstance(part, Request):
                yield from self._lowering(part, origin_of(part, workload))
            elif isinstance(part, Port):
                yield from self._unpublishing(part, origin_of(part, workload))
            elif part is not None:
                yield from self._softening(part)
        yield from self._fewer()

    def _works(self, problem: Problem, wanted: int | None = None) -> bool:
        found = self._replanner.best(problem)
        ours = outcome_of(found, self._name)
        pairs = zip(self._plan.outcomes, found.outcomes, strict=True)
        return (
            not ours.unplaced
            and placed(ours) >= (self._outcome.wanted if wanted is None else wanted)
            and not losers(self._plan, found)
            and all(new.unplaced <= old.unplaced for old, new in pairs)
        )

    def _changed(self, change: Callable[[WorkloadInfo], WorkloadInfo]) -> Problem:
        ours = {entry.index for entry in self._entries}
        workloads = enumerate(self._problem.workloads)
        return replace(
            self._problem, workloads=tuple(change(w) if i in ours else w for i, w in workloads)
        )

    def _honouring_taints(self, obstacles: Sequence[Obstacle]) -> Iterator[Fix]:
        for rule in self._short.workload.rules:
            if (
                isinstance(rule, Spread)
                and rule.counted is Counted.ALL
                and obstacle_of(rule) in obstacles
            ):
                problem = self._changed(partial(_honouring, obstacle_of(rule)))
                if self._works(problem):
                    where = place_of(rule.origin)
                    yield Fix(f"write `nodeTaintsPolicy: Honor` in the constraint{where}", problem)

    def _more_nodes(self) -> Iterator[Fix]:
        problem, plan = self._problem, self._plan
        if self._short.per_node:
            return
        kinds = own_kinds(problem.nodes, stay_in_their_zones=True)
        now = settled(problem, plan, keep_wanting=True)
        # Others that are left out may take the first new nodes. Planning afresh may need fewer.
        is_alone = sum(bool(each.unplaced) for each in plan.outcomes) == 1
        everyone = problem if self._replanner.searches else now
        for asked in (everyone,) if is_alone else (only_for(now, {self._name}), everyone):
            new = growth(asked, {self._name}, kinds, self._replanner.seconds_for_a_trial())
            if not new.fixed:
                return
            grown = replace(problem, nodes=(*problem.nodes, *new.nodes))
            if self._works(grown):
                yield Fix(f"add {new}", grown)
                return

    def _softening(self, rule: Rule) -> Iterator[Fix]:
        if is_a_fact(rule):
            return
        obstacle = obstacle_of(rule)

        def changed(*, soft: bool) -> Problem:
            def rules(workload: WorkloadInfo) -> Iterator[Rule]:
                for each in workload.rules:
                    if isinstance(each, Spread) and isinstance(rule, On) and rule in workload.rules:
                        yield replace(each, among=_without(each.among, rule.predicate))
                    elif each.weight is not None or obstacle_of(each) != obstacle:
                        yield each
                    elif soft:
                        yield replace(each, weight=1)

            workloads = (replace(w, rules=tuple(rules(w))) for w in self._problem.workloads)
            return replace(self._problem, workloads=tuple(workloads))

        named = f"`{rule.origin.text}`{place_of(rule.origin)}"
        if self._works(dropped := changed(soft=False)):
            if not rule.origin.text.startswith(_NEVER_SOFT) and self._works(changed(soft=True)):
                yield Fix(f"make {named} soft, or drop it", changed(soft=True))
            else:
                yield Fix(f"drop {named}", dropped)

    def _lowering(self, request: Request, origin: Origin) -> Iterator[Fix]:
        resource = request.resource
        line = (
            origin if isinstance(origin, RequestOrigin) else RequestOrigin(origin, "request", 0, 0)
        )

        def lowered(amount: int) -> Problem:
            def lower(each: Request) -> Request:
                is_over = each.resource == resource and each.amount > amount
                return replace(each, amount=amount) if is_over else each

            return self._changed(lambda w: replace(w, requests=tuple(map(lower, w.requests))))

        def largest(step: int) -> int | None:
            above, lowest = (
                -((line.rest - request.amount) // step),
                -((line.rest - line.floor) // step),
            )
            most = above - max(lowest, 1)
            down = least(lambda n: self._works(lowered(line.rest + (above - n) * step)), most)
            return None if down is None else (above - down) * step

        steps = _ROUND_STEPS.get(resource, _BYTES if resource.startswith("hugepages-") else (1,))
        if (
            resource != PODS
            and " " not in resource
            and (amount := next(filter(None, map(largest, steps)), None))
        ):
            where, less = place_of(origin), amount_of(resource, amount)
            text = f"lower the {resource} {line.noun}{where} to {less}"
            yield Fix(text, lowered(line.rest + amount))

    def _unpublishing(self, port: Port, origin: Origin) -> Iterator[Fix]:
        gone = obstacle_of(port)
        problem = self._changed(
            lambda w: replace(w, ports=tuple(p for p in w.ports if obstacle_of(p) != gone))
        )
        if self._works(problem):
            yield Fix(f"drop host port {port.number}/{port.protocol}{place_of(origin)}", problem)

    def _tolerating(self) -> Iterator[Fix]:
        workload = self._short.workload
        reachable = self._state.open_to(replace(workload, tolerations=(Toleration(),)))
        choices = dict.fromkeys(
            tuple(untolerated(self._problem.nodes[n].taints, workload.tolerations, HARD_EFFECTS))
            for n in reachable.nonzero()[0]
        )
        for taints in sorted(filter(None, choices), key=len)[:_MOST_TRIED]:
            more = tuple(Toleration(each.key, each.value, each.effect) for each in taints)
            problem = self._changed(partial(_tolerant, more))
            if self._works(problem):
                yield Fix(f"tolerate {some_of(list(map(str, taints)), len(taints))}", problem)
                return

    def _fewer(self) -> Iterator[Fix]:
        count = placed(self._outcome)
        # With several parts, a lower count might not take away the ones that are left out.
        parts = [entry for entry in self._entries if not entry.workload.is_outdated]
        if count and len(parts) == 1 and not self._short.per_node:
            problem = self._changed(lambda w: w if w.is_outdated else replace(w, replicas=count))
            what, limits = "count", self._short.workload.autoscaling
            if limits and count < limits.least:
                what = f"autoscaler's minimum{place_of(limits.origin)}, and any count,"
            if self._works(problem, count):
                yield Fix(f"lower the {what} to {count_of(count, 'replica')}", problem)


def is_a_fact(rule: Rule) -> bool:
    """Whether it says where a volume is, or what an image runs on, which no edit here changes."""
    if isinstance(rule, On) and (rule.why or any(map(_is_platform, tests_in(rule.predicate)))):
        return True
    return rule.origin.text.startswith(_IMPLIED)


def _is_platform(test: Test) -> bool:
    return test.key.endswith(
        (keys.NODE_OS, keys.NODE_ARCH, "kubernetes.io/os", "kubernetes.io/arch")
    )


def _without(among: Predicate, required: Predicate) -> Predicate:
    for part in required.parts if isinstance(required, AllOf) else (required,):
        among = swapped(among, part, ALWAYS)
    return among


def _honouring(obstacle: Obstacle, workload: WorkloadInfo) -> WorkloadInfo:
    rules = (
        replace(rule, counted=Counted.TOLERATED)
        if isinstance(rule, Spread) and obstacle_of(rule) == obstacle
        else rule
        for rule in workload.rules
    )
    return replace(workload, rules=tuple(rules))


def _tolerant(more: tuple[Toleration, ...], workload: WorkloadInfo) -> WorkloadInfo:
    return replace(workload, tolerations=workload.tolerations + more)


def place_of(origin: Origin) -> str:
    return f" at {origin.place}" if origin.place else ""
