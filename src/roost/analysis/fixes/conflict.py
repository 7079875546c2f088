"""Finds a minimal set of rules that keeps one more replica out, by planning without the rest.

A line that several workloads share is one rule. So is each resource, each host port, the taints,
and the nodes' states, for all workloads at once.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from roost.analysis.fixes.replanning import Replanner, least, losers, outcome_of, placed
from roost.engine.demand import wanted_nodes
from roost.engine.explanations import reasons
from roost.engine.rules import Check
from roost.engine.rules.on import StateCheck, TaintCheck
from roost.engine.rules.resources import PortCheck, RequestCheck
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import (
    NodeState,
    On,
    OneOf,
    Origin,
    PlanResult,
    Port,
    Problem,
    Request,
    Rule,
    RuleReason,
    WorkloadInfo,
    keys,
)
from roost.model.wording import amount_of


class Obstacle(NamedTuple):
    kind: str
    which: Hashable = None


TAINTS, STATES = Obstacle("taints"), Obstacle("states")


def obstacle_of(part: Rule | Request | Port) -> Obstacle:
    if isinstance(part, Request):
        return Obstacle("resource", part.resource)
    if isinstance(part, Port):
        return Obstacle("port", (part.number, part.protocol))
    origin = part.origin
    return Obstacle("rule", (origin.text, origin.place or part))


def hard_parts(workload: WorkloadInfo) -> Iterator[Rule | Request | Port]:
    yield from (rule for rule in workload.rules if rule.weight is None)
    yield from workload.requests
    yield from workload.ports


def origin_of(part: Rule | Request | Port, workload: WorkloadInfo) -> Origin:
    if isinstance(part, Request) and not part.origin.text:
        return workload.origin.saying(f"{part.resource} {amount_of(part.resource, part.amount)}")
    if isinstance(part, Port) and not part.origin.text:
        return workload.origin.saying(f"host port {part.number}/{part.protocol}")
    return part.origin


def _behind(check: Check) -> Obstacle | None:
    if isinstance(check, StateCheck | TaintCheck):
        return STATES if isinstance(check, StateCheck) else TAINTS
    if isinstance(check, RequestCheck | PortCheck):
        return obstacle_of(check.request if isinstance(check, RequestCheck) else check.port)
    rule = getattr(check, "rule", None)
    return None if rule is None else obstacle_of(rule)


class Conflict:
    """Of one entry with replicas left out. `state` holds the plan's end."""

    def __init__(
        self, problem: Problem, plan: PlanResult, state: State, entry: CompiledWorkload
    ) -> None:
        self._problem, self._plan, self._state, self._entry = problem, plan, state, entry
        self._refusals = {
            obstacle: refusal
            for refusal in reversed(reasons.hard_refusals(state, entry))
            if (obstacle := _behind(refusal[0]))
        }
        cover = (_behind(check) for check, _ in reasons.cover(state, entry))
        self.obstacles = list(dict.fromkeys(filter(None, cover)))
        """Until `refine` finds better, those that close every node in the plan's end."""
        self.reasons = reasons.conflict(state, entry)

    def refine(self, replanner: Replanner) -> None:
        replanner.require_one()
        carriers: dict[Obstacle, tuple[Rule | Request | Port, WorkloadInfo]] = {}
        for each in (self._entry, *self._state.entries):
            for part in hard_parts(each.workload):
                carriers.setdefault(obstacle_of(part), (part, each.workload))
        suspects = list(
            dict.fromkeys([*self.obstacles, *self._refusals, *carriers, TAINTS, STATES])
        )
        workloads = [self._as_planned(each) for each in self._state.entries]
        name, priority = self._entry.workload.name, self._entry.workload.priority
        peers = {each.name for each in workloads if each.priority >= priority}
        had = placed(outcome_of(self._plan, name))

        @cache
        def attempt(kept: frozenset[Obstacle]) -> PlanResult:
            return replanner.best(self._with_only(kept, workloads))

        def stays_out(kept: Sequence[Obstacle]) -> bool:
            found = attempt(frozenset(kept))
            gains = placed(outcome_of(found, name)) > had
            return not gains or not peers.isdisjoint(losers(self._plan, found))

        needed: list[Obstacle] = []
        while not stays_out(needed):
            # The shortest run of suspects that keeps it out can't do without its last.
            length = least(lambda n: stays_out(needed + suspects[:n]), len(suspects))
            if length is None:
                return
            needed.insert(0, suspects[length - 1])
            del suspects[length - 1 :]
        # Dropping a rule can tighten a spread, so that one which was needed no longer is.
        while spare := [o for o in needed if stays_out([n for n in needed if n != o])]:
            needed.remove(spare[-1])
        # Without a search, a replica may have stayed out of the trial by bad luck.
        last = outcome_of(attempt(frozenset(needed)), name)
        is_sure = replanner.searches or bool(last.unplaced and last.proven)
        if needed and is_sure and set(needed) != set(self.obstacles):
            self.obstacles = needed
            self.reasons = [self._reason(each, carriers.get(each)) for each in needed]

    def _as_planned(self, entry: CompiledWorkload) -> WorkloadInfo:
        """Wants what the plan gave it, so that it can't grow when rules go; ours wants more."""
        state, workload = self._state, entry.workload
        names, is_ours = state.table.names, entry is self._entry
        running = {names[node]: count for node, count in state.running(workload).items()}
        count = entry.placed.total + is_ours
        return replace(workload, running=running, replicas=count, quorum=None)

    def _pin(self, entry: CompiledWorkload) -> tuple[Rule, ...]:
        """The same for a workload that has no count: it is held to its nodes."""
        if not entry.per_node:
            return ()
        nodes = list(entry.placed.by_node)
        if entry is self._entry:
            nodes += wanted_nodes(self._state, entry).nonzero()[0].tolist()
        return (On(OneOf(keys.NODE_NAME, frozenset(self._state.table.names[n] for n in nodes))),)

    def _with_only(self, kept: frozenset[Obstacle], workloads: Sequence[WorkloadInfo]) -> Problem:
        nodes = self._problem.nodes
        if TAINTS not in kept:
            nodes = tuple(replace(node, taints=()) if node.taints else node for node in nodes)
        if STATES not in kept:
            nodes = tuple(replace(node, state=NodeState.READY) for node in nodes)
        bare = (
            replace(
                each,
                rules=tuple(r for r in each.rules if r.weight is None and obstacle_of(r) in kept)
                + self._pin(entry),
                requests=tuple(r for r in each.requests if obstacle_of(r) in kept),
                ports=tuple(p for p in each.ports if obstacle_of(p) in kept),
            )
            for each, entry in zip(workloads, self._state.entries, strict=True)
        )
        return Problem(nodes, tuple(bare))

    def _reason(
        self, obstacle: Obstacle, carrier: tuple[Rule | Request | Port, WorkloadInfo] | None
    ) -> RuleReason:
        state, entry = self._state, self._entry
        if obstacle in self._refusals:
            check, mask = self._refusals[obstacle]
            if entry.per_node:
                mask = mask & wanted_nodes(state, entry)
            if np.any(mask):
                return RuleReason(check.origin, reasons.summary(state, check, mask))
        if carrier is None:
            taints = entry.workload.origin.saying("taints must be tolerated")
            origin = taints if obstacle == TAINTS else StateCheck.origin
            return RuleReason(origin, "it limits where other replicas can run")
        part, workload = carrier
        return RuleReason(origin_of(part, workload), f"it limits where {workload.name} can run")
