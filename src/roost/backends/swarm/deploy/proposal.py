"""The plan for a stack on the Swarm as it is, and whether it may be carried out."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from roost import engine
from roost.backends.swarm.deploy.specs import Deployable
from roost.backends.swarm.view import View, counts_by_node, held_volumes, replicas_of
from roost.formats.docker_json import Service, read_service, read_swarm
from roost.formats.docker_json.overlays import STEERING_LABEL, UnreadableOverlay, overlay_in
from roost.formats.docker_json.services import stack_and_name
from roost.inputs.assembly import unknown_topologies
from roost.inputs.reconcile import replace_namesakes
from roost.inputs.volume_homes import with_homes
from roost.model import Near, NodeInfo, NodeState, Outcome, PlanResult, Problem, WorkloadInfo, holds

FIRST_PLACEMENT = "waiting for its first placement"


class Proposal:
    """The stack's services go by the names in its files, and others as a `View` has them.

    The count of an `unborn` service is roost's doing, and no count to keep.
    """

    def __init__(
        self, stack: Deployable, view: View, *, prune: bool, unborn: Collection[str] | None = None
    ) -> None:
        self.stack, self.view, self._prune = stack, view, prune
        self._unborn = _unborn_services(stack, view) if unborn is None else unborn
        self.pruned = {
            key: service
            for key, service in view.services.items()
            for own_stack, name in [stack_and_name(service)]
            if prune and own_stack == stack.name and name not in stack.services
        }
        self.evicted: dict[str, dict[str, int]] = {}
        """By service and node, the tasks that the new rules shut out. They are placed afresh."""
        self.problem = self._problem()

    def afresh(self, view: View) -> "Proposal":
        return Proposal(self.stack, view, prune=self._prune, unborn=self._unborn)

    def running(self, name: str) -> Service | None:
        return self.view.services.get(self.stack.key(name))

    @cached_property
    def plan(self) -> PlanResult:
        return engine.plan(self.problem)

    @cached_property
    def workloads(self) -> Mapping[str, WorkloadInfo]:
        """The stack's own, in the order in which the plan admits their replicas."""
        admitted = [self.problem.workloads[step.workload] for step in self.plan.additions]
        return {w.name: w for w in (*admitted, *self.problem.workloads) if w.given}

    @cached_property
    def outcomes(self) -> Mapping[str, Outcome]:
        return {outcome.name: outcome for outcome in self.plan.outcomes if outcome.given}

    @cached_property
    def impossible(self) -> Sequence[str]:
        """The services whose replicas can't all be placed within the hard rules."""
        left_out = [
            n for n, each in self.outcomes.items() if each.unplaced and n not in self.waiting
        ]
        broken = [name for name, outcome in self.outcomes.items() if outcome.broken]
        if left_out or not broken:
            return left_out
        # A breach among running tasks is no reason to refuse, if moving them would mend it.
        unplaced = [replace(w, running={}) if w.given else w for w in self.problem.workloads]
        outcomes = engine.plan(replace(self.problem, workloads=tuple(unplaced))).outcomes
        short = {each.name for each in outcomes if each.given and each.unplaced}
        return broken if short.difference(self.waiting) else ()

    @cached_property
    def waiting(self) -> Sequence[str]:
        """Those that lack only replicas which wait for their data's node already, or with those."""
        ready = {node.name for node in self.problem.nodes if node.state is NodeState.READY}
        found: list[WorkloadInfo] = []
        for name, workload in sorted(self.workloads.items(), key=lambda x: not x[1].volumes):
            service, volumes = self.running(name), held_volumes(workload)
            tasks = self.view.tasks_of(service) if service else ()
            lacking = (replicas_of(service) if service else 0) - counts_by_node(tasks).total()
            is_away = volumes and (volumes.has_lost_a_home or not ready >= (volumes.homes or set()))
            peers = (r.selector for r in workload.rules if isinstance(r, Near) and not r.weight)
            is_tied = any(holds(peer, other.attributes) for peer in peers for other in found)
            if 0 < self.outcomes[name].unplaced <= lacking and (is_away or is_tied):
                found.append(workload)
        return [workload.name for workload in found]

    def _problem(self) -> Problem:
        stack, view = self.stack, self.view
        gone = {service.id for service in self.pruned.values()}
        swarm = read_swarm(
            list(view.nodes.values()),
            [service for service in view.services.values() if service.id not in gone],
            [task for task in view.tasks if task.service_id not in gone],
            stack.name,
        )
        reading = replace(stack.reading, uncounted=stack.reading.uncounted - set(self._unborn))
        nodes = {node.name: node for node in swarm.nodes}
        workloads = []
        # A service that is being moved has a task more than it wants, which is not free room.
        others = [
            each
            if each.name in stack.services
            else replace(each, replicas=max(each.replicas, running))
            for each in swarm.workloads
            for running in [sum(each.running.values())]
        ]
        for workload in with_homes(swarm.nodes, replace_namesakes(reading, others)):
            if workload.given and workload.is_job:  # It starts afresh.
                workload = replace(workload, running={})
            if workload.given and (lost := _shut_out(workload, nodes)):
                self.evicted[workload.name] = lost
                kept = {node: n for node, n in workload.running.items() if node not in lost}
                workload = replace(workload, running=kept)
            workloads.append(workload)
        # What is wrong with a running service ends when the file takes its place.
        outdated = [
            doubt
            for service in filter(None, map(self.running, stack.services))
            for doubt in read_service(service, stack.name)[1]
        ]
        warnings = (
            *reading.warnings,
            *(doubt for doubt in swarm.warnings if doubt not in outdated),
            *unknown_topologies(workloads, nodes.values()),
        )
        removals = (f"--prune removes {service.spec.name}." for service in self.pruned.values())
        return Problem(tuple(swarm.nodes), tuple(workloads), warnings, (*reading.notes, *removals))


def _unborn_services(stack: Deployable, view: View) -> frozenset[str]:
    """Those that a killed deploy left with no replicas, and no note of the count that is owed."""
    return frozenset(
        name
        for name in stack.services
        if (service := view.services.get(stack.key(name))) and _is_unborn(service)
    )


def _is_unborn(service: Service) -> bool:
    try:
        steering = overlay_in(service.spec.labels, STEERING_LABEL)
    except UnreadableOverlay:
        return False
    is_waiting = steering and steering.why == FIRST_PLACEMENT and "Replicas" not in steering.fields
    return bool(is_waiting) and not replicas_of(service)


def _shut_out(workload: WorkloadInfo, nodes: Mapping[str, NodeInfo]) -> dict[str, int]:
    return {
        name: count
        for name, count in workload.running.items()
        if nodes[name].state.is_live and not workload.suits(nodes[name])
    }
